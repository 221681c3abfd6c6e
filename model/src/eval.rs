//! A request to bring one job's allocations in line with its specification.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::block::{block, words};
use crate::job::{Job, JobType};
use crate::{DeploymentId, EvalId, Index, JobKey, NodeId, PlacementFailure, Timestamp};

words! {
    /// How far along an evaluation is.
    pub enum EvalStatus {
        /// It waits for the scheduler.
        Pending = "pending",
        /// It is blocked until the cluster has capacity.
        Blocked = "blocked",
        /// The scheduler has finished it.
        Complete = "complete",
        /// The scheduler gave up on it.
        Failed = "failed",
        /// Another evaluation has made it redundant.
        Canceled = "canceled",
    }
}

impl EvalStatus {
    /// Whether the scheduler will never look at it again.
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Pending | Self::Blocked)
    }
}

words! {
    /// What made an evaluation.
    pub enum Trigger {
        /// The job was registered.
        JobRegister = "job-register",
        /// The job was stopped.
        JobDeregister = "job-deregister",
        /// The job's count was changed.
        JobScaling = "job-scaling",
        /// A periodic job was launched.
        PeriodicJob = "periodic-job",
        /// A node changed.
        NodeUpdate = "node-update",
        /// A node is being drained.
        NodeDrain = "node-drain",
        /// An allocation failed.
        AllocFailure = "alloc-failure",
        /// An operator stopped an allocation.
        AllocStop = "alloc-stop",
        /// Some allocations found no room.
        QueuedAllocs = "queued-allocs",
        /// A deployment can take its next step.
        DeploymentWatcher = "deployment-watcher",
        /// An allocation made room for a more urgent one.
        Preemption = "preemption",
        /// A job or a group no longer waits for its dependencies, or is to run again.
        Dependency = "dependency",
        /// The `timeout` of a dependency is over.
        DependencyTimeout = "dependency-timeout",
    }
}

/// How many of a group's allocations a plan sets out to change, in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupChanges {
    /// New allocations.
    #[serde(skip_serializing_if = "is_zero")]
    pub place: u32,
    /// Allocations that stop.
    #[serde(skip_serializing_if = "is_zero")]
    pub stop: u32,
    /// Allocations that migrate off a draining node.
    #[serde(skip_serializing_if = "is_zero")]
    pub migrate: u32,
    /// Allocations that are updated in place.
    #[serde(skip_serializing_if = "is_zero")]
    pub in_place: u32,
    /// Allocations that are replaced by the new version.
    #[serde(skip_serializing_if = "is_zero")]
    pub destructive: u32,
    /// New canaries.
    #[serde(skip_serializing_if = "is_zero")]
    pub canary: u32,
    /// Allocations that stay as they are.
    #[serde(skip_serializing_if = "is_zero")]
    pub ignore: u32,
    /// Allocations of other jobs that are preempted for this group.
    #[serde(skip_serializing_if = "is_zero")]
    pub preemptions: u32,
    /// Allocations whose node has disconnected.
    #[serde(skip_serializing_if = "is_zero")]
    pub disconnect: u32,
    /// Allocations whose node has reconnected.
    #[serde(skip_serializing_if = "is_zero")]
    pub reconnect: u32,
    /// Failed allocations that are rescheduled now.
    #[serde(skip_serializing_if = "is_zero")]
    pub reschedule_now: u32,
    /// Failed allocations that are rescheduled after a delay.
    #[serde(skip_serializing_if = "is_zero")]
    pub reschedule_later: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

block! {
    /// A request to bring one job's allocations in line with its specification.
    pub struct Evaluation {
        /// Identifies it.
        id "ID": EvalId,
        /// The job.
        job "Job": JobKey,
        /// The job's type.
        kind "Type": JobType,
        /// Evaluations with a higher priority are scheduled first.
        priority "Priority": u16,
        /// What made it.
        trigger "TriggeredBy": Trigger,
        /// The version of the job when it was made.
        job_index "JobModifyIndex": Index,
        /// The node whose change made it.
        node_id "NodeID": Option<NodeId>,
        /// The deployment that it moves along.
        deployment_id "DeploymentID": Option<DeploymentId>,
        /// How far along it is.
        status "Status": EvalStatus,
        /// A description of the status.
        description "StatusDescription": String,
        /// It is not taken before this time.
        wait_until "WaitUntil": Option<Timestamp>,
        /// The evaluation that made it.
        previous "PreviousEval": Option<EvalId>,
        /// The blocked evaluation for the allocations that this evaluation could not place.
        blocked "BlockedEval": Option<EvalId>,
        /// Why groups could not be placed, by name.
        failures "Failures": BTreeMap<String, PlacementFailure>,
        /// How many allocations of each group still wait for a place.
        queued "Queued": Vec<(String, u32)>,
        /// What its first plan set out to do to each group.
        changes "Changes": Vec<(String, GroupChanges)>,
        /// The index of the state that it was last planned against.
        snapshot_index "SnapshotIndex": Index,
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

impl Evaluation {
    /// A pending evaluation of `job`, with the job's priority.
    pub fn new(id: EvalId, job: &Job, trigger: Trigger, now: Timestamp) -> Self {
        Self {
            id,
            job: job.key(),
            kind: job.kind,
            priority: job.priority,
            trigger,
            create_time: now,
            modify_time: now,
            ..Self::default()
        }
    }
}
