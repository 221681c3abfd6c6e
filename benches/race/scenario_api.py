"""How many writes and reads one server answers. wrk makes the load, since Python would be the limit."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import jobs
import verify
from measure import Metrics, Size, until
from processes import cpu_ms, family
from side import Agent, Side

CONNECTIONS = 16


def run(side: Side, size: Size) -> Metrics:
    server = side.server()
    server.wait_serving()
    pids = family(server.child.pid)

    cpu_before = cpu_ms(pids)
    writes_per_s, acknowledged = load(server, size.writes, json.dumps({"Job": jobs.empty("job-@N@")}))
    # Every registration leaves an evaluation behind: that is part of its cost, and must not slow the reads.
    until(lambda: not server.read("/v1/evaluations?status=pending&per_page=1"), "the evaluations", 300)
    metrics = {"writes_per_s": writes_per_s, "write_cpu_ms": (cpu_ms(pids) - cpu_before) / size.writes}
    stored = verify.registrations(server, acknowledged)

    cpu_before = cpu_ms(pids)
    metrics["reads_per_s"], _ = load(server, size.reads, names=stored)
    metrics["read_cpu_ms"] = (cpu_ms(pids) - cpu_before) / size.reads
    verify.writes_wait_for_the_disk(server, slowed=[server])
    return metrics


def load(server: Agent, count: int, body: str = "", names: Sequence[str] = ()) -> tuple[float, list[str]]:
    """Registers `body` or reads `names`, as load.lua says. Returns answers per second, and the evaluations' IDs."""
    done = subprocess.run(["wrk", "-t1", f"-c{CONNECTIONS}", "-d120s", "--timeout", "60s",
                           "-s", Path(__file__).with_name("load.lua"), server.address, "--", str(count), body, *names],
                          capture_output=True, text=True)
    _, finished, result = done.stdout.partition("all answered in")
    assert finished, f"{done.stdout[-400:]}{done.stderr}"
    seconds, *evaluations = result.split()
    return count / float(seconds), evaluations
