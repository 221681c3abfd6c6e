//! Placing similar allocations one after another, from one ranking.

use drover_model::Plan;

use super::Placer;
use super::group_counts::GroupCounts;
use super::preempt::Evictions;
use super::tallies::Tallies;
use crate::Ask;
use crate::index::{NodeIndex, Slot};
use crate::policy::CollocatedAllocs;
use crate::rank::{Ranker, Rankings};
use crate::reconcile::Need;

/// The placing of like allocations, which share one ranking.
pub(super) struct Run<'a> {
    pub(super) ranker: Ranker<'a>,
    pub(super) group_counts: &'a mut GroupCounts,
    pub(super) tallies: Tallies,
    /// The census's number for the group.
    group: usize,
    pub(super) evictions: Evictions,
}

impl Run<'_> {
    pub(super) fn collocated(&self, slot: Slot) -> CollocatedAllocs {
        self.group_counts.collocated(slot, self.group)
    }

    pub(super) fn rescore(&mut self, index: &NodeIndex, slot: Slot, has_failed: bool) {
        self.ranker.rescore(index, slot, CollocatedAllocs { has_failed, ..self.collocated(slot) });
    }

    /// Notes that a node has gained or lost one of the group's allocations.
    pub(super) fn count(&mut self, index: &NodeIndex, slot: Slot, step: i32) {
        self.group_counts.count(slot, self.group, step);
        self.tallies.count(&self.ranker.ranking.partition, slot, step);
        self.rescore(index, slot, false);
    }
}

impl Placer<'_> {
    /// Returns how many of `needs` were placed, or `None` if the slice ended first.
    pub(super) fn place_alike(
        &mut self,
        rankings: &mut Rankings,
        ask: &Ask<'_>,
        needs: &[Need<'_>],
        group_counts: &mut GroupCounts,
        plan: &mut Plan,
        slice: usize,
    ) -> Option<usize> {
        let quotas = self.policy.quotas(ask);
        let ranker = rankings.ranker(self.index, self.policy, ask, &quotas);
        let group = group_counts.number(&ask.group().name);
        let tallies = Tallies::new(quotas, &ranker.ranking.partition, group_counts, group);
        let shared: Vec<Slot> = group_counts.slots().collect();
        let mut run = Run { ranker, group_counts, tallies, group, evictions: Evictions::default() };
        shared.iter().for_each(|&slot| run.rescore(self.index, slot, false));

        let mut unplaced = Vec::new();
        let mut is_full = false;
        let mut is_cut_short = false;
        for need in needs {
            if plan.placements.len() >= slice {
                is_cut_short = true;
                break;
            }
            // One that frees its predecessor's room, or has a node of its own, may fit where others did not.
            let is_different = need.node.is_some()
                || (need.displaces.is_some()
                    && need.previous.is_some_and(|old| old.holds_resources()));
            if (is_full && !is_different) || !self.place(&mut run, need, plan) {
                is_full |= need.node.is_none();
                unplaced.push(need.node);
            }
        }
        if !unplaced.is_empty() && !is_cut_short {
            self.explain(&mut run, &unplaced, plan);
        }
        // The ranking is shared with other jobs. Nodes that this run has changed are in the journal.
        shared
            .iter()
            .for_each(|&slot| run.ranker.rescore(self.index, slot, CollocatedAllocs::default()));
        (!is_cut_short).then_some(needs.len() - unplaced.len())
    }
}
