"""Dependencies between jobs and between groups, and waiting for them."""

import pytest

from beyond_support import only_drover, own_cli, spec, words
from harness import Agent
from node_support import FAIL_AT_ONCE, block, task

pytestmark = only_drover
NO_RETRY = FAIL_AT_ONCE + "\n" + block("reschedule", attempts=0, unlimited=False)


@pytest.fixture
def node(own):
    return own(Agent())


@pytest.fixture
def diary(tmp_path):
    return tmp_path / "diary"


def batch(name, script, *group, memory=128, **fields):
    return spec(name, NO_RETRY, *group, task(script=script, memory=memory), kind="batch", **fields)


def test_a_job_waits_for_the_one_that_it_depends_on_even_over_a_restart(node, diary, tmp_path):
    node.run(batch("extract", f"until [ -e {tmp_path}/go ]; do sleep 0.2; done; echo extract >> {diary}"))
    node.run(batch("load", f"echo load >> {diary}", top=block("dependency", job="extract")))
    node.wait_allocs("extract")
    node.kill()
    node.start()
    assert not node.allocs("load") and "extract" in own_cli(node, "job", "explain", "load").stdout
    (tmp_path / "go").touch()
    assert own_cli(node, "job", "wait", "load").returncode == 0
    assert words(diary) == ["extract", "load"]


def test_a_failure_ends_what_needs_success_and_starts_what_waits_for_failure(node, diary):
    node.run(batch("risky", "sleep 2; exit 3"))
    node.run(batch("next", f"echo next >> {diary}", top=block("dependency", job="risky")))
    node.run(batch("alarm", f"echo alarm >> {diary}", top=block("dependency", job="risky", status="failed")))
    done = own_cli(node, "job", "wait", "next")
    assert done.returncode == 2 and "risky" in done.stdout + done.stderr
    assert own_cli(node, "job", "wait", "alarm").returncode == 0
    assert words(diary) == ["alarm"]


def test_a_circle_of_dependencies_is_refused_with_its_members(node):
    node.run(batch("hen", "true", top=block("dependency", job="egg")))
    reply = node.request("PUT", "/v1/jobs", {"Job": node.parse(batch("egg", "true", top=block("dependency", job="hen")))})
    assert reply.status_code == 400 and "hen" in reply.text and "egg" in reply.text


def test_groups_of_one_dispatched_job_run_as_a_graph(node, diary):
    def step(name, *after, count=1):
        needs = "\n".join(block("dependency", group=earlier) for earlier in after)
        return f'group "{name}" {{\n count = {count}\n {needs}\n {task(script=f"sleep 0.5; echo {name} >> {diary}")}\n}}'

    steps = "\n".join([step("join", "map"), step("map", "split", count=3), step("split")])
    node.run(f'job "flow" {{\n type = "batch"\n parameterized {{}}\n {steps}\n}}')
    child = node.put("/v1/job/flow/dispatch", {})["DispatchedJobID"]
    assert own_cli(node, "job", "wait", child).returncode == 0
    assert words(diary) == ["split", "map", "map", "map", "join"]
