//! Where the allocations of the job that is being planned are.

use std::sync::Arc;

use drover_model::Allocation;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::index::{NodeIndex, Slot};
use crate::policy::CollocatedAllocs;

#[derive(Default)]
pub(super) struct GroupCounts {
    /// By name, since a group's position differs between versions.
    groups: Vec<String>,
    /// For each node, the count of each group that it has had.
    counts: FxHashMap<Slot, SmallVec<[(u32, u32); 2]>>,
}

impl GroupCounts {
    pub(super) fn of(allocs: &[&Arc<Allocation>], index: &NodeIndex, to_come: usize) -> Self {
        let mut group_counts = Self::default();
        group_counts.counts.reserve((allocs.len() + to_come).min(index.len()));
        for alloc in allocs.iter().filter(|alloc| alloc.holds_resources()) {
            if let Some(slot) = index.slot(alloc.node_id) {
                let group = group_counts.number(&alloc.group().name);
                group_counts.count(slot, group, 1);
            }
        }
        group_counts
    }

    pub(super) fn number(&mut self, group: &str) -> usize {
        self.groups.iter().position(|known| known == group).unwrap_or_else(|| {
            self.groups.push(group.to_owned());
            self.groups.len() - 1
        })
    }

    pub(super) fn count(&mut self, slot: Slot, group: usize, step: i32) {
        let counts = self.counts.entry(slot).or_default();
        match counts.iter_mut().find(|(known, _)| *known as usize == group) {
            Some((_, count)) => *count = count.saturating_add_signed(step),
            None => counts.push((group as u32, step.max(0).unsigned_abs())),
        }
    }

    pub(super) fn collocated(&self, slot: Slot, group: usize) -> CollocatedAllocs {
        let mut collocated = CollocatedAllocs::default();
        for &(known, count) in self.counts.get(&slot).into_iter().flatten() {
            collocated.of_job += count;
            collocated.of_group += if known as usize == group { count } else { 0 };
        }
        collocated
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.counts.keys().copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }
}
