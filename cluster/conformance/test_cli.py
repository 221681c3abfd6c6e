"""The commands that operators script against: exit codes, key lines, -json and -t."""

import json
import re
import subprocess

import pytest

from control_plane import READ_DEFAULT, idle_job, job_hcl, job_ids, stdout_of
from harness import LOOPBACK, Agent, free_port, wait_for

QUICK = 'update {\n min_healthy_time = "1s"\n}'
WITH_VARIABLE = 'variable "colour" {\n default = "plain"\n}\n' + job_hcl(
    "painted", count=0, job="meta {\n colour = var.colour\n}")


def fields(output: str) -> dict:
    """The `Name = value` lines of a status command; the first of each name."""
    return dict(reversed(re.findall(r"^(\S.*?) += (.*)$", output, re.MULTILINE)))


def as_json(agent, *arguments: str, **options):
    return json.loads(agent.cli(*arguments, **options).stdout)


def exit_code(agent, *arguments: str, **options) -> int:
    return agent.cli(*arguments, check=False, **options).returncode


def start(agent, name: str, script: str) -> str:
    """The ID of an allocation whose task has printed something and whose deployment is over."""
    agent.run(job_hcl(name, script, group=QUICK))
    alloc = agent.wait_allocs(name)[0]["ID"]
    wait_for(lambda: agent.get(f"/v1/job/{name}/deployment")["Status"] == "successful", "the deployment", 60)
    wait_for(lambda: stdout_of(agent, alloc).startswith("up"), "the task's output")
    return alloc


@pytest.fixture(scope="module")
def alloc(agent):
    """An allocation of the job `daily`, which the checks only look at."""
    return start(agent, "daily", "echo content > local/note; echo trouble >&2; echo up; exec sleep 600")


def test_job_init_writes_a_valid_example_and_will_not_overwrite_it(agent):
    agent.cli("job", "init", "-short")
    assert 'job "example"' in (agent.dir / "example.nomad.hcl").read_text()
    assert "success" in agent.cli("job", "validate", "example.nomad.hcl").stdout
    assert exit_code(agent, "job", "init", "-short") == 1


def test_job_validate_exits_1_and_names_the_mistake(agent):
    (agent.dir / "typo.hcl").write_text(job_hcl("typo", job="priorty = 10"))
    typo = agent.cli("job", "validate", "typo.hcl", check=False)
    assert typo.returncode == 1 and "priorty" in typo.stderr and "typo.hcl:3" in typo.stderr
    negative = agent.cli("job", "validate", "-", stdin=job_hcl("subzero", count=-1), check=False)
    assert negative.returncode == 1 and "count" in negative.stderr.lower()


def test_job_plan_exits_1_for_changes_0_for_none_and_255_for_errors(agent):
    plan = lambda hcl: agent.cli("job", "plan", "-", stdin=hcl, check=False)
    new = plan(job_hcl("planned"))
    assert new.returncode == 1 and '+ Job: "planned"' in new.stdout and "Job Modify Index: 0" in new.stdout
    assert "planned" not in job_ids(agent)
    agent.run(job_hcl("planned"))
    agent.wait_allocs("planned")
    assert plan(job_hcl("planned")).returncode == 0
    grown = plan(job_hcl("planned", count=2))
    assert grown.returncode == 1 and re.search(r'Count: +"1" => "2"', grown.stdout)
    assert plan("job {").returncode == 255


def test_job_run_waits_for_the_deployment_and_job_stop_ends_it(agent):
    agent.cli("job", "run", "-", stdin=job_hcl("awaited", group=QUICK))
    assert agent.get("/v1/job/awaited/deployment")["Status"] == "successful"
    agent.cli("job", "stop", "awaited")
    agent.wait_allocs("awaited", status="complete")
    assert fields(agent.cli("job", "status", "awaited").stdout)["Status"] == "dead (stopped)"
    agent.cli("job", "stop", "-purge", "-detach", "awaited")
    assert exit_code(agent, "job", "status", "awaited") == 1


def test_job_run_exits_2_when_the_job_cannot_be_placed(agent):
    nowhere = 'type = "batch"\nconstraint {\n attribute = "${attr.kernel.name}"\n value = "plan9"\n}'
    done = agent.cli("job", "run", "-", stdin=job_hcl("homeless", job=nowhere), check=False)
    assert done.returncode == 2 and "place" in done.stdout and "plan9" in done.stdout


def test_job_inspect_prints_json_that_job_run_accepts(agent):
    agent.put("/v1/jobs", idle_job("inspected", Priority=70))
    inspected = as_json(agent, "job", "inspect", "inspected")
    assert agent.cli("job", "inspect", "-t", "{{.ID}} {{.Priority}}", "inspected").stdout.strip() == "inspected 70"
    inspected["Job"]["Priority"] = 71
    agent.cli("job", "run", "-detach", "-json", "-", stdin=json.dumps(inspected))
    assert agent.get("/v1/job/inspected")["Priority"] == 71


def test_job_history_lists_versions_newest_first_with_their_differences(agent):
    for priority in (10, 20):
        agent.put("/v1/jobs", idle_job("storied", Priority=priority))
    history = as_json(agent, "job", "history", "-json", "storied")
    assert [(job["Version"], job["Priority"]) for job in history] == [(1, 20), (0, 10)]
    assert re.search(r'Priority: +"10" => "20"', agent.cli("job", "history", "-p", "storied").stdout)


def test_job_scale_revert_stop_and_start_change_the_registered_job(agent):
    agent.cli("job", "run", "-detach", "-", stdin=job_hcl("resized", count=0))
    count = lambda: agent.get("/v1/job/resized")["TaskGroups"][0]["Count"]
    wait_for(lambda: exit_code(agent, "job", "scale", "-detach", "resized", "main", "2") == 0, "no active deployment")
    running = {alloc["ID"] for alloc in agent.wait_allocs("resized", 2)}
    assert {alloc["ID"] for alloc in as_json(agent, "job", "allocs", "-json", "resized")} == running
    agent.cli("job", "revert", "-detach", "resized", "0")
    assert count() == 0
    agent.cli("job", "stop", "-detach", "resized")
    assert agent.get("/v1/job/resized")["Stop"]
    agent.cli("job", "start", "-detach", "resized")
    assert not agent.get("/v1/job/resized")["Stop"]


def test_job_dispatch_and_periodic_force_start_child_jobs(agent):
    agent.run(job_hcl("called", "cat local/input; printenv NOMAD_META_who", task='dispatch_payload {\n file = "input"\n}',
                      job='type = "batch"\nparameterized {\n meta_required = ["who"]\n}'))
    child = fields(agent.cli("job", "dispatch", "-detach", "-meta", "who=ada", "called", "-", stdin="hi ").stdout)
    alloc = agent.wait_allocs(child["Dispatched Job ID"], status="complete")[0]["ID"]
    wait_for(lambda: stdout_of(agent, alloc) == "hi ada\n", "the child's output")
    agent.run(job_hcl("rare", "true", job='type = "batch"\nperiodic {\n crons = ["0 0 29 2 *"]\n}'))
    agent.cli("job", "periodic", "force", "-detach", "rare")
    assert len(job_ids(agent, prefix="rare/periodic-")) == 1


def test_the_short_commands_stand_for_the_long_ones(agent, alloc):
    hcl = job_hcl("short", count=0)
    agent.cli("validate", "-", stdin=hcl)
    assert '+ Job: "short"' in agent.cli("plan", "-", stdin=hcl, check=False).stdout
    agent.cli("run", "-detach", "-", stdin=hcl)
    assert as_json(agent, "inspect", "short")["Job"]["ID"] == "short"
    agent.cli("stop", "-detach", "short")
    assert fields(agent.cli("status", "short").stdout)["Status"] == "dead (stopped)"
    assert agent.cli("logs", alloc[:8]).stdout == "up\n"


def test_fmt_checks_and_rewrites_a_file(agent):
    file = agent.dir / "untidy.nomad.hcl"
    file.write_text('job "untidy" {\ntype="batch" # why\n      priority =  10\n}\n')
    assert exit_code(agent, "fmt", "-check", file.name) == 1
    agent.cli("fmt", file.name)
    assert file.read_text() == 'job "untidy" {\n  type     = "batch" # why\n  priority = 10\n}\n'
    assert exit_code(agent, "fmt", "-check", file.name) == 0


def test_job_variables_come_from_flags_then_files_then_the_environment(agent, monkeypatch):
    (agent.dir / "colour.vars").write_text('colour = "file"\n')

    def colour(*flags: str) -> str:
        agent.cli("job", "run", "-detach", *flags, "-", stdin=WITH_VARIABLE)
        return agent.get("/v1/job/painted")["Meta"]["colour"]

    assert colour() == "plain"
    monkeypatch.setenv("NOMAD_VAR_colour", "environment")
    assert colour() == "environment"
    assert colour("-var-file=colour.vars") == "file"
    assert colour("-var-file=colour.vars", "-var", "colour=flag") == "flag"


def test_a_job_prefix_must_be_unique_unless_it_is_a_whole_id(agent):
    for name in ("shop", "shop-backend", "shop-frontend"):
        agent.put("/v1/jobs", idle_job(name))
    assert fields(agent.cli("job", "status", "shop-f").stdout)["ID"] == "shop-frontend"
    assert fields(agent.cli("job", "status", "shop").stdout)["ID"] == "shop"
    ambiguous = agent.cli("job", "stop", "shop-", check=False)
    assert ambiguous.returncode == 1 and "shop-backend" in ambiguous.stderr and "shop-frontend" in ambiguous.stderr
    assert not any(job["Stop"] for job in agent.get("/v1/jobs", prefix="shop"))


def test_alloc_and_node_status_take_short_ids_json_and_templates(agent, alloc):
    node = agent.node()["ID"]
    shown = fields(agent.cli("alloc", "status", alloc[:8]).stdout)
    assert (shown["Job ID"], shown["Client Status"], shown["Node ID"]) == ("daily", "running", node[:8])
    assert as_json(agent, "alloc", "status", "-json", alloc[:8])["ID"] == alloc
    assert fields(agent.cli("node", "status", node[:8]).stdout)["Name"] == agent.name
    assert agent.cli("node", "status", "-t", "{{range .}}{{.ID}} {{.Status}}{{end}}").stdout.split() == [node, "ready"]
    assert fields(agent.cli("status", alloc[:8]).stdout)["Job ID"] == "daily"


def test_eval_list_and_status(agent):
    evaluation = agent.put("/v1/jobs", idle_job("evaluated"))["EvalID"]
    wait_for(lambda: agent.get(f"/v1/evaluation/{evaluation}")["Status"] == "complete", "the evaluation")
    listed = as_json(agent, "eval", "list", "-json", "-job", "evaluated")
    assert evaluation in [e["ID"] for e in listed] and {e["JobID"] for e in listed} == {"evaluated"}
    shown = fields(agent.cli("eval", "status", evaluation[:8]).stdout)
    assert (shown["Status"], shown["TriggeredBy"], shown["Job ID"]) == ("complete", "job-register", "evaluated")


def test_deployment_list_status_and_fail(agent):
    agent.run(job_hcl("deployed", group='update {\n min_healthy_time = "4m"\n}'))
    deployment = wait_for(lambda: agent.get("/v1/job/deployed/deployment"), "a deployment")["ID"]
    assert deployment in [d["ID"] for d in as_json(agent, "deployment", "list", "-json")]
    shown = fields(agent.cli("deployment", "status", deployment[:8]).stdout)
    assert (shown["Job ID"], shown["Status"]) == ("deployed", "running")
    agent.cli("deployment", "fail", "-detach", deployment[:8])
    assert agent.cli("deployment", "status", "-t", "{{.Status}}", deployment[:8]).stdout.strip() == "failed"


def test_a_namespace_is_chosen_by_flag_or_environment_and_deleted_only_when_empty(agent, monkeypatch):
    agent.cli("namespace", "apply", "-description", "for tests", "qa")
    assert {n["Name"]: n["Description"] for n in as_json(agent, "namespace", "list", "-json")}["qa"] == "for tests"
    agent.cli("job", "run", "-detach", "-namespace=qa", "-", stdin=job_hcl("tenant"))
    agent.wait_allocs("tenant", namespace="qa")
    assert exit_code(agent, "job", "status", "tenant") == 1
    assert exit_code(agent, "namespace", "delete", "qa") == 1
    monkeypatch.setenv("NOMAD_NAMESPACE", "qa")
    agent.cli("job", "stop", "-purge", "-detach", "tenant")
    wait_for(lambda: exit_code(agent, "namespace", "delete", "qa") == 0, "the empty namespace to be deleted")
    assert [n["Name"] for n in agent.get("/v1/namespaces")] == ["default"]


def test_node_pool_apply_list_info_and_delete(agent):
    pools = lambda: [pool["Name"] for pool in as_json(agent, "node", "pool", "list", "-json")]
    agent.cli("node", "pool", "apply", "-", stdin='node_pool "gpu" {\n description = "fast"\n}')
    assert pools() == ["all", "default", "gpu"]
    assert fields(agent.cli("node", "pool", "info", "gpu").stdout)["Description"] == "fast"
    assert [node["Name"] for node in as_json(agent, "node", "pool", "nodes", "-json", "default")] == [agent.name]
    agent.cli("node", "pool", "delete", "gpu")
    assert exit_code(agent, "node", "pool", "delete", "default") == 1
    assert pools() == ["all", "default"]


def test_node_meta_apply_sets_and_unsets_keys(agent):
    agent.cli("node", "meta", "apply", "rack=r1", "row=7")
    agent.cli("node", "meta", "apply", "-unset", "row")
    meta = as_json(agent, "node", "meta", "read", "-json")["Meta"]
    assert meta["rack"] == "r1" and "row" not in meta
    wait_for(lambda: agent.get(f"/v1/node/{agent.node()['ID']}")["Meta"]["rack"] == "r1", "the server to learn it")


def test_node_eligibility_and_drain_close_a_node_and_open_it_again(own):
    agent = own(Agent())
    state = lambda: (agent.node()["SchedulingEligibility"], agent.node()["Drain"])
    agent.cli("node", "eligibility", "-disable", agent.node()["ID"][:8])
    assert state() == ("ineligible", False)
    agent.cli("node", "eligibility", "-enable", "-self")
    agent.run(job_hcl("evicted", job='type = "batch"'))
    alloc = agent.wait_allocs("evicted")[0]["ID"]
    agent.cli("node", "drain", "-enable", "-deadline=1h", "-detach", "-yes", "-self")
    assert state() == ("ineligible", True)
    agent.cli("node", "drain", "-disable", "-yes", "-self")
    assert state() == ("eligible", False)
    agent.cli("node", "drain", "-enable", "-force", "-yes", "-self")
    wait_for(lambda: agent.get(f"/v1/allocation/{alloc}")["ClientStatus"] == "complete", "the allocation to stop")
    wait_for(lambda: state() == ("ineligible", False), "the drain to end")


def test_service_list_and_info(agent):
    agent.run(job_hcl("served", group="""
        network {
          port "http" {}
        }
        service {
          name     = "front"
          provider = "nomad"
          port     = "http"
          tags     = ["blue"]
        }"""))
    registered = wait_for(lambda: agent.get("/v1/service/front"), "the service")[0]
    assert re.search(r"^front +\[blue\]", agent.cli("service", "list").stdout, re.MULTILINE)
    assert f"{LOOPBACK}:{registered['Port']}" in agent.cli("service", "info", "front").stdout
    assert [service["JobID"] for service in as_json(agent, "service", "info", "-json", "front")] == ["served"]


def test_operator_api_reads_and_writes_any_route(agent):
    agent.cli("operator", "api", "-X", "PUT", "/v1/jobs", stdin=json.dumps(idle_job("raw", Priority=33)))
    assert as_json(agent, "operator", "api", "-X", "GET", "/v1/job/raw", stdin="")["Priority"] == 33


def test_system_gc_removes_a_stopped_job(agent):
    agent.put("/v1/jobs", idle_job("rubbish"))
    agent.delete("/v1/job/rubbish")
    wait_for(lambda: agent.cli("system", "gc") and "rubbish" not in job_ids(agent), "the job to be collected", 60)


def test_acl_bootstrap_policy_role_and_token(own):
    agent = own(Agent(client=False, acl=True, wait=False))
    wait_for(lambda: agent.get("/v1/status/leader"), "a leader", 60)
    agent.token = as_json(agent, "acl", "bootstrap", "-json")["SecretID"]
    assert exit_code(agent, "acl", "bootstrap") == 1
    agent.cli("acl", "policy", "apply", "-description", "looks only", "reader", "-", stdin=READ_DEFAULT)
    assert [policy["Name"] for policy in as_json(agent, "acl", "policy", "list", "-json")] == ["reader"]
    assert READ_DEFAULT in agent.cli("acl", "policy", "info", "reader").stdout
    agent.cli("acl", "role", "create", "-name=readers", "-policy=reader")
    assert [role["Name"] for role in as_json(agent, "acl", "role", "list", "-json")] == ["readers"]
    token = fields(agent.cli("acl", "token", "create", "-name=ada", "-role-name=readers", "-ttl=1h").stdout)
    as_ada = f"-token={token['Secret ID']}"
    assert fields(agent.cli("acl", "token", "self", as_ada).stdout)["Name"] == "ada"
    assert token["Accessor ID"] in [t["AccessorID"] for t in as_json(agent, "acl", "token", "list", "-json")]
    assert exit_code(agent, "job", "status", as_ada) == 0
    refused = agent.cli("node", "status", as_ada, check=False)
    assert refused.returncode == 1 and "denied" in refused.stderr
    agent.cli("acl", "policy", "delete", "reader")
    assert exit_code(agent, "job", "status", as_ada) == 1
    agent.cli("acl", "token", "delete", token["Accessor ID"])
    assert exit_code(agent, "acl", "token", "self", as_ada) == 1


def test_config_validate_accepts_a_good_file_and_names_the_mistake_in_a_bad_one(agent):
    agent.cli("config", "validate", "agent.hcl")
    (agent.dir / "bad.hcl").write_text((agent.dir / "agent.hcl").read_text() + 'datacentre = "dc1"\n')
    done = agent.cli("config", "validate", "bad.hcl", check=False)
    assert done.returncode == 1 and "datacentre" in done.stderr


def test_tls_ca_create_and_cert_create_write_certificates_named_for_role_and_region(agent):
    agent.cli("tls", "ca", "create")
    for role in ("server", "client", "cli"):
        agent.cli("tls", "cert", "create", f"-{role}", "-region=east")
        assert (agent.dir / f"east-{role}-nomad-key.pem").stat().st_mode & 0o077 == 0
        subprocess.run(["openssl", "verify", "-CAfile", "nomad-agent-ca.pem", "-purpose", "sslclient",
                        "-verify_hostname", f"{role}.east.nomad", f"east-{role}-nomad.pem"], cwd=agent.dir, check=True)
    assert exit_code(agent, "tls", "ca", "create") == 1


def test_operator_scheduler_set_config_changes_only_what_is_named(agent):
    agent.cli("operator", "scheduler", "set-config", "-memory-oversubscription=true")
    agent.cli("operator", "scheduler", "set-config", "-scheduler-algorithm=spread")
    config = as_json(agent, "operator", "scheduler", "get-config", "-json")["SchedulerConfig"]
    assert (config["SchedulerAlgorithm"], config["MemoryOversubscriptionEnabled"]) == ("spread", True)
    assert exit_code(agent, "operator", "scheduler", "set-config", "-scheduler-algorithm=random") == 1
    assert fields(agent.cli("operator", "scheduler", "get-config").stdout)["Scheduler Algorithm"] == "spread"


def test_alloc_exec_passes_input_output_environment_and_exit_code(agent, alloc):
    script = 'read line; echo "$line $NOMAD_JOB_NAME"; echo aside >&2; exit 7'
    done = agent.cli("alloc", "exec", "-task", "work", alloc[:8], "/bin/sh", "-c", script, stdin="hello\n", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (7, "hello daily\n", "aside\n")


def test_alloc_fs_lists_folders_and_prints_files(agent, alloc):
    assert agent.cli("alloc", "fs", alloc[:8], "work/local/note").stdout == "content\n"
    assert {"alloc/", "work/"} <= set(agent.cli("alloc", "fs", alloc[:8]).stdout.split())
    assert exit_code(agent, "alloc", "fs", alloc[:8], "work/local/absent") == 1


def test_alloc_logs_keeps_stdout_and_stderr_apart(agent, alloc):
    assert agent.cli("alloc", "logs", alloc[:8]).stdout == "up\n"
    assert agent.cli("alloc", "logs", "-stderr", "-job", "daily").stdout == "trouble\n"


def test_alloc_signal_reaches_the_task(agent):
    alloc = start(agent, "signalled", "trap 'echo hangup' HUP; echo up; for i in $(seq 600); do sleep 1; done")
    agent.cli("alloc", "signal", "-s", "SIGHUP", alloc[:8])
    wait_for(lambda: stdout_of(agent, alloc) == "up\nhangup\n", "the task to report the signal")


def test_alloc_restart_starts_the_task_again_in_the_same_allocation(agent):
    alloc = start(agent, "restarted", "echo up; exec sleep 600")
    agent.cli("alloc", "restart", alloc[:8])
    wait_for(lambda: stdout_of(agent, alloc) == "up\nup\n", "a second start")
    assert [a["ID"] for a in agent.allocs("restarted")] == [alloc]


def test_alloc_stop_replaces_the_allocation(agent):
    alloc = start(agent, "replaced", "echo up; exec sleep 600")
    agent.cli("alloc", "stop", "-detach", alloc[:8])
    wait_for(lambda: [a["ClientStatus"] for a in agent.allocs("replaced")] == ["complete", "running"], "a replacement")


def test_job_restart_works_in_place_or_by_rescheduling(agent):
    alloc = start(agent, "cycled", "echo up; exec sleep 600")
    agent.cli("job", "restart", "-yes", "-on-error=fail", "cycled")
    wait_for(lambda: stdout_of(agent, alloc) == "up\nup\n", "a second start")
    agent.cli("job", "restart", "-yes", "-on-error=fail", "-reschedule", "cycled")
    wait_for(lambda: [a["ClientStatus"] for a in agent.allocs("cycled")] == ["complete", "running"], "a replacement")


def test_an_unreachable_server_exits_1_and_names_the_address(agent):
    address = f"{LOOPBACK}:{free_port()}"
    done = agent.cli("job", "status", f"-address=http://{address}", check=False)
    assert (done.returncode, done.stdout) == (1, "") and address in done.stderr
