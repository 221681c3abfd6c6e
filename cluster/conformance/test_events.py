"""The event stream. To show that an event is withheld, a check waits for a later one that is not."""

import contextlib
import uuid

import pytest

from control_plane import IDENTITY, READ_DEFAULT, SHOW_IDENTITY, Stream, identity_of, idle_job, job_hcl, misses_a_new_job, new_token
from harness import Agent, wait_for


@pytest.fixture(scope="module")
def agent():
    with contextlib.closing(Agent(acl=True)) as started:
        started.put("/v1/namespace/other", {"Name": "other"})
        yield started


@pytest.fixture
def subscribe(agent, own):
    """Streams from a write made just now, so that nothing later can be missed."""

    def subscribed(**params) -> Stream:
        index = agent.request("PUT", "/v1/node/pool/marker", {"Name": "marker"}).headers["X-Nomad-Index"]
        return own(Stream(agent, **{"index": index, **params}))

    return subscribed


def test_registering_and_purging_a_job_are_events_that_carry_the_job(agent, subscribe):
    stream = subscribe(topic="Job")
    index = agent.put("/v1/jobs", idle_job("announced", Meta={"owner": "ada"}))["JobModifyIndex"]
    event = stream.wait(Type="JobRegistered", Key="announced")
    assert (event["Topic"], event["Namespace"], event["Index"]) == ("Job", "default", index)
    assert event["Payload"]["Job"]["Meta"] == {"owner": "ada"}
    agent.delete("/v1/job/announced", purge="true")
    assert stream.wait(Type="JobDeregistered", Key="announced")["Index"] > index


def test_a_rollout_appears_on_every_topic_in_index_order(agent, subscribe):
    stream = subscribe()
    agent.run(job_hcl("rolled", group='update {\n min_healthy_time = "1s"\n}'))
    alloc = agent.wait_allocs("rolled")[0]["ID"]
    assert stream.wait(Type="AllocationUpdated", Key=alloc)["Payload"]["Allocation"]["JobID"] == "rolled"
    deployment = lambda: [e["Payload"]["Deployment"] for e in stream.events if e["Topic"] == "Deployment"]
    wait_for(lambda: deployment()[-1]["Status"] == "successful", "the end of the deployment", 60)
    assert (deployment()[0]["JobID"], deployment()[0]["Status"]) == ("rolled", "running")
    assert {event["Topic"] for event in stream.events} >= {"Job", "Evaluation", "Allocation", "Deployment"}
    indexes = [event["Index"] for event in stream.events]
    assert indexes == sorted(indexes)


def test_topics_with_keys_select_only_those_objects(agent, subscribe):
    node = agent.node()["ID"]
    stream = subscribe(topic=["Job:wanted", f"Node:{node}"])
    for name in ("unwanted", "wanted-too", "wanted"):
        agent.put("/v1/jobs", idle_job(name))
    for eligibility in ("ineligible", "eligible"):
        agent.put(f"/v1/node/{node}/eligibility", {"Eligibility": eligibility})
    stream.wait(Topic="Node")
    assert {(event["Topic"], event["Key"]) for event in stream.events} == {("Job", "wanted"), ("Node", node)}


def test_a_job_id_selects_the_allocations_of_that_job(agent, subscribe):
    stream = subscribe(topic="Allocation:followed")
    for name in ("ignored", "followed"):
        agent.run(job_hcl(name, "true", job='type = "batch"'))
        alloc = agent.wait_allocs(name, status="complete")[0]["ID"]
    stream.wait(Key=alloc)
    assert {event["Payload"]["Allocation"]["JobID"] for event in stream.events} == {"followed"}


def test_an_index_resumes_the_stream_from_that_write(agent, own):
    indexes = [agent.put("/v1/jobs", idle_job(f"past-{n}"))["JobModifyIndex"] for n in range(3)]
    stream = own(Stream(agent, topic="Job", index=indexes[1]))
    agent.put("/v1/jobs", idle_job("present"))
    stream.wait(Key="present")
    assert [e["Key"] for e in stream.events if e["Type"] == "JobRegistered"] == ["past-1", "past-2", "present"]


def test_the_namespace_parameter_selects_one_namespace_or_all(agent, subscribe):
    streams = {name: subscribe(topic="Job:spread", namespace=name) for name in ("default", "other", "*")}
    for turn in "12":
        for name in ("default", "other"):
            last = agent.put("/v1/jobs", idle_job("spread", Namespace=name, Meta={"turn": turn}))["JobModifyIndex"]
            streams[name].wait(Index=last)
    streams["*"].wait(Index=last)
    seen = {name: {event["Namespace"] for event in stream.events} for name, stream in streams.items()}
    assert seen == {"default": {"default"}, "other": {"other"}, "*": {"default", "other"}}


def test_token_events_never_carry_the_secret(agent, subscribe):
    stream = subscribe()
    token = new_token(agent, "watched", READ_DEFAULT)
    agent.put(f"/v1/acl/token/{token['AccessorID']}", token | {"Name": "renamed"})
    agent.delete(f"/v1/acl/token/{token['AccessorID']}")
    stream.wait(Type="ACLPolicyUpserted", Key="watched")
    for kind in ("ACLTokenUpserted", "ACLTokenDeleted"):
        payload = stream.wait(Type=kind, Key=token["AccessorID"])["Payload"]["ACLToken"]
        assert payload["Policies"] == ["watched"] and not payload.get("SecretID")
    assert token["SecretID"] not in stream.text


def test_node_and_allocation_events_never_carry_secrets(agent, subscribe):
    stream, node = subscribe(), agent.node()["ID"]
    agent.run(job_hcl("identified", SHOW_IDENTITY, task=IDENTITY))
    alloc = agent.wait_allocs("identified")[0]["ID"]
    for eligibility in ("ineligible", "eligible"):
        agent.put(f"/v1/node/{node}/eligibility", {"Eligibility": eligibility})
    payload = stream.wait(Topic="Node", Key=node)["Payload"]["Node"]
    assert payload["Name"] == agent.name and not payload.get("SecretID")
    stream.wait(Topic="Allocation", Key=alloc)
    assert identity_of(agent, alloc) not in stream.text


def test_a_token_subscribes_only_to_what_it_may_read(agent, subscribe):
    token = new_token(agent, "jobs-only", READ_DEFAULT)["SecretID"]
    refused = {
        "no token": subscribe(token="", topic="Job"),
        "an unknown token": subscribe(token=str(uuid.uuid4()), topic="Job"),
        "every topic": subscribe(token=token),
        "tokens": subscribe(token=token, topic="ACLToken"),
        "one topic too many": subscribe(token=token, topic=["Job", "Node"]),
        "another namespace": subscribe(token=token, topic="Job", namespace="other"),
    }
    permitted = subscribe(token=token, topic="Job")
    new_token(agent, "unseen", READ_DEFAULT)
    agent.put("/v1/jobs", idle_job("unseen", Namespace="other"))
    agent.put("/v1/jobs", idle_job("permitted"))
    permitted.wait(Key="permitted")
    assert misses_a_new_job(agent, refused["every topic"])
    assert {case: stream.events for case, stream in refused.items() if stream.events} == {}
    assert {stream.status for stream in refused.values()} <= {200, 403}


def test_a_stream_delivers_nothing_more_once_its_token_is_deleted(agent, subscribe):
    token = new_token(agent, "revoked", READ_DEFAULT)
    stream = subscribe(topic="Job", token=token["SecretID"])
    agent.put("/v1/jobs", idle_job("before-revocation"))
    stream.wait(Key="before-revocation")
    agent.delete(f"/v1/acl/token/{token['AccessorID']}")
    wait_for(lambda: misses_a_new_job(agent, stream), "the stream to fall silent")


def test_an_idle_stream_sends_empty_objects_and_a_malformed_request_is_refused(agent, own):
    idle = own(Stream(agent, topic="Job:never-registered"))
    assert wait_for(lambda: idle.text.split()[0], "a heartbeat", 60) == "{}"
    assert [own(Stream(agent, **params)).status for params in ({"index": "soon"}, {"topic": "a:b:c"})] == [400, 400]
