//! Which allocations to evict for a more urgent one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drover_model::{AllocId, EvalId, Evaluation, Job, NodeId, Plan, Stop, StopReason, Trigger};
use rustc_hash::FxHashMap;

use super::Placer;
use super::run::Run;
use crate::index::{Cursor, Load, NodeIndex, Slot};
use crate::policy::RejectionKind;
use crate::reconcile::Need;
use crate::snapshot::Records;
use crate::{Candidate, Resident};

/// By how much a job's priority must exceed another's to evict it.
const PRIORITY_GAP: u16 = 10;

impl Placer<'_> {
    /// Evicts less urgent allocations for the new allocation `id`, if that is allowed and helps.
    pub(super) fn make_room(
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
}

/// What evicting costs on a node: its victims' highest priority, how many they are, and its id.
type Cost = (u16, usize, NodeId);

/// The nodes by what evicting would cost there, kept from one placement of a run to the next.
///
/// Finding a node's victims is slow, so each first stands at the least that it could cost, and is
/// looked at only once that is the lowest.
#[derive(Default)]
pub(super) struct Evictions {
    queue: BTreeMap<Cost, (Slot, Option<Vec<AllocId>>)>,
    costs: FxHashMap<Slot, Cost>,
    seen: Cursor,
}

impl Evictions {
    /// The node, of all or `only` one, whose victims are the least urgent and then the fewest.
    fn cheapest(
        &mut self,
        snapshot: &dyn Records,
        index: &NodeIndex,
        run: &Run<'_>,
        only: Option<Slot>,
    ) -> Option<(Slot, Vec<AllocId>)> {
        let candidate = |slot: Slot| index.candidate(slot, run.ranker.ask, run.collocated(slot));
        let is_allowed =
            |slot: Slot| run.tallies.rejection(&run.ranker.ranking.partition, slot).is_none();
        let exactly = |slot: Slot| {
            let victims = victims(snapshot, run, candidate(slot)?)?;
            let most_urgent = victims.iter().map(|victim| victim.job().priority).max().unwrap_or(0);
            Some((
                (most_urgent, victims.len(), index.id(slot)),
                Some(victims.iter().map(Resident::id).collect()),
            ))
        };
        if let Some(slot) = only {
            return Some(slot).filter(|&slot| is_allowed(slot)).zip(exactly(slot)?.1);
        }
        let mut seen = self.seen;
        index.changes.catch_up(&mut seen, |slot| {
            let residents = candidate(slot)
                .filter(|_| run.ranker.suitable.contains(slot))
                .into_iter()
                .flat_map(|it| it.residents());
            let least = residents
                .map(|it| it.job().priority)
                .min()
                .filter(|&least| is_outranked(least, run.ranker.ask.job()));
            self.put(slot, least.map(|least| ((least, 1, index.id(slot)), None)));
        });
        self.seen = seen;
        loop {
            match self.queue.values().find(|(slot, _)| is_allowed(*slot))? {
                (slot, Some(victims)) => return Some((*slot, victims.clone())),
                &(slot, None) => self.put(slot, exactly(slot)),
            }
        }
    }

    fn put(&mut self, slot: Slot, entry: Option<(Cost, Option<Vec<AllocId>>)>) {
        if let Some(before) = self.costs.remove(&slot) {
            self.queue.remove(&before);
        }
        if let Some((cost, victims)) = entry {
            self.costs.insert(slot, cost);
            self.queue.insert(cost, (slot, victims));
        }
    }
}

fn is_outranked(priority: u16, by: &Job) -> bool {
    priority.saturating_add(PRIORITY_GAP) <= by.priority
}

fn victims(
    snapshot: &dyn Records,
    run: &Run<'_>,
    candidate: Candidate<'_>,
) -> Option<Vec<Resident>> {
    let job = candidate.ask().job();
    let fit = |load: &Load| run.ranker.policy.fits(&Candidate { load, ..candidate });
    // An allocation that is only planned cannot be stopped yet.
    let is_fair_game = |it: &&Resident| {
        is_outranked(it.job().priority, job)
            && it.job().key() != job.key()
            && snapshot.alloc(it.id()).is_some()
    };
    let mut residents: Vec<&Resident> = candidate.residents().iter().filter(is_fair_game).collect();
    if residents.is_empty()
        || !fit(candidate.load).is_err_and(|no| no.verdict == RejectionKind::Exhausted)
    {
        return None;
    }
    // All are taken off, and then as many spared as leave room: the urgent first, then the large.
    residents.sort_by_key(|it| {
        (Reverse((it.job().priority, it.demand().memory_mb, it.demand().cpu_mhz)), it.id())
    });
    let mut load = candidate.load.clone();
    let holdings: Vec<_> = residents.iter().filter_map(|it| load.remove(it.id())).collect();
    fit(&load).ok()?;
    let mut victims = Vec::new();
    for holding in holdings {
        let id = holding.resident.id();
        load.put_back(holding);
        if fit(&load).is_err() {
            victims.extend(load.remove(id).map(|holding| holding.resident));
        }
    }
    Some(victims)
}
