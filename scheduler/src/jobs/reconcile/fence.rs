//! Allocations on nodes that are out of touch, whose jobs do not let them be replaced yet.

use drover_model::{
    AllocId, Allocation, ClientStatus, Delay, FenceWait, JobVersion, NodeStatus, Period, Plan,
    Timestamp, Trigger,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reconciler;

/// How often a job is looked at while a node that has come back stops what was given up for lost.
const LOOK_AGAIN: Period = Period::from_secs(2);

/// The allocations of a job that may still run where nobody can see it.
#[derive(Default)]
pub(crate) struct Fenced {
    /// Those that are to stop. They are not given up for lost, so whatever follows them in
    /// their slots goes on waiting for their end.
    pub(super) stopping: FxHashSet<AllocId>,
    /// The others, by group and index. Nothing is placed in their slots.
    slots: FxHashMap<(String, u32), Fence>,
}

#[derive(Clone, Copy)]
struct Fence {
    alloc: AllocId,
    /// When to look again.
    until: Timestamp,
    /// Whether an evaluation is due then already.
    has_follow_up: bool,
}

/// Whether `alloc` may be running, and its job sets terms for replacing it on a lost node.
pub(super) fn is_guarded(alloc: &Allocation) -> bool {
    let policy = alloc.on_disconnect();
    (policy.stop_on_client_after.is_some() || !policy.replace)
        && !alloc.has_ended_on_node()
        && !alloc.job().kind.is_system()
}

/// Whether a drain is about to have `alloc` stopped and replaced.
fn is_drained(alloc: &Allocation) -> bool {
    alloc.history().migrate && !alloc.is_terminal() && !alloc.job().kind.is_batch()
}

impl Reconciler<'_, '_> {
    /// Finds the fenced among the `guarded` allocations. `all` are those of the whole job, and
    /// `spec` is what it wants to run.
    pub(super) fn find_fenced<'s>(
        &mut self,
        guarded: &[&Allocation],
        all: impl Iterator<Item = &'s Allocation> + Clone,
        spec: Option<&JobVersion>,
        plan: &mut Plan,
    ) {
        for &alloc in guarded {
            let node = self.index.node_by_id(alloc.node_id).map(|node| &**node);
            let due = alloc.history().replace_after.filter(|&due| due > self.now);
            let until = match alloc.fence_wait(node, self.now) {
                FenceWait::Until(until) => Some(until),
                FenceWait::UntilReported => due.or(Some(self.now + LOOK_AGAIN)),
                FenceWait::Over => None,
            };
            if let Some(until) = until {
                let has_follow_up = due == Some(until);
                let fence = Fence { alloc: alloc.id, until, has_follow_up };
                if alloc.is_stopping() {
                    self.fenced.stopping.insert(alloc.id);
                    self.look_again(fence, plan);
                } else {
                    let slot = (alloc.group().name.clone(), alloc.index);
                    let longest = self.fenced.slots.entry(slot).or_insert(fence);
                    *longest = std::cmp::max_by_key(*longest, fence, |fence| fence.until);
                }
                continue;
            }
            // With `replace = false` only an operator gives it up, by `alloc stop`.
            let is_silent = node.is_some_and(|node| {
                matches!(node.status, NodeStatus::Down | NodeStatus::Disconnected)
            });
            let is_leaving = alloc.is_stopping() || is_drained(alloc);
            let is_kept = is_silent
                && is_leaving
                && !alloc.on_disconnect().replace
                && !alloc.history().replace_now;
            let group = spec.and_then(|spec| spec.job.group(&alloc.group().name));
            let is_wanted = !alloc.canary && group.is_some_and(|group| alloc.index < group.count);
            let waits = |other: &Allocation| !other.is_terminal() && other.shares_slot(alloc);
            if is_kept && (is_wanted || all.clone().any(waits)) {
                self.fenced.stopping.insert(alloc.id);
                if alloc.status != ClientStatus::Unknown {
                    let delay = Delay { id: alloc.id, ..Delay::default() };
                    plan.disconnects.push(delay);
                }
            }
        }
    }

    /// Whether a lost node may have yet to stop this copy of `group` by `stop_on_client_after`.
    /// If so, `plan` has the job looked at again once that time is over.
    pub(super) fn may_still_run(&mut self, group: &str, index: u32, plan: &mut Plan) -> bool {
        if self.fenced.slots.is_empty() {
            return false;
        }
        let fence = self.fenced.slots.get(&(group.to_owned(), index)).copied();
        fence.inspect(|&fence| self.look_again(fence, plan)).is_some()
    }

    fn look_again(&mut self, fence: Fence, plan: &mut Plan) {
        if !fence.has_follow_up {
            let delay = Delay {
                id: fence.alloc,
                until: Some(fence.until),
                follow_up: self.follow_up(plan, fence.until, Trigger::NodeUpdate),
            };
            plan.delays.push(delay);
        }
    }
}
