"""Runs the same tasks on a node of Nomad and one of Drover, and compares what they are given and which of them run."""

import contextlib
import os
import pwd
import re

import pytest

from harness import Agent, wait_for
from node_support import DATA, FAIL_AT_ONCE, block, job, read, small_chroot, task
from shapes import Nomad
from test_reports import files_at, tar_gz

pytestmark = pytest.mark.root
OF_THE_AGENT = {"SITE_SETTING": "site", "SITE_OTHER": "other", "USER": "root", "LOGNAME": "root", "HOME": "/root", "LANG": "C.UTF-8",
                "CONSUL_TOKEN": "hush", "CONSUL_HTTP_TOKEN": "hush", "VAULT_TOKEN": "hush", "NOMAD_TOKEN": "hush", "NOMAD_LICENSE": "hush",
                "AWS_ACCESS_KEY_ID": "hush", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "hush",
                "GOOGLE_APPLICATION_CREDENTIALS": "hush", "PLUGIN_DENIES": "hush", "PLUGIN_DENIES_TOO": "hush"}


class Denying:
    """An agent with the variables above, whose `raw_exec` keeps some from its tasks."""

    environment = OF_THE_AGENT

    def start(self, wait: bool = True) -> None:
        config = self.dir / "agent.hcl"
        config.write_text(config.read_text().replace("  config {\n", '  config {\n denied_envvars = ["PLUGIN_DENIES*"]\n'))
        super().start(wait)


@pytest.fixture(scope="module")
def both():
    with contextlib.ExitStack() as stack:
        agents = []
        for program in (Nomad, Agent):
            denying = type("Node", (Denying, program), {})
            agents.append(stack.enter_context(contextlib.closing(denying(client_hcl=f"gc_max_allocs = 1000\n{small_chroot()}"))))
            (agents[-1].dir / "data").chmod(0o755)  # or a raw_exec task of another user cannot reach its folder
        yield agents


def ended(agent: Agent, name: str) -> dict:
    def probe():
        alloc = agent.allocs(name)[0]
        assert alloc["ClientStatus"] in ("complete", "failed") and all(state["State"] == "dead" for state in alloc["TaskStates"].values()), alloc["TaskStates"]
        return alloc

    return wait_for(probe, f"the tasks of {name} to end", 60)


def environment(agent: Agent, name: str) -> dict[str, str]:
    alloc = ended(agent, name)
    assert alloc["ClientStatus"] == "complete", alloc["TaskStates"]
    text = read(agent, alloc["ID"], "alloc/data/env")
    for chance, word in [(alloc["ID"], "ID"), (alloc["ID"][:8], "SHORT"), (str(agent.dir), "AGENT"), (agent.name, "NODE")]:
        text = text.replace(chance, word)
    return dict(entry.split("=", 1) for entry in re.sub(r"\b[23]\d{4}\b", "PORT", text).split("\0") if entry)


PORTS = block("network", block('port "http"'), block('port "a-b"', static=19999), block('port "mapped"', to=80))
TASKS = {
    "plain": {},
    "user": {"extra": 'user = "daemon"'},
    "root": {"extra": 'user = "root"'},
    "own-home": {"extra": 'user = "daemon"\n' + block("env", HOME="/srv", USER="me", LOGNAME="myself", PATH="/bin", TMPDIR="/x")},
    "refers": {"extra": 'user = "daemon"\n' + 'env {\n H = "${HOME}"\n U = "${USER}"\n S = "${SITE_SETTING}"\n P = "/x:${PATH}"\n}'},
    "ports": {"group": PORTS},
    "meta": {"extra": 'meta = { "a-b" = "1", "c.d" = "${NOMAD_TASK_NAME}", Mixed = "${node.datacenter}" }\n env = { "x-y" = "1", "p.q" = "" }',
             "group": block("meta", Mixed="group", only="here")},
    "cores": {"resources": "cores = 1"},
    "identity": {"extra": block("identity", env=True)},
    "denies": {"config": 'denied_envvars = ["SITE_*", "NOMAD_DC", "OWN", "*NAME"]', "extra": block("env", OWN="1", SITE_OWN="2", PLUGIN_DENIES_OWN="3")},
}


def is_listed(name: str, nomad: str | None, drover: str | None, driver: str, case: str) -> bool:
    """Whether docs/compatibility.md has this difference, and Drover's value is the one that it promises."""
    if name in ("HOME", "USER", "LOGNAME", "H", "U"):
        daemon = pwd.getpwnam("daemon").pw_dir
        promised = {"own-home": {"HOME": "/srv", "USER": "me", "LOGNAME": "myself"}}.get(
            case, {"HOME": daemon, "USER": "daemon", "LOGNAME": "daemon", "H": daemon, "U": "daemon"})
        return drover == promised[name]
    if driver == "exec" and name in ("PATH", "P", "S"):
        return drover == "${SITE_SETTING}" or drover.endswith(":/usr/bin:/sbin:/bin")
    if drover is None:
        is_the_agents = name in os.environ or name in OF_THE_AGENT or name == "DOCKER_HOST"
        return (driver == "exec" and is_the_agents) or name == "NOMAD_PARENT_CGROUP" or (name, nomad) == ("NOMAD_CPU_CORES", " ")
    if nomad is None:
        return name in ("DROVER_RUN", "NOMAD_UNIX_ADDR") or name.startswith("NOMAD_IPv4_") or name.endswith("_a_b")
    # Each cluster signs its own, and only Drover reckons a core by `cpu_total_compute`.
    return name == "NOMAD_TOKEN" or (name, case) == ("NOMAD_CPU_LIMIT", "cores") and int(drover) > 0


@pytest.mark.parametrize("driver", ["raw_exec", "exec"])
@pytest.mark.parametrize("case", TASKS)
def test_a_task_gets_the_same_variables(both, driver, case):
    given, name = TASKS[case], f"{case}-{driver}".replace("_", "-")
    if case in ("denies", "root") and driver == "exec":
        pytest.skip("only raw_exec takes that")
    main = task(script=f"/bin/cat /proc/$$/environ > {DATA}/env", extra=given.get("extra", ""), driver=driver)
    main = main.replace("cpu    = 50", given.get("resources", "cpu = 50")).replace("config {", "config {\n" + given.get("config", ""))
    for agent in both:
        agent.run(job(name, FAIL_AT_ONCE, given.get("group", ""), main, kind="batch"))
    nomad, drover = (environment(agent, name) for agent in both)
    pairs = {key: (nomad.get(key), drover.get(key)) for key in nomad.keys() | drover.keys()}
    assert {key: pair for key, pair in pairs.items() if pair[0] != pair[1] and not is_listed(key, *pair, driver, case)} == {}


def role(name: str, hook: str, script: str = "true", extra: str = "", **fields) -> str:
    return task(name, script, block("lifecycle", hook=hook, **fields) + "\n" + extra)


ABSENT = block("artifact", source="WEB/absent")
STUCK = block("template", data='{{ with nomadVar "nomad/jobs/absent" }}{{ end }}{{ key "absent" }}', destination="local/out")
SWEEP = role("sweep", "poststop")
LINEUPS = {
    "no-artifact": [task(extra=ABSENT), SWEEP],
    "no-program": [task().replace("/bin/sh", "/absent"), SWEEP],
    "no-user": [task(extra='user = "absent"'), SWEEP],
    "bad-template": [task(extra=block("template", source="local/absent", destination="local/out")), SWEEP],
    "prestart-fails": [task(), role("first", "prestart", "false"), SWEEP],
    "prestart-cannot-start": [task(), role("first", "prestart", extra=ABSENT), SWEEP],
    "poststart-and-no-main": [task(extra=ABSENT), role("then", "poststart"), SWEEP],
    "poststart-fails": [task(), role("then", "poststart", "false"), SWEEP],
    "sidecar-fails": [task(), role("side", "prestart", "sleep 2; false", sidecar=True), SWEEP],
    "poststop-fails": [task(script="true"), role("sweep", "poststop", "false"), role("other", "poststop", "sleep 1")],
    "leader-ends": [task(), task("boss", "sleep 1", "leader = true"), SWEEP],
    "stopped-while-it-waits": [task(extra=STUCK), SWEEP],
    "stopped-in-prestart": [task(), role("first", "prestart", "exec sleep 600"), SWEEP],
}


@pytest.mark.parametrize("case", LINEUPS)
def test_the_same_tasks_of_a_group_run(both, own, case):
    web, seen = own(files_at()), []
    for agent in both:
        agent.run(job(case, FAIL_AT_ONCE, *LINEUPS[case], kind="batch").replace("WEB", web.address))
        if case.startswith("stopped"):
            wait_for(lambda: any(event["Type"] in ("Started", "Template") for state in (agent.allocs(case)[0]["TaskStates"] or {}).values()
                                 for event in state["Events"]), "the task to wait", 60)
            agent.delete(f"/v1/job/{case}")
        alloc = ended(agent, case)
        seen.append({name: any(event["Type"] == "Started" for event in state["Events"]) for name, state in alloc["TaskStates"].items()}
                    | {"status": alloc["ClientStatus"]})
    assert seen[0] == seen[1]


ARCHIVES = {"one.tar.gz": tar_gz({"tool-4.2/run": b"1", "tool-4.2/bin/x": b"2", "tool-4.2/bin/deep/y": b"3", "tool-4.2/.hidden": b"4"}),
            "dot.tar.gz": tar_gz({"./tool-4.2/run": b"1"}),
            "two.tar.gz": tar_gz({"a-1/run": b"1", "a-1/only/z": b"3", "b 2/run": b"2"}),
            "beside.tar.gz": tar_gz({"README": b"1", "tool/run": b"2"}),
            "hidden.tar.gz": tar_gz({".meta": b"1", "tool/run": b"2"}),
            "file.tar.gz": tar_gz({"run": b"1"})}
SUBFOLDERS = ["one.tar.gz//*", "one.tar.gz//*/", "one.tar.gz//*/bin", "one.tar.gz//tool-*", "one.tar.gz//*/*/deep", "one.tar.gz//tool-[0-9].[^a]",
              "one.tar.gz//tool-4.2", "one.tar.gz//absent*", "one.tar.gz//*/run", "one.tar.gz//tool-4.2/run", "one.tar.gz//.", "one.tar.gz//",
              "one.tar.gz//./tool-4.2/bin/..", "one.tar.gz//../x", "one.tar.gz//*?archive=tar.gz", "one.tar.gz//[", "one.tar.gz//**", "dot.tar.gz//*", "two.tar.gz//*",
              "two.tar.gz//a*", "two.tar.gz//*/only", "two.tar.gz//b 2", "beside.tar.gz//*", "beside.tar.gz//t*", "hidden.tar.gz//*", "file.tar.gz//*"]
# Nomad makes an empty folder of a file, and finds no folder whose name a URL has to escape.
LISTED = {"one.tar.gz//*/run": ["./got"], "one.tar.gz//tool-4.2/run": ["./got"], "file.tar.gz//*": ["./got"], "two.tar.gz//b 2": ["./got/run"],
          "one.tar.gz//tool-[0-9].[^a]": ["./got/.hidden", "./got/bin/deep/y", "./got/bin/x", "./got/run"]}


def test_an_artifacts_subfolder_gives_the_same_files(both, own):
    web, seen = own(files_at(**ARCHIVES)), []
    for agent in both:
        for number, source in enumerate(SUBFOLDERS):
            artifact = block("artifact", source=f"{web.address}/{source}", destination="local/got")
            script = f"cd local; find . -type f | sort > {DATA}/out"
            agent.run(job(f"part-{number}", FAIL_AT_ONCE, task(script=script, extra=artifact), kind="batch"))
        allocs = [ended(agent, f"part-{number}") for number in range(len(SUBFOLDERS))]
        seen.append({source: read(agent, alloc["ID"], "alloc/data/out").split() if alloc["ClientStatus"] == "complete" else "fails"
                     for source, alloc in zip(SUBFOLDERS, allocs, strict=True)})
    assert seen[1] == seen[0] | LISTED
