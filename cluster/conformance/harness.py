"""Starts agents, Consul and Vault on loopback and talks to them as an operator would.

AGENT names the program that runs the agents and CLI the one that runs the commands.
Both default to the real `nomad`. It passes these checks, but for those, and the files, that say otherwise.
"""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import requests

AGENT = os.environ.get("AGENT", "nomad")
CLI = os.environ.get("CLI", "nomad")
LOOPBACK = "127.0.0.1"
JOIN_SECRET = "a-secret-that-only-these-checks-use-0123456789"  # Drover's agents need one under access control.
_handed_out: set[int] = set()
Json = dict[str, Any]
T = TypeVar("T")


def free_port() -> int:
    """A port below the dynamic range of allocations and of the kernel."""
    while True:
        port = random.SystemRandom().randrange(10000, 19999)
        with socket.socket() as probe:
            if port not in _handed_out and probe.connect_ex((LOOPBACK, port)) != 0:
                _handed_out.add(port)
                return port


def wait_for(probe: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Returns the first truthy result of `probe`; fails naming `what` and the last thing seen."""
    deadline = time.monotonic() + timeout
    last: object = None
    while time.monotonic() < deadline:
        try:
            if found := probe():
                return found
            last = found
        except (requests.RequestException, AssertionError, LookupError, OSError, TypeError) as error:
            last = error
        time.sleep(0.1)
    raise AssertionError(f"timed out after {timeout} s waiting for {what}; last saw: {last!r}")


class Service:
    """A child process with a scratch folder, a log and an HTTP API."""

    token_header = ""
    environment: dict[str, str] = {}

    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="checks-"))
        self.dir.chmod(0o755)
        self.port = free_port()
        self.address = f"http://{LOOPBACK}:{self.port}"
        self.token: str | None = None
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def child(self) -> subprocess.Popen[bytes]:
        """`process`, for callers that know it has been started."""
        assert self.process, "the service has not been started"
        return self.process

    def spawn(self, *command: str) -> None:
        no_engine = {"DOCKER_HOST": f"unix://{self.dir}/no-docker.sock"}  # A check that wants an engine names its own.
        with open(self.dir / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.dir, start_new_session=True,
                                            env=os.environ | no_engine | self.environment)

    def log(self) -> str:
        return (self.dir / "log").read_text(errors="replace")

    def kill(self, how: int = signal.SIGKILL) -> None:
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(60)

    def request(self, method: str, path: str, /, body: Any = None, token: str | None = None, **params: Any) -> requests.Response:
        """`token=""` sends no token at all; None sends this service's own."""
        token = self.token if token is None else token
        headers = {self.token_header: token} if token else {}
        return requests.request(method, self.address + path, json=body, params=params, headers=headers, timeout=60)

    def call(self, method: str, path: str, /, body: Any = None, **params: Any) -> Any:
        reply = self.request(method, path, body, **params)
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text[:500]}"
        return reply.json() if reply.content else None

    def get(self, path: str, /, **params: Any) -> Any:
        return self.call("GET", path, **params)

    def put(self, path: str, /, body: Any = None, **params: Any) -> Any:
        return self.call("PUT", path, body, **params)

    def delete(self, path: str, /, **params: Any) -> Any:
        return self.call("DELETE", path, **params)

    def close(self) -> None:
        self.kill()
        if self._unmount_all():
            shutil.rmtree(self.dir, ignore_errors=True)

    def _unmount_all(self) -> bool:
        """Task folders hold bind mounts of the host: never delete through one."""

        def mounts() -> list[str]:
            points = (line.split()[1] for line in Path("/proc/mounts").read_text().splitlines())
            return sorted((p for p in points if p.startswith(f"{self.dir}/")), reverse=True)

        for point in mounts():
            subprocess.run(["umount", "-l", point], capture_output=True)
        return not mounts()


class Consul(Service):
    token_header = "X-Consul-Token"

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.grpc_port = free_port()
        ports = {name: free_port() for name in ("server", "serf_lan")}
        ports |= {"http": self.port, "grpc": self.grpc_port, "dns": -1, "serf_wan": -1}
        base = {"ports": ports, "disable_update_check": True, "bind_addr": LOOPBACK, "connect": {"enabled": True}}
        (self.dir / "consul.json").write_text(json.dumps(base | config))
        self.start()

    def start(self) -> None:
        self.spawn("consul", "agent", "-dev", "-config-file", "consul.json")
        wait_for(lambda: self.get("/v1/status/leader"), "Consul's leader")


class Vault(Service):
    token_header = "X-Vault-Token"

    def __init__(self) -> None:
        super().__init__()
        self.token = "root"
        self.spawn("vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root",
                   f"-dev-listen-address={LOOPBACK}:{self.port}")
        wait_for(lambda: "secret/" in self.get("/v1/sys/mounts"), "Vault", 60)


class Agent(Service):
    """One agent. The `*_hcl` arguments add lines to that block of its configuration."""

    token_header = "X-Nomad-Token"
    acl: bool

    def __init__(self, *, server: bool = True, client: bool = True, acl: bool = False, region: str = "global",
                 datacenter: str = "dc1", bootstrap_expect: int = 1, join: "Agent | None" = None,
                 consul_address: str | None = None, consul_hcl: str = "", server_hcl: str = "",
                 client_hcl: str = "", extra_hcl: str = "", drivers: str = "raw_exec,exec", wait: bool = True,
                 knows_secret: bool = True) -> None:
        super().__init__()
        if knows_secret and (acl or (join and join.acl)):
            self.environment = {"DROVER_JOIN_SECRET": JOIN_SECRET}
        self.is_server, self.is_client, self.acl = server, client, acl
        self.rpc_port, self.serf_port = free_port(), free_port()
        self.name = f"agent-{self.port}"
        if join:
            self.token = join.token
        server_join = f'server_join {{\n retry_join = ["{LOOPBACK}:{join.serf_port}"]\n retry_interval = "1s"\n}}' if join and server else ""
        servers = f'servers = ["{LOOPBACK}:{join.rpc_port}"]' if join and not server else ""
        # Every default that would reach another address is pinned: the update check, the cloud
        # metadata probes, the Docker socket, and Consul's usual port.
        (self.dir / "agent.hcl").write_text(f"""
name       = "{self.name}"
region     = "{region}"
datacenter = "{datacenter}"
data_dir   = "{self.dir}/data"
bind_addr  = "{LOOPBACK}"
disable_update_check = true
ports {{
  http = {self.port}
  rpc  = {self.rpc_port}
  serf = {self.serf_port}
}}
advertise {{
  http = "{LOOPBACK}:{self.port}"
  rpc  = "{LOOPBACK}:{self.rpc_port}"
  serf = "{LOOPBACK}:{self.serf_port}"
}}
limits {{
  http_max_conns_per_client = 0
  rpc_max_conns_per_client  = 0
}}
acl {{
  enabled = {json.dumps(acl)}
}}
consul {{
  address          = "{(consul_address or f'{LOOPBACK}:{free_port()}').removeprefix('http://')}"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
  {consul_hcl}
}}
server {{
  enabled = {json.dumps(server)}
  {f'bootstrap_expect = {bootstrap_expect}' if server else ''}
  {server_join}
  {server_hcl}
}}
client {{
  enabled           = {json.dumps(client)}
  network_interface = "lo"
  cpu_total_compute = 20000
  memory_total_mb   = 16000
  cni_path          = "/usr/lib/cni"
  no_host_uuid      = true
  gc_disk_usage_threshold = 100
  {servers}
  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "{drivers}"
  }}
  {client_hcl}
}}
plugin "raw_exec" {{
  config {{
    enabled = true
  }}
}}
{extra_hcl}
""")
        self.start(wait)

    def start(self, wait: bool = True) -> None:
        """Also restarts a killed agent on the same data."""
        self.spawn(AGENT, "agent", "-config", "agent.hcl")
        if wait:
            try:
                self.wait_ready()
            except AssertionError as error:
                log = self.log()[-3000:]
                self.kill()
                raise AssertionError(f"{error}\n{log}") from None

    def wait_ready(self) -> None:
        wait_for(lambda: self.child.poll() is not None or self.get("/v1/status/leader", token=""), "a leader", 60)
        assert self.child.poll() is None, f"the agent exited with status {self.child.returncode}"
        if self.acl and not self.token:
            self.token = wait_for(lambda: self.put("/v1/acl/bootstrap"), "the ACL bootstrap")["SecretID"]
        if self.is_client and self.is_server:
            self._skip_first_boot_backoff()
        if self.is_client:
            wait_for(lambda: self.node()["Status"] == "ready" and self.node()["Drivers"]["raw_exec"]["Healthy"],
                     "the node to be ready", 60)

    def _skip_first_boot_backoff(self) -> None:
        """Nomad's client can register before its own server has a keyring, then sleeps up to 30 s."""

        def lost_race() -> bool:
            return "keyring has not been initialized" in self.log()

        wait_for(lambda: lost_race() or self.node(), "the node to register", 60)
        if lost_race() and not self.get("/v1/nodes"):
            wait_for(lambda: "initialized keyring" in self.log(), "the keyring")
            self.kill()
            self.spawn(AGENT, "agent", "-config", "agent.hcl")

    def node(self) -> Json:
        nodes: list[Json] = self.get("/v1/nodes")
        return [node for node in nodes if node["Name"] == self.name][0]

    def cli(self, *arguments: str, stdin: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"NOMAD_ADDR": self.address, "NOMAD_TOKEN": self.token or ""}
        done = subprocess.run([CLI, *arguments], input=stdin, env=environment, cwd=self.dir,
                              capture_output=True, text=True, timeout=120)
        assert not check or done.returncode == 0, f"{arguments}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def parse(self, hcl: str) -> Any:
        return self.put("/v1/jobs/parse", {"JobHCL": hcl})

    def run(self, hcl: str, **request: Any) -> Any:
        """Registers a job without waiting for it."""
        return self.put("/v1/jobs", {"Job": self.parse(hcl), **request})

    def allocs(self, job: str, status: str | None = None, **params: Any) -> list[Json]:
        found = self.get(f"/v1/job/{job}/allocations", **params)
        return sorted((a for a in found if status in (None, a["ClientStatus"])), key=lambda a: a["CreateIndex"])

    def wait_allocs(self, job: str, count: int = 1, status: str = "running", timeout: float = 45, **params: Any) -> list[Json]:
        def exactly() -> list[Json]:
            found = self.allocs(job, status, **params)
            assert len(found) == count, [(a["Name"], a["ClientStatus"]) for a in self.allocs(job, **params)]
            return found

        return wait_for(exactly, f"{count} {status} allocations of {job}", timeout)

    def read_file(self, alloc_id: str, path: str) -> str:
        reply = self.request("GET", f"/v1/client/fs/cat/{alloc_id}", path=path)
        assert reply.ok, f"{path}: {reply.status_code} {reply.text[:200]}"
        return reply.text

    def stop_all_jobs(self) -> None:
        """Tasks outlive their agent by design, so they are stopped first."""
        for job in self.get("/v1/jobs", namespace="*"):
            self.request("DELETE", f"/v1/job/{job['ID']}", namespace=job["Namespace"])
        wait_for(lambda: not any(a["ClientStatus"] in ("pending", "running")
                                 for a in self.get("/v1/allocations", namespace="*")), "tasks to stop", 30)

    def close(self) -> None:
        try:
            if self.is_client and self.child.poll() is None:
                self.stop_all_jobs()
        except (AssertionError, requests.RequestException) as error:
            print(f"{self.name} could not stop its jobs: {error}")
        finally:
            super().close()
