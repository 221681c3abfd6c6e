//! Which allocations a group gives up when it has more than its count, and when.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{Allocation, ClientStatus, Plan, Stop, StopReason};

use super::rollout::Rollout;
use super::versions::Compatible;
use super::{GroupAllocs, Reconciler};

type Alloc<'s> = &'s Arc<Allocation>;

/// How little is lost by stopping an allocation. The last goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Sound,
    /// An earlier version has left it behind before it ran, or before it was judged.
    Unproven,
    Unhealthy,
    Failed,
}

impl GroupAllocs<'_, '_> {
    /// Whether no allocation can stand for one of another index. Batch work is shared out by index,
    /// and so are `per_alloc` volumes.
    pub(super) fn needs_each_index(&self) -> bool {
        self.spec.job.kind.is_batch() || self.group.volumes.values().any(|volume| volume.per_alloc)
    }

    fn condition(&self, alloc: &Allocation) -> Condition {
        let is_outdated = alloc.spec.index != self.spec.index;
        match (alloc.status, alloc.health) {
            (ClientStatus::Unknown, _) => Condition::Sound,
            (status, _) if status.is_terminal() => Condition::Failed,
            (_, Some(health)) if !health.healthy => Condition::Unhealthy,
            (ClientStatus::Pending, _) if is_outdated => Condition::Unproven,
            (_, None) if is_outdated && alloc.deployment_id.is_some() => Condition::Unproven,
            _ => Condition::Sound,
        }
    }

    /// The indexes in `held` that are one too many, those that matter least first.
    fn surplus(&self, held: &BTreeMap<u32, Alloc<'_>>, by_condition: bool) -> Vec<u32> {
        let count = self.group.count;
        if self.needs_each_index() {
            return held.range(count..).rev().map(|(&index, _)| index).collect();
        }
        let excess = held.len().saturating_sub(count as usize);
        if excess == 0 || !by_condition {
            return held.keys().rev().take(excess).copied().collect();
        }
        let mut all: Vec<_> =
            held.iter().map(|(&index, alloc)| (self.condition(alloc), index)).collect();
        all.sort_unstable();
        all.into_iter().rev().take(excess).map(|(_, index)| index).collect()
    }
}

impl Reconciler<'_, '_> {
    /// Takes from `held` what exceeds the group's count. It returns those that run on all the same,
    /// since the version that has no need of them has yet to prove itself; the others stop.
    pub(super) fn shrink<'s>(
        &self,
        subject: &GroupAllocs<'s, '_>,
        rollout: &Rollout<'_>,
        held: &mut BTreeMap<u32, Alloc<'s>>,
        plan: &mut Plan,
    ) -> Vec<Alloc<'s>> {
        let count = subject.group.count;
        let mut known = Compatible::default();
        let is_unproven = count > 0 && rollout.is_unproven(subject);
        let mut is_spared = |alloc: &Allocation| {
            is_unproven
                && subject.condition(alloc) < Condition::Unhealthy
                && alloc.spec.index != subject.spec.index
                && !self.updates_in_place(subject, alloc, &mut known)
        };
        // One that had failed when its group shrank does not come back under its index.
        let is_left_over =
            |_: &u32, alloc: &mut Alloc<'s>| alloc.status.is_terminal() && !alloc.is_beyond_count();
        let mut going: Vec<_> = held.extract_if(count.., is_left_over).map(|(_, it)| it).collect();

        // While some are spared, the rollout itself deals with what ails the others.
        let mut surplus = subject.surplus(held, false);
        let spares = surplus.iter().any(|index| is_spared(held[index]));
        if !spares {
            surplus = subject.surplus(held, true);
        }
        going.extend(surplus.iter().filter_map(|index| held.remove(index)));
        if rollout.is_waiting() {
            return Vec::new();
        }
        let (spared, going): (Vec<_>, Vec<_>) =
            going.into_iter().partition(|it| spares && is_spared(it));
        plan.stops.extend(going.into_iter().filter_map(|alloc| {
            // Unless it is told to stop, a failed one would claim its index again.
            if alloc.status == ClientStatus::Failed && !subject.needs_each_index() {
                return Some(Stop::new(alloc, StopReason::NotNeeded));
            }
            self.stop_for_good(alloc, StopReason::NotNeeded)
        }));
        spared
    }
}
