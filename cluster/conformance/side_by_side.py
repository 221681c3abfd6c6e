"""Sets what the product has made of a job against what the real Nomad has made of it, value by value."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness import Agent

ABSENT = "(absent)"


def chance_values(agent: Agent, alloc_id: str) -> dict[str, str]:
    """What differs from one run to the next, each with a name that stands for it."""
    alloc = agent.get(f"/v1/allocation/{alloc_id}")
    resources = alloc["AllocatedResources"]
    ports = list(resources["Shared"]["Ports"] or [])
    for task in resources["Tasks"].values():
        ports += [port for network in task["Networks"] or [] for port in network["DynamicPorts"] or []]
    names = {alloc_id: "ALLOC", alloc_id[:8]: "SHORT-ALLOC", alloc["NodeID"]: "NODE-ID", agent.name: "NODE",
             str(agent.dir): "AGENT-DIR", (alloc.get("NetworkStatus") or {}).get("Address"): "ALLOC-IP"}
    names |= {str(port["Value"]): f"PORT({port['Label']})" for port in ports}
    return {value: name for value, name in names.items() if value}


def flattened(value: Any, names: Mapping[str, str]) -> dict[str, str]:
    """Each value that is not empty, by its path, with `names` in the place of what they stand for."""
    pattern = re.compile("|".join(rf"(?<!\d){re.escape(text)}(?!\d)" for text in sorted(names, key=len, reverse=True)))

    def named(text: object) -> str:
        return pattern.sub(lambda found: names[found[0]], str(text))

    return {named(path): named(leaf) for path, leaf in _leaves(value, "")}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}/{key}")
    elif value:
        yield path, value


def unlisted(nomad: Mapping[str, str], product: Mapping[str, str], listed: list[str]) -> list[str]:
    """The differences, as `PATH: NOMAD'S | THE PRODUCT'S`, that match no expression in `listed`."""
    lines = (f"{path}: {nomad.get(path, ABSENT)} | {product.get(path, ABSENT)}"
             for path in sorted(nomad.keys() | product.keys()) if nomad.get(path) != product.get(path))
    return [line for line in lines if not any(re.search(known, line) for known in listed)]
