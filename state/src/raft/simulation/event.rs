//! What a simulated group tells its caller.

use crate::raft::{Failure, ProposeError, ReadError, ServerId, Status};

/// Names something that was asked of a server. Each is answered once, even if the server crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestNumber(pub(super) u64);

/// Something that has happened on one `server`, whose machine yields `O`.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Event<O> {
    /// Its role, term, leader or members have changed, and are now as in `status`.
    Status { server: ServerId, status: Status },
    /// Its machine has published the entries up to `index`.
    Applied { server: ServerId, index: u64 },
    /// Its machine has taken a leader's snapshot on the way to `index`. [`Event::Applied`] follows.
    Restored { server: ServerId, index: u64 },
    /// It answers a proposal, with the entry's index and the machine's output.
    Written { server: ServerId, number: RequestNumber, outcome: Result<(u64, O), ProposeError> },
    /// It answers a change of membership, with the entry's index.
    Changed { server: ServerId, number: RequestNumber, outcome: Result<u64, ProposeError> },
    /// It answers a read.
    Read { server: ServerId, number: RequestNumber, outcome: Result<(), ReadError> },
    /// Its stall is over.
    Resumed { server: ServerId },
    /// It has stopped by itself, as after a crash. No fault of the simulation should cause that.
    Failed { server: ServerId, failure: Failure },
}
