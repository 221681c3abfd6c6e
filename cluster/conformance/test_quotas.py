"""Quotas, which Nomad has only in its Enterprise edition."""

import pytest

from beyond_support import NO_ROLLOUT, only_drover, own_cli, spec, wanted
from harness import Agent
from node_support import task

pytestmark = only_drover


@pytest.fixture
def node(own):
    return own(Agent())


def test_a_quota_bounds_its_namespace_until_it_is_raised(node):
    def allow(memory):
        node.put("/v1/quota/small", {"Name": "small", "Limits": [{"Region": "global", "RegionLimit": {"MemoryMB": memory}}]})

    allow(2500)
    node.put("/v1/namespace/lab", {"Name": "lab", "Quota": "small"})
    node.run(spec("greedy", NO_ROLLOUT, task(memory=1000), count=4, top='namespace = "lab"'))
    node.wait_allocs("greedy", 2, namespace="lab")
    assert len(wanted(node, "greedy", namespace="lab")) == 2
    assert "small" in own_cli(node, "job", "explain", "-namespace", "lab", "greedy").stdout
    assert [used["RegionLimit"]["MemoryMB"] for used in node.get("/v1/quota/usage/small")["Used"].values()] == [2000]
    allow(4000)
    node.wait_allocs("greedy", 4, namespace="lab")
