//! What a replica says about itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::{Failure, Members, Position, ServerId};

/// The part that a replica plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Takes entries from a leader, or waits for one.
    Follower,
    /// Asks for votes.
    Candidate,
    /// Takes proposals.
    Leader,
    /// Has shut down or failed, and has let go of its store.
    Stopped,
}

/// A replica's view of its group. It does not change with ordinary writes.
#[derive(Clone, Debug)]
pub struct Status {
    /// This server's part.
    pub role: Role,
    /// The leader, if one is known.
    pub leader: Option<ServerId>,
    /// The latest term seen.
    pub term: u64,
    /// This server leads and has applied an entry of its own term, so its machine holds every
    /// write that an earlier leader acknowledged.
    pub ready: bool,
    /// The group. Empty on a server that waits to be joined.
    pub members: Arc<Members>,
    /// Why the replica stopped, unless it was asked to.
    pub failure: Option<Arc<Failure>>,
}

impl Status {
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let summary = |status: &Self| (status.role, status.leader, status.term, status.ready);
        summary(self) != summary(other) || self.members != other.members
    }
}

/// How far a replica's log has come. It changes with every write.
#[derive(Clone, Debug, Default)]
pub struct LogProgress {
    /// The last entry.
    pub last: Position,
    /// The index up to which entries are committed.
    pub committed: u64,
    /// The index up to which they are applied.
    pub applied: u64,
    /// The last entry that the latest snapshot holds.
    pub snapshot: Position,
    /// The members that this replica has heard from.
    pub peers: BTreeMap<ServerId, Contact>,
}

/// What a replica knows of another.
#[derive(Clone, Copy, Debug)]
pub struct Contact {
    /// When its last message came.
    pub heard: Instant,
    /// Since when the peer has had no silence as long as an election timeout.
    pub steady_since: Instant,
    /// The last entry that it has. Only a leader knows.
    pub last: Position,
}
