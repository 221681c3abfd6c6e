"""What the last release stored opens whole, and a cluster moves to this version one agent at a time.

RELEASED names the `cluster` program of that release, which `scripts/build-released` builds.
"""

import os
import signal
from pathlib import Path

import pytest

import harness
from beyond_support import QUICK, spec, words
from control_plane import READ_DEFAULT, Servers, idle_job, job_ids, new_token, put_variable
from harness import Agent, wait_for
from node_support import DATA, HTTP_PORT, IDLE, block, job, start, task, template, wait_equal

RELEASED = os.environ.get("RELEASED", "")
pytestmark = pytest.mark.skipif(not RELEASED, reason="RELEASED names no program")


@pytest.fixture
def released(monkeypatch):
    """Agents start as the release until `released.undo()`."""
    monkeypatch.setattr(harness, "AGENT", RELEASED)
    monkeypatch.setattr(harness, "CLI", RELEASED)
    return monkeypatch


def fill(agent, pids):
    """Something of every kind, and the secret of a token that may read."""
    agent.put("/v1/namespace/lab", {"Name": "lab"})
    agent.put("/v1/node/pool/spare", {"Name": "spare"})
    wait_for(lambda: put_variable(agent, "nomad/jobs/web", {"word": "kept"}), "the keyring")
    stanza = template('{{ with nomadVar "nomad/jobs/web" }}{{ .word }}{{ end }}', "secrets/word")
    script = f"cp $NOMAD_SECRETS_DIR/word {DATA}/word; echo $$ >> {pids}; {IDLE}"
    agent.run(spec("web", HTTP_PORT, block("update", **QUICK), block("service", name="web", provider="nomad", port="http"),
                   task(script=script, extra=stanza), count=2))
    wait_equal(lambda: agent.get("/v1/job/web/deployment")["Status"], "successful", "the deployment")
    start(agent, job("done", task(script=f"echo once >> {pids}.once"), kind="batch"), "complete")
    agent.run(spec("huge", task(memory=900_000), kind="batch"))
    return new_token(agent, "reader", READ_DEFAULT)["SecretID"]


def contents(agent, reader):
    allocs = agent.get("/v1/allocations", token=reader, resources="true")
    return {"jobs": {found["ID"]: found["JobModifyIndex"] for found in agent.get("/v1/jobs", token=reader)},
            "allocations": {a["ID"]: (a["ClientStatus"], a["AllocatedResources"]["Shared"]["Ports"]) for a in allocs},
            "variable": agent.get("/v1/var/nomad/jobs/web")["Items"],
            "services": sorted(found["Port"] for found in agent.get("/v1/service/web")),
            "names": [sorted(found["Name"] for found in agent.get(path)) for path in ("/v1/namespaces", "/v1/node/pools")]}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_agent_opens_the_releases_folder_and_adopts_its_tasks(released, own, tmp_path, how):
    agent, pids = own(Agent(acl=True)), tmp_path / "pids"
    reader = fill(agent, pids)
    before = contents(agent, reader)
    agent.kill(how)
    released.undo()
    agent.start()
    start(agent, job("new", task(script="true"), kind="batch"), "complete")
    agent.delete("/v1/job/new", purge="true")
    after = contents(agent, reader)
    after["allocations"] = {key: after["allocations"].get(key) for key in before["allocations"]}
    assert after == before
    assert len(words(pids)) == 2 and words(tmp_path / "pids.once") == ["once"]
    agent.delete("/v1/job/web")
    wait_for(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in words(pids)), "the adopted tasks to stop")


def test_the_releases_snapshot_is_restored(released, own, tmp_path):
    old = own(Agent(acl=True))
    reader = fill(old, tmp_path / "pids")
    before = contents(old, reader)
    old.cli("operator", "snapshot", "save", str(tmp_path / "backup.snap"))
    released.undo()
    new = own(Agent(acl=True, client=False))
    wait_for(lambda: put_variable(new, "first", {"a": "b"}), "the keyring")
    for key in (old.dir / "data/server/keystore").iterdir():
        (new.dir / "data/server/keystore" / key.name).write_bytes(key.read_bytes())
    new.cli("operator", "snapshot", "restore", str(tmp_path / "backup.snap"))
    new.token = old.token
    wait_equal(lambda: contents(new, reader), before, "the same contents")


def test_servers_and_then_clients_are_upgraded_one_at_a_time(released, own, tmp_path):
    servers, pids = own(Servers()), tmp_path / "pids"
    servers.heal()
    client = own(Agent(server=False, join=servers.all[0]))
    start(client, job("web", task(script=f"echo $$ >> {pids}; {IDLE}")))
    released.undo()
    for number, server in enumerate(servers.all):
        server.kill(signal.SIGINT)
        servers.heal()
        servers.leader().put("/v1/jobs", idle_job(f"during-{number}"))
        start(servers.leader(), job(f"ran-{number}", task(script="true"), kind="batch"), "complete")
    client.kill(signal.SIGINT)
    client.start()
    start(client, job("last", task(script="true"), kind="batch"), "complete")
    wait_for(lambda: all(job_ids(server, stale="") == job_ids(servers.leader()) for server in servers.all), "the replicas to agree")
    assert len(words(pids)) == 1 and Path(f"/proc/{words(pids)[0]}/exe").exists()
