"""The docker driver, against a Docker daemon of the file's own and images made from a static busybox."""

import base64
import gzip
import hashlib
import json
import os
import time
from contextlib import closing
from pathlib import Path

import pytest
import requests

from docker_support import IDLE, IMAGE, PAUSE_IMAGE, Docker, container, docker_agent, root_filesystem
from harness import LOOPBACK, Agent, free_port, wait_for
from node_support import (BRIDGE, DATA, FAIL_AT_ONCE, HTTP_PORT, Web, block, data, events, job, ports, start, state, template,
                          wait_equal)

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("stop_jobs")]
LOGIN = {"username": "reader", "password": "open-sesame"}
LOOP = "echo ready; while true; do sleep 0.3; done"
HOLD = f"until rm {DATA}/go 2>/dev/null; do sleep 0.2; done"  # Until `release`.
MEBIBYTE = 2**20


@pytest.fixture(scope="module")
def agent(docker):
    yield from docker_agent(docker)


@pytest.fixture(scope="module")
def volumes_agent(docker):
    yield from docker_agent(docker, block("volumes", enabled=True))


@pytest.fixture(scope="module")
def registry():
    """The address of a read-only registry that gives its one image, team/app:1, only to LOGIN."""
    files = {"/v2/": ("application/json", b"{}")}

    def digest(content):
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def blob(kind, content):
        files[f"/v2/team/app/blobs/{digest(content)}"] = ("application/octet-stream", content)
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(content), "digest": digest(content)}

    layer, manifest_type = root_filesystem("registry"), "application/vnd.docker.distribution.manifest.v2+json"
    config = {"os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine], "config": {},
              "rootfs": {"type": "layers", "diff_ids": [digest(layer)]}}
    manifest = json.dumps({"schemaVersion": 2, "mediaType": manifest_type,
                           "config": blob("container.image.v1+json", json.dumps(config).encode()),
                           "layers": [blob("image.rootfs.diff.tar.gzip", gzip.compress(layer))]}).encode()
    files |= {f"/v2/team/app/manifests/{name}": (manifest_type, manifest) for name in ("1", digest(manifest))}
    authorization = "Basic " + base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()

    def answer(_method, path, headers, _body):
        if headers["Authorization"] != authorization:
            return 401, {"WWW-Authenticate": 'Basic realm="private"'}, b'{"errors": [{"code": "UNAUTHORIZED"}]}'
        if path not in files:
            return 404, {}, b'{"errors": [{"code": "MANIFEST_UNKNOWN"}]}'
        kind, content = files[path]
        return 200, {"Content-Type": kind, "Docker-Content-Digest": digest(content)}, content

    with closing(Web(answer)) as web:
        yield web.address.removeprefix("http://")


def once(name: str, *group: str) -> str:
    return job(name, FAIL_AT_ONCE, *group, kind="batch")


def web(port: object) -> str:
    return f"mkdir -p /www; echo hello > /www/page; httpd -h /www -p {port}; {IDLE}"


def wait_page(port: int) -> None:
    wait_equal(lambda: requests.get(f"http://{LOOPBACK}:{port}/page", timeout=3).text, "hello\n", f"a page from port {port}")


def wait_log(agent: Agent, alloc: str, lines: list[str], name: str = "main", stream: str = "stdout") -> None:
    """Nomad can lose the output of a container that ends at once, so those that are read from stay up."""

    def logged():
        return agent.request("GET", f"/v1/client/fs/logs/{alloc}", task=name, type=stream, plain="true").text.splitlines()

    wait_equal(logged, lines, f"the {stream} of {name}", 30)


def release(docker: Docker, alloc: str) -> None:
    """Lets a container go past one HOLD."""
    (shared,) = (mount["Source"] for mount in docker.inspect(alloc)["Mounts"] if mount["Destination"] == "/alloc")
    Path(shared, "data/go").write_text("")


def never_started(agent: Agent, hcl: str) -> list[str]:
    """Runs a job that the driver must turn down, and returns the errors that its task shows."""
    alloc = start(agent, hcl, "failed")
    assert events(agent, alloc, "Started") == []
    errors = [event["DisplayMessage"] for event in events(agent, alloc, "Driver Failure")]
    assert errors, state(agent, alloc)["Events"]
    return errors


def test_container_gets_its_command_environment_folder_and_labels(agent, docker):
    arguments = ["-c", f'printf "%s\\n" "$@" "$GREETING" "$NOMAD_JOB_NAME" "$PWD"; cat /origin; echo; {IDLE}',
                 "sh", "two words", "${NOMAD_TASK_NAME}"]
    alloc = start(agent, job("configured", container(
        None, block("labels", team="storage"), command="/bin/sh", args=arguments, work_dir="/srv/app",
        extra=block("env", GREETING="hello there"))))
    wait_log(agent, alloc, ["two words", "main", "hello there", "configured", "/srv/app", IMAGE])
    labels = docker.inspect(alloc)["Config"]["Labels"]
    assert (labels["team"], labels["com.hashicorp.nomad.alloc_id"]) == ("storage", alloc)


def test_image_defaults_apply_until_the_task_replaces_them(agent, docker):
    image = "greeter:local"
    out = f"{DATA}/$NOMAD_TASK_NAME"
    docker.add_image(image, f'ENTRYPOINT ["/bin/sh", "-c", "echo $0 $* > {out}", "entry"]', 'CMD ["default"]',
                     "ENV KEPT=image REPLACED=image")
    alloc = start(agent, once(
        "defaults",
        container(None, name="plain", image=image),
        container(None, name="args", image=image, args=["given"]),
        container(None, name="command", image=image, command="first", args=["second"]),
        container(None, name="entrypoint", image=image, entrypoint=["/bin/sh", "-c"], args=[f"echo $KEPT $REPLACED > {out}"],
                  extra=block("env", REPLACED="task"))), "complete")
    expected = {"plain": "entry default", "args": "entry given", "command": "entry first second", "entrypoint": "image task"}
    assert {name: data(agent, alloc, name) for name in expected} == expected


def test_exit_code_and_both_streams_outlast_a_failed_container(agent, docker):
    alloc = start(agent, once("failing", container(f"echo result; echo complaint >&2; {HOLD}; exit 7")))
    wait_log(agent, alloc, ["complaint"], stream="stderr")
    release(docker, alloc)
    agent.wait_allocs("failing", 1, "failed")
    assert [event["ExitCode"] for event in events(agent, alloc, "Terminated")] == [7]
    wait_equal(lambda: docker.containers(f"name={alloc}"), set(), "the container to be removed")
    wait_log(agent, alloc, ["result"])


def test_listed_ports_are_published_to_their_inner_port(agent, docker):
    static = free_port()
    network = block("network", block('port "http"', to=8080), block('port "fixed"', static=static, to=8080),
                    block('port "unlisted"', to=8080))
    note = f"echo $NOMAD_PORT_http $NOMAD_HOST_PORT_http > {DATA}/ports"
    alloc = start(agent, job("published", network, container(f"{note}; {web(8080)}", ports=["http", "fixed"])))
    given = ports(agent, alloc)
    assert data(agent, alloc, "ports") == f"8080 {given['http']}"
    wait_page(given["http"])
    wait_page(static)
    published = docker.inspect(alloc)["NetworkSettings"]["Ports"]["8080/tcp"]
    assert {(each["HostIp"], int(each["HostPort"])) for each in published} == {(LOOPBACK, given["http"]), (LOOPBACK, static)}


def test_network_mode_host_shares_the_network_of_the_node(agent):
    note = f"readlink /proc/self/ns/net > {DATA}/$NOMAD_TASK_NAME"
    alloc = start(agent, job("hosted", HTTP_PORT, container(f"{note}; {web('$NOMAD_ADDR_http')}", network_mode="host"),
                             container(f"{note}; {IDLE}", name="apart")))
    wait_page(ports(agent, alloc)["http"])
    assert data(agent, alloc, "main") == os.readlink("/proc/thread-self/ns/net") != data(agent, alloc, "apart")


def test_containers_of_a_bridge_group_share_a_pause_container_that_ends_with_them(agent, docker):
    before = docker.containers()
    fetch = f"until wget -q -O {DATA}/fetched http://{LOOPBACK}:8080/page; do sleep 0.2; done; {IDLE}"
    alloc = start(agent, job("bridged", BRIDGE, container(web(8080)), container(fetch, name="client")))
    assert data(agent, alloc, "fetched") == "hello"
    wait_page(ports(agent, alloc)["http"])
    (pause,) = docker.containers(f"ancestor={PAUSE_IMAGE}") - before
    assert {docker.inspect(alloc, name)["HostConfig"]["NetworkMode"] for name in ("main", "client")} == {f"container:{pause}"}
    agent.delete("/v1/job/bridged")
    wait_equal(lambda: docker.containers() - before, set(), "all three containers to be removed")


def test_task_folders_and_rendered_templates_are_inside_the_container(agent):
    templates = [template('job {{ env "NOMAD_JOB_NAME" }}\n', "local/app.conf"), template("hush\n", "secrets/key"),
                 template("LEVEL=debug\n", "secrets/env", env=True)]
    script = ("echo shared > /alloc/data/out; echo own > /local/out; echo $NOMAD_ALLOC_DIR $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR; "
              f"cat /local/app.conf /secrets/key; echo $LEVEL; {IDLE}")
    alloc = start(agent, job("furnished", container(script, extra="\n".join(templates))))
    wait_log(agent, alloc, ["/alloc /local /secrets", "job furnished", "hush", "debug"])
    assert (data(agent, alloc, "out"), agent.read_file(alloc, "main/local/out")) == ("shared", "own\n")


def test_paths_in_the_task_folder_and_tmpfs_are_mounted_without_enabling_volumes(agent):
    alloc = start(agent, job("relative", container(
        f"cat /etc/app.conf /etc/app/app.conf; stat -f -c %T /scratch; {IDLE}",
        block("mount", type="bind", source="local", target="/etc/app"), block("mount", type="tmpfs", target="/scratch"),
        volumes=["local/app.conf:/etc/app.conf"], extra=template("rendered\n", "local/app.conf"))))
    wait_log(agent, alloc, ["rendered", "rendered", "tmpfs"])


def test_volumes_bind_host_paths_once_enabled(volumes_agent, tmp_path):
    (tmp_path / "given").write_text("from the host\n")
    script = f"echo from the task > /rw/written; cat /ro/given; touch /ro/refused || echo read-only; {IDLE}"
    alloc = start(volumes_agent, job("bound", container(script, volumes=[f"{tmp_path}:/rw", f"{tmp_path}:/ro:ro"])))
    wait_log(volumes_agent, alloc, ["from the host", "read-only"])
    assert (tmp_path / "written").read_text() == "from the task\n"


@pytest.mark.parametrize("spelling", ["blocks", "list"])
def test_mount_blocks_and_the_older_mounts_list_give_the_same_mounts(volumes_agent, docker, tmp_path, spelling):
    (tmp_path / "given").write_text("from the host\n")
    volume = f"kept-by-{spelling}"
    bind = {"type": "bind", "source": str(tmp_path), "target": "/host", "readonly": True}
    tmpfs, size = {"type": "tmpfs", "target": "/scratch"}, {"size": 2 * MEBIBYTE}
    named, labels = {"type": "volume", "source": volume, "target": "/kept"}, {"team": "storage"}
    mounts = {
        "blocks": [block("mount", **bind), block("mount", block("tmpfs_options", **size), **tmpfs),
                   block("mount", block("volume_options", block("labels", **labels), no_copy=True), **named)],
        # In this spelling Nomad takes a volume's labels only as a list of maps.
        "list": ["mounts = " + json.dumps([bind, tmpfs | {"tmpfs_options": size},
                                           named | {"volume_options": {"no_copy": True, "labels": [labels]}}])],
    }[spelling]
    script = ("cat /host/given; touch /host/refused || echo read-only; echo saved > /kept/file; "
              f"stat -f -c %T /scratch; echo $(($(stat -f -c '%b * %S' /scratch))); {IDLE}")
    alloc = start(volumes_agent, job(f"mounted-{spelling}", container(script, *mounts)))
    wait_log(volumes_agent, alloc, ["from the host", "read-only", "tmpfs", str(size["size"])])
    (options,) = (mount["VolumeOptions"] for mount in docker.inspect(alloc)["HostConfig"]["Mounts"] if mount["Target"] == "/kept")
    assert options["NoCopy"]
    volumes_agent.stop_all_jobs()
    (kept,) = json.loads(docker("volume", "inspect", volume))
    assert (kept["Labels"], Path(kept["Mountpoint"], "file").read_text()) == (labels, "saved\n")


@pytest.mark.parametrize("request_for", ["host-path", "parent-path", "host-mount", "named-volume", "privileged"])
def test_access_to_the_host_is_refused_by_default(agent, docker, tmp_path, request_for):
    setting = {
        "host-path": f'volumes = ["{tmp_path}:/host"]',
        "parent-path": 'volumes = ["../..:/host"]',
        "host-mount": block("mount", type="bind", source=str(tmp_path), target="/host"),
        "named-volume": block("mount", type="volume", source="refused", target="/host"),
        "privileged": "privileged = true",
    }[request_for]
    asked = time.time()
    never_started(agent, once(request_for, container("true", setting)))
    assert docker.created_since(asked) == []


def test_container_is_killed_at_its_memory_limit(agent, docker):
    fill = "dd if=/dev/zero of=/dev/null count=1 bs={}M".format
    alloc = start(agent, once("hungry", container(f"{fill(8)} && echo fits; {HOLD}; exec {fill(256)}", memory=48)))
    wait_log(agent, alloc, ["fits"])
    assert docker.inspect(alloc)["HostConfig"]["Memory"] == 48 * MEBIBYTE
    release(docker, alloc)
    agent.wait_allocs("hungry", 1, "failed")
    assert [event["ExitCode"] for event in events(agent, alloc, "Terminated")] == [137]


def test_stopped_container_gets_sigterm_or_its_kill_signal_and_is_removed(agent, docker):
    traps = "".join(f"trap 'echo {name} > {DATA}/$NOMAD_TASK_NAME; exit 0' {name}; " for name in ("INT", "TERM", "USR1"))
    script = traps + LOOP
    alloc = start(agent, job("polite", container(script), container(script, name="chosen", extra='kill_signal = "SIGUSR1"')))
    for name in ("main", "chosen"):
        wait_log(agent, alloc, ["ready"], name)
    assert len(docker.containers(f"name={alloc}")) == 2
    agent.delete("/v1/job/polite")
    assert (data(agent, alloc, "main"), data(agent, alloc, "chosen")) == ("TERM", "USR1")
    wait_equal(lambda: docker.containers(f"name={alloc}"), set(), "the containers to be removed")


def test_container_that_ignores_the_signal_is_killed_after_kill_timeout(agent):
    """The timeout is longer than the task's default of 5 s and Docker's of 10 s."""
    alloc = start(agent, job("stubborn", container(f"trap '' INT TERM; {LOOP}", extra='kill_timeout = "12s"')))
    wait_log(agent, alloc, ["ready"])
    asked = time.monotonic()
    agent.delete("/v1/job/stubborn")
    agent.wait_allocs("stubborn", 1, "complete")
    assert 12 <= time.monotonic() - asked < 29


def test_alloc_exec_runs_inside_the_container(agent):
    alloc = start(agent, job("entered", container(f"echo running > /mark; echo ready; {IDLE}")))
    wait_log(agent, alloc, ["ready"])
    script = "read word; echo $word $(cat /mark) $NOMAD_TASK_NAME; echo complaint >&2; exit 3"
    done = agent.cli("alloc", "exec", "-task", "main", alloc, "/bin/sh", "-c", script, stdin="hello\n", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, "hello running main\n", "complaint\n")


def test_image_is_loaded_from_an_artifact(agent, docker, own, tmp_path):
    image, archive = "shipped:1", tmp_path / "image.tar"
    docker.add_image(image)
    docker("save", f"--output={archive}", image)
    docker("rmi", image)
    downloads = own(Web(lambda *_: (200, {}, archive.read_bytes())))
    artifact = block("artifact", block("options", archive=False), source=f"{downloads.address}/image.tar")
    alloc = start(agent, once("loaded", container(f"cp /origin {DATA}", image=image, load="image.tar", extra=artifact)), "complete")
    assert data(agent, alloc, "origin") == image


def test_private_image_is_pulled_only_with_the_right_auth(agent, registry):
    def pulling(name, *auth):
        return once(name, container(f"cp /origin {DATA}", *auth, image=f"{registry}/team/app:1"))

    never_started(agent, pulling("anonymous"))
    never_started(agent, pulling("mistaken", block("auth", **LOGIN | {"password": "wrong"})))
    alloc = start(agent, pulling("admitted", block("auth", **LOGIN)), "complete")
    assert data(agent, alloc, "origin") == "registry"


def test_missing_image_fails_the_task_with_an_event_that_names_it(agent, registry):
    image = f"{registry}/team/absent:1"
    errors = never_started(agent, once("imageless", container("true", block("auth", **LOGIN), image=image)))
    assert image in errors[0]


def test_killed_agent_adopts_its_running_container_again(agent, docker):
    alloc = start(agent, job("adopted", FAIL_AT_ONCE, container(f"echo before; {HOLD}; echo after; {HOLD}; exit 9")))
    wait_log(agent, alloc, ["before"])
    first = docker.inspect(alloc)
    agent.kill()
    agent.start()
    wait_for(lambda: agent.cli("alloc", "exec", alloc, "/bin/true", stdin=""), "the task to be reachable again", 60)
    release(docker, alloc)
    wait_log(agent, alloc, ["before", "after"])
    again = docker.inspect(alloc)
    assert (again["Id"], again["State"]["Pid"], state(agent, alloc)["Restarts"]) == (first["Id"], first["State"]["Pid"], 0)
    release(docker, alloc)
    agent.wait_allocs("adopted", 1, "failed")
    assert [event["ExitCode"] for event in events(agent, alloc, "Terminated")] == [9]
