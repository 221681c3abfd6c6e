//! Where the other copies of the work that is being placed are.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Slot;

/// What the work that is being placed has to do with one node. A job is work in several groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Collocated {
    pub(crate) of_group: u32,
    pub(crate) of_job: u32,
    pub(crate) has_failed: bool,
}

#[derive(Default)]
pub(crate) struct GroupCounts {
    /// By name, since a group's position differs between versions.
    groups: Vec<String>,
    /// For each node, the count of each group that it has had.
    counts: FxHashMap<Slot, SmallVec<[(u32, u32); 2]>>,
}

impl GroupCounts {
    pub(crate) fn with_capacity(nodes: usize) -> Self {
        let mut group_counts = Self::default();
        group_counts.counts.reserve(nodes);
        group_counts
    }

    pub(crate) fn number(&mut self, group: &str) -> usize {
        self.groups.iter().position(|known| known == group).unwrap_or_else(|| {
            self.groups.push(group.to_owned());
            self.groups.len() - 1
        })
    }

    pub(crate) fn count(&mut self, slot: Slot, group: usize, step: i32) {
        let counts = self.counts.entry(slot).or_default();
        match counts.iter_mut().find(|(known, _)| *known as usize == group) {
            Some((_, count)) => *count = count.saturating_add_signed(step),
            None => counts.push((group as u32, step.max(0).unsigned_abs())),
        }
    }

    pub(crate) fn collocated(&self, slot: Slot, group: usize) -> Collocated {
        let mut collocated = Collocated::default();
        for &(known, count) in self.counts.get(&slot).into_iter().flatten() {
            collocated.of_job += count;
            collocated.of_group += if known as usize == group { count } else { 0 };
        }
        collocated
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.counts.keys().copied()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }
}
