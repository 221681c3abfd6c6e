"""Builders and probes for the checks of what Drover does and Nomad does not."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import AGENT, Agent
from node_support import block

only_drover = pytest.mark.skipif(AGENT == "nomad", reason="Nomad has no such thing")
NO_ROLLOUT = block("update", max_parallel=0)
ENDED = ("complete", "failed", "lost")
QUICK = {"health_check": "task_states", "min_healthy_time": "1s"}


def spec(name: str, *group: str, count: int = 1, kind: str = "service", top: str = "") -> str:
    """A job of one group, "g"; `group` holds that group's blocks, and `top` the job's."""
    blocks = "\n".join(group)
    return f'job "{name}" {{\n type = "{kind}"\n {top}\n group "g" {{\n count = {count}\n {blocks}\n }}\n}}\n'


def asking(task: str, resources: str) -> str:
    """Adds lines to the `resources` block of a `node_support.task`."""
    return task.replace("resources {", f"resources {{\n{resources}")


def wanted(server: Agent, name: str, **params: str) -> list[dict]:
    return [a for a in server.allocs(name, **params) if a["DesiredStatus"] == "run" and a["ClientStatus"] not in ENDED]


def own_cli(agent: Agent, *arguments: str) -> subprocess.CompletedProcess:
    """The agent's own program as the command line, whatever CLI names."""
    environment = os.environ | {"NOMAD_ADDR": agent.address, "NOMAD_TOKEN": agent.token or ""}
    return subprocess.run([AGENT, *arguments], env=environment, cwd=agent.dir, capture_output=True, text=True, timeout=120)


def words(diary: Path) -> list[str]:
    return diary.read_text().split() if diary.exists() else []
