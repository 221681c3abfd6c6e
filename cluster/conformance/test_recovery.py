"""Agents that start in an awkward order or freeze, a cluster that is rebuilt under its nodes, a task that is slow to end, and advice."""

import re
import shutil
import signal
import time
from pathlib import Path

import pytest
import requests

from beyond_support import only_drover, own_cli, spec, words
from harness import Agent, wait_for
from node_support import IDLE, LOOP, Node, job, start, task, wait_equal


@pytest.mark.parametrize("acl", [False, True])
def test_a_cluster_forms_although_its_clients_came_first(own, acl):
    settings = {"acl": acl, "wait": False}
    first = own(Agent(client=False, bootstrap_expect=3, **settings))
    clients = [own(Agent(server=False, join=first, **settings)) for _ in range(3)]
    time.sleep(5)
    requests.get(f"{first.address}/v1/metrics", timeout=10).raise_for_status()
    for _ in range(2):
        own(Agent(client=False, bootstrap_expect=3, join=first, **settings))
    first.wait_ready()
    wait_equal(lambda: [node["Status"] for node in first.get("/v1/nodes")], ["ready"] * 3, "the nodes", 90)
    for client in clients:
        client.kill()


def test_tasks_outlive_new_servers_that_they_meet_before_the_restore(own, tmp_path):
    node = own(Node())
    alloc = start(node, job("kept", task(script=f"echo $$ >> {tmp_path}/pids; {IDLE}")))
    pid = wait_for(lambda: (tmp_path / "pids").read_text().strip(), "the task's process")
    node.server.cli("operator", "snapshot", "save", str(tmp_path / "backup.snap"))
    keystore = node.server.dir / "data/server/keystore"
    if keystore.exists():
        shutil.copytree(keystore, tmp_path / "keystore")
    node.server.kill()
    shutil.rmtree(node.server.dir / "data")
    node.server.start()
    time.sleep(30)  # for the node to meet the empty cluster
    assert Path(f"/proc/{pid}").exists(), "the node ended its task for a cluster that knows nothing of it"
    if (tmp_path / "keystore").exists():
        shutil.copytree(tmp_path / "keystore", keystore, dirs_exist_ok=True)
    node.server.cli("operator", "snapshot", "restore", str(tmp_path / "backup.snap"))
    start(node.server, job("after", task(script="true"), kind="batch"), "complete", 120)
    assert [found["ID"] for found in node.server.allocs("kept", "running")] == [alloc]
    assert (tmp_path / "pids").read_text().split() == [pid] and Path(f"/proc/{pid}").exists()


@only_drover
def test_what_a_restore_calls_running_does_run(own, tmp_path):
    node = own(Node())
    start(node, job("revived", task(script=f"echo $$ > {tmp_path}/pid; {IDLE}")))
    wait_for(lambda: (tmp_path / "pid").read_text().strip(), "the task's process")
    node.server.cli("operator", "snapshot", "save", str(tmp_path / "backup.snap"))
    node.stop_all_jobs()
    node.server.cli("operator", "snapshot", "restore", str(tmp_path / "backup.snap"))
    wait_for(lambda: Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/exe").exists(), "a process for the job", 90)
    node.server.wait_allocs("revived", 1)


@only_drover
def test_a_command_gives_up_on_a_frozen_agent(own):
    frozen = own(Agent(client=False))
    frozen.process.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    done = own_cli(frozen, "server", "members")
    assert time.monotonic() - started < 45 and done.returncode == 1 and frozen.address.removeprefix("http://") in done.stderr


def test_memory_is_not_handed_on_while_its_task_is_still_ending(own, tmp_path):
    node, diary = own(Agent()), tmp_path / "diary"
    slow = f"echo first >> {diary}; trap 'sleep 4; echo ended >> {diary}; exit 0' INT TERM; {LOOP}"
    start(node, job("first", task(script=slow, memory=10_000, extra='kill_timeout = "20s"')))
    wait_for(lambda: words(diary), "the first task")
    node.run(job("second", task(script=f"echo second >> {diary}; {IDLE}", memory=10_000)))
    node.delete("/v1/job/first")
    wait_for(lambda: len(words(diary)) == 3, "the second task")
    assert words(diary) == ["first", "ended", "second"]


@only_drover
def test_advice_on_what_would_fit_counts_every_copy(agent):
    agent.run(spec("roomy", task(memory=900_000), count=2))
    advice = wait_for(lambda: re.search(r"would fit with memory = (\d+)", own_cli(agent, "job", "explain", "roomy").stdout), "advice")
    agent.run(spec("roomy", task(memory=int(advice[1])), count=2))
    agent.wait_allocs("roomy", 2)
    agent.stop_all_jobs()
