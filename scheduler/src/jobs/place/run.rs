//! Placing similar allocations one after another, from one ranking.

use std::collections::btree_map::Entry;

use drover_model::Plan;

use super::{Placer, Run};
use crate::Ask;
use crate::core::GroupCounts;
use crate::jobs::Rankings;
use crate::jobs::policy::{GroupRules, Keys};
use crate::jobs::reconcile::Need;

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
        let (quotas, censuses) = self.policy.quotas(ask);
        let rules = GroupRules { policy: self.policy, ask, snapshot: self.snapshot, censuses };
        let group = group_counts.number(&ask.group().name);
        let mut run = Run::begin(rankings, self.index, &rules, quotas, (group_counts, group));
        self.is_stale |= self.policy.keys == Keys::Checked && run.is_stale(self.index);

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
            self.is_stale |= self.policy.keys == Keys::SpotChecked && run.is_stale(self.index);
            let failure = match plan.eval.failures.entry(ask.group().name.clone()) {
                Entry::Vacant(entry) if !self.is_trial => {
                    entry.insert(self.explain(&mut run, &unplaced))
                }
                entry => entry.or_default(),
            };
            failure.unplaced += unplaced.len() as u32;
        }
        run.end(self.index);
        (!is_cut_short).then_some(needs.len() - unplaced.len())
    }
}
