"""A server with three clients, and what it has made of its jobs, in terms that do not depend on chance."""

import contextlib
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from harness import Agent

# A group goes either to `solo`, or to whichever of the pair is eligible. At most one of them is, so no node is drawn by lot.
PAIR, SOLO = ("a", "b"), "solo"
ENDED = ("complete", "failed", "lost")
ACTIVE = ("running", "paused")


class Alloc(NamedTuple):
    group: str
    index: int
    node: str
    born: int  # the round that placed it, which stands in for its id
    version: int
    status: str
    canary: bool
    healthy: bool | None

    def __repr__(self) -> str:
        marks = " canary" * self.canary + {None: "", True: " healthy", False: " unhealthy"}[self.healthy]
        return f"{self.group}[{self.index}]@{self.node} r{self.born}{f' v{self.version}' * (self.version >= 0)} {self.status}{marks}"


class View(NamedTuple):
    """One job. It lists the allocations that run, and those that have ended or were placed in this round."""

    version: int | None = None
    stopped: bool = False
    deployment: tuple[int, str] | None = None
    allocs: tuple[Alloc, ...] = ()

    def __repr__(self) -> str:
        return f"v{self.version}{' stopped' * self.stopped} {self.deployment or ''} {list(self.allocs)}"

    def running(self) -> list[Alloc]:
        return [alloc for alloc in self.allocs if alloc.status == "running"]

    def is_deploying(self) -> bool:
        return self.deployment is not None and self.deployment[1] in ACTIVE


class Cluster:
    def __init__(self, program: type[Agent], stack: contextlib.ExitStack) -> None:
        self.server = stack.enter_context(contextlib.closing(program(client=False, server_hcl='heartbeat_grace = "10m"')))
        self.nodes = {}
        for name in (*PAIR, SOLO):
            meta = f'meta {{\n side = "{"pair" if name in PAIR else SOLO}"\n}}\n gc_max_allocs = 1000'
            client = program(server=False, join=self.server, client_hcl=meta, drivers="raw_exec")
            self.nodes[name] = stack.enter_context(contextlib.closing(client)).node()["ID"]
        self.set_eligible(PAIR[1], False)
        self.round = 0
        self.ids: dict[tuple[str, Alloc], str] = {}
        self.deployments: dict[str, str] = {}
        self._deployments: dict[str, dict] = {}
        self._born: dict[str, int] = {}
        self._ended: dict[str, int] = {}

    def set_eligible(self, node: str, eligible: bool) -> None:
        self.server.put(f"/v1/node/{self.nodes[node]}/eligibility", {"Eligibility": "eligible" if eligible else "ineligible"})

    def look(self) -> tuple[dict[str, View], set[str]]:
        """Each job's view, and the jobs to which more is about to happen."""
        get, names = self.server.get, {node: name for name, node in self.nodes.items()}
        soon = datetime.now(UTC) + timedelta(minutes=1)
        busy = {found["JobID"] for found in get("/v1/evaluations", status="pending")
                if not found.get("WaitUntil") or datetime.fromisoformat(found["WaitUntil"]) < soon}
        jobs = {job["ID"]: job for job in get("/v1/jobs")}
        for found in self._deployments.values():
            found["Status"] = found["Status"] if found["Status"] in ("successful", "cancelled") else "collected"
        self._deployments |= {found["ID"]: found for found in get("/v1/deployments")}
        latest = {found["JobID"]: found for found in sorted(self._deployments.values(), key=lambda found: found["CreateIndex"])}
        allocs = defaultdict(list)
        for stub in get("/v1/allocations", task_states="false"):
            job, status, verdict = stub["JobID"], stub["ClientStatus"], stub.get("DeploymentStatus") or {}
            born = self._born.setdefault(stub["ID"], self.round)
            if status == "pending" or (status == "running" and stub["DesiredStatus"] != "run"):
                busy.add(job)
            if status in ENDED:
                if self._ended.setdefault(stub["ID"], self.round) < self.round:
                    continue
                verdict = {}
            index = int(stub["Name"].rpartition("[")[2][:-1])
            alloc = Alloc(stub["TaskGroup"], index, names[stub["NodeID"]], born, -1 if status in ENDED else stub["JobVersion"],
                          status, bool(verdict.get("Canary")), verdict.get("Healthy"))
            if not (job in latest and latest[job]["Status"] in ACTIVE and latest[job]["JobVersion"] == alloc.version):
                alloc = alloc._replace(healthy=None)
            allocs[job].append(alloc)
            self.ids[job, alloc] = stub["ID"]
        if any(node["Drain"] for node in get("/v1/nodes")):
            busy |= jobs.keys()
        views = {}
        for name in jobs.keys() | allocs.keys():
            listed = tuple(sorted(allocs[name], key=repr))
            views[name] = View(allocs=tuple(alloc for alloc in listed if alloc.status not in ENDED))
            if name in jobs and (reply := self.server.request("GET", f"/v1/job/{name}")).ok:
                job, deployment = reply.json(), latest.get(name)
                # Of those that have ended, only the newest version's failure has any bearing.
                counts = deployment and deployment["JobCreateIndex"] == job["CreateIndex"] and (
                    deployment["Status"] in ACTIVE
                    or deployment["Status"] in ("failed", "collected") and deployment["JobVersion"] == job["Version"])
                views[name] = View(job["Version"], job["Stop"], (deployment["JobVersion"], deployment["Status"]) if counts else None, listed)
        self.deployments = {name: found["ID"] for name, found in latest.items()}
        return views, busy
