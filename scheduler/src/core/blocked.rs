//! Work that found no place, and the nodes that may have gained room for it since.

use std::collections::{BTreeMap, BTreeSet};

use super::Slot;

#[derive(Clone)]
pub(crate) struct Blocked<K, T> {
    pub(crate) waiting: BTreeMap<K, T>,
    freed: BTreeSet<Slot>,
    is_all_woken: bool,
}

/// Where blocked work may have a place now.
pub(crate) enum Freed {
    Anywhere,
    On(Vec<Slot>),
}

impl<K, T> Default for Blocked<K, T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), freed: BTreeSet::new(), is_all_woken: false }
    }
}

impl<K, T> Blocked<K, T> {
    pub(crate) fn note_room(&mut self, slot: Slot) {
        if !self.waiting.is_empty() {
            self.freed.insert(slot);
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.is_all_woken = true;
    }

    /// The nodes have new slots, so any of them may be one that has gained room.
    pub(crate) fn forget_slots(&mut self) {
        self.is_all_woken |= !std::mem::take(&mut self.freed).is_empty();
    }

    /// Whether anything that waits is worth another look.
    pub(crate) fn has_news(&self) -> bool {
        !self.waiting.is_empty() && (self.is_all_woken || !self.freed.is_empty())
    }

    /// What has been freed since the last call, if anything waits for it.
    pub(crate) fn take_freed(&mut self) -> Option<Freed> {
        let has_news = self.has_news();
        let freed = std::mem::take(&mut self.freed);
        let is_all_woken = std::mem::take(&mut self.is_all_woken);
        has_news
            .then(|| if is_all_woken { Freed::Anywhere } else { Freed::On(Vec::from_iter(freed)) })
    }
}
