"""The /v1/jobs and /v1/job API. Most jobs here ask for a datacenter without nodes, so nothing starts."""

import base64
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from control_plane import job_hcl
from harness import Agent, wait_for

PERIODIC = 'periodic { crons = ["0 0 29 2 *"] }'
NO_DEPLOYMENT = "update { max_parallel = 0 }"
PARAMETERIZED = 'parameterized {\n payload = "optional"\n meta_required = ["who"]\n meta_optional = ["mood"]\n}'


def job(name, *, kind="service", placed=False, script="exec sleep 600", top="", **more):
    datacenter = "dc1" if placed else "nowhere"
    return job_hcl(name, script, names=("web", "main"), job=f'type = "{kind}"\ndatacenters = ["{datacenter}"]\n{top}', **more)


def try_run(agent, hcl, **request):
    return agent.request("PUT", "/v1/jobs", {"Job": agent.parse(hcl), **request})


def refused(reply, because):
    assert reply.status_code >= 400 and because in reply.text.lower(), f"{reply.status_code} {reply.text[:300]}"


def evaluation(agent, reply):
    return agent.get(f"/v1/evaluation/{reply['EvalID']}")


def ids(stubs):
    return [stub["ID"] for stub in stubs]


@contextlib.contextmanager
def scheduler_config(agent, **changes):
    path = "/v1/operator/scheduler/configuration"
    before = agent.get(path)["SchedulerConfig"]
    agent.put(path, before | changes)
    try:
        yield
    finally:
        agent.put(path, before)


# Registering and deregistering


def test_register_writes_the_job_and_its_evaluation_at_one_index(agent):
    reply = agent.run(job("atomic"))
    created = evaluation(agent, reply)
    assert (created["JobID"], created["TriggeredBy"]) == ("atomic", "job-register")
    assert (agent.get("/v1/job/atomic")["JobModifyIndex"] == reply["JobModifyIndex"] == reply["EvalCreateIndex"]
            == created["CreateIndex"] == created["JobModifyIndex"])


def test_deregister_stops_the_job_and_writes_its_evaluation_at_one_index(agent):
    agent.run(job("atomic-stop"))
    reply = agent.delete("/v1/job/atomic-stop")
    stopped, created = agent.get("/v1/job/atomic-stop"), evaluation(agent, reply)
    assert (stopped["Stop"], created["TriggeredBy"]) == (True, "job-deregister")
    assert stopped["JobModifyIndex"] == reply["JobModifyIndex"] == reply["EvalCreateIndex"] == created["CreateIndex"]


def test_deregistering_a_missing_job_succeeds_without_an_evaluation(agent):
    assert agent.delete("/v1/job/never-was")["EvalID"] == ""
    assert "never-was" not in [found["JobID"] for found in agent.get("/v1/evaluations")]


def test_register_and_deregister_evaluations_take_the_priority_of_the_job(agent):
    assert evaluation(agent, agent.run(job("urgent", top="priority = 83")))["Priority"] == 83
    assert evaluation(agent, agent.delete("/v1/job/urgent"))["Priority"] == 83


def test_eval_priority_overrides_the_evaluation_but_not_the_job(agent):
    assert evaluation(agent, agent.run(job("boosted", top="priority = 20"), EvalPriority=91))["Priority"] == 91
    assert evaluation(agent, agent.delete("/v1/job/boosted", eval_priority=7))["Priority"] == 7
    assert agent.get("/v1/job/boosted")["Priority"] == 20


def test_eval_priority_carries_over_to_the_deployment_and_its_evaluations(agent):
    agent.run(job("carried", placed=True, group='update { min_healthy_time = "1s" }'), EvalPriority=88)
    follow_ups = wait_for(lambda: [found for found in agent.get("/v1/job/carried/evaluations")
                                   if found["TriggeredBy"] == "deployment-watcher"], "a follow-up evaluation", 60)
    assert {found["Priority"] for found in follow_ups} == {88}
    assert agent.get("/v1/job/carried/deployment")["EvalPriority"] == 88


@pytest.mark.parametrize("priority", [-1, 101])
def test_register_refuses_an_eval_priority_out_of_range(agent, priority):
    assert try_run(agent, job("out-of-range"), EvalPriority=priority).status_code == 400
    assert agent.request("GET", "/v1/job/out-of-range").status_code == 404


@pytest.mark.parametrize("priority", [101, "high"])
def test_deregister_refuses_an_eval_priority_out_of_range(agent, priority):
    agent.run(job("unstopped"))
    assert not agent.request("DELETE", "/v1/job/unstopped", eval_priority=priority).ok
    assert agent.get("/v1/job/unstopped")["Stop"] is False


@pytest.mark.parametrize("enabled, granted", [(False, 0), (True, 128)], ids=["off", "on"])
def test_memory_max_is_granted_only_with_oversubscription_and_warned_about_otherwise(agent, enabled, granted):
    name = f"oversubscribed-{granted}"
    with scheduler_config(agent, MemoryOversubscriptionEnabled=enabled):
        reply = agent.run(job(name, kind="batch", placed=True, script="true", resources="memory_max = 128"))
        alloc = agent.get(f"/v1/allocation/{wait_for(lambda: agent.allocs(name), 'a placement')[0]['ID']}")
    assert ("oversubscription" in reply["Warnings"].lower()) is not enabled
    memory = alloc["AllocatedResources"]["Tasks"]["main"]["Memory"]
    assert (memory["MemoryMB"], memory["MemoryMaxMB"]) == (32, granted)


def test_memory_oversubscription_and_job_rejection_are_off_by_default(agent):
    config = agent.get("/v1/operator/scheduler/configuration")["SchedulerConfig"]
    assert (config["MemoryOversubscriptionEnabled"], config["RejectJobRegistration"]) == (False, False)


def test_server_configuration_sets_the_first_scheduler_settings_and_the_api_overrides_them_for_good(own):
    settings = 'default_scheduler_config {\n memory_oversubscription_enabled = true\n scheduler_algorithm = "spread"\n}'
    agent, path = own(Agent(client=False, server_hcl=settings)), "/v1/operator/scheduler/configuration"
    config = wait_for(lambda: agent.get(path)["SchedulerConfig"], "the scheduler's settings")
    assert (config["MemoryOversubscriptionEnabled"], config["SchedulerAlgorithm"]) == (True, "spread")
    agent.put(path, config | {"MemoryOversubscriptionEnabled": False})
    agent.kill()
    agent.start()
    config = wait_for(lambda: agent.get(path)["SchedulerConfig"], "the scheduler's settings")
    assert (config["MemoryOversubscriptionEnabled"], config["SchedulerAlgorithm"]) == (False, "spread")


def test_reject_job_registration_leaves_new_work_to_management_tokens(own):
    """Without ACLs every caller counts as management, so the switch shows only with them."""
    agent = own(Agent(client=False, acl=True))
    agent.put("/v1/acl/policy/deploy", {"Name": "deploy", "Rules": 'namespace "default" { policy = "write" }'})
    token = agent.put("/v1/acl/token", {"Type": "client", "Policies": ["deploy"]})["SecretID"]
    agent.run(job("template", kind="batch", top="parameterized {}"))
    new_work = [("/v1/jobs", {"Job": agent.parse(job("incident", group=NO_DEPLOYMENT))}),
                ("/v1/job/incident/scale", {"Count": 2, "Target": {"Group": "web"}}),
                ("/v1/job/template/dispatch", {})]
    with scheduler_config(agent, RejectJobRegistration=True):
        for path, body in new_work:
            assert not agent.request("PUT", path, body, token=token).ok, path
            assert agent.put(path, body)["EvalID"]
        assert agent.delete("/v1/job/incident", token=token)["EvalID"]
    for path, body in new_work:
        assert agent.put(path, body, token=token)["EvalID"]


@pytest.mark.parametrize("name, before, after, because", [
    ("kind-1", {"kind": "service"}, {}, "type"),
    ("kind-2", {}, {"top": PERIODIC}, "periodic"),
    ("kind-3", {"top": PERIODIC}, {}, "periodic"),
    ("kind-4", {}, {"top": PARAMETERIZED}, "parameterized"),
    ("kind-5", {"top": PARAMETERIZED}, {}, "parameterized"),
], ids=["type", "to-periodic", "from-periodic", "to-parameterized", "from-parameterized"])
def test_update_cannot_change_what_kind_of_job_it_is(agent, name, before, after, because):
    agent.run(job(name, **{"kind": "batch"} | before))
    refused(try_run(agent, job(name, **{"kind": "batch"} | after)), because)
    assert agent.get(f"/v1/job/{name}")["Version"] == 0


@pytest.mark.parametrize("mistake, because", [
    ({"top": "priority = 101"}, "priority"),
    ({"resources": "memory_max = 16"}, "memory"),
    ({"top": 'node_pool = "unheard-of"'}, "unheard-of"),
    ({"group": 'network {\n port "a" { static = 8080 }\n port "b" { static = 8080 }\n}'}, "8080"),
], ids=["priority", "memory_max-below-memory", "missing-node-pool", "one-port-twice"])
def test_invalid_update_is_refused_with_a_reason_and_leaves_the_job_as_it_was(agent, mistake, because):
    agent.run(job("sound"))
    refused(try_run(agent, job("sound", **mistake)), because)
    assert agent.get("/v1/job/sound")["Version"] == 0


def test_check_index_registers_only_over_the_expected_index(agent):
    index = agent.run(job("guarded"), EnforceIndex=True, JobModifyIndex=0)["JobModifyIndex"]
    changed = job("guarded", count=2)
    refused(try_run(agent, changed, EnforceIndex=True, JobModifyIndex=0), "index")
    refused(try_run(agent, changed, EnforceIndex=True, JobModifyIndex=index + 1), "index")
    assert agent.get("/v1/job/guarded")["Version"] == 0
    assert agent.run(changed, EnforceIndex=True, JobModifyIndex=index)["JobModifyIndex"] > index


def test_validate_reports_every_error_and_registers_nothing(agent):
    good = agent.parse(job("validated"))
    assert not agent.put("/v1/validate/job", {"Job": good})["ValidationErrors"]
    bad = agent.parse(job("validated", kind="bogus", count=-1))
    reply = agent.put("/v1/validate/job", {"Job": bad})
    assert reply["ValidationErrors"] and "bogus" in reply["Error"] and "count" in reply["Error"]
    assert agent.request("GET", "/v1/job/validated").status_code == 404


def test_submission_returns_the_source_of_each_version(agent):
    sources = [f"# revision {count}\n{job('sourced', count=count)}" for count in (1, 2)]
    for source in sources:
        agent.run(source, Submission={"Source": source, "Format": "hcl2", "VariableFlags": {"colour": "red"}})
    for version, source in enumerate(sources):
        kept = agent.get("/v1/job/sourced/submission", version=version)
        assert (kept["Source"], kept["Format"], kept["VariableFlags"]) == (source, "hcl2", {"colour": "red"})


# Versions, plans and scaling


def test_only_a_changed_job_gets_a_new_version(agent):
    for count in (1, 1, 2):
        agent.run(job("versioned", count=count))
    history = agent.get("/v1/job/versioned/versions", diffs="true")
    assert [(found["Version"], found["TaskGroups"][0]["Count"]) for found in history["Versions"]] == [(1, 2), (0, 1)]
    [diff] = history["Diffs"]
    assert [(f["Name"], f["Old"], f["New"]) for f in diff["TaskGroups"][0]["Fields"] if f["Type"] != "None"] == [("Count", "1", "2")]


def test_revert_registers_an_old_version_as_the_newest(agent):
    for count in (1, 2):
        agent.run(job("reverted", count=count))
    path, request = "/v1/job/reverted/revert", {"JobID": "reverted", "JobVersion": 0}
    refused(agent.request("PUT", path, request | {"JobVersion": 1}), "version")
    refused(agent.request("PUT", path, request | {"EnforcePriorVersion": 5}), "version")
    assert agent.put(path, request | {"EnforcePriorVersion": 1})["EvalID"]
    current = agent.get("/v1/job/reverted")
    assert (current["Version"], current["TaskGroups"][0]["Count"]) == (2, 1)


def test_stable_marks_one_version_without_making_another(agent):
    for count in (1, 2):
        agent.run(job("steady", count=count))
    agent.put("/v1/job/steady/stable", {"JobID": "steady", "JobVersion": 0, "Stable": True})
    versions = agent.get("/v1/job/steady/versions")["Versions"]
    assert [(found["Version"], found["Stable"]) for found in versions] == [(1, False), (0, True)]


def test_tagged_version_outlives_the_trimming_of_history(agent):
    agent.run(job("tagged"))
    agent.put("/v1/job/tagged/versions/golden/tag", {"Version": 0, "Description": "known good"})
    for count in range(2, 10):
        agent.run(job("tagged", count=count))
    tags = {found["Version"]: found.get("VersionTag") for found in agent.get("/v1/job/tagged/versions")["Versions"]}
    assert (tags[0]["Name"], tags[0]["Description"], tags[8]) == ("golden", "known good", None) and 1 not in tags


def test_plan_annotates_the_diff_and_changes_nothing(agent):
    index = agent.run(job("planned", placed=True, group=NO_DEPLOYMENT))["JobModifyIndex"]
    [alloc] = agent.wait_allocs("planned")
    changed = agent.parse(job("planned", placed=True, group=NO_DEPLOYMENT, count=3, task='env { COLOUR = "red" }'))
    plan = agent.put("/v1/job/planned/plan", {"Job": changed, "Diff": True})
    updates, [group] = plan["Annotations"]["DesiredTGUpdates"]["web"], plan["Diff"]["TaskGroups"]
    assert (plan["JobModifyIndex"], plan["Diff"]["Type"]) == (index, "Edited")
    assert (updates["Place"], updates["DestructiveUpdate"], updates["InPlaceUpdate"]) == (2, 1, 0)
    assert [f["Annotations"] for f in group["Fields"] if f["Name"] == "Count"] == [["forces create"]]
    assert group["Tasks"][0]["Annotations"] == ["forces create/destroy update"]
    assert [(f["Type"], f["New"]) for f in group["Tasks"][0]["Fields"] if f["Name"] == "Env[COLOUR]"] == [("Added", "red")]
    assert agent.get("/v1/job/planned")["Version"] == 0 and ids(agent.allocs("planned")) == [alloc["ID"]]


def test_plan_of_a_new_job_says_what_would_not_fit_and_registers_nothing(agent):
    hcl = job("imagined", placed=True).replace("memory = 32", "memory = 64000")
    plan = agent.put("/v1/job/imagined/plan", {"Job": agent.parse(hcl), "Diff": True})
    assert (plan["JobModifyIndex"], plan["Diff"]["Type"]) == (0, "Added")
    assert plan["FailedTGAllocs"]["web"]["DimensionExhausted"] == {"memory": 1}
    assert agent.request("GET", "/v1/job/imagined").status_code == 404
    assert "imagined" not in [found["JobID"] for found in agent.get("/v1/evaluations")]


def test_scale_changes_the_count_and_records_an_event(agent):
    agent.run(job("scaled", group=NO_DEPLOYMENT))
    assert agent.put("/v1/job/scaled/scale", {"Count": 3, "Target": {"Group": "web"}, "Message": "rush hour"})["EvalID"]
    current, status = agent.get("/v1/job/scaled"), agent.get("/v1/job/scaled/scale")["TaskGroups"]["web"]
    assert (current["Version"], current["TaskGroups"][0]["Count"], status["Desired"]) == (1, 3, 3)
    assert [(e["PreviousCount"], e["Count"], e["Message"]) for e in status["Events"]] == [(1, 3, "rush hour")]


def test_scale_keeps_to_the_groups_of_the_job_and_the_bounds_of_their_policy(agent):
    agent.run(job("bounded", group=NO_DEPLOYMENT + "\nscaling {\n min = 1\n max = 4\n}"))
    for count, group, status, after in [(0, "web", 400, 1), (5, "web", 400, 1), (2, "missing", 400, 1), (4, "web", 200, 4)]:
        reply = agent.request("PUT", "/v1/job/bounded/scale", {"Count": count, "Target": {"Group": group}})
        assert (reply.status_code, agent.get("/v1/job/bounded")["TaskGroups"][0]["Count"]) == (status, after), count


def test_scale_during_a_deployment_is_refused_and_leaves_the_job_as_it_was_but_a_note_is_taken(agent):
    agent.run(job("rolling"))
    wait_for(lambda: agent.get("/v1/job/rolling/deployment")["Status"] == "running", "the deployment")
    path, target = "/v1/job/rolling/scale", {"Target": {"Group": "web"}}
    refused(agent.request("PUT", path, target | {"Count": 3}), "deployment")
    assert not agent.put(path, target | {"Message": "metrics are late", "Error": True})["EvalID"]
    current = agent.get("/v1/job/rolling")
    assert (current["Version"], current["TaskGroups"][0]["Count"]) == (0, 1)
    assert [(e["Message"], e["Error"]) for e in agent.get(path)["TaskGroups"]["web"]["Events"]] == [("metrics are late", True)]


# Parameterized and periodic jobs


def test_dispatch_hands_the_payload_and_meta_to_a_child_job(agent):
    script = 'echo $(cat $NOMAD_TASK_DIR/input) $NOMAD_META_who $NOMAD_META_mood > $NOMAD_ALLOC_DIR/seen'
    hcl = job("greet", kind="batch", placed=True, script=script, top=PARAMETERIZED + '\nmeta { mood = "calm" }',
              task='dispatch_payload { file = "input" }')
    assert agent.run(hcl)["EvalID"] == ""
    request = {"Payload": base64.b64encode(b"hello").decode(), "Meta": {"who": "ada"}}
    child = agent.put("/v1/job/greet/dispatch", request)["DispatchedJobID"]
    assert child.startswith("greet/dispatch-") and agent.get(f"/v1/job/{child}")["ParentID"] == "greet"
    [alloc] = agent.wait_allocs(child, status="complete")
    assert agent.read_file(alloc["ID"], "alloc/seen") == "hello ada calm\n"


@pytest.mark.parametrize("meta, named", [({}, "who"), ({"who": "ada", "shoe": "9"}, "shoe")], ids=["missing", "undeclared"])
def test_dispatch_refuses_wrong_meta_and_names_the_key(agent, meta, named):
    agent.run(job("picky", kind="batch", top=PARAMETERIZED))
    refused(agent.request("PUT", "/v1/job/picky/dispatch", {"Meta": meta}), named)
    assert ids(agent.get("/v1/jobs", prefix="picky")) == ["picky"]


def test_dispatch_with_the_same_idempotency_token_gives_the_same_child(agent):
    agent.run(job("once", kind="batch", top="parameterized {}"))
    first, again, other = (agent.put("/v1/job/once/dispatch", {}, idempotency_token=token)["DispatchedJobID"] for token in "aab")
    assert first == again != other
    assert set(ids(agent.get("/v1/jobs", prefix="once/"))) == {first, other}


def test_only_a_parameterized_job_that_is_not_stopped_can_be_dispatched(agent):
    agent.run(job("plain", kind="batch"))
    refused(agent.request("PUT", "/v1/job/plain/dispatch", {}), "parameterized")
    agent.run(job("retired", kind="batch", top="parameterized {}"))
    agent.delete("/v1/job/retired")
    refused(agent.request("PUT", "/v1/job/retired/dispatch", {}), "stopped")
    assert agent.get("/v1/jobs", prefix="plain/") == agent.get("/v1/jobs", prefix="retired/") == []


def test_periodic_job_waits_for_its_time_unless_forced(agent):
    assert agent.run(job("leap", kind="batch", placed=True, script="true", top=PERIODIC))["EvalID"] == ""
    assert agent.get("/v1/jobs", prefix="leap/") == []
    child = evaluation(agent, agent.put("/v1/job/leap/periodic/force"))["JobID"]
    assert child.startswith("leap/periodic-") and agent.get(f"/v1/job/{child}")["ParentID"] == "leap"
    agent.wait_allocs(child, status="complete")
    wait_for(lambda: agent.get("/v1/job/leap/summary")["Children"]["Dead"] == 1, "the parent to count its child")


def test_periodic_job_launches_a_child_at_each_due_time_until_it_is_stopped(agent):
    def launch_times(name):
        return [int(child.rpartition("/periodic-")[2]) for child in ids(agent.get("/v1/jobs", prefix=f"{name}/"))]

    for name in ("tick", "clock"):
        agent.run(job(name, kind="batch", top='periodic { crons = ["*/2 * * * * * *"] }'))
    wait_for(lambda: len(launch_times("tick")) >= 2, "two launches")
    agent.delete("/v1/job/tick")
    stopped = time.time()
    wait_for(lambda: max(launch_times("clock"), default=0) > stopped + 4, "later launches of the other job")
    agent.delete("/v1/job/clock")
    assert all(due % 2 == 0 and due <= stopped for due in launch_times("tick"))


# Listing and finding


def test_list_includes_meta_only_when_asked(agent):
    agent.run(job("labelled", top='meta { team = "blue" }'))
    assert not agent.get("/v1/jobs", prefix="labelled")[0].get("Meta")
    assert agent.get("/v1/jobs", prefix="labelled", meta="true")[0]["Meta"] == {"team": "blue"}


def test_list_of_all_namespaces_gives_each_job_its_namespace_and_summary(agent):
    agent.put("/v1/namespace/wide", {"Name": "wide"})
    for namespace in ("default", "wide"):
        agent.run(job("everywhere", top=f'namespace = "{namespace}"'))
    stubs = agent.get("/v1/jobs", prefix="everywhere", namespace="*")
    assert sorted((stub["Namespace"], stub["JobSummary"]["Namespace"], list(stub["JobSummary"]["Summary"]))
                  for stub in stubs) == [("default", "default", ["web"]), ("wide", "wide", ["web"])]


def test_jobs_of_one_name_in_two_namespaces_are_separate(agent):
    apart = job("twin", count=2, top='namespace = "apart"')
    refused(try_run(agent, apart), "apart")
    agent.put("/v1/namespace/apart", {"Name": "apart"})
    agent.run(apart)
    agent.run(job("twin"))
    assert agent.get("/v1/job/twin")["TaskGroups"][0]["Count"] == 1
    agent.delete("/v1/job/twin")
    assert [(stub["Namespace"], stub["Stop"]) for stub in agent.get("/v1/jobs", prefix="twin")] == [("default", True)]
    other = agent.get("/v1/job/twin", namespace="apart")
    assert (other["TaskGroups"][0]["Count"], other["Stop"]) == (2, False)


def test_blocking_query_waits_out_its_time_when_nothing_changes(agent):
    agent.run(job("quiet", kind="batch", top=PERIODIC))
    index = agent.request("GET", "/v1/job/quiet").headers["X-Nomad-Index"]
    started = time.monotonic()
    reply = agent.request("GET", "/v1/job/quiet", index=index, wait="1s")
    assert time.monotonic() - started >= 0.9 and reply.headers["X-Nomad-Index"] == index


def test_blocking_query_returns_when_the_job_changes(agent):
    agent.run(job("watched", kind="batch", top=PERIODIC))
    index = int(agent.request("GET", "/v1/job/watched").headers["X-Nomad-Index"])
    with ThreadPoolExecutor(1) as pool:
        watch = pool.submit(agent.request, "GET", "/v1/job/watched", index=index, wait="50s")
        with pytest.raises(TimeoutError):
            watch.result(0.5)
        agent.run(job("watched", kind="batch", top=PERIODIC, count=2))
        reply = watch.result(20)
    assert int(reply.headers["X-Nomad-Index"]) > index and reply.json()["Version"] == 1


def test_list_pages_through_a_prefix_in_order_of_id(agent):
    for name in ("page-c", "page-a", "pagoda", "page-e", "page-b", "page-d"):
        agent.run(job(name))
    pages, token = [], ""
    while token is not None and len(pages) < 5:
        reply = agent.request("GET", "/v1/jobs", prefix="page-", per_page=2, next_token=token)
        pages.append(ids(reply.json()))
        token = reply.headers.get("X-Nomad-NextToken") or None
    assert pages == [["page-a", "page-b"], ["page-c", "page-d"], ["page-e"]]


@pytest.mark.parametrize("expression, expected", [
    ('Type == "batch"', ["sift-b"]),
    ('Priority != 50 or Meta.team == "red"', ["sift-a", "sift-c"]),
    ('ID matches "-[ab]$" and not "team" in Meta', ["sift-b"]),
    ('Datacenters contains "dc1"', []),
])
def test_list_applies_a_filter_expression(agent, expression, expected):
    for hcl in (job("sift-a", top='meta { team = "red" }'), job("sift-b", kind="batch"), job("sift-c", top="priority = 70")):
        agent.run(hcl)
    assert ids(agent.get("/v1/jobs", prefix="sift-", filter=expression)) == expected


def test_list_refuses_a_malformed_filter(agent):
    assert agent.request("GET", "/v1/jobs", filter="Type = = 1").status_code == 400


def test_search_finds_jobs_by_prefix_and_by_part_of_a_name(agent):
    agent.put("/v1/namespace/haystack", {"Name": "haystack"})  # A fuzzy search reads only a namespace's first 20 jobs.
    for name in ("needle-one", "needle-two", "a-needle", "straw"):
        agent.run(job(name, top='namespace = "haystack"'))
    found = agent.put("/v1/search", {"Prefix": "needle", "Context": "jobs"}, namespace="haystack")
    assert (found["Matches"]["jobs"], found["Truncations"]["jobs"]) == (["needle-one", "needle-two"], False)
    fuzzy = agent.put("/v1/search/fuzzy", {"Text": "needle", "Context": "jobs"}, namespace="haystack")
    assert sorted(ids(fuzzy["Matches"]["jobs"])) == ["a-needle", "needle-one", "needle-two"]


def test_summary_counts_allocations_by_state_and_reconciling_keeps_it(agent):
    def counts():
        found = agent.get("/v1/job/counted/summary")["Summary"]["web"]
        return [found[state] for state in ("Queued", "Starting", "Running", "Complete", "Failed", "Lost")]

    script = "[ $NOMAD_ALLOC_INDEX = 0 ] && exec sleep 600; exit $((NOMAD_ALLOC_INDEX / 3))"
    once = 'restart {\n attempts = 0\n mode = "fail"\n}\nreschedule { attempts = 0 }'
    agent.run(job("counted", kind="batch", placed=True, count=4, script=script, group=once))
    wait_for(lambda: counts() == [0, 0, 1, 2, 1, 0], "one running, two complete and one failed", 60)
    agent.put("/v1/system/reconcile/summaries")
    assert counts() == [0, 0, 1, 2, 1, 0]


def test_system_gc_removes_a_finished_job_with_its_records_and_keeps_a_live_one(agent):
    agent.run(job("kept"))
    reply = agent.run(job("swept", kind="batch", placed=True, script="true"))
    [alloc] = agent.wait_allocs("swept", status="complete")
    paths = ["/v1/job/swept", f"/v1/evaluation/{reply['EvalID']}", f"/v1/allocation/{alloc['ID']}"]

    def collected():
        agent.put("/v1/system/gc")
        return all(agent.request("GET", path).status_code == 404 for path in paths)

    wait_for(collected, "the job, evaluation and allocation to go")
    assert agent.get("/v1/job/kept")["Stop"] is False
    assert agent.delete("/v1/job/swept")["EvalID"] == ""
