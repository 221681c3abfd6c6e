//! Choosing the node for one allocation, and giving it its ports, cores and scores.

use std::sync::Arc;

use drover_model::{AllocId, Allocation, Plan, Stop, StopReason};

use super::{Placer, Run};
use crate::core::{Collocated, Load, Ranked, Rules, TopScores};
use crate::jobs::index::Slot;
use crate::jobs::policy::Keys;
use crate::jobs::reconcile::Need;
use crate::{Assignment, Candidate};

/// How many of the failures that led to an allocation are remembered at least.
const KEPT_RESCHEDULES: usize = 5;

impl Placer<'_> {
    pub(super) fn place(&mut self, run: &mut Run<'_>, need: &Need<'_>, plan: &mut Plan) -> bool {
        let displaced =
            need.previous.filter(|_| need.displaces.is_some()).and_then(|old| self.take_off(old));
        if let Some((slot, _)) = displaced {
            run.count(self.index, slot, -1);
        }
        let earlier = need.previous.filter(|_| need.reschedule.is_some()).into_iter();
        let failed_on = earlier.flat_map(|old| {
            old.history().reschedules.iter().map(|it| it.node_id).chain([old.node_id])
        });
        let failed_on: Vec<Slot> = failed_on.filter_map(|node| self.index.slot(&node)).collect();
        failed_on.iter().for_each(|&slot| run.rescore(self.index, slot, true));

        let id = AllocId::random(self.rng);
        let mut evicted = Vec::new();
        let best = self.choose(run, need).or_else(|| self.take_spared_room(run, need, plan));
        let best = best.or_else(|| {
            evicted = self.make_room(run, need, id, plan)?;
            self.choose(run, need)
        });
        let made = best.as_ref().and_then(|best| self.allocate(run, need, id, best, &failed_on));
        // Through the journal, since no other job may see this one's penalty.
        for &slot in &failed_on {
            run.rescore(self.index, slot, false);
            self.index.changes.note(slot);
        }
        let (Some(best), Some(mut alloc)) = (best, made) else {
            if let Some((slot, holding)) = displaced {
                self.index.load_mut(slot).put_back(holding);
                run.count(self.index, slot, 1);
            }
            return false;
        };

        if let Some((slot, holding)) = displaced {
            self.in_flight.stop(plan.eval.id, slot, holding);
        }
        plan.stops
            .extend(need.previous.zip(need.displaces).map(|(old, reason)| Stop::new(old, reason)));
        alloc.eval_id = plan.eval.id;
        alloc.create_time = plan.time;
        if !evicted.is_empty() {
            alloc.history_mut().preempted = evicted;
        }
        let slot = best[0].slot();
        self.index.load_mut(slot).add(&alloc);
        run.count(self.index, slot, 1);
        plan.placements.push(alloc);
        true
    }

    /// Stops allocations beyond the group's count until there is a node, or none if that is no help.
    fn take_spared_room(
        &mut self,
        run: &mut Run<'_>,
        need: &Need<'_>,
        plan: &mut Plan,
    ) -> Option<TopScores> {
        let mut taken = Vec::new();
        let best = need.spared.as_deref()?.iter().find_map(|&alloc| {
            let (slot, holding) = self.take_off(alloc)?;
            run.count(self.index, slot, -1);
            taken.push((alloc, slot, holding));
            self.choose(run, need)
        });
        for (alloc, slot, holding) in taken {
            if best.is_some() {
                self.in_flight.stop(plan.eval.id, slot, holding);
                plan.stops.push(Stop::new(alloc, StopReason::NotNeeded));
            } else {
                self.index.load_mut(slot).put_back(holding);
                run.count(self.index, slot, 1);
            }
        }
        best
    }

    /// The node to take, and then up to two runners-up.
    fn choose(&self, run: &mut Run<'_>, need: &Need<'_>) -> Option<TopScores> {
        run.judge();
        if let Some(slot) = need.node {
            return run.only(slot);
        }
        let disk = &run.ranker.rules.ask.group().ephemeral_disk;
        let home =
            need.previous.filter(|old| (disk.sticky || disk.migrate) && !old.history().replace_now);
        let is_needed = run.ranker.rules.ask.mentions.is_needed;
        let home = home.or_else(|| is_needed.then(|| self.updated(need)).flatten());
        home.and_then(|old| run.only(self.index.slot(&old.node_id)?)).or_else(|| run.best())
    }

    /// The allocation that a new version takes over from. Others may have to run near it.
    fn updated<'n>(&'n self, need: &Need<'n>) -> Option<&'n Arc<Allocation>> {
        if !need.canary {
            return need.previous.filter(|_| need.displaces == Some(StopReason::Updated));
        }
        let group = &need.spec.job.groups.get(need.position as usize)?.name;
        let allocs = self.snapshot.job_allocs(&need.spec.job.key()).into_iter();
        let same = allocs.filter(|it| it.index == need.index && it.group().name == *group);
        same.filter(|it| it.holds_resources()).min_by_key(|it| it.id)
    }

    fn allocate(
        &mut self,
        run: &Run<'_>,
        need: &Need<'_>,
        id: AllocId,
        best: &[Ranked],
        failed_on: &[Slot],
    ) -> Option<Allocation> {
        let slot = best[0].slot();
        let ask = run.ranker.rules.ask;
        let collocated =
            Collocated { has_failed: failed_on.contains(&slot), ..run.collocated(slot) };
        let site = self.index.site(slot, collocated)?;
        let rules = run.ranker.rules;
        self.is_stale |= self.policy.keys == Keys::SpotChecked
            && !(rules.suits(site.node) && rules.fits(&site).is_ok());
        let candidate = Candidate::at(ask, &site);
        let mut alloc = Allocation::new(
            id,
            Arc::clone(need.spec),
            need.position,
            need.index,
            *self.index.id(slot),
        );
        alloc.deployment_id = need.deployment_id;
        alloc.canary = need.canary;
        alloc.oversubscribed = self.context.config.memory_oversubscription;
        let mut picks = Assignment::new(&candidate, self.rng);
        for (_, assigner) in &self.policy.assigners {
            assigner.assign(&candidate, &mut picks).ok()?;
        }
        picks.give_to(&mut alloc)?;
        let parts = self.policy.scores(&candidate).chain(run.quota_scores(slot));
        parts.for_each(|(name, score)| alloc.scores.parts.push((name.clone(), score)));
        alloc.scores.total = best[0].score;
        alloc.scores.nodes_evaluated = run.ranker.ranking.len() as u32;
        for next in &best[1..] {
            alloc.scores.runners_up.push((*self.index.id(next.slot()), next.score));
        }
        if let Some(old) = need.previous {
            let history = alloc.history_mut();
            history.previous = Some(old.id);
            if let Some(record) = &need.reschedule {
                let attempts =
                    ask.group().reschedule.as_ref().map_or(0, |policy| policy.attempts as usize);
                let earlier = &old.history().reschedules;
                let kept = &earlier[earlier.len().saturating_sub(attempts.max(KEPT_RESCHEDULES))..];
                history.reschedules = kept.iter().chain([record]).cloned().collect();
            }
        }
        Some(alloc)
    }
}
