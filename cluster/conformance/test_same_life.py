"""Takes the same seeded steps on Nomad and on Drover, and compares which allocations stay, go and are replaced.

LANES jobs live side by side for ROUNDS rounds. In a round each job takes a step of its own, or something happens to the
cluster. A job in which the two differ is purged, and another takes its lane. SEED picks other sequences.
"""

import contextlib
import itertools
import os
import random
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import Agent
from life_cluster import PAIR, Cluster, View
from life_known import KNOWN, Difference, name_of
from life_story import Step, Story
from shapes import Nomad

pytestmark = pytest.mark.root
SEED, LANES, ROUNDS = (int(os.environ.get(name, default)) for name, default in (("SEED", 1), ("LANES", 12), ("ROUNDS", 10)))
# Nomad gathers reports and verdicts for up to a second before it acts on them.
QUIET, PATIENCE, TIME_LIMIT = 1.5, 5, 60


def settle(clusters: list[Cluster], names: list[str]) -> tuple[list[dict[str, View]], set[str]]:
    """The views once nothing changes any more, and the jobs that Nomad never got through. Views that differ get longer."""
    began, last, since = time.monotonic(), None, 0.0
    while True:
        looks = [cluster.look() for cluster in clusters]
        views, now = [{name: found.get(name, View()) for name in names} for found, _ in looks], time.monotonic()
        if views != last or any(busy.intersection(names) for _, busy in looks):
            last, since = views, now
        if now - since > (QUIET if views[0] == views[1] else PATIENCE) or now - began > TIME_LIMIT:
            return views, looks[0][1]
        time.sleep(0.4)


def cluster_step(rng: random.Random, pair: list[str]) -> Step:
    """`pair` has the eligible node first, and is turned round if the step changes that."""
    name, (old, new) = rng.choice(["drain", "drain", "eligibility", "gc"]), pair
    if name == "gc":
        return Step(name, "", lambda cluster: cluster.server.request("PUT", "/v1/system/gc"))
    pair.reverse()

    def take(cluster: Cluster) -> None:
        cluster.set_eligible(old, False)
        cluster.set_eligible(new, True)
        if name == "drain":
            time.sleep(1)
            cluster.server.put(f"/v1/node/{cluster.nodes[old]}/drain", {"DrainSpec": {"Deadline": 4 * 10**9}})

    return Step(name, f"from {old} to {new}", take)


def test_each_known_difference_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/compatibility.md").read_text()
    assert [name for name in KNOWN if f"| {name}" not in manual] == []


@pytest.mark.timeout(120 + ROUNDS * TIME_LIMIT)
def test_the_same_allocations_stay_go_and_are_replaced():
    with contextlib.ExitStack() as stack:
        clusters = [Cluster(Nomad, stack), Cluster(Agent, stack)]
        rng, pair, names = random.Random(SEED), list(PAIR), (f"job-{SEED}-{number}" for number in itertools.count())
        stories = [Story(next(names)) for _ in range(LANES)]
        steps_taken, listed, unlisted = Counter(), Counter(), []
        for number in range(ROUNDS):
            for cluster in clusters:
                cluster.round = number
            if number % 5 == 4:
                steps = [cluster_step(rng, pair)] * LANES
                replies = [[steps[0].take(cluster) for cluster in clusters]] * LANES
            else:
                steps = [story.next_step() for story in stories]
                replies = [[step.take(cluster) for cluster in clusters] for step in steps]
            (nomad, drover), stuck = settle(clusters, [story.name for story in stories])
            for lane, (story, step) in enumerate(zip(stories, steps, strict=True)):
                steps_taken[step.name] += 1
                story.ineligible = {pair[1]}
                refusals = [None if reply is None or reply.ok else reply.text[:200] for reply in replies[lane]]
                if nomad[story.name] == drover[story.name] and bool(refusals[0]) == bool(refusals[1]):
                    story.saw(step, nomad[story.name])
                    continue
                difference = Difference(story, step, number, nomad[story.name], drover[story.name], refusals)
                if name := "Nomad does not settle" if story.name in stuck else name_of(difference):
                    listed[name] += 1
                else:
                    unlisted.append(difference)
                    print(difference, flush=True)
                for cluster in clusters:
                    story.purge().take(cluster)
                stories[lane] = Story(next(names))
        print(f"{steps_taken.total()} steps compared: {dict(steps_taken)}\nlisted differences: {dict(listed)}")
        assert not unlisted, f"{len(unlisted)} differences are not listed; they are printed above"
