"""Asks Nomad and Drover when each of many cron expressions is next due."""

import contextlib
import os
import random
import re
from datetime import datetime

import pytest

from harness import Agent
from node_support import block, job, task
from shapes import Nomad

SEED, DRAWN = (int(os.environ.get(name, default)) for name, default in (("SEED", 1), ("EXPRESSIONS", 600)))
MONTHS = "january february march april may june july august september october november december".split()
DAYS = "sunday monday tuesday wednesday thursday friday saturday".split()
ZONES = ["UTC", "UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Australia/Lord_Howe"]
WRITTEN = """@yearly|@annually|@monthly|@weekly|@daily|@hourly|@midnight|@reboot|@every 5m|@DAILY|0 0 * * monday|0 0 1 february *|0 0 * * Monday-Friday
0 0 L * *|0 0 LW * *|0 0 15W * *|0 0 1W * *|0 0 31W * *|0 0 * * 5L|0 0 * * friL|0 0 * * fridayL|0 0 * * 1#2|0 0 * * mon#5|0 0 * * tuesday#1|0 0 * * L
0 0 ? * 1|0 0 1 * ?|? ? * * *|0 0 * * 7|0 0 * * 0|0 0 * * 5-7|0 0 * * 6-0|0 0 * * sat-sun|0 0 * * fri-mon|0 22-2 * * *|0 0 * nov-feb *|0 0 30 2 *|0 0 29 2 *
0 0 13 * 5|0 0 */2 * 1|0 0 1-31 * 1|0 0 13 * */2|0 0 13 * 0-6|5/15 * * * *|*/60 * * * *|*/61 * * * *|*/0 * * * *|0 */24 * * *|00 03 01 01 *|0 0 * * 01
60 * * * *|0 24 * * *|0 0 0 * *|0 0 32 * *|0 0 * 0 *|0 0 * 13 *|0 0 * * 8|* * * *|0 0 1 1 * 2099|0 0 1 1 * 2100|0 0 1 1 * 1999|0 0 1 1 * */4|0 0 1 1 * 2090-2095/2
0 0 0 1 1 * * extra|0  3   * * *|0 0 1,,2 * *|0 0 1, * *|0 0 * * mond|0 0 * sept *|0 0 L-2 * *|0 0 1,L * *|0 0 * * +1|0 0 * * 1#6|/5 * * * *|0 0 l * *
30 2 8-14 3 *|30 2 * 3 0#2|30 1 * 11 0#1|30 2 * 3 0L|30 2 * 10 0L""".replace("\n", "|").split("|")
# As docs/compatibility.md has it, Drover refuses the first kind, which Nomad reads as something else, and reads the second as written.
REFUSED = {"0 0 * * fri-mon", "0 22-2 * * *", "0 0 * nov-feb *", "0 0 0 1 1 * * extra"}
AS_WRITTEN = re.compile(r"\* 01$|\b(0|sun|sunday)-(0|sun|sunday)\b", re.IGNORECASE)
SKIPPED_HOUR = ("30 2 * 3 0#2", "America/New_York")


def is_listed(expression: str, zone: str, nomad: str, drover: str) -> bool:
    if drover == "refused":
        return expression in REFUSED
    return (nomad == "refused" and expression in WRITTEN) or bool(AS_WRITTEN.search(expression)) or (expression, zone) == SKIPPED_HOUR


def field(rng: random.Random, low: int, high: int, names: list[str] | None = None) -> str:
    def word(number: int) -> str:
        name = names[(number - low) % len(names)] if names else ""
        return rng.choice([str(number), name, name[:3], name.upper(), name[:3].title()]) or str(number)

    def part() -> str:
        first, last = sorted(rng.randint(low, high) for _ in range(2))
        step = rng.randint(1, min(high - low, 12))
        return rng.choice([word(first), word(first), f"{word(first)}-{word(last)}", f"*/{step}", f"{word(first)}/{step}",
                           f"{word(first)}-{word(last)}/{step}"])

    return ",".join(part() for _ in range(rng.choice([1, 1, 1, 2, 3]))) if rng.random() < 0.6 else "*"


def drawn(rng: random.Random) -> str:
    year = datetime.now().astimezone().year
    fields = [field(rng, 0, 59), field(rng, 0, 23), field(rng, 1, 31), field(rng, 1, 12, MONTHS), field(rng, 0, 6, DAYS)]
    if rng.random() < 0.15:
        fields[2] = rng.choice(["L", "LW", f"{rng.randint(1, 28)}W"])
    elif rng.random() < 0.15:
        fields[4] = f"{rng.randint(0, 6)}{rng.choice(['L', '#1', '#3', '#5'])}"
    if rng.random() < 0.3:
        fields = [field(rng, 0, 59)] * rng.randint(0, 1) + fields + [field(rng, year, year + 9)]
    return " ".join(fields)


def next_launch(agent: Agent, template: dict, expression: str, zone: str) -> str:
    periodic = {"Enabled": True, "SpecType": "cron", "Specs": [expression], "TimeZone": zone}
    reply = agent.request("PUT", "/v1/job/timed/plan", {"Job": template | {"Periodic": periodic}})
    if not reply.ok:
        return "refused"
    launch = reply.json()["NextPeriodicLaunch"]
    return "never" if not launch or launch.startswith("0001") else datetime.fromisoformat(launch).astimezone().isoformat()


@pytest.fixture(scope="module")
def both():
    with contextlib.closing(Nomad(client=False)) as nomad, contextlib.closing(Agent(client=False)) as drover:
        yield nomad, drover


def test_each_expression_is_next_due_at_the_same_moment(both):
    rng, template = random.Random(SEED), both[0].parse(job("timed", task(), kind="batch", extra=block("periodic", crons=["@daily"])))
    cases = [(text, zone) for text in WRITTEN for zone in ("UTC", "America/New_York")]
    cases += [(drawn(rng), rng.choice(ZONES)) for _ in range(DRAWN)]
    unlisted = []
    for expression, zone in cases:
        # A launch can fall between the two questions.
        for _ in range(3):
            nomad, drover = (next_launch(agent, template, expression, zone) for agent in both)
            if nomad == drover or is_listed(expression, zone, nomad, drover):
                break
        else:
            unlisted.append(f"{expression!r} in {zone}: Nomad {nomad}, Drover {drover}")
    print(f"{len(cases)} expressions compared")
    assert not unlisted, "\n".join(unlisted)
