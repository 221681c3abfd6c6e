"""How a node runs tasks: order, stopping, restarts, environment, files, isolation and native services."""

import hashlib
import io
import os
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness import LOOPBACK, Agent, wait_for
from node_support import (DATA, FAIL_AT_ONCE, HTTP_PORT, IDLE, LOOP, Web, block, data, events, job, ports, read, refusal, serve,
                          small_chroot, start, state, task, wait_equal)

pytestmark = pytest.mark.usefixtures("stop_jobs")


@pytest.fixture(scope="module")
def agent():
    measuring = block("telemetry", publish_allocation_metrics=True)  # without it, Nomad does not measure tasks
    with closing(Agent(client_hcl=small_chroot(), extra_hcl=measuring)) as started:
        yield started


@pytest.fixture(scope="module")
def downloads():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        entry = tarfile.TarInfo("app/readme")
        entry.size = len(b"unpacked")
        tar.addfile(entry, io.BytesIO(b"unpacked"))
    files = {"/notes.txt": b"downloaded", "/app.tar.gz": archive.getvalue()}
    with closing(Web(lambda _method, path, *_: (200, {}, files[path]) if path in files else (404, {}, b""))) as web:
        yield web.address


def note(word):
    return f"echo {word} >> {DATA}/order"


def holding(mebibytes):
    """Shell that doubles a string up to that size, a power of two."""
    return "s=x" + "; s=$s$s" * (19 + mebibytes.bit_length())


def hook(name, **fields):
    return block("lifecycle", hook=name, **fields)


def test_lifecycle_hooks_run_in_order_and_sidecars_end_with_the_main_task(agent):
    alloc = start(agent, job(
        "ordered",
        task("cleanup", note("poststop"), hook("poststop")),
        task("announce", f"until grep -q main {DATA}/order; do sleep 0.1; done; {note('poststart')}", hook("poststart")),
        task("main", f"{note('main')}; until grep -q poststart {DATA}/order; do sleep 0.1; done; sleep 1; {note('done')}"),
        task("prepare", f"sleep 2; {note('prestart')}", hook("prestart")),
        task("companion", IDLE, hook("prestart", sidecar=True)), kind="batch"), "complete")
    assert data(agent, alloc, "order").split() == ["prestart", "main", "poststart", "done", "poststop"]
    started = [events(agent, alloc, "Started", name)[0]["Time"] for name in ("companion", "main", "announce")]
    assert started == sorted(started)
    assert (state(agent, alloc, "companion")["State"], state(agent, alloc, "companion")["Failed"]) == ("dead", False)


def test_failed_prestart_task_keeps_the_main_task_from_starting(agent):
    alloc = start(agent, job("unprepared", FAIL_AT_ONCE, task("prepare", "exit 1", hook("prestart")), task()), "failed")
    wait_equal(lambda: state(agent, alloc)["State"], "dead", "the main task to be given up")
    assert events(agent, alloc, "Started") == []


def test_other_tasks_are_stopped_when_the_leader_ends(agent):
    leader = task("main", f"until [ -e {DATA}/ready ]; do sleep 0.1; done", "leader = true")
    alloc = start(agent, job("led", leader, task("follower", LOOP), kind="batch"), "complete")
    assert events(agent, alloc, "Leader Task Dead", "follower")
    assert not state(agent, alloc, "follower")["Failed"]


def test_kill_signal_is_sent_and_poststop_runs_when_a_job_is_stopped(agent):
    alloc = start(agent, job("polite", task(script=f"trap '{note('usr1')}; exit 0' USR1; {LOOP}", extra='kill_signal = "SIGUSR1"'),
                             task("cleanup", note("poststop"), hook("poststop"))))
    data(agent, alloc, "ready")
    agent.delete("/v1/job/polite")
    wait_equal(lambda: data(agent, alloc, "order").split(), ["usr1", "poststop"], "the handler, then the cleanup")


def test_task_that_ignores_the_signal_is_killed_after_kill_timeout(agent):
    alloc = start(agent, job("stubborn", task(script=f"trap '' INT TERM; {LOOP}", extra='kill_timeout = "8s"')))
    data(agent, alloc, "ready")
    asked = time.monotonic()
    agent.delete("/v1/job/stubborn")
    agent.wait_allocs("stubborn", 1, "complete")
    assert 8 <= time.monotonic() - asked < 28


def test_stopping_a_task_ends_the_processes_it_started(agent):
    alloc = start(agent, job("parent", task(script=f"setsid sleep 3600 & echo $! > {DATA}/child; {IDLE}")))
    child = Path("/proc", data(agent, alloc, "child"))
    assert child.exists()
    agent.delete("/v1/job/parent")
    wait_for(lambda: not child.exists(), "the child to end")


def test_restart_mode_fail_gives_up_after_its_attempts(agent):
    policy = block("restart", attempts=2, delay="1s", interval="10m", mode="fail")
    alloc = start(agent, job("gives-up", policy, task(script=f"{note('ran')}; exit 7")), "failed")
    assert data(agent, alloc, "order").split() == ["ran"] * 3
    assert [event["ExitCode"] for event in events(agent, alloc, "Terminated")][-1] == 7
    assert (state(agent, alloc)["Restarts"], state(agent, alloc)["Failed"]) == (2, True)


def test_restart_mode_delay_waits_out_the_interval_and_tries_again(agent):
    agent.run(job("persists", block("restart", attempts=1, delay="1s", interval="20s", mode="delay"),
                  task(script=f"{note('$(date +%s)')}; exit 1")))
    alloc = wait_for(lambda: agent.allocs("persists"), "an allocation")[0]["ID"]
    wait_for(lambda: len(data(agent, alloc, "order").split()) >= 3, "a third run", 60)
    first, second, third = map(int, data(agent, alloc, "order").split()[:3])
    assert third - first >= 12 and third - second > second - first
    assert not state(agent, alloc)["Failed"]


def test_environment_describes_the_job_the_allocation_and_its_ports(agent):
    main = task(script=f"env > {DATA}/env", extra=block("env", OWN="${NOMAD_GROUP_NAME}@${node.datacenter}"))
    alloc = start(agent, job("described", HTTP_PORT, block("meta", tier="group"), main, kind="batch",
                             extra=block("meta", tier="job", team="ops")), "complete")
    seen = dict(line.split("=", 1) for line in data(agent, alloc, "env").splitlines() if "=" in line)
    port = str(ports(agent, alloc)["http"])
    expected = {
        "NOMAD_JOB_ID": "described", "NOMAD_JOB_NAME": "described", "NOMAD_GROUP_NAME": "g", "NOMAD_TASK_NAME": "main",
        "NOMAD_ALLOC_ID": alloc, "NOMAD_SHORT_ALLOC_ID": alloc[:8], "NOMAD_ALLOC_NAME": "described.g[0]", "NOMAD_ALLOC_INDEX": "0",
        "NOMAD_NAMESPACE": "default", "NOMAD_REGION": "global", "NOMAD_DC": "dc1", "NOMAD_CPU_LIMIT": "50", "NOMAD_MEMORY_LIMIT": "128",
        "NOMAD_IP_http": LOOPBACK, "NOMAD_PORT_http": port, "NOMAD_HOST_PORT_http": port, "NOMAD_ADDR_http": f"{LOOPBACK}:{port}",
        "NOMAD_META_tier": "group", "NOMAD_META_team": "ops", "OWN": "g@dc1"}
    assert {key: seen.get(key) for key in expected} == expected
    for key, folder in {"NOMAD_ALLOC_DIR": "alloc", "NOMAD_TASK_DIR": "main/local", "NOMAD_SECRETS_DIR": "main/secrets"}.items():
        assert seen[key].endswith(f"/{alloc}/{folder}")


def test_logs_are_rotated_and_old_files_dropped(agent):
    alloc = start(agent, job("chatty", task(script=f"seq 1000001 1560000; echo oops >&2; {IDLE}",  # 4.3 MiB
                                            extra=block("logs", max_files=2, max_file_size=1))))

    def files():
        return {e["Name"]: e["Size"] for e in agent.get(f"/v1/client/fs/ls/{alloc}", path="alloc/logs") if e["Name"].startswith("main.stdout")}

    wait_equal(lambda: sorted(files()), ["main.stdout.3", "main.stdout.4"], "the two newest files")
    assert max(files().values()) <= 2**20
    wait_for(lambda: read(agent, alloc, "alloc/logs/main.stdout.4").endswith("1560000\n"), "the last line")
    wait_equal(lambda: read(agent, alloc, "alloc/logs/main.stderr.0"), "oops\n", "standard error")


def test_artifacts_are_verified_and_unpacked_before_the_task_starts(agent, downloads):
    checksum = block("options", checksum=f"sha256:{hashlib.sha256(b'downloaded').hexdigest()}")
    artifacts = [block("artifact", checksum, source=f"{downloads}/notes.txt"),
                 block("artifact", source=f"{downloads}/notes.txt", destination="local/renamed", mode="file"),
                 block("artifact", source=f"{downloads}/app.tar.gz", destination="local/opt")]
    script = f"cd local; echo $(cat notes.txt) $(cat renamed) $(cat opt/app/readme) > {DATA}/seen"
    alloc = start(agent, job("fetches", task(script=script, extra="\n".join(artifacts)), kind="batch"), "complete")
    assert data(agent, alloc, "seen") == "downloaded downloaded unpacked"


def test_artifact_with_the_wrong_checksum_fails_the_task(agent, downloads):
    artifact = block("artifact", block("options", checksum=f"sha256:{'0' * 64}"), source=f"{downloads}/notes.txt")
    alloc = start(agent, job("tampered", FAIL_AT_ONCE, task(extra=artifact)), "failed")
    assert "checksum" in events(agent, alloc, "Failed Artifact Download")[0]["DisplayMessage"].lower()
    assert events(agent, alloc, "Started") == []


def test_artifact_destination_outside_the_allocation_is_refused(agent, downloads):
    artifact = block("artifact", source=f"{downloads}/notes.txt", destination="../../../escaped")
    assert "destination" in refusal(agent, job("outside", task(extra=artifact))).lower()


@pytest.mark.parametrize("name, disk, kept", [("sticky", {"sticky": True}, ["1", "2"]), ("forgetful", {}, ["2"])],
                         ids=["sticky", "default"])
def test_only_a_sticky_disk_is_handed_to_the_next_version(agent, name, disk, kept):
    def version(number):
        return job(name, block("ephemeral_disk", **disk), task(script=f"echo {number} >> local/mine; {note(number)}; {IDLE}"))

    old = start(agent, version(1))
    data(agent, old, "order")
    agent.run(version(2))
    new = wait_for(lambda: [a["ID"] for a in agent.allocs(name, "running") if a["ID"] != old], "the replacement", 60)[0]
    wait_equal(lambda: data(agent, new, "order").split(), kept, "the shared folder")
    assert read(agent, new, "main/local/mine").split() == kept


@pytest.mark.root
def test_exec_task_has_its_own_processes_and_files_and_is_not_root(agent):
    script = (f"echo $(id -u) $$ $(readlink /proc/self/ns/pid) $NOMAD_TASK_DIR $(ls {agent.dir}/agent.hcl || echo hidden) > {DATA}/seen")
    alloc = start(agent, job("isolated", task(script=script, driver="exec"), kind="batch"), "complete")
    user, pid, namespace, folder, host_file = data(agent, alloc, "seen").split()
    assert (user, pid, folder, host_file) == ("65534", "1", "/local", "hidden")
    assert namespace != os.readlink("/proc/self/ns/pid")


@pytest.mark.root
def test_exec_task_is_killed_at_its_memory_limit(agent):
    hungry = task(script=holding(128), driver="exec", memory=32)
    alloc = start(agent, job("hungry", FAIL_AT_ONCE, hungry, kind="batch"), "failed")
    (ended,) = events(agent, alloc, "Terminated")
    assert (ended["ExitCode"], ended["Signal"]) == (137, 9)
    start(agent, job("fed", FAIL_AT_ONCE, task(script=holding(128), driver="exec", memory=1024), kind="batch"), "complete")


def test_stats_report_the_memory_of_each_task(agent):
    alloc = start(agent, job("measured", task("big", f"{holding(16)}; {LOOP}"), task("small")))

    def memory(name):
        return agent.get(f"/v1/client/allocation/{alloc}/stats")["Tasks"][name]["ResourceUsage"]["MemoryStats"]["RSS"]

    wait_for(lambda: memory("big") - memory("small") > 12 * 2**20, "the larger task to show as larger", 60)


def test_native_service_is_listed_and_checked_until_its_job_stops(agent):
    probes = [block("check", name=name, type="http", path=path, interval="1s", timeout="1s")
              for name, path in {"found": "/", "missing": "/missing"}.items()]
    service = block("service", *probes, name="native", provider="nomad", port="http", tags=["${NOMAD_JOB_NAME}"])
    alloc = start(agent, job("native", HTTP_PORT, service, task(script=serve())))
    (seen,) = wait_for(lambda: agent.get("/v1/service/native", all="true"), "the service")
    assert (seen["AllocID"], seen["Address"], seen["Port"], seen["Tags"]) == (alloc, LOOPBACK, ports(agent, alloc)["http"], ["native"])
    wait_equal(lambda: {c["Check"]: (c["Status"], c.get("StatusCode")) for c in agent.get(f"/v1/client/allocation/{alloc}/checks").values()},
               {"found": ("success", 200), "missing": ("failure", 404)}, "the checks")
    agent.delete("/v1/job/native")
    wait_equal(lambda: agent.get("/v1/service/native", all="true"), [], "the service to go")
