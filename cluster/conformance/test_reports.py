"""Small restatements of what people who run Nomad have reported. Each stands for a kind of fault."""

import contextlib
import io
import json
import pwd
import shlex
import signal
import sys
import tarfile
import time
from collections import Counter

import pytest

from harness import AGENT, Agent, Vault, wait_for
from node_support import (DATA, FAIL_AT_ONCE, LOOP, Node, Web, block, data, events, job, read, small_chroot, start, state, task,
                          template, wait_equal)

QUICK = {"health_check": "task_states", "min_healthy_time": "1s"}
NO_ROLLOUT = block("update", max_parallel=0)
ENDED = ("complete", "failed", "lost")


def nomad_fails(reason):
    return pytest.mark.xfail(AGENT == "nomad", reason=reason, strict=False)


def spec(name, *group, count=1, kind="service", top=""):
    """A job of one group, "g", with the default reschedule policy."""
    blocks = "\n".join(group)
    return f'job "{name}" {{\n type = "{kind}"\n {top}\n group "g" {{\n count = {count}\n {blocks}\n }}\n}}\n'


def hook(name, **fields):
    return block("lifecycle", hook=name, **fields)


def settled(server, reply):
    path = f"/v1/evaluation/{reply['EvalID']}"
    return wait_for(lambda: (found := server.get(path))["Status"] == "complete" and found, "the evaluation")


def wanted(server, name):
    return [a for a in server.allocs(name) if a["DesiredStatus"] == "run" and a["ClientStatus"] not in ENDED]


def ids(allocs):
    return sorted(alloc["ID"] for alloc in allocs)


def wait_deployment(server, name, version, status, timeout=90):
    def reached():
        found = [one for one in server.get(f"/v1/job/{name}/deployments") if one["JobVersion"] == version][0]
        assert found["Status"] == status, (found["Status"], found["StatusDescription"])
        return found

    return wait_for(reached, f"the deployment of version {version} to be {status}", timeout)


def drain(server, node, seconds):
    server.put(f"/v1/node/{node}/drain", {"DrainSpec": {"Deadline": seconds * 10**9}})


def tar_gz(files, links=None):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(content), 0o644, 1_500_000_000
            archive.addfile(entry, io.BytesIO(content))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = tarfile.SYMTYPE, target, 0o777
            archive.addfile(entry)
    return packed.getvalue()


def files_at(**by_name):
    return Web(lambda _method, path, *_: (200, {}, by_name[name]) if (name := path.lstrip("/").partition("?")[0]) in by_name
               else (404, {}, b""))


def output_of(agent, name, script, extra="", driver="raw_exec", group=""):
    """What a batch task prints."""
    agent.run(job(name, FAIL_AT_ONCE, group, task(script=f"({script}) > {DATA}/out 2>&1; true", extra=extra, driver=driver), kind="batch"))
    (alloc,) = wait_for(lambda: [a for a in agent.allocs(name) if a["ClientStatus"] in ENDED], "the task to end", 90)
    assert alloc["ClientStatus"] == "complete", [e["DisplayMessage"] for e in alloc["TaskStates"]["main"]["Events"]]
    return read(agent, alloc["ID"], "alloc/data/out")


@pytest.fixture(scope="module")
def one_node(consul, tmp_path_factory):
    shelf = tmp_path_factory.mktemp("shelf")
    shelf.chmod(0o755)
    (shelf / "note").write_text("from the host\n")
    volume = block('host_volume "shelf"', path=str(shelf))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"SITE_SETTING": "from-the-agent", "USER": "root", "LOGNAME": "root", "HOME": "/root"}.items():
            patch.setenv(name, value)
        started = Node(consul_address=consul.address, client_hcl=f"{small_chroot()}\n{volume}")
    (started.dir / "data").chmod(0o755)  # or a raw_exec task of another user cannot reach its folder
    with contextlib.closing(started):
        yield started


@pytest.fixture
def agent(one_node):
    yield one_node
    one_node.stop_all_jobs()


@pytest.fixture(scope="module")
def three_nodes():
    """A server, and a client in each of dc1, dc2 and dc3."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Agent(client=False, server_hcl='heartbeat_grace = "5m"')))
        server.nodes = {dc: stack.enter_context(contextlib.closing(Agent(server=False, join=server, datacenter=dc))).node()["ID"]
                        for dc in ("dc1", "dc2", "dc3")}
        yield server


@pytest.fixture
def server(three_nodes):
    path = "/v1/operator/scheduler/configuration"
    config = three_nodes.get(path)["SchedulerConfig"]
    yield three_nodes
    three_nodes.stop_all_jobs()
    three_nodes.put(path, config)
    for node in three_nodes.nodes.values():
        three_nodes.put(f"/v1/node/{node}/drain", {"DrainSpec": None, "MarkEligible": True})


# On one node


def test_poststop_runs_when_the_main_task_could_not_be_started(agent, own):
    artifact = block("artifact", source=f"{own(files_at()).address}/absent")
    alloc = start(agent, job("swept", FAIL_AT_ONCE, task(extra=artifact), task("sweep", f"echo swept > {DATA}/swept", hook("poststop")),
                             kind="batch"), "failed")
    wait_equal(lambda: state(agent, alloc, "sweep")["State"], "dead", "the poststop task to end")
    assert len(events(agent, alloc, "Started", "sweep")) == 1


@pytest.mark.parametrize("driver", [pytest.param("raw_exec", marks=nomad_fails("Nomad 1.11.3 mends only exec")), "exec"])
@pytest.mark.root
def test_home_user_and_logname_are_those_of_the_tasks_user(agent, driver):
    seen = output_of(agent, f"who-{driver.replace('_', '-')}", "echo $USER,$LOGNAME,$HOME", 'user = "daemon"', driver)
    assert seen.strip() == f"daemon,daemon,{pwd.getpwnam('daemon').pw_dir}"


def test_raw_exec_task_can_drop_variables_of_the_agent(agent):
    dropping = task(script=f"echo [$SITE_SETTING] > {DATA}/out").replace("config {", 'config {\n denied_envvars = ["SITE_*"]')
    agent.run(job("scrubbed", FAIL_AT_ONCE, dropping, kind="batch"))
    (alloc,) = wait_for(lambda: [a for a in agent.allocs("scrubbed") if a["ClientStatus"] in ENDED], "the task to end", 60)
    assert alloc["ClientStatus"] == "complete", [e["DisplayMessage"] for e in alloc["TaskStates"]["main"]["Events"]]
    assert data(agent, alloc["ID"], "out") == "[]"


def test_variable_items_can_be_had_as_a_plain_map(agent):
    items = {"colour": "red", "size": "9"}
    agent.put("/v1/var/nomad/jobs/mapped", {"Items": items})
    stanza = template('{{ with nomadVar "nomad/jobs/mapped" }}{{ .ItemsMap | toJSONPretty }}{{ end }}')
    assert json.loads(output_of(agent, "mapped", "cat local/out", stanza)) == items


def test_wildcard_subfolder_strips_an_archives_versioned_top_folder(agent, own):
    web = own(files_at(**{"tool.tar.gz": tar_gz({"tool-4.2/run": b"inside\n"})}))
    artifact = block("artifact", source=f"{web.address}/tool.tar.gz//*", destination="local/tool")
    assert output_of(agent, "stripped", "cat local/tool/run", artifact) == "inside\n"


def test_logs_rotate_between_lines(agent):
    program = ("import os, time; text = b''.join(b'%09d' % n + b'x' * 90 + bytes([10]) for n in range(25000)); "
               "[(os.write(1, text[at:at + 4096]), time.sleep(0.003)) for at in range(0, len(text), 4096)]")
    alloc = start(agent, job("chatty", task(script=f"{sys.executable} -c {shlex.quote(program)}", extra=block("logs", max_file_size=1)),
                             kind="batch"), "complete")
    logs = lambda: [read(agent, alloc, f"alloc/logs/main.stdout.{number}") for number in range(3)]
    wait_equal(lambda: sum(map(len, logs())), 2_500_000, "all output")
    assert [len(text) % 100 for text in logs()] == [0, 0, 0]


def test_plan_prints_a_run_command_with_the_same_variables(agent):
    (agent.dir / "tuned.hcl").write_text('variable "copies" {\n default = 1\n}\n' + spec("tuned", NO_ROLLOUT, task(), count="var.copies"))
    printed = agent.cli("job", "plan", "-var", "copies=2", "tuned.hcl", check=False).stdout
    (command,) = [line for line in printed.splitlines() if " job run " in line]
    agent.cli(*shlex.split(command)[1:])
    assert agent.get("/v1/job/tuned")["TaskGroups"][0]["Count"] == 2, command


def test_gc_removes_finished_allocations_of_a_batch_jobs_earlier_versions(agent):
    for number in (1, 2):
        agent.run(job("rerun", task(script=f"echo {number}"), kind="batch"))
        agent.wait_allocs("rerun", number, "complete")
    agent.run(job("rerun", task(), kind="batch"))
    agent.wait_allocs("rerun")

    def versions_left():
        agent.put("/v1/system/gc")
        time.sleep(1)
        return [alloc["JobVersion"] for alloc in agent.allocs("rerun")]

    wait_equal(versions_left, [2], "the old runs to be collected", 20)


@pytest.fixture(scope="module")
def vaulted():
    """A node whose tasks may read `secret/` and issue certificates from `pki/`."""
    with contextlib.closing(Vault()) as vault:
        identity = block("default_identity", aud=["vault.io"], ttl="1h")
        with contextlib.closing(Node(extra_hcl=block("vault", identity, enabled=True, address=vault.address))) as node:
            vault.put("/v1/sys/auth/jwt-nomad", {"type": "jwt"})
            vault.put("/v1/auth/jwt-nomad/config", {"jwks_url": f"{node.server.address}/.well-known/jwks.json", "default_role": "app",
                                                    "jwt_supported_algs": ["RS256", "EdDSA"]})
            rights = [block(f'path "{path}"', capabilities=["read", "list", "update"]) for path in ("pki/issue/*", "secret/*")]
            vault.put("/v1/sys/policies/acl/app", {"policy": "\n".join(rights)})
            vault.put("/v1/auth/jwt-nomad/role/app", {"role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "nomad_job_id",
                                                      "token_period": "30m", "token_policies": ["app"]})
            vault.put("/v1/sys/mounts/pki", {"type": "pki"})
            vault.put("/v1/pki/root/generate/internal", {"common_name": "root.test", "key_type": "ec", "ttl": "24h"})
            vault.put("/v1/pki/roles/web", {"allow_any_name": True, "key_type": "ec", "ttl": "10h"})
            node.vault = vault
            yield node


BUNDLE = "vault {}\n" + template('{{ with pkiCert "pki/issue/web" "common_name=web.test" }}{{ .Cert }}{{ .CA }}{{ .Key }}{{ end }}')


def test_still_valid_pkicert_is_kept_over_an_agent_restart(vaulted):
    alloc = start(vaulted, job("certified", block("restart", delay="1s"), task(extra=BUNDLE)))
    before = read(vaulted, alloc, "main/local/out")
    vaulted.restart(signal.SIGINT)
    time.sleep(10)
    assert (read(vaulted, alloc, "main/local/out") == before, state(vaulted, alloc)["Restarts"]) == (True, 0)


# On three nodes


@nomad_fails("Nomad 1.11.3 places 5 there")
def test_values_without_a_target_share_what_a_spread_leaves_over(server):
    spread = block("spread", block('target "dc1"', percent=50), attribute="${node.datacenter}", weight=100)
    settled(server, server.run(spec("half", NO_ROLLOUT, spread, task(), count=12)))
    placed = Counter(alloc["NodeID"] for alloc in wanted(server, "half"))
    assert (placed[server.nodes["dc1"]], placed.total()) == (6, 12), placed


@pytest.mark.parametrize("kind", ["affinity", "spread"])
def test_changed_placement_preference_restarts_nothing(server, kind):
    def version(weight):
        fields = {"value": "dc1"} if kind == "affinity" else {}
        return spec(kind, NO_ROLLOUT, block(kind, attribute="${node.datacenter}", weight=weight, **fields), task(), count=2)

    server.run(version(50))
    before = ids(server.wait_allocs(kind, 2))
    settled(server, server.run(version(60)))
    assert ids(wanted(server, kind)) == before


@nomad_fails("Nomad 1.11.3 stops the running one")
def test_scaling_down_drops_the_failed_allocation_and_keeps_the_running_one(server, tmp_path):
    script = f"while [ ! -e {tmp_path}/$NOMAD_ALLOC_INDEX ]; do sleep 0.2; done; exit 1"
    later = block("reschedule", delay="10m", delay_function="constant", unlimited=True)
    server.run(spec("halved", NO_ROLLOUT, FAIL_AT_ONCE, later, task(script=script), count=2))
    server.wait_allocs("halved", 2)
    (tmp_path / "0").touch()
    server.wait_allocs("halved", 1, "failed")
    (tmp_path / "0").unlink()
    sound = ids(server.wait_allocs("halved", 1))
    settled(server, server.put("/v1/job/halved/scale", {"Target": {"Group": "g"}, "Count": 1}))
    assert ids(wanted(server, "halved")) == sound


@nomad_fails("Nomad 1.11.3 sets no deadline until something is placed")
def test_deployment_that_can_place_nothing_fails_by_its_deadline(server):
    rollout = block("update", healthy_deadline="6s", progress_deadline="8s", auto_revert=True, **QUICK)
    server.run(spec("huge", rollout, task()))
    wait_deployment(server, "huge", 0, "successful")
    server.run(spec("huge", rollout, task(memory=900_000)))
    wait_deployment(server, "huge", 1, "failed", 30)


def test_replacement_on_another_node_waits_for_the_drained_allocation_to_end(server, tmp_path):
    diary = tmp_path / "diary"
    script = f"echo start >> {diary}; trap 'sleep 6; echo stop >> {diary}; exit 0' INT TERM; {LOOP}"
    server.run(spec("sole", block("update", **QUICK), task(script=script, extra='kill_timeout = "25s"')))
    wait_deployment(server, "sole", 0, "successful")
    drain(server, server.allocs("sole")[0]["NodeID"], 600)
    wait_for(lambda: len(diary.read_text().split()) >= 3, "the move", 60)
    assert diary.read_text().split() == ["start", "stop", "start"]


def test_new_node_does_not_run_a_periodic_sysbatch_jobs_past_launches(own, tmp_path):
    first = own(Agent())
    runs = tmp_path / "runs"
    first.run(spec("sweep", task(script=f"echo ran >> {runs}"), kind="sysbatch", top=block("periodic", crons=["0 0 1 7 *"])))
    for number in (1, 2):
        first.put("/v1/job/sweep/periodic/force")
        wait_equal(lambda: [a["ClientStatus"] for a in first.get("/v1/allocations")], ["complete"] * number, "the launch to end")
        time.sleep(1.1)
    own(Agent(server=False, join=first))
    for eligibility in ("ineligible", "eligible"):
        first.put(f"/v1/node/{first.node()['ID']}/eligibility", {"Eligibility": eligibility})
    time.sleep(6)
    assert runs.read_text().split() == ["ran"] * 2
