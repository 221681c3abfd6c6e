//! Placing similar allocations one after another, from one ranking.

use std::collections::btree_map::Entry;

use drover_model::{Plan, QuotaExcess, QuotaUsage};

use super::{Placer, QuotaAccount, Run, Unplaced};
use crate::Ask;
use crate::core::GroupCounts;
use crate::jobs::Rankings;
use crate::jobs::policy::{GroupRules, Keys};
use crate::jobs::reconcile::Need;

impl Placer<'_> {
    /// Returns how many of `needs` are left, or `None` if the slice ended first.
    pub(super) fn place_alike(
        &mut self,
        rankings: &mut Rankings,
        ask: &Ask<'_>,
        needs: &[Need<'_>],
        (group_counts, account): (&mut GroupCounts, &mut Option<QuotaAccount<'_>>),
        plan: &mut Plan,
        slice: usize,
    ) -> Option<Unplaced> {
        let (quotas, censuses) = self.policy.quotas(ask);
        let rules = GroupRules { policy: self.policy, ask, snapshot: self.snapshot, censuses };
        let group = group_counts.number(&ask.group().name);
        let mut run = Run::begin(rankings, self.index, &rules, quotas, (group_counts, group));
        self.is_stale |= self.policy.keys == Keys::Checked && run.is_stale(self.index);

        let mut unplaced = Vec::new();
        let mut account = account.as_mut().map(|it| (it, QuotaUsage::of_group(ask.group())));
        let mut for_quota = 0;
        let mut exceeded = Vec::new();
        let mut is_full = false;
        let mut is_cut_short = false;
        for need in needs {
            if plan.placements.len() >= slice {
                is_cut_short = true;
                break;
            }
            // This comes first, so that nothing is evicted for what its quota keeps back.
            let spared = match account.as_mut().map(|(it, wanted)| it.check(need, wanted, plan)) {
                None => Vec::new(),
                Some(Ok(spared)) => spared,
                Some(Err(excess)) => {
                    exceeded = excess;
                    for_quota += 1;
                    continue;
                }
            };
            // One that frees its predecessor's room, or has a node of its own, may fit where others did not.
            let is_different = need.node.is_some()
                || (need.displaces.is_some()
                    && need.previous.is_some_and(|old| old.holds_resources()));
            if (is_full && !is_different) || !self.place(&mut run, need, plan) {
                is_full |= need.node.is_none();
                unplaced.push(need.node);
            } else if let Some((account, wanted)) = &mut account {
                account.take(wanted);
                self.give_up(&mut run, &spared, plan);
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
        if let Some((account, _)) = account.filter(|_| for_quota > 0 && !is_cut_short) {
            let failure = plan.eval.failures.entry(ask.group().name.clone()).or_default();
            failure.unplaced += for_quota as u32;
            failure.wanted = match ask.job().kind.is_system() {
                true => run.ranker.suitable.slots().count() as u32,
                false => ask.group().count,
            };
            failure.quota.clone_from(&account.quota.name);
            failure.quota_exhausted = exceeded.iter().map(QuotaExcess::to_string).collect();
        }
        run.end(self.index);
        (!is_cut_short).then_some(Unplaced { for_nodes: unplaced.len(), for_quota })
    }
}
