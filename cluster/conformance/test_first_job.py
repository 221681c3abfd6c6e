"""The main job: start one agent, run a job file from the command line, look at it, stop it."""

import json
import re
import sys

import nomad
import pytest
import requests

from control_plane import job_hcl
from harness import LOOPBACK, Agent, wait_for
from node_support import alive

SLEEP = "exec sleep 600"


def job(name, script=SLEEP, *, kind="service", group=""):
    update = 'update { min_healthy_time = "1s" }' if kind == "service" else ""
    return job_hcl(name, script, count=None, memory=64, names=("web", "main"), job=f'type = "{kind}"', group=f"{update}\n{group}")


def run_file(agent, hcl, *flags, check=True):
    (agent.dir / "job.nomad.hcl").write_text(hcl)
    return agent.cli("job", "run", *flags, "job.nomad.hcl", check=check)


def field(output, name):
    """The value of a `Name = value` line."""
    found = re.search(rf"^{name} += (.*)$", output, re.MULTILINE)
    assert found, f"no {name} line in:\n{output}"
    return found[1].strip()


def logged_pids(agent, alloc_id):
    return wait_for(lambda: [int(pid) for pid in agent.cli("alloc", "logs", alloc_id).stdout.split()], "logged pids")


@pytest.fixture(scope="module")
def hello(agent):
    """The output of `job run` for a service that stays up for the whole file, and its allocation."""
    output = run_file(agent, job("hello", f"echo to stdout; echo to stderr >&2; {SLEEP}")).stdout
    return output, agent.allocs("hello")[0]


def test_job_run_follows_the_evaluation_and_the_deployment_to_success(agent, hello):
    output, alloc = hello
    assert f'Monitoring evaluation "{alloc["EvalID"][:8]}"' in output
    assert f'Allocation "{alloc["ID"][:8]}" created: node "{alloc["NodeID"][:8]}", group "web"' in output
    assert 'finished with status "complete"' in output
    assert re.findall(r"Status += (\w+)", output)[-1] == "successful"
    assert alloc["ClientStatus"] == "running"


def test_job_status_lists_the_job_and_shows_its_allocation(agent, hello):
    assert re.search(r"^hello +service +50 +running ", agent.cli("job", "status").stdout, re.MULTILINE)
    output = agent.cli("job", "status", "hello").stdout
    assert [field(output, name) for name in ("ID", "Type", "Status")] == ["hello", "service", "running"]
    assert re.search(rf"^{hello[1]['ID'][:8]} +{hello[1]['NodeID'][:8]} +web +0 +run +running ", output, re.MULTILINE)


def test_node_status_lists_the_node_and_shows_what_runs_on_it(agent, hello):
    short_id = agent.node()["ID"][:8]
    row = rf"^{short_id} +default +dc1 +{agent.name} +<none> +false +eligible +ready$"
    assert re.search(row, agent.cli("node", "status").stdout, re.MULTILINE)
    output = agent.cli("node", "status", short_id).stdout
    assert field(output, "Name") == agent.name
    assert "raw_exec" in field(output, "Driver Status")
    assert hello[1]["ID"][:8] in output


def test_alloc_status_takes_a_short_id_and_shows_the_task_events(agent, hello):
    output = agent.cli("alloc", "status", hello[1]["ID"][:8]).stdout
    assert [field(output, name) for name in ("Name", "Job ID", "Client Status")] == ["hello.web[0]", "hello", "running"]
    assert 'Task "main" is "running"' in output
    assert re.search(r"Started.*Task Setup.*Received", output, re.DOTALL)


def test_alloc_status_json_gives_the_allocation_with_its_resources(agent, hello):
    alloc = json.loads(agent.cli("alloc", "status", "-json", hello[1]["ID"]).stdout)
    resources = alloc["AllocatedResources"]["Tasks"]["main"]
    assert (alloc["ID"], alloc["Job"]["ID"], alloc["TaskStates"]["main"]["State"]) == (hello[1]["ID"], "hello", "running")
    assert (resources["Cpu"]["CpuShares"], resources["Memory"]["MemoryMB"]) == (20, 64)


def test_alloc_logs_keeps_stdout_and_stderr_apart(agent, hello):
    def logs(*arguments):
        return wait_for(lambda: agent.cli("alloc", "logs", *arguments).stdout, "the log")

    assert logs(hello[1]["ID"]) == "to stdout\n"
    assert logs("-stderr", "-job", "hello") == "to stderr\n"


def test_http_task_is_reachable_on_the_dynamic_port_it_finds_in_its_environment(agent):
    script = ("mkdir site; cd site; echo $NOMAD_ALLOC_ID $NOMAD_ADDR_http > who; "
              f"exec {sys.executable} -m http.server --bind {LOOPBACK} $NOMAD_PORT_http")
    run_file(agent, job("site", script, group='network {\n port "http" {}\n}'), "-detach")
    alloc = agent.get(f"/v1/allocation/{agent.wait_allocs('site')[0]['ID']}")
    [port] = alloc["AllocatedResources"]["Shared"]["Ports"]
    assert (port["Label"], port["HostIP"]) == ("http", LOOPBACK) and 20000 <= port["Value"] <= 32000
    address = f"{LOOPBACK}:{port['Value']}"
    page = wait_for(lambda: requests.get(f"http://{address}/who", timeout=5).text, "the task to answer")
    assert page.split() == [alloc["ID"], address]


def test_batch_job_runs_once_and_completes(agent):
    run_file(agent, job("sum", "expr 40 + 2", kind="batch"))
    [alloc] = agent.wait_allocs("sum", status="complete")
    assert (alloc["TaskStates"]["main"]["Failed"], alloc["TaskStates"]["main"]["Restarts"]) == (False, 0)
    assert agent.cli("alloc", "logs", alloc["ID"]).stdout == "42\n"
    wait_for(lambda: field(agent.cli("job", "status", "sum").stdout, "Status") == "dead", "the job to end")
    assert agent.get("/v1/job/sum/summary")["Summary"]["web"]["Complete"] == 1


def test_failing_task_is_restarted_as_often_as_allowed_and_then_fails(agent):
    policy = 'restart {\n attempts = 2\n delay = "1s"\n interval = "10m"\n mode = "fail"\n}\nreschedule { attempts = 0 }'
    run_file(agent, job("crash", "echo try; exit 3", kind="batch", group=policy), "-detach")
    [alloc] = agent.wait_allocs("crash", status="failed", timeout=60)
    state = alloc["TaskStates"]["main"]
    assert (state["State"], state["Failed"], state["Restarts"]) == ("dead", True, 2)
    assert {event["ExitCode"] for event in state["Events"] if event["Type"] == "Terminated"} == {3}
    assert agent.cli("alloc", "logs", alloc["ID"]).stdout == "try\n" * 3


def test_job_stop_ends_the_whole_process_tree_and_keeps_the_job_on_record(agent):
    script = "sleep 600 & child=$!; setsid sleep 600 & echo $$ $child $!; wait"
    run_file(agent, job("tree", script), "-detach")
    pids = logged_pids(agent, agent.wait_allocs("tree")[0]["ID"])
    assert len(pids) == 3 and all(map(alive, pids))
    agent.cli("job", "stop", "-detach", "tree")
    agent.wait_allocs("tree", status="complete")
    wait_for(lambda: not any(map(alive, pids)), "every process to end")
    assert field(agent.cli("job", "status", "tree").stdout, "Status") == "dead (stopped)"


def test_job_stop_purge_ends_the_task_and_forgets_the_job(agent):
    run_file(agent, job("gone", f"echo $$; {SLEEP}"))
    [pid] = logged_pids(agent, agent.wait_allocs("gone")[0]["ID"])
    agent.cli("job", "stop", "-purge", "gone")
    wait_for(lambda: not alive(pid), "the task to end")
    assert agent.request("GET", "/v1/job/gone").status_code == 404
    assert agent.cli("job", "status", "gone", check=False).returncode == 1


@pytest.mark.parametrize("mistake, named", [
    pytest.param("cuont = 2", "cuont", id="unknown argument"),
    pytest.param("count = -1", "count", id="refused value"),
])
def test_invalid_job_file_exits_1_names_the_mistake_and_registers_nothing(agent, mistake, named):
    done = run_file(agent, job("invalid", group=mistake), check=False)
    assert done.returncode == 1 and named in done.stderr
    assert agent.request("GET", "/v1/job/invalid").status_code == 404


def test_job_that_cannot_be_placed_exits_2_and_says_why(agent):
    hcl = job("too-big", kind="batch").replace("memory = 64", "memory = 64000")
    done = run_file(agent, hcl, check=False)
    assert done.returncode == 2
    assert 'Dimension "memory" exhausted on 1 nodes' in done.stdout


def test_python_nomad_client_registers_lists_and_stops_a_job(agent):
    client = nomad.Nomad(host=LOOPBACK, port=agent.port, address=agent.address, timeout=60)
    registered = client.job.register_job("from-python", {"Job": client.jobs.parse(job("from-python"))})
    assert client.evaluation.get_evaluation(registered["EvalID"])["JobID"] == "from-python"
    assert "from-python" in [stub["ID"] for stub in client.jobs.get_jobs()]
    wait_for(lambda: client.job.get_allocations("from-python")[0]["ClientStatus"] == "running", "the task")
    client.job.deregister_job("from-python")
    wait_for(lambda: client.job.get_allocations("from-python")[0]["ClientStatus"] == "complete", "the task to stop")
    assert client.job.get_job("from-python")["Stop"] is True


def test_task_keeps_its_process_when_the_agent_is_killed_and_restarted(own):
    agent = own(Agent())
    run_file(agent, job("survivor", "trap 'echo $$' USR1; echo $$; for i in $(seq 600); do sleep 1; done"))
    [alloc] = agent.wait_allocs("survivor")
    [pid] = logged_pids(agent, alloc["ID"])
    agent.kill()
    survived = alive(pid)
    agent.start()
    assert survived
    wait_for(lambda: agent.cli("alloc", "signal", "-s", "SIGUSR1", alloc["ID"]), "the task to be adopted")
    wait_for(lambda: logged_pids(agent, alloc["ID"]) == [pid, pid], "the same process to log the signal")
    [after] = agent.allocs("survivor")
    assert (after["ID"], after["ClientStatus"], after["TaskStates"]["main"]["Restarts"]) == (alloc["ID"], "running", 0)
    agent.cli("job", "stop", "-detach", "survivor")
    wait_for(lambda: not alive(pid), "the restarted agent to stop the task")
