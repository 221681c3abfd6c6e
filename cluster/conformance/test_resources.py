"""Devices that a node declares, parts of a device, counted resources, and rules between jobs."""

from collections import Counter

import pytest

from beyond_support import NO_ROLLOUT, asking, only_drover, own_cli, spec, wanted, words
from harness import Agent, wait_for
from node_support import DATA, IDLE, LOOP, block, data, task

pytestmark = only_drover
OFFERS = block('device "nvidia/gpu/T4"', ids=["GPU-a", "GPU-b"], env="CUDA_VISIBLE_DEVICES") + "\ncustom_resources = { licence = 3 }"


@pytest.fixture
def node(own):
    return own(Agent(client_hcl=OFFERS))


def gpu_job(name, script=IDLE, copies=1, extra="", **device):
    return spec(name, NO_ROLLOUT, asking(task(script=script, extra=extra), block('device "gpu"', **device)), count=copies)


def gpus(agent, alloc):
    (given,) = agent.get(f"/v1/allocation/{alloc['ID']}")["AllocatedResources"]["Tasks"]["main"]["Devices"]
    return given["DeviceIDs"]


def test_a_task_is_told_which_declared_devices_are_its_own(node):
    node.run(gpu_job("trainer", f"echo $CUDA_VISIBLE_DEVICES > {DATA}/seen; {IDLE}", count=2))
    (alloc,) = node.wait_allocs("trainer")
    assert sorted(data(node, alloc["ID"], "seen").split(",")) == sorted(gpus(node, alloc)) == ["GPU-a", "GPU-b"]


def test_shares_of_a_device_add_up_to_one_at_most(node):
    node.run(gpu_job("halves", copies=5, share=0.5))
    running = node.wait_allocs("halves", 4)
    assert Counter(gpu for alloc in running for gpu in gpus(node, alloc)) == {"GPU-a": 2, "GPU-b": 2}
    assert len(wanted(node, "halves")) == 4
    assert "gpu" in own_cli(node, "job", "explain", "halves").stdout


def test_shares_fill_one_device_and_leave_the_other_whole(node):
    for name in ("small-1", "small-2", "small-3"):
        node.run(gpu_job(name, share=0.3))
        node.wait_allocs(name)
    node.run(gpu_job("whole"))
    assert gpus(node, node.wait_allocs("whole")[0]) != gpus(node, node.allocs("small-1")[0])


@pytest.mark.parametrize("device", [{"share": 0}, {"share": 1.5}, {"share": 0.5, "count": 2}])
def test_a_senseless_share_is_refused(node, device):
    (node.dir / "odd.hcl").write_text(gpu_job("odd", **device))
    done = own_cli(node, "job", "run", "-detach", "odd.hcl")
    assert done.returncode == 1 and "share" in done.stderr
    (node.dir / "sound.hcl").write_text(gpu_job("sound", share=1))
    assert own_cli(node, "job", "run", "-detach", "sound.hcl").returncode == 0


def test_a_device_is_handed_on_only_once_its_task_has_ended(node, tmp_path):
    diary = tmp_path / "diary"
    slow = f"echo first >> {diary}; trap 'sleep 4; echo ended >> {diary}; exit 0' INT TERM; {LOOP}"
    node.run(gpu_job("first", slow, extra='kill_timeout = "20s"', count=2))
    wait_for(lambda: words(diary), "the first task")
    node.run(gpu_job("second", f"echo second >> {diary}; {IDLE}"))
    node.delete("/v1/job/first")
    wait_for(lambda: len(words(diary)) == 3, "the second task")
    assert words(diary) == ["first", "ended", "second"]


def test_a_counted_resource_runs_out_and_comes_back(node):
    for name in ("solver", "mesher"):
        node.run(spec(name, NO_ROLLOUT, asking(task(), "custom = { licence = 2 }")))
    node.wait_allocs("solver")
    assert "licence" in own_cli(node, "job", "explain", "mesher").stdout and not node.allocs("mesher")
    node.delete("/v1/job/solver")
    node.wait_allocs("mesher")


def test_a_job_that_keeps_away_from_another_is_left_alone_by_it_too(own):
    server = own(Agent())
    own(Agent(server=False, join=server))
    server.run(spec("shy", NO_ROLLOUT, block("job_anti_affinity", job="loud"), task()))
    (shy,) = server.wait_allocs("shy")
    server.run(spec("loud", NO_ROLLOUT, task(), count=4))
    assert shy["NodeID"] not in {alloc["NodeID"] for alloc in server.wait_allocs("loud", 4)}


def test_a_job_that_needs_another_beside_it_waits_for_it(own):
    server = own(Agent())
    for _ in range(2):
        own(Agent(server=False, join=server))
    server.run(spec("reader", NO_ROLLOUT, block("job_affinity", job="cache"), task(), count=3))
    wait_for(lambda: "blocked" in [found["Status"] for found in server.get("/v1/job/reader/evaluations")], "the reader to wait")
    assert not server.allocs("reader") and "cache" in own_cli(server, "job", "explain", "reader").stdout
    server.run(spec("cache", NO_ROLLOUT, task()))
    assert {alloc["NodeID"] for alloc in server.wait_allocs("reader", 3)} == {server.allocs("cache")[0]["NodeID"]}
