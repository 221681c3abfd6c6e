//! What the scheduler proposes for one evaluation.

mod apply;
mod reservation;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::apply::PlanTarget;
pub use self::reservation::Reservation;
use crate::block::block;
use crate::{
    AllocId, Allocation, Deployment, DeploymentId, DeploymentStatus, EvalId, Evaluation, Index,
    JobVersion, Timestamp,
};

/// What the scheduler proposes for one evaluation. It is applied whole or refused whole.
///
/// It is fenced: it is refused if the job, or any allocation that it changes, has moved on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan<J = Arc<JobVersion>> {
    /// The evaluation as it stands after this plan; still pending if there is more to do.
    pub eval: Evaluation,
    /// The version of the job that was planned for; 0 if the job was gone.
    pub job_index: Index,
    /// The job's latest deployment and its status when this was planned, which must still hold.
    pub seen_deployment: Option<(DeploymentId, DeploymentStatus)>,
    /// How many groups of that deployment were promoted then. A promotion changes which version is placed.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub seen_promotions: usize,
    /// When it was planned.
    pub time: Timestamp,
    /// New allocations. Each that names a previous allocation is recorded as its replacement.
    pub placements: Vec<Allocation<J>>,
    /// Allocations that take on the planned version and go on running.
    pub updates: Vec<InPlaceUpdate>,
    /// Allocations that are to stop.
    pub stops: Vec<Stop>,
    /// Failed allocations that wait for one of `follow_ups` to replace them.
    pub delays: Vec<Delay>,
    /// Allocations whose node is out of touch. They count as unknown until their delay is over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disconnects: Vec<Delay>,
    /// Allocations that go on running now that their node is back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reconnects: Vec<AllocId>,
    /// New `desired_total`s for groups of `seen_deployment`, which follow the nodes of a system job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub desired_totals: Vec<(String, u32)>,
    /// A deployment that starts.
    pub deployment: Option<Deployment>,
    /// Deployments that end.
    pub deployment_updates: Vec<DeploymentUpdate>,
    /// New evaluations: one that waits for room, and those that wait for a time.
    pub follow_ups: Vec<Evaluation>,
    /// Its hold on its room in the scheduler that made it.
    #[serde(skip_deserializing, skip_serializing_if = "Reservation::keep_unwritten")]
    pub reservation: Reservation,
}

block! {
    /// An allocation that takes on the planned version. All else about it stays as it is.
    pub struct InPlaceUpdate {
        /// The allocation.
        id "i": AllocId,
        /// Its `desired_index` when it was planned.
        seen "s": Index,
        /// The position of its group in the planned version.
        group_position "g": u32,
        /// The deployment that it joins, where it must prove healthy again.
        deployment_id "d": Option<DeploymentId>,
    }
}

/// An allocation that is to stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    /// The allocation.
    #[serde(rename = "i")]
    pub id: AllocId,
    /// Its `desired_index` when it was planned.
    #[serde(rename = "s")]
    pub seen: Index,
    /// Why.
    #[serde(rename = "r")]
    pub reason: StopReason,
}

impl Stop {
    /// Stops `alloc` as it is now.
    pub fn new(alloc: &Allocation, reason: StopReason) -> Self {
        Self { id: alloc.id, seen: alloc.desired_index, reason }
    }
}

/// Why an allocation is to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    /// Its job is stopped or gone.
    JobStopped,
    /// Its job wants fewer, or none of its group.
    NotNeeded,
    /// It is replaced by one of a new version.
    Updated,
    /// It failed and is replaced.
    Rescheduled,
    /// Its node is down or gone, so it counts as lost.
    Lost,
    /// It is moved to another node.
    Migrated,
    /// Its node no longer suits its job.
    NodeUnsuitable,
    /// It is evicted to make room for this allocation.
    Preempted(AllocId),
    /// A node reconnected, and of the original and its replacement the other one is kept.
    Reconnected,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::JobStopped => "alloc not needed: its job was stopped",
            Self::NotNeeded => "alloc not needed due to job update",
            Self::Updated => "alloc is being updated due to job update",
            Self::Rescheduled => "alloc was rescheduled because it failed",
            Self::Lost => "alloc is lost since its node is down",
            Self::Migrated => "alloc is being migrated",
            Self::NodeUnsuitable => "alloc not needed: its node no longer suits the job",
            Self::Reconnected => "alloc not needed: a disconnected node has come back",
            Self::Preempted(by) => return write!(f, "Preempted by alloc ID {by}"),
        })
    }
}

block! {
    /// A failed allocation that is replaced once a delay is over.
    pub struct Delay {
        /// The allocation.
        id "i": AllocId,
        /// The evaluation that will replace it.
        follow_up "e": EvalId,
        /// When the delay is over; `None` if only an operator ends it, with no evaluation waiting.
        until "u": Option<Timestamp>,
    }
}

block! {
    /// A new status for a deployment.
    pub struct DeploymentUpdate {
        /// The deployment.
        id "ID": DeploymentId,
        /// Its new status.
        status "Status": DeploymentStatus,
        /// A sentence that describes the status and its cause.
        description "Description": String,
    }
}

impl<J> Plan<J> {
    /// A plan for `eval` that changes nothing yet.
    pub fn new(eval: Evaluation, job_index: Index, time: Timestamp) -> Self {
        Self {
            eval,
            job_index,
            seen_deployment: None,
            seen_promotions: 0,
            time,
            placements: Vec::new(),
            updates: Vec::new(),
            stops: Vec::new(),
            delays: Vec::new(),
            disconnects: Vec::new(),
            reconnects: Vec::new(),
            desired_totals: Vec::new(),
            deployment: None,
            deployment_updates: Vec::new(),
            follow_ups: Vec::new(),
            reservation: Reservation::default(),
        }
    }

    /// How many allocations it places or changes.
    pub fn changed_allocs(&self) -> usize {
        let waiting = self.delays.len() + self.disconnects.len() + self.reconnects.len();
        self.placements.len() + self.updates.len() + self.stops.len() + waiting
    }

    /// The same plan with `placements` in place of its own.
    pub fn with_placements<K>(self, placements: Vec<Allocation<K>>) -> Plan<K> {
        Plan {
            eval: self.eval,
            job_index: self.job_index,
            seen_deployment: self.seen_deployment,
            seen_promotions: self.seen_promotions,
            time: self.time,
            placements,
            updates: self.updates,
            stops: self.stops,
            delays: self.delays,
            disconnects: self.disconnects,
            reconnects: self.reconnects,
            desired_totals: self.desired_totals,
            deployment: self.deployment,
            deployment_updates: self.deployment_updates,
            follow_ups: self.follow_ups,
            reservation: self.reservation,
        }
    }
}

impl Plan {
    /// The same plan with each placement naming its job's version instead of holding it.
    pub fn detached(mut self) -> Plan<Index> {
        self.reservation.keep();
        let detach = |alloc: Allocation| {
            let index = alloc.spec.index;
            alloc.with_spec(index)
        };
        let placements = std::mem::take(&mut self.placements).into_iter().map(detach).collect();
        self.with_placements(placements)
    }
}
