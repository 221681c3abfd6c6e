"""What the checks of clusters, regions, ACLs, variables, events and the CLI have in common."""

import contextlib
import http.client
import json
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import urlencode

import requests

from harness import LOOPBACK, Agent, wait_for

READ_DEFAULT = 'namespace "default" { policy = "read" }'
# A task with the block IDENTITY that runs SHOW_IDENTITY leaves its workload identity for `identity_of`.
IDENTITY = "identity {\n env = true\n}"
SHOW_IDENTITY = "printenv NOMAD_TOKEN > local/part; mv local/part local/jwt; exec sleep 600"


def job_hcl(name: str, script: str = "exec sleep 600", *, count: int | None = 1, memory: int = 32,
            names: tuple[str, str] = ("main", "work"), job: str = "", group: str = "", task: str = "", resources: str = "") -> str:
    """One group with one shell task, which have these `names`. `job`, `group`, `task` and `resources` add lines to that block."""
    group_name, task_name = names
    return f"""
job "{name}" {{
  {job}
  group "{group_name}" {{
    {"" if count is None else f"count = {count}"}
    {group}
    task "{task_name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      resources {{
        cpu    = 20
        memory = {memory}
        {resources}
      }}
      {task}
    }}
  }}
}}
"""


def idle_job(name: str, **fields) -> dict:
    """The body that registers a job which places nothing."""
    task = {"Name": "work", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}
    return {"Job": {"ID": name, "TaskGroups": [{"Name": "main", "Count": 0, "Tasks": [task]}], **fields}}


def job_ids(agent: Agent, **params) -> set[str]:
    return {job["ID"] for job in agent.get("/v1/jobs", **params)}


def status(agent: Agent, method: str, path: str, /, body=None, **params) -> int:
    return agent.request(method, path, body, **params).status_code


def put_policy(agent: Agent, name: str, rules: str, **fields) -> None:
    agent.put(f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules, **fields})


def new_token(agent: Agent, name: str, rules: str, **fields) -> dict:
    """A client token with one policy, both called `name`."""
    put_policy(agent, name, rules)
    return agent.put("/v1/acl/token", {"Name": name, "Type": "client", "Policies": [name], **fields})


def put_variable(agent: Agent, path: str, items: dict, **params) -> dict:
    return agent.put(f"/v1/var/{path}", {"Items": items}, **params)


def stdout_of(agent: Agent, alloc_id: str, task: str = "work") -> str:
    reply = agent.request("GET", f"/v1/client/fs/logs/{alloc_id}", task=task, type="stdout", plain="true")
    assert reply.ok, f"{reply.status_code} {reply.text[:200]}"
    return reply.text


def identity_of(agent: Agent, alloc_id: str, task: str = "work") -> str:
    def written():
        text = agent.read_file(alloc_id, f"{task}/local/jwt").strip()
        assert text.startswith("ey") and text.count(".") == 2, text
        return text

    return wait_for(written, f"the identity of {task}")


class AclAgent(Agent):
    """An agent with ACLs on; `acl_hcl` adds lines to its `acl` block."""

    def __init__(self, acl_hcl: str, **arguments) -> None:
        self.acl_hcl = acl_hcl
        super().__init__(acl=True, **arguments)

    def start(self, wait: bool = True) -> None:
        if self.process is None:
            config = self.dir / "agent.hcl"
            config.write_text(config.read_text().replace("\nacl {\n", f"\nacl {{\n  {self.acl_hcl}\n"))
        super().start(wait)


@contextlib.contextmanager
def federation():
    """Yields one server of the authoritative region `east` and one of `west`, with ACLs on."""
    settings = {"client": False, "server_hcl": 'authoritative_region = "east"'}
    with contextlib.closing(Agent(region="east", acl=True, **settings)) as east:
        replication = f'replication_token = "{east.token}"'
        with contextlib.closing(AclAgent(replication, region="west", join=east, **settings)) as west:
            wait_for(lambda: east.get("/v1/regions") == west.get("/v1/regions") == ["east", "west"], "federation")
            wait_for(lambda: west.get("/v1/acl/token/self"), "the management token to reach west", 90)
            yield east, west


def rpc_address(server: Agent) -> str:
    return f"{LOOPBACK}:{server.rpc_port}"


class Servers:
    """Three servers that find each other through `retry_join` and `bootstrap_expect`."""

    SETTINGS = {"client": False, "bootstrap_expect": 3, "wait": False,
                "extra_hcl": 'autopilot {\n server_stabilization_time = "1s"\n}'}

    def __init__(self) -> None:
        first = Agent(**self.SETTINGS)
        self.all = [first, *(Agent(join=first, **self.SETTINGS) for _ in range(2))]

    def alive(self) -> list[Agent]:
        return [server for server in self.all if server.process.poll() is None]

    def leader(self) -> Agent:
        """Waits until every live server names the same live leader."""

        def agreed():
            named = {server.get("/v1/status/leader") for server in self.alive()}
            return [server for server in self.alive() if named == {rpc_address(server)}][0]

        return wait_for(agreed, "an agreed leader", 90)

    def followers(self) -> list[Agent]:
        leader = self.leader()
        return [server for server in self.alive() if server is not leader]

    def voters(self) -> set[str]:
        peers = self.leader().get("/v1/operator/raft/configuration")["Servers"]
        return {peer["Address"] for peer in peers if peer["Voter"]}

    def heal(self) -> None:
        """Restarts the dead and waits until all vote again and can serve a read."""
        for server in self.all:
            if server.process.poll() is not None:
                server.start(wait=False)
        wait_for(lambda: self.voters() == {rpc_address(server) for server in self.all}, "every server to vote", 90)
        wait_for(lambda: all(server.request("GET", "/v1/jobs").ok for server in self.all), "every server to answer")

    def close(self) -> None:
        for server in self.all:
            server.close()


class Authority:
    """A certificate authority in `folder`, made with openssl."""

    NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")

    def __init__(self, folder: Path) -> None:
        self.folder, self.certificate = folder, str(folder / "ca.pem")
        self._create("ca", "-subj", f"/CN=authority {folder.name}", "-addext", "keyUsage=keyCertSign")

    def _create(self, stem: str, *arguments: str) -> None:
        subprocess.run(["openssl", "req", "-x509", *self.NEW_KEY, "-keyout", f"{stem}.key", "-out", f"{stem}.pem",
                        *arguments], cwd=self.folder, check=True, capture_output=True)

    def issue(self, name: str) -> tuple[str, str]:
        """The files of a new certificate and its key. Agents are named `ROLE.REGION.nomad`."""
        stem = f"{self.folder}/{name}-{uuid.uuid4()}"
        self._create(stem, "-CA", "ca.pem", "-CAkey", "ca.key", "-subj", f"/CN={name}",
                     "-addext", "basicConstraints=CA:FALSE", "-addext", "extendedKeyUsage=serverAuth,clientAuth",
                     "-addext", f"subjectAltName=DNS:{name},IP:{LOOPBACK}")
        return f"{stem}.pem", f"{stem}.key"


class TlsAgent(Agent):
    """An agent with mutual TLS. It shows a certificate for `name` from `issuer` and trusts `trusted`."""

    def __init__(self, issuer: Authority, name: str, *, trusted: Authority | None = None,
                 verify_https_client: bool = True, **arguments) -> None:
        trusted = trusted or issuer
        self.issuer, self.own_files, self.operator_files = issuer, issuer.issue(name), trusted.issue("operator")
        super().__init__(**arguments, extra_hcl=f"""
tls {{
  http      = true
  rpc       = true
  ca_file   = "{trusted.certificate}"
  cert_file = "{self.own_files[0]}"
  key_file  = "{self.own_files[1]}"
  verify_server_hostname = true
  verify_https_client    = {json.dumps(verify_https_client)}
}}""")

    def start(self, wait: bool = True) -> None:
        self.address = f"https://{LOOPBACK}:{self.port}"
        super().start(wait)

    def request(self, method: str, path: str, /, body=None, token: str | None = None, **params) -> requests.Response:
        return requests.request(method, self.address + path, json=body, params=params, timeout=60,
                                verify=self.issuer.certificate, cert=self.operator_files)


class Stream:
    """Collects /v1/event/stream in the background, whatever its status. `token=""` sends no token."""

    def __init__(self, agent: Agent, token: str | None = None, **params) -> None:
        token = agent.token if token is None else token
        connection = http.client.HTTPConnection(LOOPBACK, agent.port, timeout=120)
        connection.request("GET", "/v1/event/stream?" + urlencode(params, doseq=True),
                           headers={agent.token_header: token} if token else {})
        self.socket = connection.sock
        self.reply = connection.getresponse()
        self.status, self.text, self.events = self.reply.status, "", []
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException), self.reply:
            for line in self.reply:
                self.text += line.decode()
                if line.startswith(b"{") and line.endswith(b"\n"):
                    self.events += json.loads(line).get("Events") or []

    def wait(self, **fields) -> dict:
        """The first event with these fields."""
        assert self.status == 200, f"{self.status} {self.text}"
        return wait_for(lambda: [e for e in self.events if fields.items() <= e.items()][0], f"an event with {fields}")

    def close(self) -> None:
        with contextlib.suppress(OSError):  # the server may have ended it already
            self.socket.shutdown(socket.SHUT_RDWR)
        self.reader.join()
        self.socket.close()


def misses_a_new_job(agent: Agent, stream: Stream) -> bool:
    """Registers a job: true if `stream` has not heard of it two seconds after a management token has.

    Nomad 1.11.3 leaves a refused or revoked stream open and silent, with status 200. Answering 403
    or ending the stream is better and passes too.
    """
    name = f"news-{uuid.uuid4()}"
    index = agent.put("/v1/jobs", idle_job(name))["JobModifyIndex"]
    with contextlib.closing(Stream(agent, topic="Job", index=index)) as witness:
        witness.wait(Key=name)
    time.sleep(2)
    return name not in stream.text
