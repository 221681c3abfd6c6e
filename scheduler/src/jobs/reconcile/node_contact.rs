//! What the state of its node means for an allocation that should be running.

use drover_model::job::Reconcile;
use drover_model::{
    Allocation, ClientStatus, Delay, EvalId, NodeStatus, Plan, Stop, StopReason, Trigger,
};

use super::Reconciler;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeContact {
    Here,
    /// It has been given up.
    Lost,
    /// Its node is out of touch and may come back.
    Away {
        wants_stand_in: bool,
    },
    /// Its node has come back and says that it runs.
    Back,
}

impl Reconciler<'_, '_> {
    /// Also notes in `plan` that the allocation is lost, or has just fallen out of touch.
    pub(super) fn node_contact(&mut self, alloc: &Allocation, plan: &mut Plan) -> NodeContact {
        let is_in_touch =
            !matches!(self.node_status(alloc), NodeStatus::Down | NodeStatus::Disconnected);
        let is_unknown = alloc.status == ClientStatus::Unknown;
        let since = alloc.history().disconnected_at;
        if is_in_touch && !is_unknown {
            return if since.is_some() { NodeContact::Back } else { NodeContact::Here };
        }
        let policy = alloc.on_disconnect();
        let until = since.filter(|_| is_unknown).unwrap_or(self.now) + policy.lost_after;
        let is_purged = self.index.node_by_id(alloc.node_id).is_none();
        let is_given_up = is_purged
            || (policy.replace && (until <= self.now || alloc.status == ClientStatus::Pending));
        if is_given_up {
            plan.stops.push(Stop::new(alloc, StopReason::Lost));
            return NodeContact::Lost;
        }
        if !is_unknown {
            let mut delay =
                Delay { id: alloc.id, until: policy.replace.then_some(until), ..Delay::default() };
            delay.follow_up = delay
                .until
                .map_or(EvalId::default(), |time| self.follow_up(plan, time, Trigger::NodeUpdate));
            plan.disconnects.push(delay);
        }
        NodeContact::Away { wants_stand_in: policy.replace }
    }
}

/// Whether an allocation whose node has come back goes on, and not the one that stood in for it.
pub(super) fn outlives(original: &Allocation, stand_in: &Allocation) -> bool {
    if stand_in.status == ClientStatus::Unknown || stand_in.status.is_terminal() {
        return true;
    } else if stand_in.spec.index > original.spec.index {
        return false;
    }
    let started = |alloc: &Allocation| alloc.tasks.iter().filter_map(|task| task.started_at).max();
    match original.group().on_disconnect().reconcile {
        Reconcile::KeepOriginal => true,
        Reconcile::KeepReplacement => false,
        Reconcile::LongestRunning => {
            started(stand_in).is_none() || started(original) <= started(stand_in)
        }
        Reconcile::BestScore => {
            stand_in.status != ClientStatus::Running
                || original.scores.total >= stand_in.scores.total
        }
    }
}
