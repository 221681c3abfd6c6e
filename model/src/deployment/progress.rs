//! How a deployment's record changes.

use std::sync::Arc;

use super::{Deployment, DeploymentStatus, GroupRollout};
use crate::{
    AllocId, Allocation, DependencyPhase, DependencyState, DeploymentUpdate, Rules, Timestamp,
};

const RUNNING: &str = "Deployment is running";
const NEEDS_PROMOTION: &str = "Deployment is running but requires manual promotion";

fn health_of(alloc: &Allocation) -> Option<bool> {
    alloc.health.map(|health| health.healthy)
}

fn is_lost_canary(before: &Allocation, alloc: &Allocation) -> bool {
    alloc.canary && health_of(before) == Some(true) && !before.is_terminal() && alloc.is_terminal()
}

impl Deployment {
    /// Gives it this status and description, unless it has ended.
    pub fn set_status(&mut self, status: DeploymentStatus, description: &str) {
        if self.status.is_active() {
            self.status = status;
            description.clone_into(&mut self.description);
        }
    }

    /// The update that cancels it: because its job is stopped or, if not, has a newer version.
    pub fn cancellation(&self, is_stopped: bool) -> DeploymentUpdate {
        let description = match is_stopped {
            true => "Cancelled because job is stopped",
            false => "Cancelled due to newer version of job",
        };
        let status = DeploymentStatus::Cancelled;
        DeploymentUpdate { id: self.id, status, description: description.into() }
    }

    /// Sets a new deployment's groups. It runs at once, unless it is part of a multiregion rollout.
    pub fn begin(&mut self, groups: Vec<GroupRollout>, waits_for_regions: bool) {
        self.groups = groups;
        let mut canaries = self.groups.iter().filter(|group| group.desired_canaries > 0).peekable();
        if waits_for_regions {
            let description = "Deployment is pending, waiting for peer region";
            self.set_status(DeploymentStatus::Pending, description);
        } else if canaries.peek().is_none() {
            self.set_status(DeploymentStatus::Running, RUNNING);
        } else if canaries.all(|group| group.auto_promote) {
            let description = "Deployment is running pending automatic promotion";
            self.set_status(DeploymentStatus::Running, description);
        } else {
            self.set_status(DeploymentStatus::Running, NEEDS_PROMOTION);
        }
    }

    /// Starts a deployment that was waiting for its region's turn.
    pub fn start(&mut self, now: Timestamp, rules: Rules) {
        let is_manual = self.groups.iter().any(|it| it.awaits_promotion() && !it.auto_promote);
        let description = if is_manual { NEEDS_PROMOTION } else { RUNNING };
        self.set_status(DeploymentStatus::Running, description);
        self.extend_deadlines(now, rules);
    }

    /// Resumes a paused deployment.
    pub fn resume(&mut self, now: Timestamp, rules: Rules) {
        self.set_status(DeploymentStatus::Running, RUNNING);
        self.extend_deadlines(now, rules);
    }

    /// Marks the groups for which `is_chosen` holds as promoted.
    pub fn promote(&mut self, is_chosen: impl Fn(&str) -> bool, now: Timestamp, rules: Rules) {
        for rollout in &mut self.groups {
            rollout.promoted |= rollout.desired_canaries > 0 && is_chosen(&rollout.group);
        }
        if self.status == DeploymentStatus::Running
            && !self.groups.iter().any(GroupRollout::awaits_promotion)
        {
            self.description = RUNNING.to_owned();
        }
        self.extend_deadlines(now, rules);
    }

    pub(crate) fn extend_deadlines(&mut self, now: Timestamp, rules: Rules) {
        for rollout in &mut self.groups {
            if rules >= Rules::V0_2 || rollout.require_progress_by.is_some() {
                rollout.begin_deadline(now);
            }
        }
    }

    /// Notes which groups its job's `dependencies` hold. One that is let go gets its whole deadline.
    pub fn follow_dependencies(&mut self, dependencies: &[DependencyState], now: Timestamp) {
        for rollout in &mut self.groups {
            let holder = dependencies.iter().find(|it| it.holds(&rollout.group));
            let failed = holder.filter(|it| it.phase == DependencyPhase::Failed);
            rollout.dependency_failure = failed.map(|it| it.cause.clone()).unwrap_or_default();
            let was_held = std::mem::replace(&mut rollout.is_held, holder.is_some());
            if rollout.is_held {
                rollout.require_progress_by = None;
            } else if was_held {
                rollout.begin_deadline(now);
            }
        }
    }

    /// Whether [`Self::follow`] could do anything for this change. Most reports change no count.
    pub fn is_affected(before: Option<&Allocation>, alloc: &Allocation) -> bool {
        before.is_none_or(|before| {
            before.deployment_id != alloc.deployment_id
                || health_of(before) != health_of(alloc)
                || (before.is_waiting() && !alloc.is_waiting())
                || is_lost_canary(before, alloc)
        })
    }

    /// Updates its counts and deadlines for one of its allocations that is new or has changed.
    pub fn follow(
        &mut self,
        before: Option<&Allocation>,
        alloc: &Allocation,
        now: Timestamp,
        rules: Rules,
    ) {
        let is_own = self.status.is_active() && alloc.deployment_id == Some(self.id);
        let Some(rollout) = self.group_mut(&alloc.group().name).filter(|_| is_own) else { return };
        let has_waited = before.is_some_and(Allocation::is_waiting) && !alloc.is_waiting();
        let counted = before.filter(|before| before.deployment_id == alloc.deployment_id);
        let was = counted.and_then(health_of);
        let is = health_of(alloc);
        if counted.is_none() {
            rollout.placed += 1;
            rollout.canaries.extend(alloc.canary.then_some(alloc.id));
        }
        if counted.is_none() || was != is {
            let counts = [(&mut rollout.healthy, true), (&mut rollout.unhealthy, false)];
            for (count, healthy) in counts {
                *count = (*count + u32::from(is == Some(healthy)))
                    .saturating_sub((was == Some(healthy)).into());
            }
            // The first allocation's wait for capacity does not count against the deadline.
            let is_first = rules >= Rules::V0_2 && counted.is_none() && rollout.placed == 1;
            if is == Some(true) || is_first || rollout.require_progress_by.is_none() {
                rollout.begin_deadline(now);
            }
        }
        // Nor does the time that an allocation waited for another to end.
        if rules >= Rules::V0_2 && has_waited && rollout.require_progress_by.is_some() {
            rollout.begin_deadline(now);
        }
        // No deadline has run while a healthy canary waited for its promotion.
        if rules >= Rules::V0_2 && counted.is_some_and(|before| is_lost_canary(before, alloc)) {
            rollout.begin_deadline(now);
        }
    }
}

impl GroupRollout {
    /// How many of its canaries run and are healthy. `find` gives the allocation with an id.
    pub fn healthy_canaries<'a>(
        &self,
        find: impl Fn(AllocId) -> Option<&'a Arc<Allocation>>,
    ) -> u32 {
        let canaries = self.canaries.iter().filter_map(|&id| find(id));
        canaries.filter(|it| !it.is_terminal() && health_of(it) == Some(true)).count() as u32
    }
}
