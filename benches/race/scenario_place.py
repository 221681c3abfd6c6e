"""How fast and how well one server schedules onto simulated nodes, and what the state then costs."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import jobs
import verify
from harness import LOOPBACK, Json
from measure import Metrics, Size, median_ms, ms_since, until
from processes import cpu_ms, family, pss_mb
from side import Agent, Side

NODE_CPU, NODE_MEMORY, RACKS = 16_000, 32_768, 20
LISTINGS = 5
SHAPES: list[Json] = [{"cpu": 100, "memory": 256}, {"cpu": 250, "memory": 512}, {"cpu": 500, "memory": 768}]
PORT: Json = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
PREFERENCES = {
    "Spreads": [{"Attribute": "${meta.rack}", "Weight": 100}],
    "Affinities": [{"LTarget": "${node.datacenter}", "Operand": "=", "RTarget": "dc1", "Weight": 50}],
}
SILENT_NODES_STAY_READY = 'min_heartbeat_ttl = "1h"\nfailover_heartbeat_ttl = "1h"'


def run(side: Side, size: Size) -> Metrics:
    def services(count: int, **group: Any) -> list[Json]:
        return [jobs.job(f"job-{i}", size.allocs_per_job, **SHAPES[i % len(SHAPES)], **PORT, **group)
                for i in range(count)]

    workloads = {
        "binpack": services(size.binpack_jobs),
        "spread": services(size.spread_jobs, **PREFERENCES),
        "system": [jobs.job("everywhere", 1, kind="system", **PORT)],
    }
    return {f"{name}_{metric}": value for name, workload in workloads.items()
            for metric, value in schedule(side, size, workload).items()}


def schedule(side: Side, size: Size, workload: list[Json]) -> Metrics:
    server = side.server(server_hcl=SILENT_NODES_STAY_READY)
    server.wait_serving()
    with simulated_nodes(side, server, size.nodes):
        pids = family(server.child.pid)
        cpu_before, started = cpu_ms(pids), time.monotonic()
        wait_evaluated(server, [server.submit(job)["EvalID"] for job in workload])
        wall, cpu, finished_ns = ms_since(started), cpu_ms(pids) - cpu_before, time.time_ns()
        pss, witness = pss_mb(pids), server.read(f"/v1/job/{workload[-1]['ID']}/allocations")[-1]
        server.crash()  # At once, so that work put off until after the clock stops is lost.
    on_disk = sum(path.lstat().st_blocks * 512 for path in (server.dir / "data").rglob("*"))
    restart = restart_ms(server, witness)

    allocs = verify.placements(server, workload)
    assert all(alloc["CreateTime"] <= finished_ns for alloc in allocs), "some were placed after the clock stopped"
    metrics = {
        "per_s": len(allocs) / wall * 1000,
        "cpu_per_1000_s": cpu / len(allocs),
        "pss_mb": pss,
        "data_dir_mb": on_disk / 2**20,
        "list_ms": median_ms(lambda: server.fetch("GET", "/v1/allocations"), LISTINGS),
        "restart_ms": restart,
    }
    verify.records(server, witness)
    if "Spreads" in workload[0]["TaskGroups"][0]:
        verify.preferences(server, allocs, datacenter="dc1", racks=RACKS)
    elif workload[0]["Type"] == "service":
        verify.anti_affinity(allocs)
        metrics["nodes_used"] = len({alloc["NodeID"] for alloc in allocs})
    side.close()
    return metrics


@contextlib.contextmanager
def simulated_nodes(side: Side, server: Agent, count: int) -> Iterator[None]:
    # Three datacenters, since with two each rack would lie in only one, and the spread would cancel the affinity.
    flags = (f"-servers {LOOPBACK}:{server.rpc_port} -count {count} -cpu {NODE_CPU} -memory {NODE_MEMORY} "
             f"-datacenters dc1,dc2,dc3 -meta-cycle rack={RACKS} -passive")
    with subprocess.Popen([*side.simulator(), *flags.split()], stdout=subprocess.DEVNULL) as simulator:

        def all_ready() -> bool:
            time.sleep(0.5)
            assert simulator.poll() is None, f"the node simulator exited with status {simulator.returncode}"
            return [node["Status"] for node in server.read("/v1/nodes")] == ["ready"] * count

        try:
            until(all_ready, f"{count} ready nodes", 300)
            sizes = {(node["NodeResources"]["Cpu"]["CpuShares"], node["NodeResources"]["Memory"]["MemoryMB"])
                     for node in server.read("/v1/nodes?resources=true")}
            assert sizes == {(NODE_CPU, NODE_MEMORY)}, f"the simulated nodes have sizes {sizes}"
            yield
        finally:
            simulator.kill()


def wait_evaluated(server: Agent, evaluations: list[str]) -> None:
    """Waits for the last evaluation, which is cheap to poll, then for the rest and any retries."""
    def is_done(evaluation: Json) -> bool:
        return evaluation["Status"] not in ("pending", "blocked")

    until(lambda: is_done(server.read(f"/v1/evaluation/{evaluations[-1]}")), "the last evaluation", 600)
    until(lambda: all(map(is_done, server.read("/v1/evaluations"))), "every evaluation", 300)


def restart_ms(server: Agent, witness: Json) -> float:
    """From starting on a killed server's data to taking a write and serving an allocation of the last job."""
    server.start()
    until(lambda: server.submit(jobs.empty("after-restart")), "the restarted server", 300)
    until(lambda: server.read(f"/v1/allocation/{witness['ID']}"), "an allocation from before the restart", 10)
    return ms_since(server.started)
