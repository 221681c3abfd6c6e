"""Services and checks that a node keeps registered in Consul."""

import time
import uuid
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from harness import AGENT, LOOPBACK, Agent, wait_for
from node_support import (BRIDGE, HTTP_PORT, IDLE, NOTE_SIGNAL_TIME, Recorder, block, checks, data, idle_proxy, instances, job,
                          ports, registered, serve, start, state, statuses, task, wait_equal)

pytestmark = pytest.mark.usefixtures("stop_jobs")
FAST = {"interval": "1s", "timeout": "5s"}


@pytest.fixture(scope="module")
def recorder(consul):
    with closing(Recorder(consul)) as started:
        yield started


@pytest.fixture(scope="module")
def agent(recorder):
    with closing(Agent(consul_address=recorder.address)) as started:
        yield started


def test_node_reports_the_consul_it_found(agent, consul):
    attributes = agent.get(f"/v1/node/{agent.node()['ID']}")["Attributes"]
    assert attributes["consul.version"] == consul.get("/v1/agent/self")["Config"]["Version"]
    assert (attributes["consul.datacenter"], attributes["consul.connect"]) == ("dc1", "true")
    assert attributes["consul.grpc"] == str(consul.grpc_port)


def test_group_service_is_registered_with_port_tags_meta_and_tagged_addresses(agent, consul):
    service = block("service", block("meta", owner="ops"), block("tagged_addresses", public="192.0.2.7"),
                    name="shop", port="http", tags=["a", "b"])
    alloc = start(agent, job("shop", HTTP_PORT, service, task()))
    seen = registered(consul, "shop")
    assert seen["ID"] == f"_nomad-task-{alloc}-group-g-shop-http"
    assert (seen["Address"], seen["Port"]) == (LOOPBACK, ports(agent, alloc)["http"])
    assert sorted(seen["Tags"]) == ["a", "b"]
    assert seen["Meta"] == {"owner": "ops", "external-source": "nomad"}
    assert seen["TaggedAddresses"]["public"]["Address"] == "192.0.2.7"


def test_task_service_is_interpolated(agent, consul):
    service = block("service", block("meta", alloc="${NOMAD_ALLOC_ID}"), name="${NOMAD_JOB_NAME}-${NOMAD_TASK_NAME}",
                    port="http", tags=["${node.datacenter}", "${NOMAD_META_tier}"])
    alloc = start(agent, job("filled", HTTP_PORT, block("meta", tier="gold"), task(extra=service)))
    seen = registered(consul, "filled-main")
    assert seen["ID"] == f"_nomad-task-{alloc}-main-filled-main-http"
    assert (sorted(seen["Tags"]), seen["Meta"]["alloc"]) == (["dc1", "gold"], alloc)


def test_http_and_tcp_checks_probe_the_allocated_port(agent, consul):
    service = block("service", block("check", name="found", type="http", path="/", **FAST),
                    block("check", name="missing", type="http", path="/missing", **FAST),
                    block("check", name="open", type="tcp", **FAST), name="probed", port="http")
    start(agent, job("probed", HTTP_PORT, service, task(script=serve())))
    wait_equal(lambda: statuses(consul, "probed"), {"found": "passing", "missing": "critical", "open": "passing"}, "checks")
    wait_for(lambda: "404" in checks(consul, "probed")["missing"]["Output"], "the failing check's output")


def test_script_check_reports_exit_status_and_output(agent, consul):
    scripts = [block("check", name=f"exit{code}", type="script", command="/bin/sh", interval="1s", timeout="10s",
                     args=["-c", f"echo in $NOMAD_TASK_NAME; exit {code}"]) for code in (0, 1, 2)]
    start(agent, job("scripted", task(extra=block("service", *scripts, name="scripted"))))
    wait_equal(lambda: statuses(consul, "scripted"), {"exit0": "passing", "exit1": "warning", "exit2": "critical"}, "checks")
    assert checks(consul, "scripted")["exit0"]["Output"].strip() == "in main"


def test_stopping_a_job_removes_its_services_and_checks(agent, consul):
    def service(name):
        return block("service", block("check", name="open", type="tcp", **FAST), name=name, port="http")

    start(agent, job("leaving", HTTP_PORT, service("leaving-group"), task(extra=service("leaving-task"))))
    names = ("leaving-group", "leaving-task")
    wait_for(lambda: all(checks(consul, name) for name in names), "both checks")
    agent.delete("/v1/job/leaving")
    wait_for(lambda: not any(instances(consul, name) or checks(consul, name) for name in names), "their removal")


@pytest.mark.parametrize("level", ["group", "task"])
def test_shutdown_delay_keeps_the_task_running_after_its_service_is_gone(agent, consul, level):
    name = f"draining-{level}"
    delayed = {level: f'shutdown_delay = "8s"\n{block("service", name=name)}'}
    alloc = start(agent, job(name, delayed.get("group", ""), task(script=NOTE_SIGNAL_TIME, extra=delayed.get("task", ""))))
    registered(consul, name)
    data(agent, alloc, "ready")
    asked = time.time()
    agent.delete(f"/v1/job/{name}")
    wait_for(lambda: not instances(consul, name), "the service to go")
    withdrawn = time.time()
    assert float(data(agent, alloc, "signalled")) >= max(asked + 8, withdrawn + 2)


def test_changed_tags_are_applied_in_place_and_keep_the_port(agent, consul):
    def version(tag):
        return job("retagged", HTTP_PORT, block("service", name="retagged", port="http", tags=[tag]), task())

    alloc = start(agent, version("old"))
    before, port = registered(consul, "retagged"), ports(agent, alloc)["http"]
    agent.run(version("new"))
    wait_equal(lambda: [(s["ID"], s["Tags"], s["Port"]) for s in instances(consul, "retagged")],
               [(before["ID"], ["new"], port)], "the new tag")
    assert [a["ID"] for a in agent.allocs("retagged")] == [alloc]
    assert (state(agent, alloc)["Restarts"], ports(agent, alloc)["http"]) == (0, port)
    agent.delete("/v1/job/retagged")
    wait_for(lambda: not instances(consul, "retagged"), "the updated service to go")


def test_canary_carries_canary_tags_and_meta_until_promoted(agent, consul):
    def version(number):
        service = block("service", block("meta", role="live"), block("canary_meta", role="trial"),
                        name="bird", tags=["live"], canary_tags=["trial"])
        return job("bird", block("update", canary=1, min_healthy_time="1s"), service, task(extra=block("env", V=number)))

    def seen():
        return sorted((s["Tags"], s["Meta"]["role"]) for s in instances(consul, "bird"))

    start(agent, version("1"))
    wait_equal(lambda: agent.get("/v1/job/bird/deployment")["Status"], "successful", "the first deployment")
    agent.run(version("2"))
    wait_equal(seen, [(["live"], "live"), (["trial"], "trial")], "a canary beside the old version")
    deployment = agent.get("/v1/job/bird/deployment")["ID"]
    wait_for(lambda: agent.put(f"/v1/deployment/promote/{deployment}", {"DeploymentID": deployment, "All": True}), "promotion")
    wait_equal(seen, [(["live"], "live")], "the promoted canary alone")
    assert agent.wait_allocs("bird")[0]["ID"] in instances(consul, "bird")[0]["ID"]


@pytest.mark.parametrize("level", ["group", "task"])
def test_check_restart_fires_again_and_again_until_the_check_passes(agent, consul, level):
    name = f"unwell-{level}"
    check = block("check", block("check_restart", limit=2, grace="5s"), name="open", type="tcp", **FAST)
    service = {level: block("service", check, name=name, port="http")}
    starts = "$NOMAD_ALLOC_DIR/data/starts"
    deaf_twice = f"echo started >> {starts}; [ $(wc -l < {starts}) -gt 2 ] || {IDLE}; {serve()}"
    alloc = start(agent, job(name, HTTP_PORT, block("restart", attempts=10, delay="1s", interval="10m"), service.get("group", ""),
                             task(script=deaf_twice, extra=service.get("task", ""))))
    wait_equal(lambda: statuses(consul, name), {"open": "passing"}, "the third start to pass its check", 90)
    healthy = data(agent, alloc, "starts")
    time.sleep(9)
    assert data(agent, alloc, "starts") == healthy
    assert state(agent, alloc)["Restarts"] == len(healthy.split()) - 1 >= 2


@pytest.mark.parametrize("on_update, check_status, outcome", [
    ("ignore", "critical", "successful"),
    ("ignore_warnings", "warning", "successful"),
    ("ignore_warnings", "critical", "failed"),
    ("require_healthy", "warning", "failed"),
    ("require_healthy", "passing", "successful"),
])
def test_on_update_decides_whether_an_unhealthy_check_fails_a_deployment(agent, consul, on_update, check_status, outcome):
    name = f"{on_update}-{check_status}".replace("_", "-")
    check = block("check", name="ready", type="script", command="/bin/sh", interval="1s", timeout="10s",
                  args=["-c", f"echo ran; exit {['passing', 'warning', 'critical'].index(check_status)}"], on_update=on_update)
    deadline = 10 if outcome == "failed" else 60
    update = block("update", min_healthy_time="1s", healthy_deadline=f"{deadline}s", progress_deadline=f"{deadline + 1}s")
    start(agent, job(name, update, task(extra=block("service", check, name=name))))
    wait_equal(lambda: agent.get(f"/v1/job/{name}/deployment")["Status"], outcome, "the deployment's end", 70)
    wait_for(lambda: "ran" in checks(consul, name)["ready"]["Output"], "the check to have run")
    assert statuses(consul, name) == {"ready": check_status}


def sidecar(*nested, **fields):
    return block("connect", block("sidecar_service", *nested, **fields), idle_proxy())


STEADY = {
    "plain": [],
    "empty-lists": [block("meta"), "tags = []"],
    "checked": [block("check", name="open", type="tcp", **FAST), 'tags = ["b", "a"]'],
    "weighted": [block("weights", passing=5, warning=2)],
    "tagged": [block("tagged_addresses", public="192.0.2.7")],
    "own-lan-ipv4": [block("tagged_addresses", lan_ipv4="192.0.2.8")],
    "ipv6": ['address = "::1"'],
    "bare-sidecar": [sidecar()],
    "inherited-tags": [sidecar(), 'tags = ["parent"]'],
    "empty-sidecar-tags": [sidecar(tags=[]), "tags = []"],
    "upstreams": [sidecar(block("proxy", block("upstreams", destination_name="db", local_bind_port=5432)), tags=["own"])],
}
MEDDLED = {"deleted": [], "edited": ['tags = ["mine"]'], "overridden": ['tags = ["mine"]', "enable_tag_override = true"]}


@pytest.fixture(scope="module")
def quiet_period(agent, consul, recorder):
    """Meddles with some services, and leaves the STEADY ones alone until the agent has tidied up."""
    consul.put("/v1/agent/service/register", {"Name": "foreign", "Check": {"Name": "theirs", "TTL": "1h"}})
    services = [block("service", *lines, name=name, port="http") for name, lines in (STEADY | MEDDLED).items()]
    start(agent, job("steady", BRIDGE, *services, task()), timeout=120)
    before = {name: registered(consul, name) for name in STEADY | MEDDLED}
    wait_for(lambda: checks(consul, "checked") and checks(consul, "upstreams-sidecar-proxy"), "the checks")
    time.sleep(5)
    first_writes, recorder.writes[:] = list(recorder.writes), []

    for name in ("edited", "overridden"):
        same = {key: before[name][key] for key in ("ID", "Address", "Port", "Meta", "EnableTagOverride")}
        consul.put("/v1/agent/service/register", same | {"Name": name, "Tags": ["theirs"]})
    consul.put("/v1/agent/service/register", {"ID": f"_nomad-task-{uuid.uuid4()}-group-g-orphan-http", "Name": "orphan"})
    consul.put(f"/v1/agent/service/deregister/{before['deleted']['ID']}")
    time.sleep(35)  # Nomad compares every 30 s
    with suppress(AssertionError):  # the checks below say which repair is missing
        wait_for(lambda: instances(consul, "deleted") and not instances(consul, "orphan"), "the repairs", 70)
    time.sleep(2)
    return SimpleNamespace(first_writes=first_writes, writes=list(recorder.writes), before=before,
                           after={name: instances(consul, name) for name in (*MEDDLED, "foreign", "orphan")},
                           foreign_checks=checks(consul, "foreign"))


@pytest.mark.parametrize("name", STEADY)
@pytest.mark.root
def test_unchanged_service_is_not_registered_again(quiet_period, name):
    def about(writes):
        return [path for path, body in writes if quiet_period.before[name]["ID"] in path + body]

    assert about(quiet_period.first_writes)
    if AGENT == "nomad" and name == "upstreams" and about(quiet_period.writes):
        pytest.xfail("Nomad 1.11.3 writes this one to Consul 1.8.7 again; the product must not")
    assert about(quiet_period.writes) == []


@pytest.mark.parametrize("name", ["deleted", "edited"])
@pytest.mark.root
def test_service_changed_behind_the_agents_back_is_put_right(quiet_period, name):
    assert quiet_period.after[name] == [quiet_period.before[name]]


@pytest.mark.root
def test_enable_tag_override_lets_others_change_the_tags(quiet_period):
    assert [service["Tags"] for service in quiet_period.after["overridden"]] == [["theirs"]]


@pytest.mark.root
def test_service_of_an_allocation_that_the_node_does_not_run_is_removed(quiet_period):
    assert quiet_period.after["orphan"] == []


@pytest.mark.root
def test_services_of_others_are_left_alone(quiet_period):
    assert len(quiet_period.after["foreign"]) == 1
    assert list(quiet_period.foreign_checks) == ["theirs"]


@pytest.mark.root
def test_consul_without_namespaces_is_never_asked_for_them(quiet_period, recorder):
    assert "/v1/agent/service/register" in recorder.paths
    assert [path for path in recorder.paths if path.startswith("/v1/namespace")] == []


def test_tasks_outlive_a_consul_outage_and_their_services_return(agent, consul):
    service = block("service", block("check", name="open", type="tcp", **FAST), name="survivor", port="http")
    alloc = start(agent, job("survivor", HTTP_PORT, service, task(script=serve())))
    before = registered(consul, "survivor")
    consul.kill()
    try:
        time.sleep(5)
        start(agent, job("meanwhile", task()))
        assert state(agent, alloc)["State"] == "running"
    finally:
        consul.start()  # with empty state
    assert registered(consul, "survivor", 90) == before
    wait_equal(lambda: statuses(consul, "survivor"), {"open": "passing"}, "the check")
    assert (state(agent, alloc)["State"], state(agent, alloc)["Restarts"]) == ("running", 0)
