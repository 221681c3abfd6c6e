//! What plans have done to the index and the state has not yet confirmed.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use drover_model::{AllocId, Allocation, EvalId, JobKey, QuotaUsage, Reservation};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Holding, NodeIndex, Resident, Slot};
use crate::core::Load;

#[derive(Default)]
pub(crate) struct InFlight {
    /// In the order of the plan, which is the order in which they commit.
    placed: FxHashMap<EvalId, VecDeque<(Slot, AllocId)>>,
    stopping: FxHashMap<AllocId, (EvalId, Slot, Holding)>,
    /// The plans that give their room back if they are dropped.
    guarded: Vec<(EvalId, JobKey, Reservation)>,
    /// What plans add to the usage of a quota. Each counts while its plan is in `placed`.
    charges: Vec<(EvalId, String, QuotaUsage)>,
}

impl InFlight {
    pub(crate) fn place(&mut self, eval: EvalId, placements: VecDeque<(Slot, AllocId)>) {
        if !placements.is_empty() {
            match self.placed.entry(eval) {
                Entry::Occupied(mut earlier) => earlier.get_mut().extend(placements),
                Entry::Vacant(entry) => drop(entry.insert(placements)),
            }
        }
    }

    pub(crate) fn charge(&mut self, eval: EvalId, quota: String, usage: QuotaUsage) {
        self.charges.push((eval, quota, usage));
    }

    /// What each plan that is not yet committed adds to the usage of `quota`.
    pub(crate) fn charges(&mut self, quota: &str) -> impl Iterator<Item = &QuotaUsage> {
        self.charges.retain(|(eval, ..)| self.placed.contains_key(eval));
        self.charges.iter().filter(move |(_, of, _)| of == quota).map(|(.., usage)| usage)
    }

    pub(crate) fn stop(&mut self, eval: EvalId, slot: Slot, holding: Holding) {
        self.stopping.insert(holding.resident.id(), (eval, slot, holding));
    }

    /// Whether `alloc` was planned here, and so is in the index already.
    pub(super) fn commit_placement(&mut self, alloc: &Allocation) -> bool {
        let Entry::Occupied(mut entry) = self.placed.entry(alloc.eval_id) else { return false };
        let Some(position) = entry.get().iter().position(|&(_, id)| id == alloc.id) else {
            return false;
        };
        entry.get_mut().remove(position);
        if entry.get().is_empty() {
            entry.remove();
        }
        true
    }

    /// Whether a plan has taken the allocation out of the index already.
    pub(super) fn commit_stop(&mut self, id: AllocId) -> bool {
        self.stopping.remove(&id).is_some()
    }

    pub(super) fn stopping_mut(&mut self, id: AllocId) -> Option<&mut Resident> {
        self.stopping.get_mut(&id).map(|(.., holding)| &mut holding.resident)
    }

    pub(crate) fn slots_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        let placed = self.placed.values_mut().flatten().map(|(slot, _)| slot);
        placed.chain(self.stopping.values_mut().map(|(_, slot, _)| slot))
    }

    /// Forgets the placements that the state `has`, and the stops of what no longer `holds` room there.
    /// Returns the placements that are still only planned.
    pub(super) fn settle(
        &mut self,
        has: impl Fn(AllocId) -> bool,
        holds: impl Fn(AllocId) -> bool,
    ) -> FxHashSet<AllocId> {
        self.stopping.retain(|&id, _| holds(id));
        self.placed.retain(|_, placed| {
            placed.retain(|&(_, id)| !has(id));
            !placed.is_empty()
        });
        self.placed.values().flatten().map(|&(_, id)| id).collect()
    }

    pub(crate) fn guard(&mut self, eval: EvalId, job: JobKey, reservation: Reservation) {
        self.guarded.retain(|(earlier, ..)| *earlier != eval);
        self.guarded.push((eval, job, reservation));
    }

    /// The evaluations whose plans were dropped before they were committed.
    pub(crate) fn take_dropped(&mut self) -> Vec<EvalId> {
        let mut dropped = Vec::new();
        self.guarded.retain(|(eval, _, reservation)| {
            let is_open = self.placed.contains_key(eval)
                || (!self.stopping.is_empty() && self.stopping.values().any(|(by, ..)| by == eval));
            dropped.extend((is_open && reservation.is_dropped()).then_some(*eval));
            is_open && !reservation.is_dropped() && !reservation.is_kept()
        });
        dropped
    }

    /// Whether the caller still holds a plan for `job` that has not been committed.
    pub(crate) fn has_open_plan(&self, job: &JobKey) -> bool {
        self.guarded.iter().any(|(_, planned, _)| planned == job)
    }

    /// Undoes the plan of `eval`, and returns the nodes that this changes.
    pub(crate) fn roll_back(&mut self, eval: EvalId, index: &mut NodeIndex) -> Vec<Slot> {
        let placed = self.placed.remove(&eval).unwrap_or_default();
        for &(slot, id) in placed.iter().rev() {
            index.load_mut(slot).remove(id);
        }
        let mut slots = Vec::from_iter(placed.into_iter().map(|(slot, _)| slot));
        for (_, (_, slot, holding)) in self.stopping.extract_if(|_, (by, ..)| *by == eval) {
            index.load_mut(slot).put_back(holding);
            slots.push(slot);
        }
        slots
    }
}
