//! The work that has copies waiting, in the order in which it is tried.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::SystemTime;

use super::Work;
use crate::core::Blocked;

/// A place in the queue: the priority, and then the serial number of the work.
pub(super) type Turn = (Reverse<u16>, u64);

/// Each piece of work that waits is in one of its parts.
#[derive(Clone, Default)]
pub(super) struct Queue {
    /// What the next round tries.
    pub(super) ready: BTreeSet<Turn>,
    /// What a round has found no place for.
    pub(super) blocked: Blocked<Turn, ()>,
    /// What a round makes ready once its time has come.
    delayed: BTreeSet<(SystemTime, Turn)>,
    /// The time of the last round.
    time: Option<SystemTime>,
}

impl Queue {
    /// The time that the work still waits for.
    pub(super) fn delay<W>(&self, work: &Work<W>) -> Option<SystemTime> {
        work.request.not_before.filter(|&due| self.delayed.contains(&(due, work.turn())))
    }

    pub(super) fn push<W>(&mut self, work: &Work<W>) {
        self.remove(work);
        match work.request.not_before.filter(|&due| Some(due) > self.time) {
            Some(due) => self.delayed.insert((due, work.turn())),
            None => self.ready.insert(work.turn()),
        };
    }

    pub(super) fn remove<W>(&mut self, work: &Work<W>) {
        self.ready.remove(&work.turn());
        self.blocked.waiting.remove(&work.turn());
        if let Some(due) = work.request.not_before {
            self.delayed.remove(&(due, work.turn()));
        }
    }

    /// Makes ready what is due at `now`.
    pub(super) fn advance(&mut self, now: SystemTime) {
        self.time = Some(now);
        while let Some(&(_, turn)) = self.delayed.first().filter(|&&(due, _)| due <= now) {
            self.delayed.pop_first();
            self.ready.insert(turn);
        }
    }

    pub(super) fn next_due(&self, now: SystemTime) -> Option<SystemTime> {
        match self.ready.is_empty() && !self.blocked.has_news() {
            true => self.delayed.first().map(|&(due, _)| due.max(now)),
            false => Some(now),
        }
    }
}
