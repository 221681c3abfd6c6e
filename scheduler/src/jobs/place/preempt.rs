//! Evicting allocations for a more urgent one.

use drover_model::{AllocId, EvalId, Evaluation, Plan, Stop, StopReason, Trigger};

use super::{Placer, Run};
use crate::jobs::reconcile::Need;

impl Placer<'_> {
    /// Evicts less urgent allocations for the new allocation `id`, if that is allowed and helps.
    pub(super) fn make_room(
        &mut self,
        run: &mut Run<'_>,
        need: &Need<'_>,
        id: AllocId,
        plan: &mut Plan,
    ) -> Option<Vec<AllocId>> {
        if !self.context.config.preemption.allows(need.spec.job.kind) {
            return None;
        }
        let (slot, victims) = run.cheapest_eviction(self.index, need.node)?;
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
