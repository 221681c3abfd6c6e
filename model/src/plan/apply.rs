//! Making a plan's changes, in whichever store holds the records.

use std::sync::Arc;

use super::{Delay, DeploymentUpdate, InPlaceUpdate, Plan, Stop, StopReason};
use crate::{
    AllocId, Allocation, ClientStatus, Deployment, DeploymentId, DeploymentStatus, DesiredStatus,
    EvalId, Evaluation, JobVersion, Rules, Timestamp,
};

/// The records of one job, in a store that its plan is applied to.
///
/// For each allocation that it adds or changes, the store should call [`Deployment::follow`].
pub trait PlanTarget {
    /// Changes the allocation, if it exists.
    fn change_alloc(&mut self, id: AllocId, change: impl FnOnce(&mut Allocation));

    /// Stores a new allocation.
    fn add_alloc(&mut self, alloc: Allocation);

    /// Changes the deployment, if it exists.
    fn change_deployment(&mut self, id: DeploymentId, change: impl FnOnce(&mut Deployment));

    /// Stores a deployment, in place of any with its id.
    fn add_deployment(&mut self, deployment: Deployment);
}

impl Plan {
    /// Applies the plan to a store, except for evaluations: it returns its own and the follow-ups.
    ///
    /// `spec` is the newest version of its job. The caller has checked that the plan still holds.
    pub fn apply_to(
        self,
        target: &mut impl PlanTarget,
        spec: Option<&Arc<JobVersion>>,
        now: Timestamp,
        rules: Rules,
    ) -> (Evaluation, Vec<Evaluation>) {
        let Self {
            eval,
            job_index: _,
            seen_deployment,
            seen_promotions: _,
            time,
            placements,
            updates,
            stops,
            delays,
            disconnects,
            reconnects,
            desired_totals,
            deployment,
            deployment_updates,
            follow_ups,
            reservation: _,
        } = self;
        for DeploymentUpdate { id, status, description } in deployment_updates {
            target.change_deployment(id, |held| held.set_status(status, &description));
        }
        if let Some(mut deployment) = deployment {
            if rules >= Rules::V0_2 && deployment.status == DeploymentStatus::Running {
                deployment.extend_deadlines(now, rules);
            }
            target.add_deployment(deployment);
        }
        for stop in stops {
            target.change_alloc(stop.id, |alloc| stop.apply(alloc));
        }
        for (update, spec) in updates.iter().zip(spec.into_iter().cycle()) {
            target.change_alloc(update.id, |alloc| {
                let cores = alloc.cores.clone();
                let former = alloc.group().on_disconnect();
                update.apply(alloc, spec, eval.id);
                if rules >= Rules::V0_2 {
                    alloc.remember_disconnect(former);
                } else {
                    // The 0.1 rules leave the cores in their order, even if the tasks move.
                    alloc.cores = cores;
                }
            });
        }
        for delay in delays {
            target.change_alloc(delay.id, |alloc| delay.apply(alloc));
        }
        for delay in disconnects {
            target.change_alloc(delay.id, |alloc| delay.apply_disconnect(alloc, time));
        }
        for id in reconnects {
            target.change_alloc(id, Allocation::reconnect);
        }
        for ((group, total), (id, _)) in desired_totals.iter().zip(seen_deployment.iter().cycle()) {
            target.change_deployment(*id, |held| {
                held.group_mut(group).into_iter().for_each(|it| it.desired_total = *total);
            });
        }
        for alloc in placements {
            if let Some(previous) = alloc.history().previous {
                target.change_alloc(previous, |it| it.history_mut().next = Some(alloc.id));
            }
            target.add_alloc(alloc);
        }
        (eval, follow_ups)
    }
}

impl InPlaceUpdate {
    /// Makes this change to `alloc`, for the version `spec` and the evaluation `eval_id`.
    pub fn apply(&self, alloc: &mut Allocation, spec: &Arc<JobVersion>, eval_id: EvalId) {
        if let Some(group) = spec.job.groups.get(self.group_position as usize) {
            alloc.reorder_cores(group);
        }
        alloc.spec = Arc::clone(spec);
        alloc.group_position = self.group_position;
        alloc.eval_id = eval_id;
        if self.deployment_id.is_some() && alloc.deployment_id != self.deployment_id {
            alloc.deployment_id = self.deployment_id;
            alloc.health = None;
            alloc.canary = false;
        }
    }
}

impl Stop {
    /// Makes this change to `alloc`.
    pub fn apply(&self, alloc: &mut Allocation) {
        alloc.desired = match self.reason {
            StopReason::Preempted(_) => DesiredStatus::Evict,
            _ => DesiredStatus::Stop,
        };
        alloc.history_mut().stop_reason = Some(self.reason);
        // A node that is down cannot say so itself.
        if self.reason == StopReason::Lost && !alloc.status.is_terminal() {
            alloc.status = ClientStatus::Lost;
        }
    }
}

impl Delay {
    /// Makes `alloc` wait for its replacement.
    pub fn apply(&self, alloc: &mut Allocation) {
        let history = alloc.history_mut();
        history.follow_up = Some(self.follow_up);
        history.replace_after = self.until;
    }

    /// Makes `alloc` count as unknown from `now`, unless it has ended.
    pub fn apply_disconnect(&self, alloc: &mut Allocation, now: Timestamp) {
        if !alloc.status.is_terminal() {
            alloc.status = ClientStatus::Unknown;
            let history = alloc.history_mut();
            history.follow_up = self.until.map(|_| self.follow_up);
            history.disconnected_at = Some(now);
        }
    }
}

impl<J> Allocation<J> {
    /// Clears the record that its node was disconnected, and its link to a replacement.
    pub fn reconnect(&mut self) {
        let history = self.history_mut();
        history.disconnected_at = None;
        history.follow_up = None;
        history.next = None;
    }
}
