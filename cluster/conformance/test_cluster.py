"""Several agents: membership, forwarding, what survives the loss of servers, and mutual TLS."""

import contextlib
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from control_plane import (Authority, Servers, Stream, TlsAgent, idle_job, job_hcl, job_ids, put_variable, rpc_address, status,
                           stdout_of)
from harness import Agent, wait_for


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(Servers()) as servers:
        servers.heal()
        with contextlib.closing(Agent(server=False, join=servers.all[0])) as client:
            yield servers, client


@pytest.fixture
def servers(cluster):
    """Whole again after every check."""
    yield cluster[0]
    cluster[0].heal()


@pytest.fixture
def client(cluster, servers):
    """Its first request after the death of a server may fail."""
    wait_for(lambda: cluster[1].put("/v1/jobs", idle_job("warm-up")), "the client to reach a server", 60)
    return cluster[1]


def table(output: str) -> list[dict]:
    head, *rows = (line.split() for line in output.split("\n\n")[0].splitlines())
    return [dict(zip(head, row)) for row in rows]


def test_no_leader_is_elected_before_the_expected_servers_are_present(own):
    first = own(Agent(client=False, bootstrap_expect=2, wait=False))
    wait_for(lambda: first.get("/v1/agent/members"), "the HTTP API", 60)
    refused = first.request("PUT", "/v1/jobs", idle_job("early"))
    assert refused.status_code >= 500 and "leader" in refused.text
    own(Agent(client=False, bootstrap_expect=2, join=first))
    wait_for(lambda: first.put("/v1/jobs", idle_job("early")), "a write to be accepted")


def test_server_members_lists_the_servers_alive_and_marks_the_leader(servers):
    rows = table(servers.all[1].cli("server", "members").stdout)
    assert {row["Name"]: row["Status"] for row in rows} == {f"{s.name}.global": "alive" for s in servers.all}
    assert [row["Name"] for row in rows if row["Leader"] == "true"] == [f"{servers.leader().name}.global"]


def test_raft_list_peers_shows_three_voters_and_one_leader(servers):
    rows = table(servers.all[2].cli("operator", "raft", "list-peers").stdout)
    assert {row["Address"]: row["Voter"] for row in rows} == {rpc_address(s): "true" for s in servers.all}
    assert sorted(row["State"] for row in rows) == ["follower", "follower", "leader"]
    assert set(servers.all[0].get("/v1/status/peers")) == {rpc_address(s) for s in servers.all}


def test_a_write_through_a_follower_or_a_client_is_at_once_readable_everywhere(servers, client):
    for entry in (*servers.followers(), client):
        name = f"through-{entry.name}"
        index = entry.put("/v1/jobs", idle_job(name))["JobModifyIndex"]
        assert [reader.get(f"/v1/job/{name}")["JobModifyIndex"] for reader in (*servers.all, client)] == [index] * 4


def test_a_follower_validates_jobs_without_registering_them(servers):
    follower = servers.followers()[0]
    assert not follower.put("/v1/validate/job", idle_job("validated"))["ValidationErrors"]
    errors = follower.put("/v1/validate/job", idle_job("validated", Type="sometimes"))["ValidationErrors"]
    assert "sometimes" in " ".join(errors)
    assert "validated" not in job_ids(follower)


def test_reads_say_how_fresh_they_are(servers):
    follower = servers.followers()[0]
    index = servers.leader().put("/v1/jobs", idle_job("fresh"))["JobModifyIndex"]
    consistent = follower.request("GET", "/v1/job/fresh").headers
    assert (consistent["X-Nomad-KnownLeader"], consistent["X-Nomad-LastContact"]) == ("true", "0")
    assert int(consistent["X-Nomad-Index"]) >= index
    wait_for(lambda: "fresh" in job_ids(follower, stale=""), "the follower's copy")
    stale = follower.request("GET", "/v1/job/fresh", stale="").headers
    assert stale["X-Nomad-KnownLeader"] == "true" and int(stale["X-Nomad-LastContact"]) >= 0


def test_blocking_queries_and_event_streams_work_through_a_follower_and_a_client(servers, client, own):
    entries = (servers.followers()[0], client)
    index = servers.leader().put("/v1/jobs", idle_job("watched", Priority=10))["JobModifyIndex"]
    streams = [own(Stream(entry, topic="Job:watched", index=index)) for entry in entries]
    settled = wait_for(lambda: (job := client.get("/v1/job/watched"))["Status"] != "pending" and job, "its evaluation")
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(entry.get, "/v1/job/watched", index=settled["ModifyIndex"], wait="50s") for entry in entries]
        time.sleep(1)
        assert not any(answer.done() for answer in answers)
        changed = servers.leader().put("/v1/jobs", idle_job("watched", Priority=20))["JobModifyIndex"]
        assert [answer.result(30)["Priority"] for answer in answers] == [20, 20]
    assert [stream.wait(Index=changed)["Payload"]["Job"]["Priority"] for stream in streams] == [20, 20]


def test_every_server_serves_the_logs_and_files_of_an_allocation_on_a_client(servers, client):
    client.run(job_hcl("remote", "echo kept > local/note; echo spoken; exec sleep 600"))
    alloc = client.wait_allocs("remote")[0]["ID"]
    wait_for(lambda: stdout_of(client, alloc) == "spoken\n", "the task's output")
    for server in servers.all:
        assert stdout_of(server, alloc) == "spoken\n"
        assert server.read_file(alloc, "work/local/note") == "kept\n"


def test_transfer_leadership_makes_the_named_server_the_leader(servers):
    heir = servers.followers()[0]
    heir.cli("operator", "raft", "transfer-leadership", f"-peer-address={rpc_address(heir)}")
    wait_for(lambda: servers.leader() is heir, "the named server to lead")
    wait_for(lambda: heir.put("/v1/jobs", idle_job("after-transfer")), "a write to be accepted")


def test_killing_the_leader_loses_no_acknowledged_job(servers):
    leader, entry, acknowledged, done = servers.leader(), servers.followers()[0], [], threading.Event()

    def write():
        for number in itertools.count():
            with contextlib.suppress(requests.RequestException):
                if entry.request("PUT", "/v1/jobs", idle_job(f"acked-{number}")).ok:
                    acknowledged.append(f"acked-{number}")
            if done.wait(0.02):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        wait_for(lambda: len(acknowledged) >= 10, "writes before the kill")
        leader.kill()
        before = len(acknowledged)
        wait_for(lambda: len(acknowledged) >= before + 10, "writes after the kill", 90)
    finally:
        done.set()
        writer.join()
    assert set(acknowledged) <= job_ids(servers.leader())


def test_killing_the_leader_leaves_running_tasks_alone_and_scheduling_goes_on(servers, client):
    servers.leader().run(job_hcl("steady", "echo $$; exec sleep 600"))
    alloc = client.wait_allocs("steady")[0]["ID"]
    pid = int(wait_for(lambda: stdout_of(client, alloc).strip().isdigit() and stdout_of(client, alloc), "the pid"))
    servers.leader().kill()
    leader = servers.leader()
    wait_for(lambda: leader.run(job_hcl("newcomer")), "a write to be accepted")
    leader.wait_allocs("newcomer", timeout=90)
    assert [(a["ID"], a["ClientStatus"], a["TaskStates"]["work"]["Restarts"]) for a in leader.allocs("steady")] == [
        (alloc, "running", 0)]
    assert os.path.exists(f"/proc/{pid}")


def test_a_client_outlives_the_only_server_that_its_configuration_names(servers, client):
    wait_for(lambda: set(client.get("/v1/agent/servers")) == {rpc_address(s) for s in servers.all}, "all to be known", 60)
    servers.all[0].kill()
    leader = servers.leader()
    wait_for(lambda: client.run(job_hcl("rerouted")), "a write through the client", 60)
    assert leader.wait_allocs("rerouted", timeout=90)[0]["NodeName"] == client.name


def test_a_restarted_server_catches_up_on_what_it_missed(servers):
    leader, absent = servers.leader(), servers.followers()[0]
    leader.put("/v1/jobs", idle_job("purged-meanwhile"))
    absent.kill()
    missed = {f"missed-{number}" for number in range(5)}
    for name in missed:
        leader.put("/v1/jobs", idle_job(name))
    leader.delete("/v1/job/purged-meanwhile", purge="true")
    absent.start()
    wait_for(lambda: job_ids(absent, stale="") & (missed | {"purged-meanwhile"}) == missed, "its own copy", 90)


def test_without_a_quorum_only_stale_reads_work_until_the_servers_return(servers):
    leader, (survivor, other) = servers.leader(), servers.followers()
    leader.put("/v1/jobs", idle_job("before-outage"))
    wait_for(lambda: "before-outage" in job_ids(survivor, stale=""), "the follower's copy")
    other.kill()
    leader.kill()
    stale = lambda: survivor.request("GET", "/v1/job/before-outage", stale="")
    wait_for(lambda: stale().headers["X-Nomad-KnownLeader"] == "false", "the survivor to miss its leader")
    assert stale().json()["ID"] == "before-outage" and int(stale().headers["X-Nomad-LastContact"]) > 0
    assert status(survivor, "PUT", "/v1/jobs", idle_job("during-outage")) >= 500
    assert status(survivor, "GET", "/v1/jobs") >= 500
    servers.heal()
    survivor.put("/v1/jobs", idle_job("after-outage"))
    assert {name for name in job_ids(survivor) if name.endswith("-outage")} == {"before-outage", "after-outage"}


def test_restoring_a_snapshot_takes_every_server_back(servers):
    entry = servers.followers()[0]
    entry.put("/v1/jobs", idle_job("snap-before"))
    wait_for(lambda: put_variable(entry, "snap", {"state": "before"}), "the keyring")
    entry.cli("operator", "snapshot", "save", "backup.snap")
    entry.put("/v1/jobs", idle_job("snap-after"))
    put_variable(entry, "snap", {"state": "after"})
    entry.cli("operator", "snapshot", "restore", "backup.snap")
    for server in servers.all:
        wait_for(lambda: job_ids(server, prefix="snap-", stale="") == {"snap-before"}, "the restored jobs", 60)
    assert wait_for(lambda: entry.get("/v1/var/snap"), "the restored variable")["Items"] == {"state": "before"}


def test_a_fourth_server_joins_receives_the_state_and_loses_its_vote_when_it_dies(servers, own):
    servers.leader().put("/v1/jobs", idle_job("older-than-fourth"))
    three = servers.voters()
    fourth = own(Agent(join=servers.followers()[0], **Servers.SETTINGS))
    wait_for(lambda: servers.voters() == three | {rpc_address(fourth)}, "four voters", 90)
    wait_for(lambda: "older-than-fourth" in job_ids(fourth, stale=""), "its own copy")
    fourth.kill()
    wait_for(lambda: servers.voters() == three, "the dead server to be cleaned up", 120)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
def secured(authority):
    """Two servers and a client, with mutual TLS on every connection."""
    with contextlib.ExitStack() as stack:
        def start(role: str, **arguments) -> TlsAgent:
            return stack.enter_context(contextlib.closing(TlsAgent(authority, f"{role}.global.nomad", **arguments)))

        first = start("server", client=False, bootstrap_expect=2, wait=False)
        second = start("server", client=False, bootstrap_expect=2, join=first)
        yield first, second, start("client", server=False, join=first)


def test_agents_with_mutual_tls_replicate_schedule_and_forward(secured):
    first, second, client = secured
    client.run(job_hcl("secured", "echo spoken; exec sleep 600"))
    alloc = client.wait_allocs("secured")[0]["ID"]
    for server in (first, second):
        wait_for(lambda: "secured" in job_ids(server, stale=""), "its own copy")
        wait_for(lambda: stdout_of(server, alloc) == "spoken\n", "the task's output")


def test_https_with_verify_https_client_serves_only_certificates_of_the_authority(secured, authority, other_authority):
    def served(url: str, certificate) -> bool:
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(url, cert=certificate, verify=authority.certificate, timeout=60).ok
        return False

    for agent in (secured[0], secured[2]):
        url = f"{agent.address}/v1/jobs"
        assert served(url, authority.issue("cli.global.nomad"))
        assert not served(url, other_authority.issue("cli.global.nomad"))
        assert not served(url, None)
        assert not served(url.replace("https:", "http:"), None)


def test_https_without_verify_https_client_needs_no_client_certificate(authority, own):
    server = own(TlsAgent(authority, "server.global.nomad", verify_https_client=False, client=False))
    assert requests.get(f"{server.address}/v1/jobs", verify=authority.certificate, timeout=60).json() == []


def test_the_cli_takes_certificates_from_flags_or_environment_and_verifies_the_server(secured, authority, other_authority,
                                                                                      monkeypatch):
    server, _, client = secured
    certificate, key = authority.issue("cli.global.nomad")
    works = lambda *flags: client.name in server.cli("node", "status", *flags, check=False).stdout
    assert not works(f"-ca-cert={authority.certificate}")
    assert works(f"-ca-cert={authority.certificate}", f"-client-cert={certificate}", f"-client-key={key}")
    for name, file in {"CACERT": authority.certificate, "CLIENT_CERT": certificate, "CLIENT_KEY": key}.items():
        monkeypatch.setenv(f"NOMAD_{name}", file)
    assert works() and works("-tls-server-name=server.global.nomad")
    assert not works("-tls-server-name=server.elsewhere.nomad")
    monkeypatch.setenv("NOMAD_CACERT", other_authority.certificate)
    assert not works() and works("-tls-skip-verify")


def test_a_client_joins_only_when_each_side_accepts_the_certificate_of_the_other(secured, authority, other_authority, own):
    server, _, first_client = secured
    settings = {"server": False, "join": server, "wait": False}
    strangers = {
        "no TLS": own(Agent(**settings)),
        "signed by another": own(TlsAgent(other_authority, "client.global.nomad", trusted=authority, **settings)),
        "of another region": own(TlsAgent(authority, "client.elsewhere.nomad", **settings)),
        "trusting another": own(TlsAgent(authority, "client.global.nomad", trusted=other_authority, **settings)),
    }
    try:
        for stranger in strangers.values():
            wait_for(lambda: stranger.get("/v1/agent/servers"), "its own HTTP API", 90)
        latecomer = own(TlsAgent(authority, "client.global.nomad", server=False, join=server))
        time.sleep(5)  # the others had a head start, and get some more time
        cases = {stranger.name: case for case, stranger in strangers.items()}
        assert {cases.get(n["Name"], n["Name"]) for n in server.get("/v1/nodes")} == {first_client.name, latecomer.name}
    finally:
        for stranger in strangers.values():  # closing them alive would wait for a server
            stranger.kill()
