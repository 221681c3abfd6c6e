//! The steps of a deployment, and which one it takes next.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Deployment, DeploymentStatus, GroupRollout};
use crate::{AllocId, Allocation, DesiredStatus, Index, Timestamp};

/// What is done to a deployment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeploymentStep {
    /// Ends it with success, and marks its version stable.
    Succeed,
    /// Ends it for this reason, and goes back to the last stable version if a group asks for that.
    Fail(String),
    /// Pauses the deployment.
    Pause,
    /// Resumes the deployment, and restarts its progress deadlines.
    Resume,
    /// Promotes the canaries of these groups, or of all if none is named.
    Promote(Vec<String>),
    /// Says which of its allocations are healthy (`true`) and which are not.
    Judge(Vec<(AllocId, bool)>),
    /// Starts a deployment that was waiting for its region's turn.
    Start,
    /// Blocks a deployment that has finished in its own region, until the other regions have too.
    Block,
    /// Sets the status description, and changes nothing else.
    Describe(String),
    /// Like `Fail`, but reverts only to the job version that passed admission.
    ///
    /// A replica before version 0.2.0 cannot apply it.
    FailTo {
        /// Why it has failed.
        reason: String,
        /// The index of that version; with `None` the job stays as it is.
        admitted: Option<Index>,
    },
}

impl DeploymentStep {
    /// Fails it because some of its allocations are unhealthy.
    pub fn fail_as_unhealthy() -> Self {
        Self::Fail("Failed due to unhealthy allocations".into())
    }

    /// Whether it can take the job back to an earlier version.
    pub fn may_revert(&self) -> bool {
        match self {
            Self::Fail(_) => true,
            Self::FailTo { admitted, .. } => admitted.is_some(),
            Self::Succeed
            | Self::Pause
            | Self::Resume
            | Self::Promote(_)
            | Self::Judge(_)
            | Self::Start
            | Self::Block
            | Self::Describe(_) => false,
        }
    }
}

/// What a deployment does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NextStep {
    /// It takes this step.
    Take(DeploymentStep),
    /// It waits for a change, or until this progress deadline.
    Wait(Option<Timestamp>),
}

impl Deployment {
    /// The deployment's next step at `now`, considering only its own region.
    ///
    /// `job_allocs` lists the allocations of its job, and `find` gives the one with an id.
    pub fn next_step<'a, I: Iterator<Item = &'a Arc<Allocation>>>(
        &self,
        job_allocs: impl Fn() -> I,
        find: impl Fn(AllocId) -> Option<&'a Arc<Allocation>>,
        now: Timestamp,
    ) -> NextStep {
        let groups = || self.groups.iter();
        let has_any = |group: &GroupRollout, holds: fn(&Allocation) -> bool| {
            job_allocs().any(|alloc| {
                alloc.deployment_id == Some(self.id)
                    && alloc.group().name == group.group
                    && holds(alloc)
            })
        };
        let cannot_recover = |group: &GroupRollout| {
            group.unhealthy > 0
                && (group.progress_deadline.is_zero() || has_any(group, stays_unhealthy))
        };
        // A pause holds nothing back once all are healthy.
        let is_through = self.status == DeploymentStatus::Paused
            && groups().all(|group| group.is_done() && group.unhealthy == 0);
        if self.status != DeploymentStatus::Running && !is_through {
            return NextStep::Wait(None);
        } else if let Some(group) = groups().find(|it| !it.dependency_failure.is_empty()) {
            let reason = format!("Failed due to a dependency: {}", group.dependency_failure);
            return NextStep::Take(DeploymentStep::Fail(reason));
        } else if groups().any(cannot_recover) {
            return NextStep::Take(DeploymentStep::fail_as_unhealthy());
        } else if groups().all(GroupRollout::is_done) {
            return NextStep::Take(match self.rollout {
                Some(_) => DeploymentStep::Block,
                None => DeploymentStep::Succeed,
            });
        }
        let has_its_canaries = |group: &GroupRollout| {
            group.awaits_promotion() && group.healthy_canaries(&find) >= group.desired_canaries
        };
        let mut unpromoted = groups().filter(|group| group.awaits_promotion()).peekable();
        if unpromoted.peek().is_some()
            && unpromoted.all(|group| group.auto_promote && has_its_canaries(group))
        {
            return NextStep::Take(DeploymentStep::Promote(Vec::new()));
        }
        // Waiting for an operator, or for an old allocation to end, is no lack of progress.
        let deadlines = groups()
            .filter(|group| !group.is_done() && !has_its_canaries(group))
            .filter(|group| {
                group.require_progress_by.is_some_and(|deadline| deadline > now)
                    || !has_any(group, Allocation::is_waiting)
            })
            .filter_map(|group| group.require_progress_by);
        match deadlines.min() {
            Some(deadline) if deadline <= now => {
                NextStep::Take(DeploymentStep::Fail("Failed due to progress deadline".into()))
            }
            deadline => NextStep::Wait(deadline),
        }
    }
}

/// Whether it is unhealthy, and nothing is going to replace it.
fn stays_unhealthy(alloc: &Allocation) -> bool {
    let history = alloc.history();
    alloc.desired == DesiredStatus::Run
        && history.next.is_none()
        && !history.replace_now
        && alloc.health.is_some_and(|health| !health.healthy)
        && !alloc.may_be_rescheduled(alloc.modify_time)
}
