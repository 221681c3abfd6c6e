"""Many short real tasks, a few at a time: how many finish in a second."""

import time
from pathlib import Path

import jobs
from measure import until
from side import Side

TASKS, AT_ONCE = 3_000, 8
NODE_CPU = 20_000  # What the harness gives a client.


def command(log: Path, index: str) -> list[str]:
    return ["/bin/sh", "-c", f"echo {index} >> {log}"]


def rate(log: Path, count: int, started: float) -> float:
    elapsed = time.monotonic() - started
    assert sorted(map(int, log.read_text().split())) == list(range(count)), "not every task ran exactly once"
    return count / elapsed


def peer(folder: Path, scale: float) -> float:
    """With HyperQueue's defaults: each task's output in files of its own, and no journal."""
    from hyperqueue import Job, LocalCluster  # type: ignore[import-not-found]
    from hyperqueue.cluster import WorkerConfig  # type: ignore[import-not-found]

    count, log = int(TASKS * scale), folder / "ran"
    job = Job(default_workdir=folder)
    for index in range(count):
        job.program(command(log, str(index)))
    with LocalCluster(str(folder), WorkerConfig(cores=AT_ONCE)) as cluster:
        client, started = cluster.client(), time.monotonic()
        client.submit(job)
        until(lambda: log.read_text().count("\n") == count, "every task", 600)
        return rate(log, count, started)


def product(side: Side, scale: float) -> float:
    server = side.server()
    server.wait_serving()
    server.wait_node_ready(side.client(server))
    count, log = int(TASKS * scale), server.dir / "ran"
    job = jobs.job("many", count, kind="batch", command=command(log, "$NOMAD_ALLOC_INDEX"), cpu=NODE_CPU // AT_ONCE)
    started = time.monotonic()
    server.submit(job)
    until(lambda: log.read_text().count("\n") == count, "every task", 600)
    result = rate(log, count, started)
    until(lambda: server.read("/v1/job/many/summary")["Summary"]["group"]["Complete"] == count, "every outcome", 5)
    return result
