"""The differences in a job's life in which Drover is right. Each name is the start of its row in docs/compatibility.md."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from life_cluster import Alloc, View
from life_story import NEW_VERSION, Step, Story


class Difference(NamedTuple):
    story: Story
    step: Step
    round: int
    nomad: View
    drover: View
    refusals: list

    def __str__(self) -> str:
        return "\n  ".join([f"{self.story.name}:", *self.story.told, f"THEN {self.step.name} {self.step.detail} {self.refusals}",
                            f"Nomad:  {self.nomad}", f"Drover: {self.drover}"])

    def only(self, own: View, other: View) -> list[Alloc]:
        """The allocations of `own` that `other` does not have so. Versions and verdicts follow from the rest."""
        def bare(view: View) -> Counter:
            return Counter(alloc._replace(healthy=None, version=0) for alloc in view.allocs)

        return list((bare(own) - bare(other)).elements())

    @property
    def on_nomad(self) -> list[Alloc]:
        return self.only(self.nomad, self.drover)

    @property
    def on_drover(self) -> list[Alloc]:
        return self.only(self.drover, self.nomad)

    def is_all(self, holds: Callable[[Alloc], bool]) -> bool:
        differing = self.on_nomad + self.on_drover
        return bool(differing) and all(map(holds, differing))

    def count(self, group: str) -> int:
        groups = self.story.spec.groups
        return groups[group].count if group in groups else 0

    @property
    def kind(self) -> str:
        return self.story.spec.kind


def is_by_chance(it: Difference) -> bool:
    """A system job's rollout may begin on any node, and a deployment may fail before or after one more attempt."""
    def anywhere(view: View) -> Counter:
        return Counter(alloc._replace(node="", born=alloc.born == it.round) for alloc in view.allocs)

    if it.nomad[:3] != it.drover[:3] or any(it.refusals):
        return False
    has_failed = it.drover.deployment is not None and it.drover.deployment[1] == "failed"
    is_a_race = has_failed and set(it.nomad.allocs) == set(it.drover.allocs) and it.is_all(lambda alloc: alloc.status == "failed")
    return is_a_race or (it.kind == "system" and anywhere(it.nomad) == anywhere(it.drover))


def replaces_the_failed(it: Difference) -> bool:
    return it.is_all(lambda alloc: it.story.seat(alloc) in it.story.failed and alloc.born == it.round) and bool(it.on_drover)


def begins_with_the_failed(it: Difference) -> bool:
    """Nomad spends the rollout's `max_parallel` on one that runs."""
    new = [alloc for alloc in it.on_drover if alloc.born == it.round]
    is_refill = bool(new) and all(it.story.seat(alloc) in it.story.failed for alloc in new)
    return is_refill and it.is_all(lambda alloc: alloc.group in {one.group for one in new})


def drops_the_ailing(it: Difference) -> bool:
    before = it.story.view.running()
    ailing = {seat[0] for seat in it.story.failed} | it.story.unproven
    kept = {alloc.group for alloc in it.on_drover if alloc.status == "running" and alloc.index >= it.count(alloc.group)}
    has_shrunk = {group for group in kept & ailing if any(alloc.group == group and alloc.index >= it.count(group) for alloc in before)}
    return it.kind == "service" and it.is_all(lambda alloc: alloc.group in has_shrunk)


def spares_the_surplus(it: Difference) -> bool:
    spared = {alloc.group for alloc in it.drover.running() if alloc.index >= it.count(alloc.group) and alloc.version != it.drover.version}
    return it.kind == "service" and it.drover.deployment is not None and it.is_all(lambda alloc: alloc.group in spared)


def places_in_vain(it: Difference) -> bool:
    return not it.on_drover and it.is_all(lambda alloc: alloc.born == it.round and alloc.status == "complete")


def skips_the_deployment(it: Difference) -> bool:
    has_had_one = it.drover.deployment is not None or (it.story.spec.update["auto_revert"] and it.drover.version != it.nomad.version)
    return it.kind == "system" and it.nomad.deployment is None and has_had_one and it.step.name in NEW_VERSION


def goes_on_after_a_failure(it: Difference) -> bool:
    has_failed = any(alloc.status == "failed" for alloc in it.nomad.allocs)
    return it.kind == "system" and has_failed and any(alloc.born == it.round for alloc in it.on_nomad)


def updates_one_node(it: Difference) -> bool:
    is_behind = any(alloc.version != it.nomad.version for alloc in it.nomad.running())
    return it.kind.startswith("sys") and (it.kind == "sysbatch" or it.story.spec.update["max_parallel"] == 0) and is_behind


def leaves_a_node_bare(it: Difference) -> bool:
    kept = {alloc.node for alloc in it.on_drover if alloc.status == "running" and alloc.born < it.round} & it.story.ineligible
    return it.kind.startswith("sys") and bool(kept) and not any(alloc.node in kept for alloc in it.nomad.running() if alloc in it.on_nomad)


def collects_the_failure(it: Difference) -> bool:
    ends = [view.deployment and view.deployment[1] for view in (it.nomad, it.drover)]
    return ends == ["collected", "failed"] and it.nomad.allocs == it.drover.allocs


def reverts_to_nothing(it: Difference) -> bool:
    had_none = any(group.count == 0 for spec in it.story.versions.values() for group in spec.groups.values())
    return it.kind == "system" and had_none and it.story.spec.update["auto_revert"] and it.nomad.version != it.drover.version


def keeps_its_indexes(it: Difference) -> bool:
    beyond = {alloc.group for alloc in it.nomad.running() if alloc.index >= it.count(alloc.group)}
    is_in_range = all(alloc.index < it.count(alloc.group) for alloc in it.drover.running() if alloc.group in beyond)
    return is_in_range and it.is_all(lambda alloc: alloc.group in beyond)


def only_nomad_refills(it: Difference, seats: set[tuple]) -> bool:
    return not it.on_drover and it.is_all(lambda alloc: alloc.born == it.round and it.story.seat(alloc) in seats)


def never_succeeds(it: Difference) -> bool:
    is_healthy = all(alloc.healthy for alloc in it.nomad.running())
    return it.nomad.is_deploying() and is_healthy and it.drover.deployment is None and not it.on_nomad + it.on_drover


def only_drover_places(it: Difference) -> bool:
    return not it.on_nomad and it.is_all(lambda alloc: alloc.born == it.round)


def comes_back_as_it_was(it: Difference) -> bool:
    has_failed = it.drover.deployment is not None and it.drover.deployment[1] == "failed"
    is_old = any(alloc.born == it.round and alloc.version != it.drover.version for alloc in it.drover.running())
    return has_failed and is_old and it.is_all(lambda alloc: alloc.born == it.round)


KNOWN: dict[str, Callable[[Difference], bool]] = {
    "A new version leaves a failed allocation": lambda it: it.step.name in NEW_VERSION
    and (replaces_the_failed(it) or begins_with_the_failed(it)),
    "`job eval -force-reschedule` does nothing": lambda it: it.step.name == "evaluate" and "True" in it.step.detail
    and replaces_the_failed(it),
    "A group that shrinks loses its highest indexes": drops_the_ailing,
    "A lower `count` takes effect before": spares_the_surplus,
    "An update may start an allocation and stop it at once": places_in_vain,
    "Stopping a stopped job": lambda it: it.step.name == "stop" and it.story.view.stopped and it.nomad[1:] == it.drover[1:],
    "`alloc stop` leaves a node without its system job": lambda it: it.kind == "system" and it.step.name == "stop_alloc"
    and not it.on_nomad and len(it.on_drover) == 1,
    "An update takes a system job off an ineligible node": leaves_a_node_bare,
    "A system job gets no deployment": skips_the_deployment,
    "A system job's rollout goes on": goes_on_after_a_failure,
    "Without a rolling update, a system job": updates_one_node,
    "A system job that is scaled to zero counts as stable": reverts_to_nothing,
    "Collection removes the failed deployment": collects_the_failure,
    "A sysbatch job that was stopped": lambda it: it.kind == "sysbatch" and it.step.name in NEW_VERSION and only_drover_places(it)
    and all(it.story.seat(alloc) in it.story.cut_off for alloc in it.on_drover),
    "Canaries beyond the `count`": lambda it: only_drover_places(it) and it.is_all(lambda one: one.index >= it.count(one.group))
    and it.story.spec.update.get("canary", 0) > min(it.count(one.group) for one in it.on_drover),
    "A canary that a drain stops": lambda it: it.step.name == "drain" and only_drover_places(it) and it.is_all(lambda one: one.canary),
    "A paused deployment fails": lambda it: it.step.name == "kill" and it.drover.deployment == it.story.view.deployment
    and it.drover.deployment is not None and it.drover.deployment[1] == "paused",
    "A group that shrinks may leave an index": keeps_its_indexes,
    "Once it is collected, an allocation": lambda it: it.story.was_collected and only_nomad_refills(it, it.story.failed | it.story.finished),
    "Batch work that a drain has cut off": lambda it: it.kind.endswith("batch") and it.step.name not in NEW_VERSION
    and only_nomad_refills(it, it.story.cut_off),
    "A deployment may stay `running`": never_succeeds,
    "After a failed deployment, an old allocation": comes_back_as_it_was,
    "An allocation that a new version replaces": lambda it: it.step.name == "kill" and only_drover_places(it)
    and all(it.story.seat(alloc) in it.story.renewed for alloc in it.on_drover),
    "A node that becomes eligible": lambda it: it.kind == "sysbatch" and it.step.name in ("drain", "eligibility") and only_drover_places(it),
}


def name_of(difference: Difference) -> str | None:
    if is_by_chance(difference):
        return "chance"
    if bool(difference.refusals[0]) != bool(difference.refusals[1]):
        return None
    return next((name for name, holds in KNOWN.items() if holds(difference)), None)
