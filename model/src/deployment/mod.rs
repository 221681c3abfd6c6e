//! The rollout of one version of a job: its record, how it is counted, and what it does next.
//!
//! All the rules are here. The scheduler only paces its placements by the record, the state stores
//! it, and the leader's controller proposes the steps.

mod progress;
mod regions;
mod step;

pub use self::regions::RegionStage;
pub use self::step::{DeploymentStep, NextStep};
use crate::block::{block, words};
use crate::{AllocId, DeploymentId, Index, JobKey, JobVersion, Period, RequestId, Timestamp};

words! {
    /// How far along a deployment is.
    pub enum DeploymentStatus {
        /// It replaces allocations, or waits for promotion.
        Running = "running",
        /// An operator has paused it.
        Paused = "paused",
        /// All its allocations are healthy.
        Successful = "successful",
        /// It has failed.
        Failed = "failed",
        /// Its job was stopped, or has a newer version.
        Cancelled = "cancelled",
        /// It is one region's part of a rollout, and the scheduler has not filled it in yet.
        Initializing = "initializing",
        /// It waits for its region's turn.
        Pending = "pending",
        /// It has finished in this region, and waits for the other regions.
        Blocked = "blocked",
    }
}

impl DeploymentStatus {
    /// Whether the deployment has not ended.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Successful | Self::Failed | Self::Cancelled)
    }
}

block! {
    /// The rollout of one version of a job.
    pub struct Deployment {
        /// Identifies it.
        id "ID": DeploymentId,
        /// The job.
        job "Job": JobKey,
        /// The number of the version.
        job_version "JobVersion": u64,
        /// The index of the write that registered that version.
        job_index "JobModifyIndex": Index,
        /// The index of the write that registered version 0.
        job_create_index "JobCreateIndex": Index,
        /// The groups that it rolls out.
        groups "Groups": Vec<GroupRollout>,
        /// How far along it is.
        status "Status": DeploymentStatus,
        /// A sentence that describes the status and its cause.
        description "StatusDescription": String,
        /// The priority of the evaluations that move it along.
        eval_priority "EvalPriority": u16,
        /// The registration that it shares with deployments in other regions.
        rollout "Rollout": Option<RequestId>,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
        /// When it was made.
        create_time "CreateTime": Timestamp,
        /// When it last changed.
        modify_time "ModifyTime": Timestamp,
    }
}

block! {
    /// A group's state in a deployment. The scheduler sets targets; the state keeps the counts.
    pub struct GroupRollout {
        /// The group.
        group "Group": String,
        /// How many healthy allocations complete it.
        desired_total "DesiredTotal": u32,
        /// How many canaries come first.
        desired_canaries "DesiredCanaries": u32,
        /// Whether healthy canaries are promoted without an operator.
        auto_promote "AutoPromote": bool,
        /// Whether a failure brings back the last stable version.
        auto_revert "AutoRevert": bool,
        /// How long it may go with no allocation turning healthy.
        progress_deadline "ProgressDeadline": Period,
        /// When the progress deadline expires.
        require_progress_by "RequireProgressBy": Option<Timestamp>,
        /// Whether the canaries have been promoted.
        promoted "Promoted": bool,
        /// The canaries.
        canaries "PlacedCanaries": Vec<AllocId>,
        /// How many allocations have been placed or updated.
        placed "PlacedAllocs": u32,
        /// How many of the placed allocations are healthy.
        healthy "HealthyAllocs": u32,
        /// How many of the placed allocations are unhealthy.
        unhealthy "UnhealthyAllocs": u32,
        /// Whether a dependency keeps it from starting. Its progress deadline does not run meanwhile.
        is_held "AwaitsDependency" if set: bool,
        /// Why it can no longer start.
        dependency_failure "DependencyFailure" if set: String,
    }
}

impl Deployment {
    /// A running deployment of `spec`, with no groups yet.
    pub fn new(id: DeploymentId, spec: &JobVersion, eval_priority: u16) -> Self {
        Self {
            id,
            job: spec.job.key(),
            job_version: spec.version,
            job_index: spec.index,
            job_create_index: spec.create_index,
            eval_priority,
            ..Self::default()
        }
    }

    /// The rollout state of the group `name`.
    pub fn group(&self, name: &str) -> Option<&GroupRollout> {
        self.groups.iter().find(|rollout| rollout.group == name)
    }

    /// How many of its groups have been promoted.
    pub fn promotions(&self) -> usize {
        self.groups.iter().filter(|rollout| rollout.promoted).count()
    }

    pub(crate) fn group_mut(&mut self, name: &str) -> Option<&mut GroupRollout> {
        self.groups.iter_mut().find(|rollout| rollout.group == name)
    }
}

impl GroupRollout {
    /// Whether it has canaries that have not been promoted.
    pub fn awaits_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.promoted
    }

    /// Restarts the group's `progress_deadline`, if it has one, from `now`.
    pub fn begin_deadline(&mut self, now: Timestamp) {
        if !self.progress_deadline.is_zero() && !self.is_held {
            self.require_progress_by = Some(now + self.progress_deadline);
        }
    }

    /// Whether nothing is left to roll out.
    pub fn is_done(&self) -> bool {
        !self.awaits_promotion() && self.healthy >= self.desired_total
    }
}
