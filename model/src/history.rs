//! An allocation's replacement and rescheduling history.

use serde::{Deserialize, Serialize};

use crate::block::block;
use crate::job::Disconnect;
use crate::{AllocId, EvalId, NodeId, Period, StopReason, Timestamp};

block! {
    /// An allocation's replacement and rescheduling history. Most allocations have none.
    pub struct History {
        /// The allocation that it replaces.
        previous "Previous": Option<AllocId>,
        /// The allocation that replaces it.
        next "Next": Option<AllocId>,
        /// The failures that led to it, oldest first.
        reschedules "Reschedules": Vec<Reschedule>,
        /// The evaluation that will replace it once its delay is over.
        follow_up "FollowUp": Option<EvalId>,
        /// Whether an operator has asked to have it replaced at once.
        replace_now "ReplaceNow": bool,
        /// When its reschedule delay is over.
        replace_after "ReplaceAfter": Option<Timestamp>,
        /// Whether a drain has asked to have it moved off its node.
        migrate "Migrate": bool,
        /// When its node fell out of touch, until the scheduler has seen it come back.
        disconnected_at "DisconnectedAt": Option<Timestamp>,
        /// The strictest former `disconnect` settings, kept until its node acknowledges the update.
        former_disconnect "FormerDisconnect": Option<Disconnect>,
        /// Why it is to stop.
        stop_reason "StopReason": Option<StopReason>,
        /// Whether it stops without waiting out its `shutdown_delay`.
        skip_shutdown_delay "SkipShutdownDelay": bool,
        /// The allocations that made room for it.
        preempted "Preempted": Vec<AllocId>,
    }
}

/// The replacement of a failed allocation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reschedule {
    /// When it was replaced.
    pub time: Timestamp,
    /// The allocation that failed.
    pub alloc_id: AllocId,
    /// The node that it failed on.
    pub node_id: NodeId,
    /// How long the replacement had to wait.
    pub delay: Period,
}

impl Reschedule {
    /// The allocation `alloc_id`, which failed on `node_id`, is replaced at `time`, after `delay`.
    pub fn new(time: Timestamp, alloc_id: AllocId, node_id: NodeId, delay: Period) -> Self {
        Self { time, alloc_id, node_id, delay }
    }
}
