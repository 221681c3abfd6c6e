//! What a node is told, and what it decides.

use std::sync::Arc;
use std::time::Instant;

use drover_model::{
    AllocId, AllocReport, Allocation, ClientStatus, Index, Lineage, Membership, Period,
};

/// Something that has happened to a node.
#[derive(Clone, Debug)]
pub enum Event {
    /// The time of its next wake-up has come.
    Wake,
    /// Its description has changed.
    Described,
    /// Its operator lets it go to whichever cluster answers next, and give up its work for that.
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
    /// They are not of its cluster.
    OtherCluster,
    /// They cannot be reached, or have some other trouble.
    Failed,
}

/// What a server says that a node is to run.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The last write that changed it.
    pub index: Index,
    /// The history that `index` belongs to.
    pub lineage: Option<Lineage>,
    /// Every allocation that the server holds for the node.
    pub all: Vec<AllocId>,
    /// Those that have changed since the index that the node knew.
    pub changed: Vec<Arc<Allocation>>,
}

/// An allocation that a node has a runner for.
#[derive(Clone, Debug)]
pub struct Held {
    /// As the node was last told it.
    pub alloc: Arc<Allocation>,
    /// What it does.
    pub status: ClientStatus,
    /// Whether it was told to stop before it had ended by itself.
    pub is_interrupted: bool,
    /// Whether it has a [`Deadline`], from this agent or an earlier one.
    pub has_deadline: bool,
}

/// When an allocation with `stop_on_client_after` ends, unless it is given a later deadline first.
///
/// It holds whether or not the agent lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// Its tasks are asked to stop, with no `shutdown_delay`. It is then [given up](Action::GiveUp).
    pub stop: Instant,
    /// What is left of them is killed.
    pub kill: Instant,
}

/// Whom a node asks for its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AskMode {
    /// The leader, which answers at once.
    Leader,
    /// Any server, which answers once it has news.
    Follow,
}

/// Something that a node is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Register. With a membership, only that cluster may accept it.
    Register(Option<Membership>),
    /// Send a heartbeat.
    Heartbeat,
    /// Ask for work, and drop the answer to any earlier question.
    Ask {
        /// The index of the last answer that it has acted on; 0 to be told all.
        known: Index,
        /// Whom.
        mode: AskMode,
    },
    /// Keep this on the disk, for the next agent.
    Remember(Membership),
    /// Its cluster has accepted it, for the first time or anew.
    Registered {
        /// Whether that has used up an [`Event::Released`].
        has_moved: bool,
    },
    /// Say that the servers are of another cluster, and that the node keeps its work.
    Foreign,
    /// Say that the servers have lost writes, and that the node keeps what they do not list.
    Behind {
        /// How far they have come.
        index: Index,
        /// How far they had come before.
        seen: Index,
    },
    /// The answer counts, and all that follows from it has been done.
    Accepted,
    /// Make a runner.
    Start(Arc<Allocation>, Option<Deadline>),
    /// Give a runner its newer version. A terminal one stops it.
    Update(Arc<Allocation>),
    /// Replace a runner's deadline.
    SetDeadline(AllocId, Option<Deadline>),
    /// Have a runner end so that it is replaced, since the servers want it to run and it was
    /// stopped: a service as complete, and any other as lost.
    GiveUp(AllocId),
    /// Tell the servers again what a runner does, and which services it offers.
    Report(AllocId),
    /// Send this report about an allocation that has no runner.
    ReportGone(AllocReport),
    /// Stop a runner, and delete its folder and record.
    Remove(AllocId),
    /// Delete a folder that has no runner, and end whatever runs in it.
    Discard(AllocId),
}
