"""Renders templates on a real agent, many to a file, and keeps the lists of cases."""

import itertools
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Agent

FAILS, WAITS = "fails", "waits"
BETWEEN = "@#@"  # It has no spaces, which a `{{-` would take away.
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
POINTER = re.compile(r"0x[0-9a-f]{10,12}\b")
_numbers = itertools.count()


@dataclass(frozen=True)
class Template:
    text: str
    left: str = "{{"
    right: str = "}}"
    strict: bool = False


@dataclass
class Case:
    """A line of a list, and below it Nomad's result: a JSON string or `fails`. A second one is Drover's, where it differs."""

    line: str
    nomad: str | None = None
    drover: str | None = None

    @property
    def template(self) -> Template:
        return Template(self.line.removeprefix("strict: ").replace("⏎", "\n"), strict=self.line.startswith("strict: "))


def read_cases(path: Path) -> list[Case]:
    cases: list[Case] = []
    for line in path.read_text().split("\n")[:-1]:
        if line.startswith("    Drover: "):
            cases[-1].drover = line.removeprefix("    Drover: ")
        elif line.startswith("    "):
            cases[-1].nomad = line.strip()
        else:
            cases.append(Case(line))
    return cases


def write_cases(path: Path, cases: list[Case]) -> None:
    lines = ([case.line, case.nomad and f"    {case.nomad}", case.drover and f"    Drover: {case.drover}"] for case in cases)
    path.write_text("".join(f"{line}\n" for each in lines for line in each if line is not None))


def _group(name: str, batch: list[Template], env: dict[str, str]) -> dict:
    text = BETWEEN.join(template.text for template in batch)
    block = {"EmbeddedTmpl": text, "DestPath": "local/out", "LeftDelim": batch[0].left, "RightDelim": batch[0].right,
             "ErrMissingKey": batch[0].strict, "ChangeMode": "noop", "Wait": {"Min": 1, "Max": 1}}
    task = {"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/true"}, "Templates": [block], "Env": env,
            "Resources": {"CPU": 1, "MemoryMB": 10}, "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1},
            "Vault": {} if re.search(r"\b(secrets?|pkiCert)\b", text) else None}
    return {"Name": name, "Tasks": [task], "EphemeralDisk": {"SizeMB": 10}, "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}


class Renderer:
    """`supply` is told what a task says is missing, and says whether it has made any of that."""

    def __init__(self, agent: Agent, env: dict[str, str], supply: Callable[[str], bool] = lambda _: False) -> None:
        self.agent, self.env, self.supply = agent, env, supply
        self.causes: dict[Template, str] = {}

    def render(self, together: list[Template], alone: list[Template]) -> dict[Template, str]:
        """Each one's result as a JSON string, or FAILS or WAITS. A batch that gives none is split and tried again."""
        kinds: dict[tuple, list[Template]] = {}
        for template in together:
            kinds.setdefault((template.left, template.right, template.strict), []).append(template)
        batches = [kind[at:at + 30] for kind in kinds.values() for at in range(0, len(kind), 30)]
        batches += [[template] for template in alone]
        results = {}
        while batches:
            now, batches = batches[:40], batches[40:]
            for batch, (parts, cause) in zip(now, self._run(now), strict=True):
                if isinstance(parts, list) and len(parts) == len(batch):
                    results |= {one: json.dumps(part, ensure_ascii=False) for one, part in zip(batch, parts, strict=True)}
                elif len(batch) == 1:
                    results[batch[0]], self.causes[batch[0]] = parts, cause
                else:
                    size = -(-len(batch) // 6)
                    batches += [batch[at:at + size] for at in range(0, len(batch), size)]
        return results

    def _run(self, batches: list[list[Template]]) -> list[tuple[list[str] | str, str]]:
        jobs = [f"render-{next(_numbers)}" for _ in batches]
        outcomes, missing = {}, {}
        for name, batch in zip(jobs, batches, strict=True):
            job = {"ID": name, "Type": "batch", "TaskGroups": [_group("g", batch, self.env)]}
            if not (reply := self.agent.request("PUT", "/v1/jobs", {"Job": job})).ok:
                assert "template" in reply.text, reply.text
                outcomes[name] = FAILS, reply.text
        deadline = time.monotonic() + 180
        while len(outcomes) < len(jobs):
            assert time.monotonic() < deadline, f"no end to {set(jobs) - set(outcomes)}"
            time.sleep(0.3)
            for alloc in self.agent.get("/v1/allocations"):
                if (name := alloc["JobID"]) not in jobs or name in outcomes:
                    continue
                said = [event["DisplayMessage"] for state in (alloc["TaskStates"] or {}).values() for event in state["Events"]]
                if alloc["ClientStatus"] == "complete":
                    outcomes[name] = self._result(alloc).split(BETWEEN), ""
                elif alloc["ClientStatus"] == "failed":
                    assert any("Template" in one or "template" in one for one in said), said
                    outcomes[name] = FAILS, " ".join(one for one in said if "emplate" in one)
                elif said and said[-1].startswith("Missing"):
                    if self.supply(said[-1]) or missing.get(name, ("", 0))[0] != said[-1]:
                        missing[name] = said[-1], time.monotonic()
                    elif time.monotonic() > missing[name][1] + 12:
                        outcomes[name] = WAITS, said[-1]
        for name in jobs:
            self.agent.request("DELETE", f"/v1/job/{name}", purge="true")
        return [outcomes[name] for name in jobs]

    def _result(self, alloc: dict) -> str:
        """Without what differs between any two agents."""
        text = (self.agent.dir / "data/alloc" / alloc["ID"] / "main/local/out").read_bytes().decode(errors="backslashreplace")
        for own, name in [(str(self.agent.dir), "DIR"), (self.agent.name, "NODE"), (alloc["JobID"], "JOB")]:
            text = text.replace(own, name)
        return POINTER.sub("POINTER", UUID.sub("UUID", text)).replace(alloc["ID"][:8], "UUID")
