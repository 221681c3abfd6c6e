"""One job, and the seeded sequence of things that its operator does to it."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from life_cluster import Alloc, Cluster, View
from node_support import block

KINDS = ["service"] * 6 + ["batch"] * 2 + ["system"] * 2 + ["sysbatch"] * 2
NEW_VERSION = ("register", "resubmit", "replace", "spoil", "touch", "recount", "regroup", "move", "scale", "revert")
# It runs until USR1 ends it well, or KILL makes it fail.
SCRIPT = "trap 'exit 0' USR1 INT; sleep 3600 >/dev/null 2>&1 & wait"
RESCHEDULE = {
    "never": {"attempts": 0, "unlimited": False},
    "once": {"attempts": 1, "interval": "1h", "delay": "5s", "delay_function": "constant", "unlimited": False},
    "later": {"attempts": 0, "delay": "1h", "delay_function": "constant", "unlimited": True},
}


@dataclass
class Group:
    count: int
    side: str
    release: int = 0  # a change of it replaces allocations
    patience: int = 5  # a change of it does not
    is_broken: bool = False

    def __repr__(self) -> str:
        return f"{self.count} on {self.side}, release {self.release}.{self.patience}" + ", broken" * self.is_broken


@dataclass
class Spec:
    kind: str
    update: dict
    reschedule: str
    groups: dict[str, Group]
    weight: int = 50

    def hcl(self, name: str) -> str:
        groups = []
        for label, group in self.groups.items():
            config = block("config", command="/absent" if group.is_broken else "/bin/sh", args=["-c", SCRIPT])
            task = block('task "main"', config, block("env", RELEASE=str(group.release)), block("logs", disabled=True),
                         block("resources", cpu=10, memory=64), driver="raw_exec", kill_timeout=f"{group.patience}s")
            blocks = [task, block("restart", attempts=0, mode="fail"), block("ephemeral_disk", size=101)]
            if group.side != "any":
                blocks.append(block("constraint", attribute="${meta.side}", value=group.side))
            if self.kind in ("service", "system"):
                blocks.append(block("update", **self.update))
            if self.kind in ("service", "batch"):
                blocks += [block("reschedule", **RESCHEDULE[self.reschedule]),
                           block("affinity", attribute="${node.datacenter}", value="dc1", weight=self.weight)]
            if self.kind == "service":
                blocks.append(block("migrate", health_check="task_states", min_healthy_time="200ms"))
            groups.append(block(f'group "{label}"', *blocks, count=group.count))
        return block(f'job "{name}"', *groups, type=self.kind)


@dataclass
class Step:
    name: str
    detail: str = ""
    take: Callable[[Cluster], object] = lambda _cluster: None


@dataclass
class Story:
    name: str
    view: View = field(default_factory=View)
    told: list[str] = field(default_factory=list)
    failed: set[tuple] = field(default_factory=set)  # the seats whose last allocation has failed
    unproven: set[str] = field(default_factory=set)  # the groups with an allocation that a deployment has not found healthy
    ineligible: set[str] = field(default_factory=set)
    cut_off: set[tuple] = field(default_factory=set)  # the seats whose work was stopped, or whose job was
    finished: set[tuple] = field(default_factory=set)
    renewed: set[tuple] = field(default_factory=set)  # the failed seats that a new version has filled
    was_collected: bool = False

    def __post_init__(self) -> None:
        self.rng = rng = random.Random(self.name)
        kind = rng.choice(KINDS)
        update = {"max_parallel": rng.choice([0, 1, 1, 2]), "health_check": rng.choice(["manual", "task_states"]),
                  "min_healthy_time": "200ms", "healthy_deadline": "2h", "progress_deadline": rng.choice(["3h", "3h", "0s"]),
                  "auto_revert": rng.random() < 0.4}
        if update["max_parallel"] and rng.random() < 0.5:
            update |= {"canary": rng.choice([1, 2]) if kind == "service" else 50, "auto_promote": rng.random() < 0.3}
        self.spec = Spec(kind, update, rng.choice(list(RESCHEDULE)), {})
        self.spec.groups["g"] = self.new_group()
        self.versions: dict[int, Spec] = {}

    def new_group(self) -> Group:
        if self.spec.kind.startswith("sys"):
            return Group(1, self.rng.choice(["any", "any", "pair"]))
        return Group(self.rng.randint(1, 3), self.rng.choice(["pair", "pair", "solo"]))

    def seat(self, alloc: Alloc) -> tuple:
        return alloc.group, alloc.node if self.spec.kind.startswith("sys") else alloc.index

    def saw(self, step: Step, view: View) -> None:
        self.told.append(f"{step.name} {step.detail}: {view}")
        self.view = view
        self.was_collected |= step.name == "gc"
        ended = {self.seat(alloc) for alloc in view.allocs if alloc.status == "complete"}
        (self.finished if step.name == "finish" else self.cut_off).update(ended)
        if view.stopped or step.name == "regroup":
            self.cut_off |= self.finished
        self.cut_off -= {self.seat(alloc) for alloc in view.running()}
        self.failed |= {self.seat(alloc) for alloc in view.allocs if alloc.status == "failed"}
        filled = self.failed & {self.seat(alloc) for alloc in view.running() if not alloc.canary}
        self.failed -= filled
        if step.name in NEW_VERSION:
            self.renewed |= filled
        if view.is_deploying():
            self.unproven = {alloc.group for alloc in view.running() if not alloc.healthy}
        elif view.deployment is None:
            self.unproven = set()
        if view.version is None:
            self.versions.clear()
        else:
            self.versions.setdefault(view.version, copy.deepcopy(self.spec))

    def next_step(self) -> Step:
        view, kind = self.view, self.spec.kind
        if view.version is None:
            return self.register("register")
        on_trial = [alloc for alloc in view.running() if alloc.healthy is None and view.is_deploying()
                    and alloc.version == view.deployment[0]]
        has_canaries = any(alloc.canary for alloc in view.running())
        weights = {
            self.replace: 4, self.touch: 2, self.recount: 2 * (not kind.startswith("sys")), self.regroup: 1, self.move: 1,
            self.resubmit: 6 if view.stopped else 1, self.stop: 0.2 if view.stopped else 1, self.purge: 0.5, self.evaluate: 1,
            self.spoil: 1.5 * (kind in ("service", "system")),
            self.scale: 3 * (not view.is_deploying() and not view.stopped),
            self.revert: 1.5 * (len(self.versions) > 1),
            self.kill: 3 * bool(view.running()), self.stop_alloc: (0.3 if kind == "system" else 2) * bool(view.running()),
            self.finish: 6 * (bool(view.running()) and kind.endswith("batch")),
            self.pass_health: 14 * bool(on_trial), self.fail_health: 2 * bool(on_trial),
            self.promote: 8 * (view.is_deploying() and has_canaries),
            self.fail: 2 * view.is_deploying(), self.pause: 2 * view.is_deploying(),
        }
        self.on_trial = on_trial
        return self.rng.choices(list(weights), list(weights.values()))[0]()

    def put(self, name: str, path: str, body: dict, detail: object = "") -> Step:
        return Step(name, str(detail), lambda cluster: cluster.server.request("PUT", path, body))

    def register(self, name: str) -> Step:
        hcl = self.spec.hcl(self.name)
        return Step(name, str(self.spec if name == "register" else self.spec.groups).replace("'", ""),
                    lambda cluster: cluster.server.request("PUT", "/v1/jobs", {"Job": cluster.server.parse(hcl)}))

    def some_group(self) -> Group:
        return self.rng.choice(list(self.spec.groups.values()))

    def resubmit(self) -> Step:
        return self.register("resubmit")

    def replace(self) -> Step:
        group = self.some_group()
        group.release, group.is_broken = group.release + 1, False
        if not self.spec.kind.startswith("sys") and self.rng.random() < 0.3:
            group.count = self.rng.randint(1, 4)
        return self.register("replace")

    def spoil(self) -> Step:
        self.some_group().is_broken = True
        return self.register("spoil")

    def touch(self) -> Step:
        if self.spec.kind.startswith("sys") or self.rng.random() < 0.5:
            self.some_group().patience += 1
        else:
            self.spec.weight += 1
        return self.register("touch")

    def recount(self) -> Step:
        self.some_group().count = self.rng.randint(0, 4)
        return self.register("recount")

    def regroup(self) -> Step:
        if self.spec.groups.pop("h", None) is None:
            self.spec.groups["h"] = self.new_group()
        return self.register("regroup")

    def move(self) -> Step:
        group = self.some_group()
        group.side = "solo" if group.side == "pair" else "pair"
        return self.register("move")

    def scale(self) -> Step:
        label = self.rng.choice(list(self.spec.groups))
        self.spec.groups[label].count = count = self.rng.randint(0, 1 if self.spec.kind.startswith("sys") else 4)
        return self.put("scale", f"/v1/job/{self.name}/scale", {"Target": {"Group": label}, "Count": count}, (label, count))

    def revert(self) -> Step:
        version = self.rng.choice(sorted(self.versions)[-4:-1])
        self.spec = copy.deepcopy(self.versions[version])
        return self.put("revert", f"/v1/job/{self.name}/revert", {"JobID": self.name, "JobVersion": version}, version)

    def evaluate(self) -> Step:
        options = {"ForceReschedule": self.rng.random() < 0.6}
        return self.put("evaluate", f"/v1/job/{self.name}/evaluate", {"JobID": self.name, "EvalOptions": options}, options)

    def stop(self) -> Step:
        return Step("stop", "", lambda cluster: cluster.server.request("DELETE", f"/v1/job/{self.name}"))

    def purge(self) -> Step:
        return Step("purge", "", lambda cluster: cluster.server.request("DELETE", f"/v1/job/{self.name}", purge="true"))

    def on_alloc(self, name: str, path: str, body: dict) -> Step:
        alloc = self.rng.choice(self.view.running())
        return Step(name, repr(alloc), lambda cluster: cluster.server.request("PUT", path % cluster.ids[self.name, alloc], body))

    def kill(self) -> Step:
        return self.on_alloc("kill", "/v1/client/allocation/%s/signal", {"Task": "main", "Signal": "SIGKILL"})

    def finish(self) -> Step:
        return self.on_alloc("finish", "/v1/client/allocation/%s/signal", {"Task": "main", "Signal": "SIGUSR1"})

    def stop_alloc(self) -> Step:
        return self.on_alloc("stop_alloc", "/v1/allocation/%s/stop", {})

    def on_deployment(self, name: str, action: str, body: Callable[[Cluster], dict], detail: object = "") -> Step:
        def take(cluster: Cluster):
            deployment = cluster.deployments[self.name]
            return cluster.server.request("PUT", f"/v1/deployment/{action}/{deployment}", {"DeploymentID": deployment} | body(cluster))

        return Step(name, str(detail), take)

    def judge(self, name: str, verdict: str, allocs: list) -> Step:
        return self.on_deployment(name, "allocation-health",
                                  lambda cluster: {verdict: [cluster.ids[self.name, alloc] for alloc in allocs]}, allocs)

    def pass_health(self) -> Step:
        return self.judge("pass_health", "HealthyAllocationIDs", self.on_trial[:1] if self.rng.random() < 0.2 else self.on_trial)

    def fail_health(self) -> Step:
        return self.judge("fail_health", "UnhealthyAllocationIDs", self.on_trial[:1])

    def promote(self) -> Step:
        return self.on_deployment("promote", "promote", lambda _: {"All": True})

    def fail(self) -> Step:
        return self.on_deployment("fail", "fail", lambda _: {})

    def pause(self) -> Step:
        pauses = self.view.deployment[1] == "running"
        return self.on_deployment("pause" if pauses else "resume", "pause", lambda _: {"Pause": pauses})
