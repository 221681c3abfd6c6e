//! Where the allocations of the job that is being planned are.

use std::sync::Arc;

use drover_model::Allocation;
use rustc_hash::FxHashMap;

use crate::index::{NodeIndex, Slot};
use crate::policy::Company;

#[derive(Default)]
pub(super) struct Census {
    /// By name, since a group's position differs between versions.
    groups: Vec<String>,
    of_job: FxHashMap<Slot, u32>,
    of_group: FxHashMap<(Slot, usize), u32>,
}

impl Census {
    pub(super) fn of(allocs: &[&Arc<Allocation>], index: &NodeIndex) -> Self {
        let mut census = Self::default();
        for alloc in allocs.iter().filter(|alloc| alloc.holds_resources()) {
            if let Some(slot) = index.slot(alloc.node_id) {
                let group = census.number(&alloc.group().name);
                census.count(slot, group, 1);
            }
        }
        census
    }

    pub(super) fn number(&mut self, group: &str) -> usize {
        self.groups.iter().position(|known| known == group).unwrap_or_else(|| {
            self.groups.push(group.to_owned());
            self.groups.len() - 1
        })
    }

    pub(super) fn count(&mut self, slot: Slot, group: usize, step: i32) {
        for count in
            [self.of_job.entry(slot).or_default(), self.of_group.entry((slot, group)).or_default()]
        {
            *count = count.saturating_add_signed(step);
        }
    }

    pub(super) fn company(&self, slot: Slot, group: usize) -> Company {
        let Some(&of_job) = self.of_job.get(&slot) else { return Company::default() };
        Company {
            of_job,
            of_group: self.of_group.get(&(slot, group)).copied().unwrap_or(0),
            has_failed: false,
        }
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.of_job.keys().copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.of_job.is_empty()
    }
}
