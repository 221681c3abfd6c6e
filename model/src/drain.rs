//! Moving all allocations off a node.

use crate::block::{block, words};
use crate::job::Labels;
use crate::{Period, Timestamp};

block! {
    /// A drain that is under way. It sets `History::migrate` on allocations as their turn comes.
    pub struct Drain {
        /// How long allocations may stay; `None` for as long as they need.
        deadline "Deadline": Option<Period>,
        /// Whether system jobs stay.
        ignore_system_jobs "IgnoreSystemJobs": bool,
        /// When it began.
        started_at "StartedAt": Timestamp,
        /// When all that is left is stopped.
        force_at "ForceAt": Option<Timestamp>,
    }
}

words! {
    /// How far along a drain is.
    pub enum DrainStatus {
        /// It is under way.
        Draining = "draining",
        /// The node is empty.
        Complete = "complete",
        /// An operator has called it off.
        Canceled = "canceled",
    }
}

block! {
    /// The record of a node's latest drain.
    pub struct LastDrain {
        /// How far along it is.
        status "Status": DrainStatus = DrainStatus::Draining,
        /// When it began.
        started_at "StartedAt": Timestamp,
        /// When it last changed.
        updated_at "UpdatedAt": Timestamp,
        /// Metadata supplied by the operator.
        meta "Meta": Labels,
    }
}
