"""Two federated regions: forwarding between them, and what the authoritative one replicates."""

import pytest

from control_plane import READ_DEFAULT, Stream, federation, idle_job, job_hcl, job_ids, new_token, put_policy, put_variable, status
from harness import wait_for


@pytest.fixture(scope="module")
def regions():
    with federation() as both:
        yield both


def test_regions_see_each_other_but_elect_their_own_leaders(regions):
    east, west = regions
    assert west.get("/v1/regions", token="") == ["east", "west"]
    members = {member["Name"]: member["Tags"]["region"] for member in east.get("/v1/agent/members")["Members"]}
    assert members == {f"{east.name}.east": "east", f"{west.name}.west": "west"}
    assert east.get("/v1/status/leader", region="west") == west.get("/v1/status/leader") != east.get("/v1/status/leader")


def test_the_region_parameter_forwards_reads_and_writes(regions):
    east, west = regions
    east.put("/v1/jobs", idle_job("forwarded"), region="west")
    wait_for(lambda: put_variable(east, "forwarded", {"to": "west"}, region="west"), "the keyring of west")
    assert "forwarded" in job_ids(west) and "forwarded" in job_ids(east, region="west")
    assert west.get("/v1/var/forwarded")["Items"] == {"to": "west"}
    assert status(east, "GET", "/v1/job/forwarded") == status(east, "GET", "/v1/var/forwarded") == 404


def test_a_job_file_that_names_a_region_is_registered_there(regions):
    east, west = regions
    east.cli("job", "run", "-detach", "-", stdin=job_hcl("western", count=0, job='region = "west"'))
    assert west.get("/v1/job/western")["Region"] == "west"
    assert "western" not in job_ids(east)
    assert "western" in east.cli("job", "status", "-region=west").stdout


def test_an_unknown_region_is_an_error(regions):
    reply = regions[0].request("GET", "/v1/jobs", region="north")
    assert reply.status_code == 500 and "region" in reply.text


def test_policies_and_their_changes_replicate_from_the_authoritative_region(regions):
    east, west = regions
    for rules in ('node { policy = "read" }', 'node { policy = "write" }'):
        put_policy(east, "replicated", rules)
        wait_for(lambda: west.get("/v1/acl/policy/replicated")["Rules"] == rules, "the policy in west", 60)
    east.delete("/v1/acl/policy/replicated")
    wait_for(lambda: status(west, "GET", "/v1/acl/policy/replicated") == 404, "the policy to leave west", 60)


def test_global_tokens_work_in_every_region_and_local_ones_only_at_home(regions):
    east, west = regions
    local = new_token(east, "reader", READ_DEFAULT)["SecretID"]
    everywhere = new_token(east, "reader", READ_DEFAULT, Global=True)["SecretID"]
    wait_for(lambda: status(west, "GET", "/v1/jobs", token=everywhere) == 200, "the global token in west", 60)
    assert status(east, "GET", "/v1/jobs", token=local) == 200
    assert status(west, "GET", "/v1/jobs", token=local) == 403
    assert [status(east, "GET", "/v1/jobs", region="west", token=token) for token in (everywhere, local)] == [200, 403]


def test_namespaces_node_pools_and_roles_replicate_from_the_authoritative_region(regions):
    east, west = regions
    east.put("/v1/namespace/everywhere", {"Name": "everywhere"})
    east.put("/v1/node/pool/everywhere", {"Name": "everywhere"})
    put_policy(east, "lent", READ_DEFAULT)
    east.put("/v1/acl/role", {"Name": "everywhere", "Policies": [{"Name": "lent"}]})
    for kind in ("namespace", "node/pool", "acl/role/name"):
        wait_for(lambda: west.get(f"/v1/{kind}/everywhere")["Name"] == "everywhere", f"{kind} in west", 90)


def test_a_one_time_token_is_exchanged_only_in_the_region_that_issued_it(regions):
    east, west = regions
    for home, abroad in ((east, west), (west, east)):
        ticket = {"OneTimeSecretID": home.put("/v1/acl/token/onetime")["OneTimeToken"]["OneTimeSecretID"]}
        assert status(abroad, "PUT", "/v1/acl/token/onetime/exchange", ticket, token="") == 403
        assert home.put("/v1/acl/token/onetime/exchange", ticket, token="")["Token"]["SecretID"] == east.token


def test_the_region_parameter_forwards_the_event_stream(regions, own):
    east, west = regions
    index = west.put("/v1/jobs", idle_job("overheard"))["JobModifyIndex"]
    stream = own(Stream(east, region="west", topic="Job", index=index))
    assert stream.wait(Key="overheard")["Payload"]["Job"]["Region"] == "west"
