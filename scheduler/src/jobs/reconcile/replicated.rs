//! A group of a service or batch job: as many indexes as its count have one allocation each.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use drover_model::{
    Allocation, ClientStatus, Delay, DesiredStatus, Plan, Stop, StopReason, Trigger,
};
use rustc_hash::FxHashSet;

use super::node_contact::{NodeContact, outlives};
use super::reschedule::{self, Due};
use super::rollout::Rollout;
use super::versions::{Compatible, in_place, takes_less};
use super::{GroupAllocs, GroupChanges, Need, Reconciler, Wanted};

type Alloc<'s> = &'s Arc<Allocation>;

/// A group's allocations, by the index in their names.
#[derive(Default)]
struct AllocsByIndex<'s> {
    /// Those that run, have done their work, have failed, or may not be replaced.
    held: BTreeMap<u32, Alloc<'s>>,
    /// The last to have left each index, which a replacement follows.
    left: BTreeMap<u32, Alloc<'s>>,
    /// The canaries of the deployment under way, which run beside the holders.
    canaries: BTreeMap<u32, Alloc<'s>>,
}

/// What the newest version means for those that hold an index.
#[derive(Default)]
struct Holders<'s> {
    /// The outdated ones that can take it on as they run.
    kept: Vec<Alloc<'s>>,
    /// The outdated ones that cannot.
    replaced: Vec<Alloc<'s>>,
    failed: Vec<Alloc<'s>>,
    /// The indexes of the failed ones that could not have taken it on.
    failed_outdated: Vec<u32>,
    /// How many have it already, or are out of touch.
    settled: u32,
}

impl Reconciler<'_, '_> {
    pub(super) fn reconcile_replicated<'s>(
        &mut self,
        subject: &GroupAllocs<'s, '_>,
        rollout: &mut Rollout<'_>,
        wanted: &mut Wanted<'s>,
    ) -> GroupChanges {
        let &GroupAllocs { spec, position, group, .. } = subject;
        let Wanted { plan, needs, .. } = wanted;
        let mut changes = GroupChanges::default();
        let first_need = needs.len();
        let mut by_index = self.sort_by_index(subject, rollout, plan, &mut changes);
        let is_waiting = rollout.is_waiting();
        let spared = self.shrink(subject, rollout, &mut by_index.held, plan);

        let is_current = |alloc: &Allocation| alloc.spec.index == spec.index;
        let Holders { kept, replaced, failed, failed_outdated, settled } =
            self.sort_out(subject, &by_index, !spared.is_empty(), plan);
        let runs_another = !replaced.is_empty() || !spared.is_empty();
        let canaries = match rollout.group(&group.name) {
            Some(state) if state.awaits_promotion() => state.desired_canaries,
            None if runs_another
                || (!failed_outdated.is_empty() && rollout.is_unproven(subject)) =>
            {
                group.rollout().map_or(0, |update| update.canary)
            }
            _ => 0,
        };
        let deployment_id = rollout.join(
            subject,
            group.count - settled,
            canaries,
            !kept.is_empty() || runs_another,
        );
        let is_open = !rollout.is_held() && canaries == 0;
        let newest = |index: u32| Need { deployment_id, ..Need::new(spec, position, index) };
        // While the newest version is on trial, what is lost comes back as it was.
        let successor = |alloc: Alloc<'s>| Need {
            previous: Some(alloc),
            ..if is_open || is_current(alloc) {
                newest(alloc.index)
            } else {
                Need::new(&alloc.spec, alloc.group_position, alloc.index)
            }
        };

        let canaries_failed = by_index
            .canaries
            .values()
            .copied()
            .filter(|alloc| alloc.status == ClientStatus::Failed);
        for alloc in failed.into_iter().chain(canaries_failed) {
            let need = Need {
                displaces: Some(StopReason::Rescheduled),
                canary: alloc.canary,
                ..successor(alloc)
            };
            match reschedule::due(alloc, group.reschedule.as_ref(), self.now) {
                // A new version is a new chance, and takes nothing down that still works.
                _ if is_open && !is_current(alloc) => {
                    needs.push(Need { displaces: Some(StopReason::Updated), ..need })
                }
                _ if rollout.has_failed_with(alloc) && !alloc.history().replace_now => {}
                Due::Now(record) => needs.push(Need { reschedule: Some(record), ..need }),
                Due::At(time) if alloc.history().replace_after.is_none() => {
                    let delay = Delay {
                        id: alloc.id,
                        until: Some(time),
                        follow_up: self.follow_up(plan, time, Trigger::AllocFailure),
                    };
                    plan.delays.push(delay);
                }
                Due::At(_) | Due::Never => {}
            }
        }
        // A job that has waited for room in vain still starts once there is some.
        let may_grow = is_open || (!runs_another && rollout.has_failed_for_room(&group.name));
        for index in by_index.vacant(subject) {
            match by_index.left.get(&index) {
                _ if self.may_still_run(&group.name, index, plan) => {}
                Some(alloc) => needs.push(successor(alloc)),
                None if may_grow => needs.push(newest(index)),
                None => {}
            }
        }
        let new = needs.len() - first_need;
        changes.place = (new as u32).saturating_sub(changes.migrate);

        if !is_waiting {
            changes.in_place = kept.len() as u32;
            // One more than the slice tells that there is more to do.
            let kept = kept.into_iter().take(self.slice.saturating_add(1));
            plan.updates.extend(kept.map(|alloc| in_place(subject, alloc, deployment_id)));
        }
        if is_open && !replaced.is_empty() {
            // Copies that were never placed may need the room that this update frees, so they must not hold it up.
            let is_fresh = |need: &mut Need<'_>| need.previous.is_none();
            let frees_room = needs[first_need..].iter_mut().any(is_fresh)
                && replaced.iter().any(|alloc| takes_less(group, alloc.group()));
            let fresh =
                Vec::from_iter(needs.extract_if(first_need.., |it| frees_room && is_fresh(it)));
            let room = rollout
                .room(group.rollout(), by_index.held.values().map(|alloc| &***alloc))
                .saturating_sub(new - fresh.len());
            let replace = |alloc: Alloc<'s>| Need {
                displaces: Some(StopReason::Updated),
                ..successor(alloc)
            };
            needs.extend(replaced.into_iter().take(room).map(replace).chain(fresh));
            changes.destructive = (needs.len() - first_need - new) as u32;
        } else if canaries > 0 && !rollout.is_held() {
            // Each takes the index of one that it will replace, as far as there are such.
            let mut indexes = failed_outdated;
            indexes.extend(replaced.iter().map(|alloc| alloc.index));
            indexes.sort_unstable();
            let unheld = (0..).filter(|index| !by_index.held.contains_key(index));
            let indexes = indexes.into_iter().chain(unheld);
            let free = indexes.filter(|index| !by_index.canaries.contains_key(index));
            changes.canary = canaries.saturating_sub(by_index.canaries.len() as u32);
            needs.extend(
                free.take(changes.canary as usize)
                    .map(|index| Need { canary: true, ..newest(index) }),
            );
        }
        changes.ignore = ((by_index.held.len() + by_index.canaries.len() + spared.len()) as u32)
            .saturating_sub(changes.in_place + changes.destructive);
        if is_open && !spared.is_empty() {
            let spared: Rc<[_]> = spared.into();
            needs[first_need..].iter_mut().for_each(|need| need.spared = Some(Rc::clone(&spared)));
        }
        changes
    }

    fn sort_out<'s>(
        &self,
        subject: &GroupAllocs<'s, '_>,
        by_index: &AllocsByIndex<'s>,
        is_shrinking: bool,
        plan: &Plan,
    ) -> Holders<'s> {
        let cut_off: FxHashSet<_> = plan.disconnects.iter().map(|delay| delay.id).collect();
        let mut holders = Holders::default();
        let mut known = Compatible::default();
        for &alloc in by_index.held.values() {
            let is_current = alloc.spec.index == subject.spec.index;
            holders.settled += u32::from(is_current || alloc.status == ClientStatus::Unknown);
            match alloc.status {
                ClientStatus::Failed if alloc.desired == DesiredStatus::Run => {
                    holders.failed.push(alloc);
                    let has_node = self.index.slot(&alloc.node_id).is_some();
                    if !is_current && has_node && !self.updates_in_place(subject, alloc, &mut known)
                    {
                        holders.failed_outdated.push(alloc.index);
                    }
                }
                _ if is_current || cut_off.contains(&alloc.id) => {}
                ClientStatus::Pending | ClientStatus::Running => {
                    let goes_first = is_shrinking && is_unhealthy(alloc);
                    if !goes_first && self.updates_in_place(subject, alloc, &mut known) {
                        holders.kept.push(alloc);
                    } else {
                        holders.replaced.push(alloc);
                    }
                }
                _ => {}
            }
        }
        if is_shrinking {
            holders.replaced.sort_by_key(|alloc| !is_unhealthy(alloc));
        }
        holders
    }

    /// Gives each index one allocation, and stops the others.
    fn sort_by_index<'s>(
        &mut self,
        subject: &GroupAllocs<'s, '_>,
        rollout: &Rollout<'_>,
        plan: &mut Plan,
        changes: &mut GroupChanges,
    ) -> AllocsByIndex<'s> {
        let mut by_index = AllocsByIndex::default();
        let mut returned = Vec::new();
        let mut finished = Vec::new();
        let is_batch = subject.spec.job.kind.is_batch();
        for &alloc in subject.allocs {
            if is_batch && alloc.spec.index == subject.spec.index && alloc.has_finished_its_work() {
                finished.push(alloc);
                continue;
            }
            let history = alloc.history();
            let has_left = if is_batch && history.migrate && alloc.spec.index == subject.spec.index
            {
                // As on Nomad, batch work that a drain's deadline cuts off does not run again.
                plan.stops.extend(self.stop_for_good(alloc, StopReason::Migrated));
                false
            } else if alloc.desired != DesiredStatus::Run {
                plan.stops.extend(self.stop_for_good(alloc, StopReason::Lost));
                if !matches!(
                    history.stop_reason,
                    Some(StopReason::Lost | StopReason::Migrated | StopReason::Preempted(_))
                ) {
                    continue;
                }
                true
            } else if alloc.canary && !rollout.goes_on_with(alloc) {
                plan.stops.extend(self.stop_for_good(alloc, StopReason::NotNeeded));
                continue;
            } else if alloc.status.is_terminal() {
                if history.next.is_some() || (is_batch && alloc.spec.index != subject.spec.index) {
                    continue;
                }
                alloc.status != ClientStatus::Failed
            } else if history.migrate || history.replace_now {
                plan.stops.extend(self.stop_for_good(alloc, StopReason::Migrated));
                changes.migrate += 1;
                true
            } else {
                match self.node_contact(alloc, plan) {
                    NodeContact::Here => false,
                    NodeContact::Lost => true,
                    NodeContact::Away { wants_stand_in } => wants_stand_in,
                    NodeContact::Back => {
                        returned.push(alloc);
                        continue;
                    }
                }
            };
            if has_left {
                if history.next.is_none() && !alloc.canary {
                    by_index.left.insert(alloc.index, alloc);
                }
            } else if let Some(rival) = by_index.of(alloc).insert(alloc.index, alloc) {
                // A promoted canary is younger than the allocation whose index it shares.
                plan.stops.push(Stop::new(rival, StopReason::Updated));
            }
        }
        for original in returned {
            let holder = by_index.of(original).entry(original.index).or_insert(original);
            if holder.id == original.id || outlives(original, holder) {
                let stand_in = std::mem::replace(holder, original);
                plan.stops.extend(
                    (stand_in.id != original.id)
                        .then(|| Stop::new(stand_in, StopReason::Reconnected)),
                );
                plan.reconnects.push(original.id);
            } else {
                plan.stops.push(Stop::new(original, StopReason::Reconnected));
            }
        }
        // A stand-in that still runs may go on, but nothing follows it.
        for alloc in finished {
            let holder = by_index.held.entry(alloc.index).or_insert(alloc);
            if holder.status.is_terminal() {
                *holder = alloc;
            }
        }
        by_index
    }
}

fn is_unhealthy(alloc: &Allocation) -> bool {
    alloc.health.is_some_and(|health| !health.healthy)
}

impl<'s> AllocsByIndex<'s> {
    /// The indexes that are to be filled.
    fn vacant(&self, subject: &GroupAllocs<'_, '_>) -> Vec<u32> {
        let count = subject.group.count;
        let mut taken = self.held.keys().peekable();
        let below: Vec<u32> =
            (0..count).filter(|index| taken.next_if_eq(&index).is_none()).collect();
        if subject.needs_each_index() {
            return below;
        }
        // A replacement keeps an index beyond the count, or it would not wait for its predecessor.
        let beyond = self
            .left
            .range(count..)
            .filter(|(index, alloc)| alloc.is_beyond_count() && !self.held.contains_key(index));
        let mut all: Vec<u32> = beyond.map(|(&index, _)| index).chain(below).collect();
        let wanted = (count as usize).saturating_sub(self.held.len());
        if all.len() > wanted {
            all.sort_by_key(|index| !self.left.contains_key(index));
            all.truncate(wanted);
        }
        all
    }

    fn of(&mut self, alloc: &Allocation) -> &mut BTreeMap<u32, Alloc<'s>> {
        if alloc.canary { &mut self.canaries } else { &mut self.held }
    }
}
