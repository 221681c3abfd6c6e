//! Keeps a leader from sending the same large entries again while they are still on their way.
//!
//! Until a follower has acknowledged something, raft-rs repeats its first message at each answer
//! to a heartbeat. Heartbeats overtake entries, so the copies would fill a slow link.

use std::collections::BTreeMap;

use raft::eraftpb::Message;

use crate::raft::Position;

const LARGE_BYTES: usize = 64 << 10;

/// For each follower, where its last large message began, and for how many more ticks that counts.
#[derive(Default)]
pub(super) struct Resends(BTreeMap<u64, (Position, usize)>);

impl Resends {
    /// Whether `message` is to be sent. If so, a copy of it is not for this many `ticks`.
    pub(super) fn admit(&mut self, message: &Message, ticks: usize) -> bool {
        if message.entries.iter().map(|entry| entry.data.len()).sum::<usize>() < LARGE_BYTES {
            return true;
        }
        let start = Position { index: message.index, term: message.term };
        let is_copy = self.0.get(&message.to).is_some_and(|(last, _)| *last == start);
        if !is_copy {
            self.0.insert(message.to, (start, ticks));
        }
        !is_copy
    }

    pub(super) fn tick(&mut self) {
        self.0.retain(|_, (_, ticks)| {
            *ticks = ticks.saturating_sub(1);
            *ticks > 0
        });
    }
}
