//! The entries since the last snapshot, held in memory so that raft-rs never waits for a disk.

use std::cell::Cell;

use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::raft::records::{self, Checkpoint};
use crate::raft::{Position, ServerId, membership, wire};

pub(super) struct Log {
    initial: HardState,
    /// The position just before `entries`.
    start: Position,
    entries: Vec<Entry>,
    pub checkpoint: Checkpoint,
    /// A peer needs a snapshot, and the one at `checkpoint` will not do.
    pub snapshot_wanted: Cell<bool>,
}

/// What an entry costs to keep.
pub(super) fn weight(entry: &Entry) -> u64 {
    (size_of::<Entry>() + entry.data.len()) as u64
}

impl Log {
    pub(super) fn new(initial: HardState, checkpoint: Checkpoint, entries: Vec<Entry>) -> Self {
        Self { initial, start: checkpoint.at, entries, checkpoint, snapshot_wanted: false.into() }
    }

    pub(super) fn append(&mut self, entries: &[Entry]) {
        records::overwrite(&mut self.entries, entries.iter().cloned());
    }

    /// Gives up the whole log for a leader's snapshot.
    pub(super) fn replace(&mut self, checkpoint: Checkpoint) {
        self.entries.clear();
        self.start = checkpoint.at;
        self.checkpoint = checkpoint;
    }

    /// Takes out what `checkpoint` covers but for its last `spare_bytes`, which save a follower that
    /// is a little behind from needing the snapshot.
    pub(super) fn compact(&mut self, checkpoint: Checkpoint, spare_bytes: u64) -> Vec<Entry> {
        let covered = self.entries.partition_point(|entry| entry.index <= checkpoint.at.index);
        let mut spared = 0;
        let last_dropped = self.entries[..covered].iter().rposition(|entry| {
            spared += weight(entry);
            spared > spare_bytes
        });
        let kept = self.entries.split_off(last_dropped.map_or(0, |last| last + 1));
        let dropped = std::mem::replace(&mut self.entries, kept);
        self.start = dropped
            .last()
            .map_or(self.start, |entry| Position { index: entry.index, term: entry.term });
        self.checkpoint = checkpoint;
        dropped
    }

    fn offset(&self, index: u64) -> raft::Result<usize> {
        Ok(index.checked_sub(self.start.index + 1).ok_or(StorageError::Compacted)? as usize)
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial.clone(), membership::conf_state(&self.checkpoint.members)))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let range = self.offset(low)?..self.offset(high)?;
        let entries = self.entries.get(range).ok_or(StorageError::Unavailable)?;
        let limit = max_size.into().unwrap_or(u64::MAX);
        let mut size = 0;
        let fitting = entries.iter().take_while(|entry| {
            let is_first = size == 0;
            size += weight(entry);
            is_first || size <= limit
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.start.index {
            return Ok(self.start.term);
        }
        Ok(self.entries.get(self.offset(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.start.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.start.index + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        // A server refuses a snapshot from before it was a member.
        let known = ServerId::new(to).is_some_and(|to| self.checkpoint.members.contains_key(&to));
        if known && self.checkpoint.has_snapshot() {
            return Ok(wire::describe(&self.checkpoint));
        }
        self.snapshot_wanted.set(true);
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
