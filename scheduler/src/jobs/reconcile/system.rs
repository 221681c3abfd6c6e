//! A group of a system or sysbatch job: each node that suits it has one allocation.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::job::JobType;
use drover_model::{
    Allocation, DesiredStatus, Evaluation, JobVersion, NodeId, Plan, Stop, StopReason, Trigger,
};

use super::node_contact::NodeContact;
use super::rollout::Rollout;
use super::versions::{Compatible, in_place};
use super::{GroupAllocs, GroupChanges, Need, Reconciler, Wanted};
use crate::Ask;
use crate::jobs::index::Slot;
use crate::jobs::policy::GroupRules;

type Alloc<'s> = &'s Arc<Allocation>;

impl Reconciler<'_, '_> {
    /// Whether `spec` is a launch of a periodic or parameterized sysbatch job that has had its turn.
    pub(super) fn is_over(&self, spec: &JobVersion, allocs: &[Alloc<'_>]) -> bool {
        let has_work_left = |eval: &Evaluation| {
            eval.create_index == spec.index
                || eval.trigger == Trigger::Dependency
                || eval.queued.iter().any(|&(_, count)| count > 0)
        };
        spec.job.kind == JobType::SysBatch
            && !spec.job.parent_id.as_str().is_empty()
            && allocs.iter().all(|alloc| alloc.is_terminal())
            && !has_work_left(self.eval)
            && !self.snapshot.open_evals(&self.eval.job).into_iter().any(has_work_left)
    }

    pub(super) fn reconcile_system<'s>(
        &mut self,
        subject: &GroupAllocs<'s, '_>,
        rollout: &mut Rollout<'_>,
        wanted: &mut Wanted<'s>,
    ) -> GroupChanges {
        let &GroupAllocs { spec, position, group, .. } = subject;
        let Wanted { plan, needs, homeless, is_over, .. } = wanted;
        let mut changes = GroupChanges::default();
        let Some(ask) = Ask::new(spec, position, 0, self.context).filter(|_| group.count > 0)
        else {
            plan.stops.extend(
                subject
                    .allocs
                    .iter()
                    .filter_map(|alloc| self.stop_for_good(alloc, StopReason::NotNeeded)),
            );
            return changes;
        };
        let (held, ended) = self.hold_nodes(subject, rollout, plan);
        let censuses = Default::default();
        let rules =
            GroupRules { policy: self.policy, ask: &ask, snapshot: self.snapshot, censuses };
        let suitable = self.rankings.suitable(self.index, &rules);
        let suitable: BTreeMap<NodeId, Slot> =
            suitable.slots().map(|slot| (*self.index.id(slot), slot)).collect();
        if suitable.is_empty() && held.is_empty() {
            homeless.push(position);
        }
        let is_owed = |node| !held.contains_key(node) && (!*is_over || ended.contains_key(node));
        let bare: Vec<(&NodeId, &Slot)> =
            suitable.iter().filter(|(node, _)| is_owed(*node)).collect();

        let mut known = Compatible::default();
        let outdated = held.values().copied().filter(|alloc| {
            alloc.spec.index != spec.index
                && !alloc.is_terminal()
                && alloc.history().disconnected_at.is_none()
        });
        let (kept, mut replaced): (Vec<Alloc<'s>>, Vec<Alloc<'s>>) =
            outdated.partition(|alloc| self.updates_in_place(subject, alloc, &mut known));
        // A node that takes no new allocations is better off with the old one than with none.
        replaced.retain(|alloc| suitable.contains_key(&alloc.node_id));
        let state = rollout.group(&group.name);
        let proven = held.values().filter(|alloc| rollout.goes_on_with(alloc)).count();
        let total = (bare.len() + kept.len() + replaced.len() + proven) as u32;
        // For a system job, `canary` is a percentage of its nodes.
        let share =
            group.rollout().map_or(0, |update| (total * update.canary.min(100)).div_ceil(100));
        let canaries = match state {
            Some(state) if state.awaits_promotion() => state.desired_canaries,
            Some(_) => 0,
            None => share.min(replaced.len() as u32),
        };
        let deployment_id =
            rollout.join(subject, total, canaries, !kept.is_empty() || !replaced.is_empty());
        if deployment_id.is_some() && state.is_some_and(|state| state.desired_total != total) {
            plan.desired_totals.push((group.name.clone(), total));
        }

        if !rollout.is_waiting() {
            let on = |slot: Slot| Need {
                node: Some(slot),
                deployment_id,
                ..Need::new(spec, position, 0)
            };
            changes.place = bare.len() as u32;
            changes.in_place = kept.len() as u32;
            needs.extend(
                bare.iter()
                    .map(|&(node, &slot)| Need { previous: ended.get(node).copied(), ..on(slot) }),
            );
            plan.updates
                .extend(kept.into_iter().map(|alloc| in_place(subject, alloc, deployment_id)));
            let room = match canaries as usize {
                _ if rollout.is_held() => 0,
                0 => rollout.room(group.rollout(), held.values().map(|alloc| &***alloc)),
                canaries => canaries.saturating_sub(
                    held.values()
                        .filter(|alloc| alloc.canary && rollout.goes_on_with(alloc))
                        .count(),
                ),
            };
            for alloc in replaced.into_iter().take(room) {
                let previous = Some(alloc);
                let displaces = Some(StopReason::Updated);
                needs.push(Need {
                    previous,
                    displaces,
                    canary: canaries > 0,
                    ..on(suitable[&alloc.node_id])
                });
                changes.destructive += 1;
            }
        }
        changes.ignore = held.len() as u32 - changes.in_place - changes.destructive;
        changes
    }

    /// The allocation that each node keeps, and the one that has ended on each of the others.
    fn hold_nodes<'s>(
        &mut self,
        subject: &GroupAllocs<'s, '_>,
        rollout: &Rollout<'_>,
        plan: &mut Plan,
    ) -> (BTreeMap<NodeId, Alloc<'s>>, BTreeMap<NodeId, Alloc<'s>>) {
        let mut held = BTreeMap::new();
        let mut ended = BTreeMap::new();
        for &alloc in subject.allocs {
            let history = alloc.history();
            let is_current = alloc.spec.index == subject.spec.index;
            let has_ended_by_itself = alloc.desired == DesiredStatus::Run && alloc.is_terminal();
            let is_cut_off = history.migrate || (history.replace_now && !has_ended_by_itself);
            let is_held = if alloc.has_done_the_work_of(subject.spec) {
                true
            } else if is_current && is_cut_off && alloc.job().kind.is_batch() {
                // What a drain's deadline or an operator cuts off does not run again.
                plan.stops.extend(self.stop_for_good(alloc, StopReason::Migrated));
                true
            } else if alloc.desired != DesiredStatus::Run {
                plan.stops.extend(self.stop_for_good(alloc, StopReason::Lost));
                false
            } else if alloc.status.is_terminal() {
                history.next.is_none() && is_current && !self.gets_another_try(alloc)
            } else if history.migrate || history.replace_now {
                plan.stops.extend(self.stop_for_good(alloc, StopReason::Migrated));
                false
            } else {
                match self.node_contact(alloc, plan) {
                    NodeContact::Lost => false,
                    NodeContact::Away { .. } => true,
                    _ if !rollout.is_waiting() && !self.may_stay(subject, alloc) => {
                        plan.stops.push(Stop::new(alloc, StopReason::NodeUnsuitable));
                        false
                    }
                    node_contact => {
                        plan.reconnects
                            .extend((node_contact == NodeContact::Back).then_some(alloc.id));
                        true
                    }
                }
            };
            if is_held {
                let rival = held.insert(alloc.node_id, alloc);
                plan.stops.extend(
                    rival.and_then(|rival| self.stop_for_good(rival, StopReason::NotNeeded)),
                );
            } else if history.next.is_none() {
                ended.insert(alloc.node_id, alloc);
            }
        }
        (held, ended)
    }

    /// An allocation that has ended is placed again when its node changes or its job is submitted.
    /// Doing so for the failure itself would never stop.
    fn gets_another_try(&self, alloc: &Allocation) -> bool {
        let has_node_changed = self
            .index
            .node_by_id(alloc.node_id)
            .is_some_and(|node| node.modify_index > alloc.modify_index);
        let is_submitted = self.eval.trigger == Trigger::JobRegister
            && self.eval.create_index > alloc.modify_index;
        alloc.history().replace_now
            || (alloc.job().kind == JobType::System && (has_node_changed || is_submitted))
            // Its node has not run it to its end.
            || alloc.status == drover_model::ClientStatus::Lost
    }
}
