"""A stalled server, heavy readers, a node that is cut off and a clock that steps harm nothing."""

import glob
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from beyond_support import NO_ROLLOUT, only_drover, spec, words
from control_plane import Servers, rpc_address
from harness import AGENT, Agent, wait_for
from node_support import block, task, wait_equal

pytestmark = only_drover
BRISK = 'min_heartbeat_ttl = "2s"\nheartbeat_grace = "3s"'


class Simulated:
    """Nodes that send heartbeats, and say that all they are given runs."""

    def __init__(self, servers: list[Agent], count: int) -> None:
        addresses = ",".join(map(rpc_address, servers))
        self.process = subprocess.Popen([AGENT, "simulate", "nodes", "-servers", addresses, "-count", str(count)])
        wait_equal(lambda: len(servers[0].get("/v1/nodes")), count, "the nodes")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def totals(server, name):
    return {state: count for state, count in server.get(f"/v1/job/{name}/summary")["Summary"]["g"].items() if count}


def test_a_server_that_was_frozen_blames_no_node_for_it(own):
    server = own(Agent(client=False, server_hcl=BRISK))
    own(Simulated([server], 20))
    server.run(spec("steady", NO_ROLLOUT, task(), count=40))
    wait_equal(lambda: totals(server, "steady"), {"Running": 40}, "the job")
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(12)
    server.process.send_signal(signal.SIGCONT)
    time.sleep(6)
    assert totals(server, "steady") == {"Running": 40}


@pytest.mark.skipif(not os.environ.get("OPTIMIZED"), reason="needs a release build, and OPTIMIZED=1 to say so")
def test_heavy_readers_depose_no_leader_and_lose_no_node(own):
    servers = own(Servers())
    servers.heal()
    leader, names = servers.leader(), [f"many-{number}" for number in range(60)]
    own(Simulated(servers.all, 1000))
    for name in names:
        leader.run(spec(name, NO_ROLLOUT, block("ephemeral_disk", size=110), task(), count=1000))
    wait_equal(lambda: totals(leader, names[-1]), {"Running": 1000}, "the last job", 120)

    def terms():
        return [server.get("/v1/agent/self")["stats"]["raft"]["term"] for server in servers.all]

    def read(query):
        with requests.get(f"{leader.address}/v1/allocations", params=query, stream=True, timeout=150) as reply:
            return reply.ok and sum(map(len, reply.iter_content(1 << 20))) > 0

    before, queries = terms(), [{}] * 8 + [{"per_page": 100, "filter": 'ClientStatus == "failed"'}] * 4
    with ThreadPoolExecutor(len(queries)) as pool:
        answered = list(pool.map(read, queries))
    assert terms() == before and all(answered)
    assert [totals(leader, name) for name in names] == [{"Running": 1000}] * len(names)


@pytest.mark.parametrize("slow", ['shutdown_delay = "25s"', 'kill_timeout = "25s"'])
@pytest.mark.root
def test_stop_on_client_after_never_lets_two_copies_run(own, tmp_path, slow):
    server, diary = own(Agent(client=False, server_hcl=BRISK)), tmp_path / "diary"
    cut_off = own(InGroup(server=False, join=server))
    script = f"trap '' INT TERM; while true; do echo $NOMAD_ALLOC_ID >> {diary}; sleep 0.2; done"
    server.run(spec("single", NO_ROLLOUT, block("disconnect", stop_on_client_after="3s"), task(script=script, extra=slow)))
    (first,) = server.wait_allocs("single")
    other = own(Agent(server=False, join=server))
    rule = f"OUTPUT -p tcp --dport {server.rpc_port} -m owner --gid-owner {InGroup.GROUP} -j DROP".split()
    subprocess.run(["iptables", "-A", *rule], check=True)
    try:
        wait_for(lambda: set(words(diary)) - {first["ID"]}, "the replacement", 90)
        time.sleep(2)
    finally:
        subprocess.run(["iptables", "-D", *rule], check=True)
        cut_off.kill()
        other.kill()
    ticks = words(diary)
    assert first["ID"] not in ticks[ticks.count(first["ID"]):], "the old copy ran after the new one had begun"


class InGroup(Agent):
    """Runs under a group of its own, by which a firewall rule tells its packets."""

    GROUP = 4242

    def spawn(self, *command: str) -> None:
        super().spawn("setpriv", f"--regid={self.GROUP}", "--clear-groups", *command)


class Stepping(Agent):
    """A server whose wall clock can be set off. Its monotonic clock stays true."""

    def spawn(self, *command: str) -> None:
        library = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1") or pytest.skip("needs libfaketime, which only root can install")
        self.step("+0")
        self.environment = {"LD_PRELOAD": library[0], "FAKETIME_NO_CACHE": "1",
                            "FAKETIME_TIMESTAMP_FILE": str(self.dir / "offset"), "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        super().spawn(*command)

    def step(self, offset: str) -> None:
        (self.dir / "next").write_text(f"{offset}\n")
        (self.dir / "next").rename(self.dir / "offset")


def test_a_clock_that_steps_forward_frees_no_lock(own):
    server = own(Stepping(client=False))

    def acquire(path):
        return server.request("PUT", f"/v1/var/{path}", {"Items": {"a": "b"}, "Lock": {"TTL": "60s"}}, **{"lock-acquire": ""}).ok

    wait_for(lambda: acquire("held"), "the lock")
    server.step("+1h")
    for number in range(5):
        assert acquire(f"other-{number}")
        time.sleep(1)
        assert not acquire("held")


def test_a_clock_that_steps_back_hides_no_dead_node(own):
    server = own(Stepping(client=False, server_hcl=BRISK))
    node = own(Simulated([server], 1))
    time.sleep(3)
    server.step("-1h")
    node.close()
    wait_equal(lambda: server.get("/v1/nodes")[0]["Status"], "down", "the node to be missed", 30)


def test_a_clock_that_was_wrong_for_a_moment_stops_no_periodic_job(own):
    server = own(Stepping(client=False))
    server.run(spec("tick", task(), count=0, kind="batch", top=block("periodic", crons=["*/2 * * * * * *"])))

    def launches():
        return len(server.get("/v1/jobs", prefix="tick/"))

    wait_for(launches, "a launch")
    server.step("+1d")
    time.sleep(3)
    server.step("+0")
    time.sleep(1)
    before = launches()
    wait_for(lambda: launches() >= before + 2, "more launches", 30)
