"""The same state in the real Nomad and in the product gives answers, events and metrics of the same shape.

These checks find the fields that clients written for Nomad trip over. `shapes.differences` has the rules.
"""

import re
import uuid
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from control_plane import READ_DEFAULT, Stream, new_token, put_variable
from harness import Agent, wait_for
from node_support import HTTP_PORT, block, job, serve, start, task, template
from shapes import Nomad, differences

pytestmark = pytest.mark.root
ROUTES = """
    jobs jobs?meta=true jobs/statuses job/web job/once job/huge job/nightly job/web/versions job/web/submission?version=0
    job/web/summary job/nightly/summary job/web/allocations job/huge/allocations job/web/evaluations job/huge/evaluations
    job/web/deployments job/web/deployment job/once/deployments job/once/deployment job/web/scale job/web/services
    job/once/services job/web/actions
    allocations allocations?resources=true allocation/{alloc} allocation/{finished} allocation/{alloc}/services
    evaluations evaluations/count evaluation/{evaluation} evaluation/{blocked} evaluation/{evaluation}/allocations
    deployments deployment/{deployment} deployment/allocations/{deployment}
    nodes nodes?resources=true&os=true node/{node} node/{node}/allocations
    node/pools node/pool/spare node/pool/default/nodes node/pool/default/jobs namespaces namespace/research
    services service/web scaling/policies scaling/policy/{scaling} vars var/nomad/jobs/web
    acl/policies acl/policy/reader acl/roles acl/role/{role} acl/tokens acl/token/{token} acl/token/self
    client/stats client/metadata client/allocation/{alloc}/stats client/allocation/{alloc}/checks
    client/fs/ls/{alloc} client/fs/stat/{alloc}?path=main/local/out
    agent/self agent/members agent/servers agent/health status/leader status/peers regions metrics
    operator/raft/configuration operator/autopilot/configuration operator/autopilot/health
    operator/scheduler/configuration operator/keyring/keys""".split()

# The manual's key metrics, less those that need Go's runtime, several servers, a failure, Vault or a licence.
KEY_METRICS = """
    runtime.alloc_bytes raft.apply nomad.broker.total_pending nomad.broker.total_ready nomad.broker.total_unacked
    nomad.broker.wait_time nomad.broker.process_time nomad.broker.response_time nomad.heartbeat.active nomad.plan.evaluate
    nomad.plan.queue_depth nomad.plan.submit nomad.rpc.query nomad.worker.invoke_scheduler.batch
    nomad.worker.wait_for_index""".split()

WEB = job("web", HTTP_PORT, block("update", min_healthy_time="1s"),
          block("constraint", attribute="${attr.kernel.name}", value="linux"),
          block("scaling", block("policy", cooldown="1m"), min=1, max=3, enabled=True),
          block("service", block("check", name="up", type="http", path="/", interval="1s", timeout="5s"),
                name="web", port="http", provider="nomad", tags=["public"]),
          task(script=serve(), extra=template('{{ with nomadVar "nomad/jobs/web" }}{{ .greeting }}{{ end }}')))


def steer_a_deployment(agent: Agent) -> None:
    """Pauses one, resumes it and judges its health by hand, each of which has an event type of its own."""
    alloc = start(agent, job("steered", block("update", health_check="manual"), task()))
    deployment = agent.get("/v1/job/steered/deployment")["ID"]
    for pause in (True, False):
        agent.put(f"/v1/deployment/pause/{deployment}", {"DeploymentID": deployment, "Pause": pause})
    agent.put(f"/v1/deployment/allocation-health/{deployment}", {"DeploymentID": deployment, "HealthyAllocationIDs": [alloc]})
    wait_for(lambda: agent.get(f"/v1/deployment/{deployment}")["Status"] == "successful", "the steered deployment", 90)


def build(agent: Agent) -> dict:
    """Builds the state, waits until it has settled, and gives the IDs in it."""
    agent.put("/v1/namespace/research", {"Name": "research"})
    agent.put("/v1/node/pool/spare", {"Name": "spare"})
    token = new_token(agent, "reader", READ_DEFAULT)
    role = agent.put("/v1/acl/role", {"Name": "readers", "Policies": [{"Name": "reader"}]})
    put_variable(agent, "nomad/jobs/web", {"greeting": "hello"})
    evaluation = agent.run(WEB, Submission={"Source": WEB, "Format": "hcl2"})["EvalID"]
    wait_for(lambda: agent.get("/v1/job/web/deployment")["Status"] == "successful", "the deployment", 90)
    agent.put("/v1/job/web/scale", {"Target": {"Group": "g"}, "Message": "no change needed"})
    steer_a_deployment(agent)
    finished = start(agent, job("once", task(script="true"), kind="batch"), "complete")
    agent.run(job("nightly", task(script="true"), kind="batch", extra=block("periodic", crons=["0 0 29 2 *"])))
    agent.run(job("huge", task(memory=1_000_000), kind="batch"))
    [blocked] = wait_for(lambda: [e for e in agent.get("/v1/job/huge/evaluations") if e["Status"] == "blocked"], "a blocked evaluation")
    [alloc] = agent.wait_allocs("web")
    wait_for(lambda: {e["Status"] for e in agent.get("/v1/evaluations")} == {"complete", "blocked"}, "the evaluations to finish")
    wait_for(lambda: agent.get(f"/v1/client/allocation/{alloc['ID']}/stats")["Tasks"]["main"], "the first statistics")
    wait_for(lambda: agent.get("/v1/operator/autopilot/health")["Healthy"], "autopilot's verdict")
    return {"alloc": alloc["ID"], "finished": finished, "node": alloc["NodeID"], "evaluation": evaluation, "blocked": blocked["ID"],
            "deployment": agent.get("/v1/job/web/deployment")["ID"], "scaling": agent.get("/v1/scaling/policies")[0]["ID"],
            "role": role["ID"], "token": token["AccessorID"]}


@contextmanager
def cluster(kind: type[Agent]):
    telemetry = block("telemetry", prometheus_metrics=True, disable_hostname=True, publish_allocation_metrics=True)
    with closing(kind(acl=True, drivers="raw_exec", server_hcl='heartbeat_grace = "5m"', extra_hcl=telemetry)) as agent:
        with closing(Stream(agent, index=1)) as stream:
            ids = build(agent)
            stream.wait(Key=ids["blocked"])
        yield SimpleNamespace(agent=agent, ids=ids, event_types={event["Type"] for event in stream.events})


@pytest.fixture(scope="module")
def nomad():
    with cluster(Nomad) as built:
        yield built


@pytest.fixture(scope="module")
def product():
    with cluster(Agent) as built:
        yield built


@pytest.mark.parametrize("route", ROUTES)
def test_an_answer_has_the_shape_of_nomads(nomad, product, route):
    found = differences(*(side.agent.get("/v1/" + route.format(**side.ids)) for side in (nomad, product)))
    assert not found, "\n".join(found)


def test_the_default_event_stream_has_only_types_that_nomad_emits(nomad, product):
    assert product.event_types - nomad.event_types == set()
    assert product.event_types >= {"JobRegistered", "EvaluationUpdated", "PlanResult", "AllocationUpdated", "DeploymentStatusUpdate"}


def test_prometheus_gets_the_key_metrics_under_nomads_names(product):
    start(product.agent, job(f"measured-{uuid.uuid4()}", task(script="true"), kind="batch"), "complete")
    missing = {"nomad_" + name.replace(".", "_") for name in KEY_METRICS}

    def all_seen():
        text = product.agent.request("GET", "/v1/metrics", format="prometheus").text
        missing.difference_update(re.findall(r"^\w+", text, re.MULTILINE))
        assert len(missing) == 0, " ".join(sorted(missing))
        return True

    wait_for(all_seen, "the key metrics")
