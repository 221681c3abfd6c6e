"""Who may do what: tokens, policies, roles, namespaces and workload identities."""

import base64
import contextlib
import hashlib
import json
import uuid

import pytest

from control_plane import (IDENTITY, READ_DEFAULT, SHOW_IDENTITY, AclAgent, Stream, identity_of, idle_job, job_hcl, job_ids,
                           new_token, put_policy, put_variable, status, stdout_of)
from harness import Agent, wait_for

NAMESPACES = ("team-a", "team-b", "team-secret")


@pytest.fixture(scope="module")
def agent():
    telemetry = 'telemetry {\n prometheus_metrics = true\n in_memory_collection_interval = "1s"\n}'
    with contextlib.closing(AclAgent('token_min_expiration_ttl = "1s"', extra_hcl=telemetry)) as started:
        for name in NAMESPACES:
            started.put(f"/v1/namespace/{name}", {"Name": name})
        yield started


def start_workload(agent, name: str, script: str = SHOW_IDENTITY) -> str:
    hcl = job_hcl(name, script, task=IDENTITY)
    agent.run(hcl, Submission={"Source": hcl, "Format": "hcl2"})
    return agent.wait_allocs(name)[0]["ID"]


@pytest.fixture(scope="module")
def alloc(agent):
    """An allocation of the job `web`."""
    put_variable(agent, "guarded", {"key": "value"})
    put_policy(agent, "other", READ_DEFAULT)
    alloc = start_workload(agent, "web", f"echo classified; {SHOW_IDENTITY}")
    return agent.get(f"/v1/allocation/{alloc}")


@pytest.fixture(scope="module")
def identity(agent, alloc):
    return identity_of(agent, alloc["ID"])


def guarded_reads(alloc: dict) -> list[str]:
    """What a policy can allow. All of it exists, so that only a missing right can refuse it."""
    a, node, evaluation, deployment = alloc["ID"], alloc["NodeID"], alloc["EvalID"], alloc["DeploymentID"]
    return f"""
        jobs jobs/statuses job/web job/web/versions job/web/allocations job/web/evaluations job/web/deployments
        job/web/deployment job/web/summary job/web/scale job/web/services job/web/submission?version=0 allocations
        allocation/{a}/services evaluations evaluations/count evaluation/{evaluation}
        evaluation/{evaluation}/allocations deployments deployment/{deployment} deployment/allocations/{deployment}
        nodes node/{node} node/{node}/allocations node/pool/default services service/web scaling/policies
        namespace/default var/guarded client/stats client/metadata client/allocation/{a}/stats
        client/allocation/{a}/checks client/fs/ls/{a} client/fs/stat/{a}?path=alloc agent/self agent/members
        agent/servers operator/autopilot/configuration operator/scheduler/configuration operator/keyring/keys""".split()


def guarded_routes(alloc: dict) -> list[tuple]:
    """Those, the reads that take a management token, and well-formed writes."""
    a, node, deployment = alloc["ID"], alloc["NodeID"], alloc["DeploymentID"]
    reads = [*guarded_reads(alloc), "acl/tokens", "acl/policy/other", "operator/raft/configuration", "operator/snapshot"]
    deletes = "job/web namespace/team-a node/pool/spare var/guarded acl/policy/other"
    writes = {
        "jobs": idle_job("intruder"),
        "jobs/parse": {"JobHCL": job_hcl("intruder")},
        "validate/job": idle_job("intruder"),
        "job/web/plan": idle_job("web"),
        "job/web/evaluate": {"JobID": "web"},
        "job/web/revert": {"JobID": "web", "JobVersion": 0},
        "job/web/scale": {"Count": 2, "Target": {"Group": "main"}},
        "job/web/dispatch": {},
        f"allocation/{a}/stop": {},
        f"client/allocation/{a}/restart": {},
        f"client/allocation/{a}/signal": {"Signal": "SIGCONT"},
        f"deployment/fail/{deployment}": {},
        f"node/{node}/eligibility": {"Eligibility": "ineligible"},
        f"node/{node}/drain": {"DrainSpec": None},
        "node/pool/spare": {"Name": "spare"},
        "namespace/intruder": {"Name": "intruder"},
        "var/guarded": {"Items": {"key": "value"}},
        "acl/token": {"Type": "management"},
        "acl/policy/other": {"Name": "other", "Rules": READ_DEFAULT},
        "acl/role": {"Name": "other", "Policies": [{"Name": "other"}]},
        "operator/scheduler/configuration": {"SchedulerAlgorithm": "spread"},
        "operator/keyring/rotate": {},
        "system/gc": {},
    }
    return ([("GET", path, None) for path in reads] + [("DELETE", path, None) for path in deletes.split()]
            + [("PUT", path, body) for path, body in writes.items()]
            + [("POST", "client/metadata", {"Meta": {"key": "value"}})])


@pytest.fixture(params=["anonymous", "without rights", "unknown token"])
def outsider(agent, request):
    """The token of a caller who may do nothing."""
    powerless = new_token(agent, "nothing", 'namespace "unused" { policy = "deny" }')["SecretID"]
    return {"anonymous": "", "without rights": powerless, "unknown token": str(uuid.uuid4())}[request.param]


def test_bootstrap_gives_a_global_management_token_once(agent):
    token = agent.get("/v1/acl/token/self")
    assert (token["Type"], token["Global"]) == ("management", True)
    again = agent.request("PUT", "/v1/acl/bootstrap", token="")
    assert again.status_code == 400 and "already" in again.text


def test_guarded_routes_answer_403(agent, alloc, outsider):
    answers = {f"{method} {path}": status(agent, method, f"/v1/{path}", body, token=outsider)
               for method, path, body in guarded_routes(alloc)}
    assert {route: code for route, code in answers.items() if code != 403} == {}


def test_routes_that_filter_or_stream_show_an_outsider_nothing(agent, alloc, identity, outsider):
    """Nomad's status on these is 200, 403 or 500, so only the content counts."""
    shown_to_management = {
        f"allocation/{alloc['ID']}": "web.main[0]",
        f"client/fs/cat/{alloc['ID']}?path=work/local/jwt": identity,
        f"client/fs/logs/{alloc['ID']}?task=work&type=stdout&plain=true": "classified",
        "vars": "guarded", "namespaces": "team-a", "node/pools": "default", "acl/policies": '"other"',
    }
    for path, content in shown_to_management.items():
        wait_for(lambda: content in agent.request("GET", f"/v1/{path}").text, f"{content} in {path}")
        assert content not in agent.request("GET", f"/v1/{path}", token=outsider).text, path


def test_health_and_discovery_routes_need_no_token(agent):
    paths = ["/v1/status/leader", "/v1/status/peers", "/v1/regions", "/v1/agent/health", "/v1/metrics",
             "/.well-known/jwks.json"]
    assert {path: status(agent, "GET", path, token="") for path in paths} == dict.fromkeys(paths, 200)


def test_the_policy_named_anonymous_applies_to_requests_without_a_token(agent):
    put_policy(agent, "anonymous", 'node { policy = "read" }')
    try:
        assert (status(agent, "GET", "/v1/nodes", token=""), status(agent, "GET", "/v1/jobs", token="")) == (200, 403)
    finally:
        agent.delete("/v1/acl/policy/anonymous")
    assert status(agent, "GET", "/v1/nodes", token="") == 403


def test_a_change_of_policy_applies_to_existing_tokens_at_once(agent):
    token = new_token(agent, "growing", READ_DEFAULT)["SecretID"]
    assert status(agent, "GET", "/v1/jobs", token=token) == 200
    assert status(agent, "PUT", "/v1/jobs", idle_job("grown"), token=token) == 403
    put_policy(agent, "growing", 'namespace "default" { policy = "write" }')
    assert status(agent, "PUT", "/v1/jobs", idle_job("grown"), token=token) == 200


def test_a_policy_with_invalid_rules_is_refused(agent):
    for rules in ('namespace "default" { policy = "everything" }', 'namespace "default" { capabilities = ["fly"] }', "{{"):
        assert status(agent, "PUT", "/v1/acl/policy/invalid", {"Name": "invalid", "Rules": rules}) == 400
    assert status(agent, "GET", "/v1/acl/policy/invalid") == 404


def test_a_role_lends_its_policies_until_it_is_deleted(agent):
    put_policy(agent, "lent", READ_DEFAULT)
    role = agent.put("/v1/acl/role", {"Name": "readers", "Policies": [{"Name": "lent"}]})
    token = agent.put("/v1/acl/token", {"Type": "client", "Roles": [{"Name": "readers"}]})
    assert token["Roles"] == [{"ID": role["ID"], "Name": "readers"}]
    assert status(agent, "GET", "/v1/jobs", token=token["SecretID"]) == 200
    agent.delete(f"/v1/acl/role/{role['ID']}")
    assert status(agent, "GET", "/v1/jobs", token=token["SecretID"]) == 403


def test_a_deleted_token_stops_working(agent):
    token = new_token(agent, "deleted", READ_DEFAULT)
    assert agent.get("/v1/acl/token/self", token=token["SecretID"])["AccessorID"] == token["AccessorID"]
    agent.delete(f"/v1/acl/token/{token['AccessorID']}")
    assert status(agent, "GET", "/v1/jobs", token=token["SecretID"]) == 403


def test_a_token_stops_working_when_it_expires(agent):
    token = new_token(agent, "brief", READ_DEFAULT, ExpirationTTL="10s")
    assert token["ExpirationTime"] and status(agent, "GET", "/v1/jobs", token=token["SecretID"]) == 200
    wait_for(lambda: status(agent, "GET", "/v1/jobs", token=token["SecretID"]) == 403, "the token to expire")


def test_the_token_list_shows_no_secrets(agent):
    token = new_token(agent, "listed", READ_DEFAULT)
    listing = agent.request("GET", "/v1/acl/tokens").text
    assert token["AccessorID"] in listing and token["SecretID"] not in listing and agent.token not in listing


def test_a_one_time_token_is_exchanged_only_once(agent):
    token = new_token(agent, "once", READ_DEFAULT)["SecretID"]
    ticket = {"OneTimeSecretID": agent.put("/v1/acl/token/onetime", token=token)["OneTimeToken"]["OneTimeSecretID"]}
    assert agent.put("/v1/acl/token/onetime/exchange", ticket, token="")["Token"]["SecretID"] == token
    assert status(agent, "PUT", "/v1/acl/token/onetime/exchange", ticket, token="") == 403


def test_a_one_time_token_is_no_token_itself_and_dies_with_the_token_it_stands_for(agent):
    token = new_token(agent, "once", READ_DEFAULT)
    ticket = agent.put("/v1/acl/token/onetime", token=token["SecretID"])["OneTimeToken"]
    assert ticket["AccessorID"] == token["AccessorID"]
    assert status(agent, "GET", "/v1/jobs", token=ticket["OneTimeSecretID"]) == 403
    agent.delete(f"/v1/acl/token/{token['AccessorID']}")
    exchange = {"OneTimeSecretID": ticket["OneTimeSecretID"]}
    assert status(agent, "PUT", "/v1/acl/token/onetime/exchange", exchange, token="") == 403


def test_a_namespace_glob_grants_and_an_exact_rule_overrides_it(agent):
    rules = 'namespace "team-*" { policy = "read" }\nnamespace "team-secret" { policy = "deny" }'
    token = new_token(agent, "teams", rules)["SecretID"]
    answers = {name: status(agent, "GET", "/v1/jobs", token=token, namespace=name) for name in (*NAMESPACES, "default")}
    assert answers == {"team-a": 200, "team-b": 200, "team-secret": 403, "default": 403}
    assert {namespace["Name"] for namespace in agent.get("/v1/namespaces", token=token)} == {"team-a", "team-b"}


def test_deny_in_one_policy_beats_a_grant_in_another(agent):
    put_policy(agent, "grants", 'namespace "team-a" { policy = "write" }\nnamespace "team-b" { policy = "write" }')
    token = new_token(agent, "denies", 'namespace "team-b" { policy = "deny" }', Policies=["denies", "grants"])["SecretID"]
    assert [status(agent, "GET", "/v1/jobs", token=token, namespace=name) for name in ("team-a", "team-b")] == [200, 403]


def test_the_wildcard_namespace_lists_only_what_the_token_may_see(agent):
    for name in ("team-a", "team-secret"):
        agent.run(job_hcl("listed", "true", job=f'namespace = "{name}"\ntype = "batch"'))
        wait_for(lambda: agent.allocs("listed", namespace=name), "an allocation")
    token = new_token(agent, "only-a", 'namespace "team-a" { policy = "read" }')["SecretID"]
    for path in ("/v1/jobs", "/v1/allocations", "/v1/evaluations"):
        assert {item["Namespace"] for item in agent.get(path, namespace="*")} >= {"team-a", "team-secret"}
        assert {item["Namespace"] for item in agent.get(path, namespace="*", token=token)} == {"team-a"}
    assert {job["JobSummary"]["Namespace"] for job in agent.get("/v1/jobs", namespace="*", token=token)} == {"team-a"}


def test_the_wildcard_namespace_needs_the_capability_in_at_least_one_namespace(agent):
    agent.put("/v1/jobs", idle_job("named", Namespace="team-b"))
    token = new_token(agent, "lister", 'namespace "team-b" { capabilities = ["list-jobs"] }')["SecretID"]
    assert job_ids(agent, namespace="*", token=token) == {"named"}
    assert status(agent, "GET", "/v1/allocations", namespace="*", token=token) == 403
    assert status(agent, "GET", "/v1/jobs", namespace="*", token="") == 403


def test_a_job_is_judged_by_the_namespace_it_lands_in(agent):
    token = new_token(agent, "writes-a", 'namespace "team-a" { policy = "write" }')["SecretID"]
    assert status(agent, "PUT", "/v1/jobs", idle_job("placed", Namespace="team-secret"), token=token) == 403
    agent.put("/v1/jobs", idle_job("placed", Namespace="team-secret"), token=token, namespace="team-a")
    assert [job["Namespace"] for job in agent.get("/v1/jobs", namespace="*") if job["ID"] == "placed"] == ["team-a"]


def test_reading_logs_and_reading_files_are_separate_capabilities(agent, alloc):
    token = new_token(agent, "logs", 'namespace "default" { capabilities = ["read-logs"] }')["SecretID"]
    logs = f"/v1/client/fs/logs/{alloc['ID']}?task=work&type=stdout&plain=true"
    wait_for(lambda: agent.request("GET", logs, token=token).text == "classified\n", "the log")
    assert status(agent, "GET", f"/v1/client/fs/ls/{alloc['ID']}", token=token) == 403


def test_reject_job_registration_exempts_only_management_tokens(agent):
    token = new_token(agent, "writer", 'namespace "default" { policy = "write" }')["SecretID"]
    usual = agent.get("/v1/operator/scheduler/configuration")["SchedulerConfig"]
    agent.put("/v1/operator/scheduler/configuration", usual | {"RejectJobRegistration": True})
    try:
        refused = agent.request("PUT", "/v1/jobs", idle_job("incident"), token=token)
        assert refused.status_code == 403 and "disabled" in refused.text
        assert status(agent, "PUT", "/v1/jobs", idle_job("incident")) == 200
    finally:
        agent.put("/v1/operator/scheduler/configuration", usual)
    assert status(agent, "PUT", "/v1/jobs", idle_job("incident"), token=token) == 200


def test_a_workload_identity_reads_services_and_cannot_change_the_cluster(agent, identity):
    assert status(agent, "GET", "/v1/services", token=identity) == 200
    assert status(agent, "PUT", "/v1/jobs", idle_job("spawned"), token=identity) == 403
    assert status(agent, "GET", "/v1/acl/tokens", token=identity) == 403


def test_a_workload_identity_reads_only_the_variables_of_its_own_job(agent, identity):
    expected = {"nomad/jobs": 200, "nomad/jobs/web": 200, "nomad/jobs/web/main": 200, "nomad/jobs/web/main/work": 200,
                "nomad/jobs/web/main/sibling": 403, "nomad/jobs/web/other": 403, "nomad/jobs/web2": 403, "web": 403}
    for path in expected:
        put_variable(agent, path, {"key": "value"})
    assert {path: status(agent, "GET", f"/v1/var/{path}", token=identity) for path in expected} == expected
    assert status(agent, "PUT", "/v1/var/nomad/jobs/web", {"Items": {"key": "changed"}}, token=identity) == 403


def test_a_policy_attached_to_a_job_applies_to_that_job_alone(agent, identity):
    chosen = identity_of(agent, start_workload(agent, "chosen"))
    assert status(agent, "GET", "/v1/nodes", token=chosen) == 403
    agent.cli("acl", "policy", "apply", "-namespace=default", "-job=chosen", "for-chosen", "-",
              stdin='node { policy = "read" }')
    assert [status(agent, "GET", "/v1/nodes", token=token) for token in (chosen, identity)] == [200, 403]


def test_a_workload_identity_with_a_policy_is_accepted_wherever_a_token_is(agent, alloc, own):
    token = identity_of(agent, start_workload(agent, "operator"))
    put_policy(agent, "for-operator", """
        namespace "default" {
          policy = "write"
          variables {
            path "*" { capabilities = ["read", "write"] }
          }
        }
        node_pool "*" { policy = "read" }
        node          { policy = "read" }
        agent         { policy = "read" }
        operator      { policy = "read" }""", JobACL={"Namespace": "default", "JobID": "operator"})
    answers = {path: status(agent, "GET", f"/v1/{path}", token=token) for path in guarded_reads(alloc)}
    assert {path: code for path, code in answers.items() if code != 200} == {}
    index = agent.put("/v1/jobs", idle_job("operated"), token=token)["JobModifyIndex"]
    own(Stream(agent, token, topic="Job", index=index)).wait(Key="operated")
    agent.delete("/v1/job/operated", token=token)
    put_variable(agent, "operated", {"key": "value"}, token=token)
    assert status(agent, "PUT", "/v1/jobs", idle_job("operated", Namespace="team-a"), token=token) == 403


def test_the_api_never_shows_a_workload_identity_or_the_secret_of_a_node(agent, alloc, identity):
    for path in (f"allocation/{alloc['ID']}", "job/web/allocations", f"node/{alloc['NodeID']}/allocations"):
        shown = agent.request("GET", f"/v1/{path}").text
        assert alloc["ID"] in shown and identity not in shown, path
    assert not agent.get(f"/v1/node/{alloc['NodeID']}").get("SecretID")


def test_a_client_forwards_requests_with_the_rights_of_the_caller_and_not_its_own(own):
    server = own(Agent(client=False, acl=True))
    client = own(Agent(server=False, acl=True, join=server))
    reader = new_token(server, "reader", READ_DEFAULT)["SecretID"]
    put_variable(server, "nomad/jobs/far", {"key": "value"})
    alloc = start_workload(client, "far")
    workload = identity_of(server, alloc)
    for entry in (client, server):
        answers = lambda path: [status(entry, "GET", path, token=t) for t in ("", reader, workload)]
        assert answers("/v1/jobs") == [403, 200, 403]
        assert answers("/v1/nodes") == [403, 403, 403]
        assert answers("/v1/var/nomad/jobs/far") == [403, 403, 200]
        assert answers(f"/v1/client/allocation/{alloc}/stats") == [403, 200, 403]


def test_the_task_api_socket_serves_a_task_that_shows_its_identity(agent):
    put_variable(agent, "nomad/jobs/caller", {"greeting": "hello"})
    curl = 'curl -s --noproxy "*" --unix-socket "$NOMAD_SECRETS_DIR/api.sock"'
    alloc = start_workload(agent, "caller", f"""
        {curl} -o local/anonymous -D local/headers localhost/v1/agent/health
        {curl} -H "Authorization: Bearer $NOMAD_TOKEN" localhost/v1/var/nomad/jobs/caller
        exec sleep 600""")
    wait_for(lambda: stdout_of(agent, alloc).rstrip().endswith("}"), "the answer")
    assert json.loads(stdout_of(agent, alloc))["Items"] == {"greeting": "hello"}
    assert agent.read_file(alloc, "work/local/headers").split()[1] == "401"


def test_a_workload_identity_stops_working_when_its_allocation_stops(agent):
    put_variable(agent, "nomad/jobs/mortal", {"key": "value"})
    token = identity_of(agent, start_workload(agent, "mortal"))
    assert status(agent, "GET", "/v1/var/nomad/jobs/mortal", token=token) == 200
    agent.delete("/v1/job/mortal")
    agent.wait_allocs("mortal", status="complete")
    assert status(agent, "GET", "/v1/var/nomad/jobs/mortal", token=token) == 403


def test_a_workload_identity_names_its_task_and_verifies_against_the_published_keys(agent, alloc, identity):
    decode = lambda text: base64.urlsafe_b64decode(text + "==")
    number = lambda text: int.from_bytes(decode(text), "big")
    signed, signature = identity.rsplit(".", 1)
    header, claims = (json.loads(decode(part)) for part in signed.split("."))
    assert claims.items() >= {"nomad_namespace": "default", "nomad_job_id": "web", "nomad_task": "work",
                              "nomad_allocation_id": alloc["ID"]}.items()
    [key] = [key for key in agent.get("/.well-known/jwks.json", token="")["keys"] if key["kid"] == header["kid"]]
    assert (header["alg"], key["kty"]) == ("RS256", "RSA")
    # RFC 8017, section 9.2: padding, the DER prefix of SHA-256, the digest.
    size = len(decode(key["n"]))
    digest = bytes.fromhex("003031300d060960864801650304020105000420") + hashlib.sha256(signed.encode()).digest()
    recovered = pow(number(signature), number(key["e"]), number(key["n"])).to_bytes(size, "big")
    assert recovered == b"\x00\x01" + digest.rjust(size - 2, b"\xff")


def test_rpc_rate_metrics_in_json_are_labelled_with_the_calling_token(agent):
    token = new_token(agent, "counted", READ_DEFAULT)

    def counted():
        agent.get("/v1/jobs", token=token["SecretID"])
        return [counter["Name"] for counter in agent.get("/v1/metrics")["Counters"]
                if counter["Labels"].get("identity") == f"token:{token['AccessorID']}"]

    assert "nomad.nomad.rpc.job.list" in wait_for(counted, "a counter for the token")


def test_rpc_rate_metrics_for_prometheus_count_the_calls_of_a_token_and_of_a_workload(agent, alloc, identity):
    token = new_token(agent, "scraped", READ_DEFAULT)
    for _ in range(3):
        agent.get("/v1/jobs", token=token["SecretID"])
    agent.get("/v1/services", token=identity)
    lines = agent.request("GET", "/v1/metrics", format="prometheus").text.splitlines()
    values = lambda name, who: [float(line.split()[-1]) for line in lines
                                if line.startswith(name + "{") and f'identity="{who}"' in line]
    assert values("nomad_nomad_rpc_job_list", f"token:{token['AccessorID']}") == [3]
    assert values("nomad_nomad_rpc_service_registration_list", f"alloc:{alloc['ID']}")
