"""How long three servers take no writes after their leader is killed, and whether they lose any."""

import contextlib
import http.client
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import jobs
import verify
from measure import Metrics, Size, ms_since, until
from side import Agent, Side

WRITES_BEFORE_KILL, MOST_WRITES = 20, 5_000
PAUSE_S = 0.25


def run(side: Side, size: Size) -> Metrics:
    first = side.server(bootstrap_expect=3)
    until(lambda: first.read("/v1/agent/members"), "the first server to listen")
    servers = [first, *(side.server(bootstrap_expect=3, join=first) for _ in range(2))]
    leader = settled_leader(servers)
    verify.writes_wait_for_the_disk(leader, slowed=[server for server in servers if server is not leader])
    assert any(rides_out_a_pause(servers) for _ in range(3)), f"a pause of {PAUSE_S} s deposes the leader"

    outages, acknowledged = [], set[str]()
    for kill in range(size.kills):
        leader = settled_leader(servers)
        survivors = [server for server in servers if server is not leader]
        outages.append(outage_ms(leader, survivors, f"kill-{kill}", acknowledged))
        lost = acknowledged - {job["ID"] for job in survivors[0].read("/v1/jobs")}
        assert not lost, f"acknowledged writes were lost: {sorted(lost)}"
        leader.start()
    return {"outage_ms": median(outages)}


def settled_leader(servers: list[Agent]) -> Agent:
    """Waits until all three vote and each one's own copy holds a new write."""
    marker = f"marker-{time.monotonic_ns()}"
    until(lambda: servers[0].submit(jobs.empty(marker)), "a leader")
    until(lambda: all(server.read(f"/v1/job/{marker}?stale=true") for server in servers), "all servers to catch up")
    until(lambda: [peer["Voter"] for peer in servers[0].read("/v1/operator/raft/configuration")["Servers"]]
          == [True] * len(servers), "three voters")
    address = servers[0].read("/v1/status/leader")
    return next(server for server in servers if address.endswith(f":{server.rpc_port}"))


def rides_out_a_pause(servers: list[Agent]) -> bool:
    """Timeouts so short that a busy machine sets off elections must not win the race."""
    leader = settled_leader(servers)
    leader.child.send_signal(signal.SIGSTOP)
    time.sleep(PAUSE_S)
    leader.child.send_signal(signal.SIGCONT)
    return settled_leader(servers) is leader


def outage_ms(leader: Agent, survivors: list[Agent], prefix: str, acknowledged: set[str]) -> float:
    """Kills the leader in the middle of a stream of writes, and times the next one that a survivor accepts."""
    def write(server: Agent, name: str) -> bool:
        server.submit(jobs.empty(name))
        acknowledged.add(name)
        return True

    def stream() -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            for number in range(MOST_WRITES):
                write(leader, f"{prefix}-{number}")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(stream)
        until(lambda: f"{prefix}-{WRITES_BEFORE_KILL}" in acknowledged, "writes to the leader")
        killed = time.monotonic()
        leader.crash()
        turns = itertools.cycle(survivors)
        until(lambda: write(next(turns), f"{prefix}-after"), "a write after the leader's death")
        return ms_since(killed)
