"""What it costs to start, hold and stop real processes on one client."""

import time
from statistics import median

import jobs
import verify
from measure import Metrics, Size, ms_since, until
from processes import cpu_ms, everyone, is_alive, pss_mb, runs
from side import Agent, Side

REAPER = 1  # It inherits the CPU time of processes that detach and exit.


def run(side: Side, size: Size) -> Metrics:
    server = side.server()
    server.wait_serving()
    client = side.client(server)
    server.wait_node_ready(client)
    metrics = {"first_instruction_ms": median(launch_ms(server, f"stamp-{i}") for i in range(size.launches))}
    time.sleep(size.settle_s)

    job = jobs.job("sleepers", size.tasks)
    pss_before, cpu_before, started = pss_mb(everyone()), cpu_ms(everyone() | {REAPER}), time.monotonic()
    server.submit(job)
    until(lambda: summary(server, "sleepers")["Running"] == size.tasks, "all tasks to run", 300)
    until(lambda: len(sleeps()) == size.tasks, "one process for each task")
    metrics["start_all_ms"] = ms_since(started)
    tasks = sleeps()
    orchestrator = everyone() - tasks | {REAPER}
    metrics["start_cpu_per_task_ms"] = (cpu_ms(orchestrator) - cpu_before) / size.tasks
    verify.placements(server, [job])

    time.sleep(size.settle_s)
    cpu_before, started = cpu_ms(orchestrator), time.monotonic()
    time.sleep(size.settle_s)
    metrics["holding_cpu_percent"] = (cpu_ms(orchestrator) - cpu_before) / ms_since(started) * 100
    metrics["total_pss_mb"] = pss_mb(everyone() - tasks)
    metrics["per_task_pss_mb"] = max(0, metrics["total_pss_mb"] - pss_before) / size.tasks
    assert sleeps() == tasks, "tasks were restarted"

    started = time.monotonic()
    server.fetch("DELETE", "/v1/job/sleepers")
    until(lambda: summary(server, "sleepers")["Complete"] == size.tasks and not any(map(is_alive, tasks)),
          "all tasks to stop", 300)
    metrics["stop_all_ms"] = ms_since(started)
    verify.task_outlives_its_client(server, client)
    return metrics


def launch_ms(server: Agent, name: str) -> float:
    """From submitting a job to the time that its task reads from the clock."""
    stamp = server.dir / name
    job = jobs.job(name, 1, kind="batch", command=["/bin/sh", "-c", f"exec /bin/date +%s%N >{stamp}"])
    submitted = time.time_ns()
    server.submit(job)
    until(lambda: stamp.read_text(), f"{name} to write the time")
    until(lambda: summary(server, name)["Complete"], f"{name} to finish")
    return (int(stamp.read_text()) - submitted) / 1e6


def summary(server: Agent, name: str) -> dict[str, int]:
    return dict(server.read(f"/v1/job/{name}/summary")["Summary"]["group"])


def sleeps() -> set[int]:
    return {pid for pid in everyone() if runs(pid, jobs.SLEEP[0])}
