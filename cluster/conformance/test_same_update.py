"""Changes one field of a running job at a time, and compares whether Nomad and Drover would replace its allocation."""

import contextlib

import pytest

from harness import Agent
from node_support import block, shell
from shapes import Nomad

pytestmark = pytest.mark.root
JOB = """job "it" {
  %(job)s
  group "g" {
    %(group)s
    task "main" {
      driver = "raw_exec"
      %(config)s
      %(task)s
    }
  }
}"""
ANYWHERE = [block("meta", a="b"), block("affinity", attribute="${node.datacenter}", value="dc1"),
            block("constraint", attribute="${node.datacenter}", value="dc1"), block("constraint", attribute="${node.datacenter}", value="far")]
OF_JOB_OR_GROUP = [block("spread", attribute="${node.datacenter}"), block("update", max_parallel=2), block("migrate", max_parallel=2),
                   block("reschedule", delay="1m"), block("constraint", distinct_hosts=True)]
OF_GROUP_OR_TASK = [block("restart", attempts=9), block("restart", render_templates=True), 'shutdown_delay = "1s"',
                    block("service", name="web", provider="nomad"), block("service", name="web", provider="nomad", tags=["a"])]
CHANGES = {
    "job": [*ANYWHERE, *OF_JOB_OR_GROUP, "priority = 60", "all_at_once = true", 'datacenters = ["dc1", "dc2"]', 'datacenters = ["dc2"]',
            'node_pool = "all"', 'name = "other"', block("ui", description="words")],
    "group": [*ANYWHERE, *OF_JOB_OR_GROUP, *OF_GROUP_OR_TASK, "count = 2", "count = 0", block("ephemeral_disk", size=400),
              block("ephemeral_disk", sticky=True), block("ephemeral_disk", migrate=True), block("network"), block("network", mode="host"),
              block("network", block('port "a"')), block("network", block('port "b"')), block("network", block('port "a"', to=80)),
              block("network", block('port "a"', static=19998)), block("network", block('port "a"'), block('port "b"')),
              block("network", block('port "b"'), block('port "a"')), block("disconnect", lost_after="1h"),
              block("disconnect", stop_on_client_after="1h"), block("scaling", min=0, max=5),
              block('volume "v"', type="host", source="shelf"), block('volume "v"', type="host", source="shelf", read_only=True),
              block('task "other"', shell("exec sleep 600"), driver="raw_exec")],
    "task": [*ANYWHERE, *OF_GROUP_OR_TASK, block("env", A="b"), block("env"), 'user = "root"', "leader = true", 'kill_timeout = "9s"',
             'kill_signal = "SIGTERM"', block("logs", max_files=3), block("logs", max_file_size=3), block("logs", disabled=True),
             block("resources", cpu=200), block("resources", memory=200), block("resources", memory_max=900), block("resources", cores=1),
             block("resources", secrets=2), block("identity", env=True), block("identity", file=True),
             block("identity", name="other", aud=["a"], ttl="1h"), block("identity", name="other", aud=["a"], ttl="2h"),
             block("template", data="a", destination="local/a"), block("template", data="b", destination="local/a"),
             block("template", data="a", destination="local/a", change_mode="noop"), block('action "look"', command="true")],
}


def hcl(**parts: str) -> str:
    return JOB % ({"job": "", "group": "", "task": "", "config": shell("exec sleep 600")} | parts)


def fate(agent: Agent, job: dict) -> dict:
    counts = agent.put("/v1/job/it/plan", {"Job": job, "Diff": True})["Annotations"]["DesiredTGUpdates"]["g"]
    return {kind: counts[kind] for kind in ("Place", "Stop", "DestructiveUpdate") if counts[kind]}


def kind_of(change: str) -> str:
    return change.split()[0]


def test_the_same_changes_replace_an_allocation(tmp_path):
    volume, compared, differences = block('host_volume "shelf"', path=str(tmp_path)), 0, []
    with contextlib.closing(Nomad(client_hcl=volume)) as nomad, contextlib.closing(Agent(client_hcl=volume)) as drover:
        # Each is added to a plain job. The first of several of a kind also runs, and is changed into the others and removed.
        cases = [({}, [{place: change} for place, changes in CHANGES.items() for change in changes] + [{"config": shell("true")}])]
        for place, start in [("group", block("network", block('port "a"'), block('port "b"'))), ("group", block("network")),
                             ("group", block('volume "v"', type="host", source="shelf")), ("group", OF_GROUP_OR_TASK[3]),
                             ("task", block("template", data="a", destination="local/a")), ("job", ANYWHERE[1]),
                             ("task", block("identity", name="other", aud=["a"], ttl="1h"))]:
            cases.append(({place: start}, [{}] + [{place: change} for change in CHANGES[place] if kind_of(change) == kind_of(start)]))
        for before, changes in cases:
            for agent in (nomad, drover):
                agent.stop_all_jobs()
                agent.run(hcl(**before))
                agent.wait_allocs("it")
            for after in changes:
                compared += 1
                fates = [fate(agent, agent.parse(hcl(**after))) for agent in (nomad, drover)]
                if fates[0] != fates[1]:
                    differences.append(f"{before} to {after}: Nomad {fates[0]}, Drover {fates[1]}")
    print(f"{compared} changes compared")
    assert not differences, "\n".join(differences)
