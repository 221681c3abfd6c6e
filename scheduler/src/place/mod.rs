//! Finding nodes for what the reconciler wants placed.

mod census;
mod preempt;
mod refusal;
mod tallies;

use std::collections::VecDeque;
use std::sync::Arc;

use drover_model::{
    AllocId, Allocation, EvalId, Evaluation, Plan, ReservedCores, SchedulerConfig, Scores, Stop,
    StopReason, Trigger,
};
use rand::Rng;

use census::Census;
use preempt::Evictions;
use tallies::Tallies;

use crate::blocked::Waiting;
use crate::index::{Holding, InFlight, NodeIndex, Slot};
use crate::policy::{Company, Policy};
use crate::rank::{Ranked, Ranker, Rankings};
use crate::reconcile::{Need, Wanted};
use crate::rules::assign_ports;
use crate::{Ask, Snapshot};

/// How many of the failures that led to an allocation are remembered at least.
const KEPT_RESCHEDULES: usize = 5;

pub(crate) struct Placed {
    pub(crate) plan: Plan,
    pub(crate) waiting: Vec<Waiting>,
    /// Whether the slice ended before the work did.
    pub(crate) is_cut_short: bool,
}

pub(crate) struct Placer<'a, S, R> {
    pub(crate) snapshot: &'a S,
    pub(crate) index: &'a mut NodeIndex,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) policy: &'a Policy,
    pub(crate) config: &'a SchedulerConfig,
    pub(crate) rng: &'a mut R,
}

/// The placing of like allocations, which share one ranking.
struct Run<'a> {
    ranker: Ranker<'a>,
    census: &'a mut Census,
    tallies: Tallies,
    /// The census's number for the group.
    group: usize,
    evictions: Evictions,
}

impl Run<'_> {
    fn company(&self, slot: Slot) -> Company {
        self.census.company(slot, self.group)
    }

    fn rescore(&mut self, index: &NodeIndex, slot: Slot, has_failed: bool) {
        self.ranker.rescore(index, slot, Company { has_failed, ..self.company(slot) });
    }

    /// Notes that a node has gained or lost one of the group's allocations.
    fn count(&mut self, index: &NodeIndex, slot: Slot, step: i32) {
        self.census.count(slot, self.group, step);
        self.tallies.count(&self.ranker.ranking.partition, slot, step);
        self.rescore(index, slot, false);
    }
}

impl<S: Snapshot, R: Rng> Placer<'_, S, R> {
    pub(crate) fn carry_out(
        mut self,
        rankings: &mut Rankings,
        wanted: Wanted<'_>,
        slice: usize,
    ) -> Placed {
        let Wanted { spec, allocs, mut plan, needs, homeless, .. } = wanted;
        let mut is_cut_short = plan.stops.len() > slice || plan.updates.len() > slice;
        plan.stops.truncate(slice);
        plan.updates.truncate(slice);
        let mut census = Census::of(
            if needs.is_empty() { &[] } else { &allocs },
            self.index,
            needs.len().min(slice),
        );
        for alloc in plan.stops.iter().filter_map(|stop| self.snapshot.alloc(stop.id)) {
            if let Some((slot, holding)) = self.take_off(alloc) {
                let group = census.number(&alloc.group().name);
                census.count(slot, group, -1);
                self.in_flight.stop(plan.eval.id, slot, holding);
            }
        }
        plan.eval.queued = spec
            .iter()
            .flat_map(|spec| &spec.job.groups)
            .map(|group| (group.name.clone(), 0))
            .collect();
        plan.placements.reserve_exact(needs.len().min(slice));

        let (mut waiting, mut rest) = (Vec::new(), needs.as_slice());
        while let [first, ..] = rest {
            let Some(ask) = Ask::new(first.spec, first.position, first.index, self.config) else {
                break;
            };
            let is_alike = |need: &&Need<'_>| {
                Arc::ptr_eq(need.spec, first.spec)
                    && need.position == first.position
                    && (ask.index().is_none() || need.index == first.index)
            };
            let alike;
            (alike, rest) = rest.split_at(rest.iter().take_while(is_alike).count());
            let placed_before = plan.placements.len();
            if is_cut_short {
                // What has yet to stop may hold the room, so a failure now would mislead.
            } else if let Some(done) =
                self.place_alike(rankings, &ask, alike, &mut census, &mut plan, slice)
            {
                if done < alike.len() {
                    waiting.push(Waiting {
                        spec: Arc::clone(first.spec),
                        position: first.position,
                        index: first.index,
                    });
                }
            } else {
                is_cut_short = true;
            }
            let unplaced = (alike.len() - (plan.placements.len() - placed_before)) as u32;
            plan.eval
                .queued
                .iter_mut()
                .filter(|(name, _)| *name == ask.group().name)
                .for_each(|(_, queued)| *queued += unplaced);
        }
        for ask in
            homeless.into_iter().filter_map(|position| Ask::new(spec?, position, 0, self.config))
        {
            let failure = refusal::survey(self.index, self.policy, &ask, |_| {
                Some((Company::default(), None))
            });
            plan.eval.failures.insert(ask.group().name.clone(), failure);
        }
        let slot_of = |alloc: &Allocation| Some((self.index.slot(alloc.node_id)?, alloc.id));
        self.in_flight.place(
            plan.eval.id,
            plan.placements.iter().filter_map(slot_of).collect::<VecDeque<_>>(),
        );
        Placed { plan, waiting, is_cut_short }
    }

    fn take_off(&mut self, alloc: &Allocation) -> Option<(Slot, Holding)> {
        let slot = self.index.slot(alloc.node_id).filter(|_| alloc.holds_resources())?;
        Some((slot, self.index.load_mut(slot).remove(alloc.id)?))
    }

    /// Returns how many of `needs` were placed, or `None` if the slice ended first.
    fn place_alike(
        &mut self,
        rankings: &mut Rankings,
        ask: &Ask<'_>,
        needs: &[Need<'_>],
        census: &mut Census,
        plan: &mut Plan,
        slice: usize,
    ) -> Option<usize> {
        let quotas = self.policy.quotas(ask);
        let ranker = rankings.ranker(self.index, self.policy, ask, &quotas);
        let group = census.number(&ask.group().name);
        let tallies = Tallies::new(quotas, &ranker.ranking.partition, census, group);
        let shared: Vec<Slot> = census.slots().collect();
        let mut run = Run { ranker, census, tallies, group, evictions: Evictions::default() };
        shared.iter().for_each(|&slot| run.rescore(self.index, slot, false));

        let (mut unplaced, mut is_full, mut is_cut_short) = (Vec::new(), false, false);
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
        shared.iter().for_each(|&slot| run.ranker.rescore(self.index, slot, Company::default()));
        (!is_cut_short).then_some(needs.len() - unplaced.len())
    }

    fn place(&mut self, run: &mut Run<'_>, need: &Need<'_>, plan: &mut Plan) -> bool {
        let displaced =
            need.previous.filter(|_| need.displaces.is_some()).and_then(|old| self.take_off(old));
        if let Some((slot, _)) = displaced {
            run.count(self.index, slot, -1);
        }
        let earlier = need.previous.filter(|_| need.reschedule.is_some()).into_iter();
        let failed_on = earlier.flat_map(|old| {
            old.history().reschedules.iter().map(|it| it.node_id).chain([old.node_id])
        });
        let failed_on: Vec<Slot> = failed_on.filter_map(|node| self.index.slot(node)).collect();
        failed_on.iter().for_each(|&slot| run.rescore(self.index, slot, true));

        let id = AllocId::random(self.rng);
        let mut evicted = Vec::new();
        let best = self.choose(run, need).or_else(|| {
            evicted = self.make_room(run, need, id, plan)?;
            self.choose(run, need)
        });
        let made = best.and_then(|best| {
            Some((best[0].slot(), self.allocate(run, need, id, &best, &failed_on)?))
        });
        // Through the journal, since no other job may see this one's penalty.
        for &slot in &failed_on {
            run.rescore(self.index, slot, false);
            self.index.changes.note(slot);
        }
        let Some((slot, mut alloc)) = made else {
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
        (alloc.eval_id, alloc.create_time) = (plan.eval.id, plan.time);
        if !evicted.is_empty() {
            alloc.history_mut().preempted = evicted;
        }
        let demand = run.ranker.ask.demand()
            + drover_model::Capacity::new(
                alloc.cores.as_ref().map_or(0, |cores| cores.cpu_mhz),
                0,
                0,
            );
        self.index.load_mut(slot).add(&alloc, demand);
        run.count(self.index, slot, 1);
        plan.placements.push(alloc);
        true
    }

    /// The node to take, and then up to two runners-up.
    fn choose(&self, run: &mut Run<'_>, need: &Need<'_>) -> Option<tallies::Podium> {
        run.tallies.judge(&run.ranker.ranking.partition);
        let only = |slot: Slot| run.tallies.only(run.ranker.ranking, slot);
        if let Some(slot) = need.node {
            return only(slot);
        }
        let disk = &run.ranker.ask.group().ephemeral_disk;
        let home =
            need.previous.filter(|old| (disk.sticky || disk.migrate) && !old.history().replace_now);
        home.and_then(|old| only(self.index.slot(old.node_id)?))
            .or_else(|| run.tallies.best(run.ranker.ranking))
    }

    fn allocate(
        &mut self,
        run: &Run<'_>,
        need: &Need<'_>,
        id: AllocId,
        best: &[Ranked],
        failed_on: &[Slot],
    ) -> Option<Allocation> {
        let (slot, ask) = (best[0].slot(), run.ranker.ask);
        let company = Company { has_failed: failed_on.contains(&slot), ..run.company(slot) };
        let candidate = self.index.candidate(slot, ask, company)?;
        let mut alloc = Allocation::new(
            id,
            Arc::clone(need.spec),
            need.position,
            need.index,
            self.index.id(slot),
        );
        (alloc.deployment_id, alloc.canary) = (need.deployment_id, need.canary);
        alloc.oversubscribed = self.config.memory_oversubscription;
        if ask.port_count() > 0 {
            alloc.ports = assign_ports(&candidate, || self.rng.next_u32()).ok()?;
        }
        if ask.cores() > 0 {
            let mut cores = ReservedCores::default();
            cores.ids = candidate.free_cores().take(ask.cores() as usize).collect();
            cores.cpu_mhz = u64::from(ask.cores()) * candidate.core_mhz();
            alloc.cores = Some(Box::new(cores));
        }
        let parts = self
            .policy
            .scores(&candidate)
            .chain(run.tallies.parts(&run.ranker.ranking.partition, slot));
        alloc.scores = Scores::default();
        alloc.scores.parts = parts.map(|(name, score)| (name.clone(), score)).collect();
        (alloc.scores.total, alloc.scores.nodes_evaluated) =
            (best[0].score, run.ranker.ranking.len() as u32);
        alloc.scores.runners_up =
            best[1..].iter().map(|next| (self.index.id(next.slot()), next.score)).collect();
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

    /// Evicts less urgent allocations for the new allocation `id`, if that is allowed and helps.
    fn make_room(
        &mut self,
        run: &mut Run<'_>,
        need: &Need<'_>,
        id: AllocId,
        plan: &mut Plan,
    ) -> Option<Vec<AllocId>> {
        if !self.config.preemption.allows(need.spec.job.kind) {
            return None;
        }
        let mut evictions = std::mem::take(&mut run.evictions);
        let cheapest = evictions.cheapest(self.snapshot, self.index, run, need.node);
        run.evictions = evictions;
        let (slot, victims) = cheapest?;
        for victim in victims.iter().filter_map(|&victim| self.snapshot.alloc(victim)) {
            if let Some((slot, holding)) = self.take_off(victim) {
                self.in_flight.stop(plan.eval.id, slot, holding);
            }
            plan.stops.push(Stop::new(victim, StopReason::Preempted(id)));
            let job = victim.job().key();
            if !plan.follow_ups.iter().any(|eval| eval.job == job) {
                let mut eval = Evaluation::new(
                    EvalId::random(self.rng),
                    victim.job(),
                    Trigger::Preemption,
                    plan.time,
                );
                eval.previous = Some(plan.eval.id);
                plan.follow_ups.push(eval);
            }
        }
        run.rescore(self.index, slot, false);
        Some(victims)
    }

    /// Says why nothing was found for `unplaced`, each of which is for one node or for any.
    fn explain(&self, run: &mut Run<'_>, unplaced: &[Option<Slot>], plan: &mut Plan) {
        let (ask, now) = (run.ranker.ask, self.index.changes.now());
        let only: rustc_hash::FxHashSet<Slot> = unplaced.iter().flatten().copied().collect();
        let is_shared = only.is_empty() && run.census.is_empty() && run.tallies.is_empty();
        let mut failure = match &run.ranker.ranking.refusal {
            Some((seen, failure)) if is_shared && *seen == now => failure.clone(),
            _ => {
                run.tallies.judge(&run.ranker.ranking.partition);
                let look = |slot: Slot| {
                    let is_served = !only.is_empty()
                        && !only.contains(&slot)
                        && run.ranker.suitable.contains(slot);
                    (!is_served).then(|| {
                        (
                            run.company(slot),
                            run.tallies.rejection(&run.ranker.ranking.partition, slot),
                        )
                    })
                };
                refusal::survey(self.index, self.policy, ask, look)
            }
        };
        if is_shared {
            run.ranker.ranking.refusal = Some((now, failure.clone()));
        }
        failure.wanted = if only.is_empty() {
            ask.group().count
        } else {
            run.ranker.suitable.slots().count() as u32
        };
        plan.eval.failures.entry(ask.group().name.clone()).or_insert(failure).unplaced +=
            unplaced.len() as u32;
    }
}
