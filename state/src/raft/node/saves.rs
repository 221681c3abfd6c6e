//! Group commit: whatever comes up during one sync goes into the next.

use raft::eraftpb::{HardState, Message};

use crate::raft::ServerId;
use crate::raft::records::{Record, RecordLog};

/// A record, and what waits for it to be durable.
#[derive(Default)]
pub(super) struct Save {
    pub record: Record,
    /// The record's checkpoint is a leader's snapshot, which takes the place of the whole log.
    pub replaces_log: bool,
    pub changes_vote: bool,
    /// The number of the last of raft-rs's `Ready`s that this completes.
    pub ready: Option<u64>,
    pub messages: Vec<Message>,
}

pub(super) struct Saves {
    record_log: RecordLog,
    under_way: Option<Save>,
    next: Option<Save>,
}

impl Saves {
    pub(super) fn new(record_log: RecordLog) -> Self {
        Self { record_log, under_way: None, next: None }
    }

    /// The save that is still open to additions.
    pub(super) fn next(&mut self) -> &mut Save {
        self.next.get_or_insert_default()
    }

    /// The save that will finish last, if any is unfinished.
    pub(super) fn last(&mut self) -> Option<&mut Save> {
        self.next.as_mut().or(self.under_way.as_mut())
    }

    pub(super) fn vote_is_durable(&self) -> bool {
        !self.under_way.iter().chain(&self.next).any(|save| save.changes_vote)
    }

    /// Returns the next record to write, if there is one and the disk is free.
    pub(super) fn start(&mut self, server: ServerId, hard_state: HardState) -> Option<Record> {
        let mut save = self.next.take_if(|_| self.under_way.is_none())?;
        let mut record = std::mem::take(&mut save.record);
        record.server = server.get();
        record.hard_state = hard_state;
        self.record_log.enter(&mut record, save.replaces_log);
        save.record.checkpoint.clone_from(&record.checkpoint);
        self.under_way = Some(save);
        Some(record)
    }

    pub(super) fn finish(&mut self) -> Option<Save> {
        self.under_way.take()
    }
}
