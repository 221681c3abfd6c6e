//! The events that a node's state machine receives, and the actions that it returns.

use std::sync::Arc;
use std::time::Instant;

use drover_model::{
    AllocId, AllocReport, Allocation, ClientStatus, Index, Lineage, Membership, Period,
};

/// Something that has happened to a node.
#[derive(Clone, Debug)]
pub enum Event {
    /// The time from `NodeMachine::next_wake` has come.
    Wake,
    /// The node's description, such as its attributes or drivers, has changed.
    Described,
    /// The operator lets the node join whichever cluster answers next, and drop its allocations.
    Released,
    /// Its registration or heartbeat has succeeded.
    Leased(Lease),
    /// Its registration or heartbeat has failed.
    Refused(Refusal),
    /// Its last [`Action::Ask`] has been answered.
    Answered(Answer),
    /// Its last [`Action::Ask`] has failed.
    AskFailed,
}

/// The leader's answer to a registration or a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The next heartbeat is due within this time.
    pub ttl: Period,
    /// How much longer the leader waits before it gives the node up.
    pub grace: Period,
    /// The leader's cluster; `None` while it has servers that are too old to have one.
    pub lineage: Option<Lineage>,
}

/// Why a node has no lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The servers do not know it.
    NotRegistered,
    /// The servers belong to another cluster.
    OtherCluster,
    /// The servers cannot be reached, or the call failed for another reason.
    Failed,
}

/// A server's list of the allocations that a node is to run.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The Raft index of the last write that changed the list.
    pub index: Index,
    /// The history that `index` belongs to.
    pub lineage: Option<Lineage>,
    /// Every allocation that the server holds for the node.
    pub all: Vec<AllocId>,
    /// The allocations that have changed since the index that the node knew.
    pub changed: Vec<Arc<Allocation>>,
}

/// An allocation that a node has a runner for.
#[derive(Clone, Debug)]
pub struct Held {
    /// The latest version of the allocation that the node has received.
    pub alloc: Arc<Allocation>,
    /// The allocation's client status.
    pub status: ClientStatus,
    /// Whether it was told to stop before it had ended by itself.
    pub is_interrupted: bool,
    /// Whether it has a [`Deadline`], from this agent or an earlier one.
    pub has_deadline: bool,
}

/// When an allocation with `stop_on_client_after` ends, unless it is given a later deadline first.
///
/// The deadline is enforced even if the agent is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// Its tasks are asked to stop, with no `shutdown_delay`. It is then [given up](Action::GiveUp).
    pub stop: Instant,
    /// When any tasks that still run are killed.
    pub kill: Instant,
}

/// Which server a node asks for its allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AskMode {
    /// The leader, which answers at once.
    Leader,
    /// Any server, as a blocking query that returns when the allocations change.
    Follow,
}

/// Something that a node is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Register. With a membership, only that cluster may accept it.
    Register(Option<Membership>),
    /// Send a heartbeat.
    Heartbeat,
    /// Ask for the node's allocations, and ignore the answer to any earlier request.
    Ask {
        /// The index of the last answer that the node acted on; 0 to get every allocation.
        known: Index,
        /// Which server to ask.
        mode: AskMode,
    },
    /// Store this membership on disk, so that it survives a restart of the agent.
    Remember(Membership),
    /// The cluster has accepted the node's registration, for the first time or again.
    Registered {
        /// Whether the registration used the operator's permission from [`Event::Released`].
        has_moved: bool,
    },
    /// Warn that the servers belong to another cluster. The node keeps its allocations.
    Foreign,
    /// Warn that the servers have lost writes. The node keeps the allocations that they omit.
    Behind {
        /// The servers' current Raft index.
        index: Index,
        /// The higher Raft index that the node had seen before.
        seen: Index,
    },
    /// The answer was accepted, and the actions that follow from it have been carried out.
    Accepted,
    /// Make a runner.
    Start(Arc<Allocation>, Option<Deadline>),
    /// Give a runner its newer version. A terminal one stops it.
    Update(Arc<Allocation>),
    /// Replace a runner's deadline.
    SetDeadline(AllocId, Option<Deadline>),
    /// End a stopped allocation that the servers still want running, so that they replace it. A
    /// service's allocation ends as complete, and any other as lost.
    GiveUp(AllocId),
    /// Send the servers an allocation's status and services again.
    Report(AllocId),
    /// Send this report about an allocation that has no runner.
    ReportGone(AllocReport),
    /// Stop a runner, and delete its folder and record.
    Remove(AllocId),
    /// Delete a folder that has no runner, and end whatever runs in it.
    Discard(AllocId),
}
