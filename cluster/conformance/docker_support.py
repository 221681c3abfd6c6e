"""A Docker engine of the checks' own, with images made from a static busybox."""

import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from harness import Agent, Service, wait_for
from node_support import block

IMAGE, PAUSE_IMAGE = "busybox:local", "pause:local"  # Not "latest", which is pulled even when it is present.
IDLE = "trap 'exit 0' TERM; sleep 3600 & wait"  # Process 1 of a container ignores a signal that it does not trap.


def root_filesystem(origin: str) -> bytes:
    """A tar of busybox and its commands, in which the file /origin tells one image from another."""
    busybox, archive = shutil.which("busybox"), io.BytesIO()
    commands = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(busybox, "bin/busybox")
        for command in set(commands) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{command}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
        entry = tarfile.TarInfo("origin")
        entry.size = len(origin)
        tar.addfile(entry, io.BytesIO(origin.encode()))
    return archive.getvalue()


class Containerd(Service):
    def __init__(self) -> None:
        super().__init__()
        self.socket = self.dir / "containerd.sock"
        (self.dir / "config.toml").write_text(f"""
            version = 2
            root = "{self.dir}/root"
            state = "{self.dir}/state"
            disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
            [grpc]
            address = "{self.socket}"
        """)
        self.spawn("containerd", "--config", "config.toml")
        wait_for(self.socket.exists, "containerd's socket")


class Docker(Service):
    """A daemon whose socket, images, containers and cgroups are all its own. Calling it runs the docker command."""

    def __init__(self, containerd: Containerd) -> None:
        super().__init__()
        self.endpoint = f"unix://{self.dir}/docker.sock"
        (self.dir / "daemon.json").write_text(json.dumps({
            "hosts": [self.endpoint], "containerd": str(containerd.socket), "pidfile": f"{self.dir}/pid",
            "data-root": f"{self.dir}/data", "exec-root": f"{self.dir}/exec",
            "cgroup-parent": f"/{self.dir.name}", "exec-opts": ["native.cgroupdriver=cgroupfs"]}))
        self.spawn("dockerd", "--config-file", "daemon.json")
        try:
            wait_for(lambda: self.process.poll() is not None or self("version"), "Docker", 60)
            assert self.process.poll() is None, f"dockerd exited with status {self.process.returncode}"
        except AssertionError as error:
            log = self.log()[-3000:]
            self.close()
            raise AssertionError(f"{error}\n{log}") from None

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        done = subprocess.run(["docker", "--config", self.dir / "client", "--host", self.endpoint, *arguments],
                              input=stdin, env={"PATH": os.environ["PATH"]}, capture_output=True, timeout=60)
        assert done.returncode == 0, f"docker {arguments}: {done.stderr.decode()}"
        return done.stdout.decode().strip()

    def add_image(self, name: str, *instructions: str) -> None:
        self("import", *(f"--change={line}" for line in instructions), "-", name, stdin=root_filesystem(name))

    def inspect(self, alloc: str, name: str = "main") -> dict:
        """A task's container, found by the name that operators know it by."""
        return json.loads(self("container", "inspect", f"{name}-{alloc}"))[0]

    def containers(self, *filters: str) -> set[str]:
        """Stopped ones too."""
        return set(self("ps", "--all", "--quiet", "--no-trunc", *(f"--filter={each}" for each in filters)).split())

    def created_since(self, moment: float) -> list[str]:
        """The names of containers created since then, even those that are gone."""
        return self("events", f"--since={moment}", f"--until={time.time()}", "--filter=type=container",
                    "--filter=event=create", "--format={{.Actor.Attributes.name}}").split()

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.kill(signal.SIGTERM)
        super().close()
        cgroups = Path("/sys/fs/cgroup")
        for parent in [cgroups / self.dir.name, *cgroups.glob(f"*/{self.dir.name}")]:
            for folder, _, _ in os.walk(parent, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)


@contextmanager
def running_docker():
    """An engine that has IMAGE and PAUSE_IMAGE."""
    with closing(Containerd()) as containerd, closing(Docker(containerd)) as engine:
        engine.add_image(IMAGE)
        engine.add_image(PAUSE_IMAGE, f'ENTRYPOINT ["/bin/sh", "-c", "{IDLE}"]')
        yield engine


def docker_agent(docker: Docker, *settings: str):
    config = block("config", block("gc", image=False), *settings, endpoint=docker.endpoint, infra_image=PAUSE_IMAGE)
    with closing(Agent(drivers="raw_exec,docker", extra_hcl=block('plugin "docker"', config))) as started:
        wait_for(lambda: started.node()["Drivers"]["docker"]["Healthy"], "the docker driver to be healthy", 60)
        yield started


def container(script: str | None = IDLE, *nested: str, name: str = "main", extra: str = "", memory: int = 64, **config) -> str:
    """A docker task that runs a shell script. `nested` and `config` go in its config block, `extra` beside it."""
    shell = {"command": "/bin/sh", "args": ["-c", script]} if script else {}
    return block(f'task "{name}"', block("config", *nested, **{"image": IMAGE} | shell | config),
                 block("resources", cpu=50, memory=memory), extra, driver="docker")
