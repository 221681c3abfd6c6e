//! Putting a saved state in place of the present one, through the log.

use std::io::{self, Read};
use std::sync::Arc;

use drover_model::{Change, Index, RequestId};
use imbl::Vector;
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError};
use crate::State;
use crate::txn::Txn;

/// One piece of what [`State::write_snapshot`] wrote. Nothing changes until the last has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestorePiece {
    restore: RequestId,
    number: usize,
    is_last: bool,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// The pieces that have come so far.
pub(crate) type Pieces = Vector<Arc<RestorePiece>>;

impl RestorePiece {
    /// The commands that restore `snapshot`, in order. `restore` identifies this restore.
    pub fn of(restore: RequestId, snapshot: &[u8]) -> impl Iterator<Item = Self> {
        let pieces = snapshot.chunks(1 << 20);
        let count = pieces.len();
        pieces.enumerate().map(move |(number, bytes)| Self {
            restore,
            number,
            is_last: number + 1 == count,
            bytes: bytes.to_vec(),
        })
    }

    /// Drops the pieces of a restore that will not be finished.
    ///
    /// Send it [fenced](crate::Request::fenced). Replicas of 0.1 take it for an empty snapshot, and
    /// end up with the same state.
    pub fn abandon() -> Self {
        Self { restore: RequestId::default(), number: 0, is_last: true, bytes: Vec::new() }
    }
}

impl Apply for RestorePiece {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let pieces = &mut txn.state.restoring;
        if self.number == 0 {
            pieces.clear();
        } else if pieces
            .back()
            .is_none_or(|last| (last.restore, last.number + 1) != (self.restore, self.number))
        {
            return Err(ApplyError::CannotRestore(
                "another restore has begun meanwhile".to_owned(),
            ));
        }
        if self.number == 0 && self.bytes.is_empty() {
            return Ok(());
        }
        let restore = self.restore;
        let is_last = self.is_last;
        pieces.push_back(Arc::new(self));
        if !is_last {
            return Ok(());
        }
        let pieces = std::mem::take(pieces);
        let reader = Joined { current: &[], rest: pieces.iter().map(|piece| &piece.bytes[..]) };
        let mut restored = State::read_snapshot(reader)
            .map_err(|error| ApplyError::CannotRestore(error.to_string()))?;
        // A snapshot of a longer history is ahead of this log. No index may fall, or come twice.
        let index = txn.index().max(Index(restored.index.0 + 1));
        restored.ahead_of_log = txn.state.ahead_of_log + (index.0 - txn.index().0);
        restored.index = index;
        restored.restored_at = index;
        applied.index = index;
        restored.rewound_at = index;
        restored.continue_from(txn.state, restore);
        restored.restoring.clear();
        *txn.state = restored;
        txn.announce(Change::Reset);
        Ok(())
    }
}

impl State {
    /// Whether it holds pieces of a restore, which waits for the rest or has been given up.
    pub fn is_restoring(&self) -> bool {
        !self.restoring.is_empty()
    }
}

struct Joined<'a, I> {
    current: &'a [u8],
    rest: I,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Read for Joined<'a, I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.rest.next().unwrap_or_default();
        }
        self.current.read(buffer)
    }
}
