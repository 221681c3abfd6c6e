"""One contestant: starts its agents through the harness and closes them again."""

import contextlib
import http.client
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import harness
from measure import until

QUIET = 'log_level = "WARN"'
NO_COLLECTING_DURING_THE_RACE = "gc_max_allocs = 1000"


class Agent(harness.Agent):
    """Returns as soon as the process exists, and talks over a kept connection to add little delay."""

    def __init__(self, program: Path, **config: Any) -> None:
        self.program = program
        super().__init__(wait=False, extra_hcl=QUIET, client_hcl=NO_COLLECTING_DURING_THE_RACE, **config)
        self.connection = http.client.HTTPConnection(harness.LOOPBACK, self.port, timeout=120)

    def start(self, wait: bool = False) -> None:
        harness.AGENT = harness.CLI = str(self.program)
        self.started = time.monotonic()
        super().start(wait)

    def fetch(self, method: str, path: str, body: object = None) -> bytes:
        try:
            self.connection.request(method, path, None if body is None else json.dumps(body).encode())
            reply = self.connection.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException):
            self.connection.close()
            assert self.child.poll() in (None, -9), f"the agent exited:\n{self.log()[-2000:]}"
            raise
        if reply.status != 200:
            raise http.client.HTTPException(f"{method} {path}: {reply.status} {content[:300]!r}")
        return content

    def read(self, path: str) -> Any:
        return json.loads(self.fetch("GET", path))

    def crash(self) -> None:
        """`kill -9`, without the polling that `kill` adds."""
        self.child.kill()
        self.child.wait()
        self.connection.close()

    def submit(self, job: harness.Json) -> Any:
        return json.loads(self.fetch("PUT", "/v1/jobs", {"Job": job}))

    def wait_serving(self) -> None:
        """Nomad turns nodes away between electing a leader and making its first signing key."""
        until(lambda: self.read("/v1/status/leader"), "a leader")

        def has_keys() -> bool:
            reply = self.request("GET", "/.well-known/jwks.json")
            return reply.status_code == 404 or (reply.ok and bool(reply.json()["keys"]))

        until(has_keys, "a signing key")

    def wait_node_ready(self, client: "Agent") -> None:
        def is_ready(node: harness.Json) -> bool:
            driver = (node["Drivers"] or {}).get("raw_exec", {})
            return node["Name"] == client.name and node["Status"] == "ready" and bool(driver.get("Healthy"))

        until(lambda: any(map(is_ready, self.read("/v1/nodes"))), "the node to be ready")


class Side:
    def __init__(self, name: str, program: Path, scratch: Path) -> None:
        self.name, self.program = name, program
        self._agents = contextlib.ExitStack()
        # PSS splits a program's pages among all who run that file, so each role runs a copy of its own.
        self._copies = {role: scratch / name / role / program.name for role in ("server", "client")}
        for copy in self._copies.values():
            copy.parent.mkdir(parents=True)
            shutil.copy(program, copy)
            with copy.open("rb") as file:
                os.fsync(file.fileno())

    def server(self, **config: Any) -> Agent:
        return self._own(Agent(self._copies["server"], client=False, **config))

    def client(self, server: Agent) -> Agent:
        return self._own(Agent(self._copies["client"], server=False, join=server))

    def simulator(self) -> list[str]:
        """The command that simulates nodes, before its flags."""
        if self.name == "nomad":
            return [sys.executable, str(Path(__file__).with_name("nomad_nodes.py"))]
        return [str(self.program), "simulate", "nodes"]

    def _own(self, agent: Agent) -> Agent:
        self._agents.callback(agent.close)
        return agent

    def close(self) -> None:
        """Closes the agents started so far, the last one first; the side stays usable."""
        self._agents.close()
