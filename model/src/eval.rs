//! A request to bring one job's allocations in line with its specification.

use std::collections::BTreeMap;

use crate::block::{block, words};
use crate::job::{Job, JobType};
use crate::{DeploymentId, EvalId, Index, JobKey, NodeId, PlacementFailure, Timestamp};

words! {
    /// How far along an evaluation is.
    pub enum EvalStatus {
        /// It waits for the scheduler.
        Pending = "pending",
        /// It waits for room.
        Blocked = "blocked",
        /// The scheduler is through with it.
        Complete = "complete",
        /// The scheduler gave up on it.
        Failed = "failed",
        /// Another has made it needless.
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
    }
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
        /// Higher ones are taken first.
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
        /// More about that.
        description "StatusDescription": String,
        /// It is not taken before this time.
        wait_until "WaitUntil": Option<Timestamp>,
        /// The evaluation that made it.
        previous "PreviousEval": Option<EvalId>,
        /// The evaluation that waits for room for what this one could not place.
        blocked "BlockedEval": Option<EvalId>,
        /// Why groups could not be placed, by name.
        failures "Failures": BTreeMap<String, PlacementFailure>,
        /// How many allocations of each group still wait for a place.
        queued "Queued": Vec<(String, u32)>,
        /// The write that made it.
        create_index "CreateIndex": Index,
        /// The write that last changed it.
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
