"""The answers to writes, the records of a busy cluster and the events' payloads have the shapes of the real Nomad's.

`test_shapes.py` reads a quiet cluster. Here things fail, move, are launched and are removed.
"""

import re
from contextlib import closing

import pytest

from control_plane import READ_DEFAULT, Stream
from harness import Agent, wait_for
from node_support import FAIL_AT_ONCE, block, job, serve, start, task, template
from shapes import Nomad, differences

pytestmark = pytest.mark.root
QUICK = {"health_check": "task_states", "min_healthy_time": "1s"}

# As many kinds of block as a node without Consul, Vault and Docker can run.
RICH = job(
    "rich",
    block("network", block('port "http"'), block('port "fixed"', static=29999, to=80)),
    block("update", canary=1, auto_revert=True, **QUICK),
    block("migrate", max_parallel=1, **QUICK),
    block("disconnect", lost_after="1h"),
    block("ephemeral_disk", sticky=True),
    block("affinity", attribute="${node.datacenter}", value="dc1", weight=50),
    block("spread", block('target "dc1"', percent=100), attribute="${node.datacenter}", weight=50),
    block('volume "scratch"', type="host", source="scratch"),
    block("meta", team="red"),
    block("service", block("check", block("check_restart", limit=9), block("header", Accept=["*/*"]), name="up", type="http",
                           path="/", interval="1s", timeout="5s"),
          block("check_restart", limit=8), block("meta", a="b"), name="rich", port="http", provider="nomad"),
    task(script=serve(), extra="\n".join([
        template("text", change_mode="script").replace("}", block("change_script", command="/bin/true") + "\n}"),
        template("A=b", "local/env", env=True).replace("}", block("wait", min="1s", max="2s") + "\n}"),
        block("identity", env=True), block("identity", name="other", aud=["elsewhere"], file=True, ttl="1h"),
        block('action "hello"', command="/bin/echo", args=["hello"]), block("env", A="b"), block("logs", max_files=2),
        block("constraint", attribute="${attr.kernel.name}", value="linux"), "leader = true", 'kill_signal = "SIGTERM"',
        block("service", name="of-task", provider="nomad"),
    ])),
    task("side", extra=block("lifecycle", hook="prestart", sidecar=True)),
    extra=block("meta", version="1") + "\n" + block("ui", block("link", label="Docs", url="http://docs.test"), description="Rich"),
)
# It places nothing, so it can have what the node lacks.
IDLE_RICH = job(
    "unplaced", "count = 0",
    block("network", block('port "http"', to=80), block("dns", servers=["192.0.2.1"]), block("cni", args={"a": "b"}),
          mode="bridge"),
    block("consul"),
    block("service", block("connect", block("sidecar_service", block("proxy", block("upstreams", destination_name="db", local_bind_port=1),
                                                                       block("expose", block("path", path="/", protocol="http", local_path_port=80, listener_port="http"))))),
          block("weights", passing=2), name="meshed", port="80"),
    block("service", block("connect", block("gateway", block("proxy"), block("mesh"))),
          name="way-in", port="http"),
    block('volume "scratch"', type="host", source="scratch"),
    task(driver="exec", extra="\n".join([
        block("artifact", block("options", archive="false"), source="http://files.test/a"),
        block("volume_mount", volume="scratch", destination="/scratch"),
    ])),
)
FLAKY = job("flaky", FAIL_AT_ONCE, task(script="exit 3"), kind="batch").replace(
    "attempts  = 0", 'attempts = 1\n interval = "1h"\n delay = "5s"')
SYSTEM = f'job "everywhere" {{\n type = "system"\n group "g" {{\n {task()}\n }}\n}}'
CALLED = job("called", task(script="true", extra=block("dispatch_payload", file="in")), kind="batch",
             extra=block("parameterized", meta_optional=["who"]))
TIMED = job("timed", task(script="true"), kind="batch", extra=block("periodic", crons=["0 0 29 2 *"], prohibit_overlap=True))
PICKY = job("picky", block("constraint", attribute="${meta.none}", value="x"), task())


# The differences that docs/compatibility.md lists.
LISTED = re.compile("|".join([
    r"TaskGroups\[\]\.Constraints is empty",
    r"DeploymentStatus is (missing|null)",
    r"plan (parameterized|periodic): .*(DesiredTGUpdates\.g|Updates\.create) is missing",
    r"CreatedEvals is empty",
    r"RequireProgressBy is string",
    r"Diffs?\b.*Objects\[\]\.(Objects|Fields) is empty",
    r"node/\{id\}/evaluate: \.(Features|HeartbeatTTL|LeaderRPCAddr|NumNodes|SchedulingEligibility|Servers|SignedIdentity) ",
    r"^Allocation: .*NodesAvailable\.dc1 is missing",
    r"^ACLPolicy: .*RulesJSON is map",
]))
# Whether these are set depends on the moment at which a record is seen.
MOMENTARY = re.compile(r"\.(StartedAt|FinishedAt|LastRestart|DesiredTransition\.\w+|DeploymentStatus\.\w+|VersionTag|LastDrain|DrainStrategy) "
                       r"is (null|\w+; Nomad gives null)|^Allocation: .*\.(TaskStates|NetworkStatus) is missing")
# Nomad has these types too, for other writes than those of this survey.
IN_THE_MANUAL = {"NodeEligibility", "DeploymentAllocHealth"}


def unlisted(nomad, product):
    found = (f"{name}: {line}" for name, answer in nomad.items() for line in differences(answer, product[name]))
    return "\n".join(line for line in found if not LISTED.search(line) and not MOMENTARY.search(line))


class Survey:
    """Makes the same calls of either product, and keeps each answer under a name."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.answers = {}
        self.headers = {}
        self.events = []

    def call(self, method, path, body=None, note="", **ids):
        reply = self.agent.request(method, "/v1/" + path.format(**ids), body)
        name = f"{method} {path} {note}".strip()
        assert reply.ok, f"{name}: {reply.status_code} {reply.text[:500]}"
        assert name not in self.answers, name
        self.answers[name] = reply.json() if reply.content else None
        self.headers[name] = {key.lower() for key in reply.headers if key.lower().startswith("x-nomad-")}
        return self.answers[name]

    def put(self, path, body=None, note="", **ids):
        return self.call("PUT", path, body, note, **ids)

    def read(self, *paths, note="", **ids):
        for path in paths:
            self.call("GET", path, None, note, **ids)

    def read_job(self, name, note=""):
        self.read(*(f"job/{name}{part}" for part in ("", "/allocations", "/evaluations", "/summary", "/deployments")), note=note)

    def register(self, hcl, note):
        parsed = self.agent.parse(hcl)
        self.put("validate/job", {"Job": parsed}, note)
        self.put(f"job/{parsed['ID']}/plan", {"Job": parsed, "Diff": True}, note)
        return self.put("jobs", {"Job": parsed}, note)

    def deployment(self, name, is_wanted):
        return wait_for(lambda: is_wanted(found := self.agent.get(f"/v1/job/{name}/deployment")) and found, "the deployment", 90)["ID"]

    def access(self):
        self.put("acl/policy/reader", {"Name": "reader", "Rules": READ_DEFAULT})
        self.put("acl/policy/attached", {"Name": "attached", "Rules": READ_DEFAULT, "JobACL": {"Namespace": "default", "JobID": "rich"}})
        role = self.put("acl/role", {"Name": "readers", "Policies": [{"Name": "reader"}]})["ID"]
        token = self.put("acl/token", {"Name": "t", "Type": "client", "Roles": [{"ID": role}], "ExpirationTTL": "1h"})
        self.read("acl/token/{id}", "acl/tokens", "acl/role/name/readers", "acl/policies", "acl/policy/attached", id=token["AccessorID"])
        self.put("acl/token/{id}", token | {"Name": "renamed"}, id=token["AccessorID"])
        once = self.put("acl/token/onetime")["OneTimeToken"]["OneTimeSecretID"]
        self.put("acl/token/onetime/exchange", {"OneTimeSecretID": once})
        self.call("DELETE", "acl/token/{id}", id=token["AccessorID"])
        self.call("DELETE", "acl/role/{id}", id=role)
        self.call("DELETE", "acl/policy/reader")

    def scopes_and_variables(self):
        self.put("namespace/research", {"Name": "research", "Meta": {"a": "b"}, "Capabilities": {"EnabledTaskDrivers": ["exec"]}})
        self.put("node/pool/spare", {"Name": "spare", "Description": "Spare", "Meta": {"a": "b"}})
        self.put("var/plain", {"Items": {"a": "b"}})
        lock = self.put("var/locked?lock-acquire", {"Lock": {"TTL": "60s", "LockDelay": "10s"}})["Lock"]
        self.read("namespace/research", "node/pool/spare", "var/locked", "vars")
        self.put("var/locked?lock-renew", {"Lock": lock})
        self.put("var/locked?lock-release", {"Lock": lock})
        for path in ("var/plain", "node/pool/spare", "namespace/research"):
            self.call("DELETE", path)

    def a_service(self):
        self.register(RICH, "new")
        self.deployment("rich", lambda found: found["Status"] == "successful")
        [alloc] = self.agent.wait_allocs("rich")
        self.put("client/allocation/{id}/signal", {"Task": "side", "Signal": "SIGCONT"}, id=alloc["ID"])
        self.put("client/allocation/{id}/restart", {"TaskName": "side"}, id=alloc["ID"])
        self.read("allocation/{id}", "allocation/{id}/services", "job/rich/actions", "service/of-task", id=alloc["ID"])
        self.read_job("rich")
        self.register(RICH.replace("29999", "29998"), "changed")
        canary = self.deployment("rich", lambda found: found["JobVersion"] == 1 and found["TaskGroups"]["g"]["HealthyAllocs"])
        self.read_job("rich", "with a canary")
        self.read("jobs/statuses", note="with a canary")
        self.put("deployment/pause/{id}", {"DeploymentID": canary, "Pause": True}, id=canary)
        self.put("deployment/pause/{id}", {"DeploymentID": canary, "Pause": False}, "resume", id=canary)
        self.put("deployment/promote/{id}", {"DeploymentID": canary, "All": True}, id=canary)
        self.deployment("rich", lambda found: found["Status"] == "successful")
        self.put("job/rich/versions/good/tag", {"Version": 1, "Description": "It works"})
        self.put("job/rich/stable", {"JobID": "rich", "JobVersion": 1, "Stable": True})
        self.read("job/rich/versions?diffs=true")
        self.put("job/rich/revert", {"JobID": "rich", "JobVersion": 0})
        reverted = self.deployment("rich", lambda found: found["JobVersion"] == 2)
        self.put("deployment/fail/{id}", id=reverted)
        self.put("job/rich/evaluate", {"JobID": "rich"})
        self.call("DELETE", "job/rich/versions/good/tag")
        self.call("DELETE", "job/rich")

    def other_jobs(self):
        self.register(IDLE_RICH, "unplaced")
        self.read("job/unplaced")
        self.register(FLAKY, "flaky")
        self.register(SYSTEM, "system")
        self.register(CALLED, "parameterized")
        self.register(TIMED, "periodic")
        evaluation = self.register(PICKY, "filtered")["EvalID"]
        child = self.put("job/called/dispatch", {"Payload": "aGk=", "Meta": {"who": "me"}})["DispatchedJobID"]
        self.put("job/timed/periodic/force")
        self.agent.wait_allocs(child, status="complete")
        self.agent.wait_allocs("everywhere")
        first, second = self.agent.wait_allocs("flaky", 2, "failed", 90)
        wait_for(lambda: self.agent.get("/v1/job/flaky")["Status"] == "dead", "the flaky job's end")
        self.read("allocation/{id}", note="failed", id=first["ID"])
        self.read("allocation/{id}", note="rescheduled", id=second["ID"])
        self.read("job/{child}", "evaluation/{id}?related=true", child=child, id=evaluation)
        for name in ("flaky", "everywhere", "called", "timed", "picky"):
            self.read_job(name)
        self.read("jobs", "jobs/statuses?include_children=true", "allocations?task_states=false")
        self.put("search", {"Prefix": "fla", "Context": "all"})
        self.put("search/fuzzy", {"Text": "ever", "Context": "all"})
        self.call("DELETE", "job/picky?purge=true")

    def the_node(self):
        node = self.agent.node()["ID"]
        alloc = start(self.agent, job("moved", block("update", max_parallel=0), task()))
        self.put("job/moved/scale", {"Target": {"Group": "g"}, "Count": 2, "Message": "more"})
        self.agent.wait_allocs("moved", 2)
        self.put("allocation/{id}/stop", id=alloc)
        self.agent.wait_allocs("moved", 1, "complete")
        self.read("job/moved/scale", "allocation/{id}", note="stopped", id=alloc)
        self.call("POST", "client/metadata", {"Meta": {"rack": "1"}})
        self.put("node/{id}/evaluate", id=node)
        self.put("node/{id}/eligibility", {"NodeID": node, "Eligibility": "ineligible"}, id=node)
        self.agent.wait_allocs("moved", 2)
        self.put("node/{id}/drain", {"NodeID": node, "DrainSpec": {"Deadline": 3600 * 10**9}, "Meta": {"why": "test"}}, id=node)
        self.agent.wait_allocs("moved", 2, "complete")
        self.read("node/{id}", "nodes", "job/moved/allocations", note="draining", id=node)
        self.put("node/{id}/drain", {"NodeID": node, "MarkEligible": True}, "off", id=node)

    def housekeeping(self):
        self.put("operator/scheduler/configuration", {"SchedulerAlgorithm": "spread"})
        self.put("operator/keyring/rotate")
        self.put("system/reconcile/summaries")
        self.put("system/gc")


def survey(kind):
    volume = block('host_volume "scratch"', path="/tmp")
    with (closing(kind(acl=True, drivers="raw_exec", server_hcl='heartbeat_grace = "5m"', client_hcl=volume)) as agent,
          closing(Stream(agent, index=1)) as stream):
        done = Survey(agent)
        for part in (done.access, done.scopes_and_variables, done.a_service, done.other_jobs, done.the_node, done.housekeeping):
            part()
        done.events = list(stream.events)
    return done


@pytest.fixture(scope="module")
def both():
    return survey(Nomad), survey(Agent)


def test_answers_have_the_shapes_of_nomads(both):
    nomad, product = both
    print(f"{len(nomad.answers)} answers")
    found = unlisted(nomad.answers, product.answers)
    assert not found, found


def test_answers_have_nomads_headers(both):
    nomad, product = both
    lacking = {name: headers - product.headers[name] for name, headers in nomad.headers.items()}
    assert not {name: headers for name, headers in lacking.items() if headers}


def test_events_have_nomads_types_and_shapes(both):
    nomad, product = both
    assert {event["Type"] for event in product.events} <= {event["Type"] for event in nomad.events} | IN_THE_MANUAL

    def records(events):
        by_topic = {}
        for event in events:
            by_topic.setdefault(event["Topic"], []).append(event["Payload"][event["Topic"]])
            beside = dict.fromkeys(event["Payload"].keys() - {event["Topic"]}, 0)
            by_topic.setdefault(f"{event['Topic']} event", []).append(event | {"Type": "", "Payload": beside})
        return by_topic

    print(f"{len(nomad.events)} events")
    found = unlisted(records(nomad.events), records(product.events))
    assert not found, found
