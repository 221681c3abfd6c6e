//! What a replica says about itself.

use std::sync::Arc;

use super::{Failure, Members, ServerId};

/// The part that a replica plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
#[non_exhaustive]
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
