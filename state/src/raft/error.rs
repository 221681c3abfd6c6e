//! The ways in which a replica refuses or stops.

use std::io;
use std::sync::Arc;

use super::{MachineError, ServerId};

/// Why a replica cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The settings contradict each other or the stored log.
    #[error("invalid Raft configuration: {0}")]
    Config(String),
    /// The store failed, or what it holds is damaged or in a newer format.
    #[error("cannot {action}: {cause}")]
    Store {
        /// What was being done.
        action: &'static str,
        /// What went wrong.
        cause: io::Error,
    },
    /// The machine could not take an entry or a snapshot.
    #[error("cannot apply the Raft log at index {index}: {cause}")]
    Machine {
        /// The index of the entry or snapshot.
        index: u64,
        /// The machine's reason.
        cause: MachineError,
    },
    /// A thread could not be started.
    #[error("cannot start a Raft thread: {0}; check the limits on processes and memory")]
    Thread(io::Error),
    /// An invariant does not hold.
    #[error("Raft stopped on an internal error: {0}; please report this")]
    Internal(String),
}

impl Failure {
    pub(super) fn store(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Store { action, cause }
    }
}

/// Why a write, or a change to the group, was not acknowledged.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProposeError {
    /// Nothing was written.
    #[error("this server is not the leader; ask the leader")]
    NotLeader {
        /// The leader, if one is known.
        leader: Option<ServerId>,
    },
    /// The entry is in a log, and another leader may yet commit it.
    #[error("leadership was lost before the write was committed; it may or may not take effect")]
    OutcomeUnknown,
    /// Nothing was written: the queue is full, or a change of membership is under way.
    #[error("the Raft log has too much waiting; try again shortly")]
    Busy,
    /// Nothing was written: the change does not suit the group as it is.
    #[error("server {server} {reason}")]
    Refused {
        /// The server that the change is about.
        server: ServerId,
        /// What stands in the way.
        reason: &'static str,
    },
    /// The replica has stopped. A write that was under way may or may not take effect.
    #[error("{}", stopped(.0))]
    Stopped(Option<Arc<Failure>>),
}

/// Why a read cannot be made linearizable here.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// Only the leader serves such reads.
    #[error("this server is not the leader; ask the leader, or allow a stale read")]
    NotLeader {
        /// The leader, if one is known.
        leader: Option<ServerId>,
    },
    /// The queue is full.
    #[error("too many reads are waiting; try again shortly")]
    Busy,
    /// The replica has stopped.
    #[error("{}", stopped(.0))]
    Stopped(Option<Arc<Failure>>),
}

/// Why a peer's message or snapshot was refused. The replica goes on.
#[derive(Debug, thiserror::Error)]
#[error("cannot take what a Raft peer sent: {0}")]
pub struct ReceiveError(pub(super) io::Error);

fn stopped(failure: &Option<Arc<Failure>>) -> String {
    match failure {
        Some(failure) => format!("this server's Raft log has stopped: {failure}"),
        None => "this server is shutting down; ask another".to_owned(),
    }
}
