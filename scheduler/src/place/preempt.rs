//! Which allocations to evict for a more urgent one.

use std::cmp::Reverse;

use drover_model::AllocId;

use super::Run;
use crate::index::{Load, NodeIndex, Slot};
use crate::policy::Verdict;
use crate::{Candidate, Resident, Snapshot};

/// By how much a job's priority must exceed another's to evict it.
const PRIORITY_GAP: u16 = 10;

/// The node, of all or `only` one, whose victims are the least urgent and then the fewest.
pub(super) fn cheapest(
    snapshot: &impl Snapshot,
    index: &NodeIndex,
    run: &Run<'_>,
    only: Option<Slot>,
) -> Option<(Slot, Vec<AllocId>)> {
    let cost = |slot: Slot| {
        if run.tallies.rejection(&run.ranker.ranking.partition, slot).is_some() {
            return None;
        }
        let victims =
            victims(snapshot, run, index.candidate(slot, run.ranker.ask, run.company(slot))?)?;
        let most_urgent = victims.iter().map(|victim| victim.job().priority).max();
        Some(((most_urgent, victims.len(), index.id(slot)), slot, victims))
    };
    let best = match only {
        Some(slot) => cost(slot),
        None => run.ranker.suitable.slots().filter_map(cost).min_by_key(|(cost, ..)| *cost),
    };
    best.map(|(_, slot, victims)| (slot, victims.iter().map(Resident::id).collect()))
}

fn victims(
    snapshot: &impl Snapshot,
    run: &Run<'_>,
    candidate: Candidate<'_>,
) -> Option<Vec<Resident>> {
    let job = candidate.ask().job();
    let fit = |load: &Load| run.ranker.policy.fits(&Candidate { load, ..candidate });
    // One that is only planned cannot be stopped yet.
    let is_fair_game = |it: &&Resident| {
        it.job().priority.saturating_add(PRIORITY_GAP) <= job.priority
            && it.job().key() != job.key()
            && snapshot.alloc(it.id()).is_some()
    };
    let mut residents: Vec<&Resident> = candidate.residents().iter().filter(is_fair_game).collect();
    if residents.is_empty()
        || !fit(candidate.load).is_err_and(|no| no.verdict == Verdict::Exhausted)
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
