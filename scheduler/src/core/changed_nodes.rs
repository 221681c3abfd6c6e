//! Which nodes have changed since a reader last looked.

use super::Slot;

/// A position in a [`ChangedNodes`]. The default has seen nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor(u64);

impl Cursor {
    /// How many changes lie between the two.
    pub(crate) fn distance(self, other: Self) -> u64 {
        self.0.abs_diff(other.0)
    }
}

/// A bounded list of changed nodes. A reader that has fallen off its start checks every node.
#[derive(Clone, Default)]
pub(crate) struct ChangedNodes {
    /// How many entries came before `recent`.
    dropped: u64,
    recent: Vec<Slot>,
    /// For each node, the position just after its last entry.
    last: Vec<u64>,
}

impl ChangedNodes {
    pub(crate) fn now(&self) -> Cursor {
        Cursor(self.dropped + self.recent.len() as u64)
    }

    pub(crate) fn note(&mut self, slot: Slot) {
        if self.last.len() <= slot {
            self.last.resize(slot + 1, 0);
        }
        // Beyond this length, reading the list costs more than checking every node.
        if self.recent.len() > 2 * self.last.len() {
            self.dropped += self.recent.drain(..self.last.len()).len() as u64;
        }
        self.recent.push(slot);
        self.last[slot] = self.now().0;
    }

    /// Calls `visit` once for each node that has changed since `cursor`, and moves that on.
    pub(crate) fn catch_up(&self, cursor: &mut Cursor, mut visit: impl FnMut(Slot)) {
        let Cursor(seen) = std::mem::replace(cursor, self.now());
        match seen.checked_sub(self.dropped) {
            Some(start) => (self.recent[start as usize..].iter().zip(seen + 1..))
                .filter(|&(&slot, position)| self.last[slot] == position)
                .for_each(|(&slot, _)| visit(slot)),
            None => {
                (0..self.last.len()).filter(|&slot| self.last[slot] > seen).for_each(&mut visit)
            }
        }
    }
}
