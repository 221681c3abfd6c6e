"""Runs each scenario on the real Nomad and on the product, in turn, and compares the figures."""

import argparse
import contextlib
import dataclasses
import json
import os
import shutil
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import floor
import processes
import report
import scenario_api
import scenario_failover
import scenario_idle
import scenario_place
import scenario_tasks
from measure import SIZES, Metrics, Size
from side import Side

SCENARIOS: dict[str, Callable[[Side, Size], Metrics]] = {
    "idle": scenario_idle.run,
    "tasks": scenario_tasks.run,
    "place": scenario_place.run,
    "api": scenario_api.run,
    "failover": scenario_failover.run,
}


def need(text: str) -> tuple[str, float]:
    metric, ratio = text.split("=")
    return metric, float(ratio)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--against", type=Path, metavar="PATH_TO_CLUSTER", help="without it, only Nomad runs")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(SCENARIOS), metavar="NAME,...",
                        help=",".join(SCENARIOS))
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--nodes", type=positive, help="overrides the size's number of simulated nodes")
    parser.add_argument("--rounds", type=positive, default=1, help="repeats each scenario and reports medians")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also writes every sample here")
    parser.add_argument("--need", type=need, action="extend", nargs="+", default=[], metavar="NAME.METRIC=RATIO",
                        help="exits 1 when the ratio is lower or was not measured")
    arguments = parser.parse_args()
    if unknown := {*arguments.only, *(metric.split(".")[0] for metric, _ in arguments.need)} - SCENARIOS.keys():
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if skipped := {metric.split(".")[0] for metric, _ in arguments.need} - {*arguments.only}:
        parser.error(f"--need names a scenario that --only leaves out: {', '.join(sorted(skipped))}")
    if arguments.against and not (arguments.against.is_file() and os.access(arguments.against, os.X_OK)):
        parser.error(f"no such program: {arguments.against}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"no such folder: {arguments.json.parent}")
    if arguments.need and not arguments.against:
        parser.error("--need compares two sides, so it needs --against")
    return arguments


def run_once(name: str, side: Side, size: Size, samples: report.Samples) -> str | None:
    """Adds the scenario's figures to `samples`; a wrong answer adds none and returns the reason."""
    started = time.monotonic()
    try:
        with contextlib.closing(side):
            metrics = SCENARIOS[name](side, size)
    except Exception as error:  # noqa: BLE001 - whatever ends one scenario, the others still run
        traceback.print_exc()
        return f"{name} failed on {side.name}: {textwrap.shorten(str(error) or repr(error), 160)}"
    finally:
        processes.end_leftovers()
        print(f"{name} on {side.name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    for metric, value in metrics.items():
        samples.setdefault(f"{name}.{metric}", {}).setdefault(side.name, []).append(value)
    return None


def main() -> int:
    arguments = parse_arguments()
    size = SIZES[arguments.size]
    size = dataclasses.replace(size, nodes=arguments.nodes or size.nodes)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    assert not processes.everyone(), "the race needs a process table of its own"
    floors = floor.measure()
    samples: report.Samples = {}
    failures: list[str] = []
    with tempfile.TemporaryDirectory(prefix="race-") as scratch:
        sides = [Side("nomad", Path(shutil.which("nomad") or "nomad"), Path(scratch))]
        if arguments.against:
            sides.append(Side("product", arguments.against.resolve(), Path(scratch)))
        for name in arguments.only:
            for round_number in range(arguments.rounds):
                for side in reversed(sides) if round_number % 2 else sides:
                    if failure := run_once(name, side, size, samples):
                        failures.append(failure)

    rows = report.compare(samples)
    failures += report.unmet(rows, arguments.need)
    print(size, "\nfloor:", ", ".join(f"{name} {report.show(value)}" for name, value in floors.items()))
    print(report.table(rows))
    if arguments.json:
        result = {"size": dataclasses.asdict(size), "floor": floors, "failures": failures,
                  "metrics": {metric: row._asdict() | {"samples": samples[metric]} for metric, row in rows.items()}}
        arguments.json.write_text(json.dumps(result, indent=2) + "\n")
    print(report.summary(rows, arguments.need, failures))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
