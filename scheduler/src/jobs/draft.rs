//! Making one plan against the index: reconciling, and then placing.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{EvalId, Evaluation, JobVersion, Timestamp, Trigger};
use rand::Rng;

use crate::jobs::Rankings;
use crate::jobs::context::Context;
use crate::jobs::index::{InFlight, NodeIndex};
use crate::jobs::place::{Placed, Placer};
use crate::jobs::policy::{Keys, Policy};
use crate::jobs::reconcile::{Fenced, GroupChanges, Reconciler};
use crate::jobs::snapshot::Records;

/// All that it takes to make a plan.
pub(crate) struct Drafter<'a> {
    pub(crate) snapshot: &'a dyn Records,
    pub(crate) policy: &'a mut Policy,
    pub(crate) context: &'a mut Context,
    pub(crate) index: &'a mut NodeIndex,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) rankings: &'a mut Rankings,
    pub(crate) now: Timestamp,
    pub(crate) rng: &'a mut dyn Rng,
}

impl Drafter<'_> {
    /// A plan that changes about `slice` allocations at most. It holds its room under its evaluation's id.
    pub(crate) fn draft(
        &mut self,
        spec: Option<&Arc<JobVersion>>,
        eval: &Evaluation,
        slice: usize,
    ) -> (Placed, BTreeMap<String, GroupChanges>) {
        let (mut placed, mut groups) = self.carry_out(spec, eval, slice, false);
        for alloc in
            placed.plan.placements.iter().filter(|alloc| !alloc.history().preempted.is_empty())
        {
            groups.entry(alloc.group().name.clone()).or_default().preemptions +=
                alloc.history().preempted.len() as u32;
        }
        for (name, failure) in &mut placed.plan.eval.failures {
            failure.node_pool = spec.map(|spec| spec.job.node_pool.clone()).unwrap_or_default();
            let group = spec.and_then(|spec| spec.job.group(name));
            let tasks = group.filter(|_| !failure.exhausted.is_empty()).into_iter();
            failure.asked = (tasks.flat_map(|group| &group.tasks))
                .map(|task| (task.name.clone(), (task.resources.cpu_mhz, task.resources.memory_mb)))
                .collect();
        }
        (placed, groups)
    }

    /// Places all of `spec`, and returns how many of each group find no place.
    /// The rest holds its room until the evaluation, whose id comes first, is rolled back.
    pub(crate) fn trial(&mut self, spec: &Arc<JobVersion>) -> (EvalId, BTreeMap<String, u32>) {
        let id = EvalId::random(self.rng);
        let eval = Evaluation::new(id, &spec.job, Trigger::JobRegister, self.now);
        let failures = self.carry_out(Some(spec), &eval, usize::MAX, true).0.plan.eval.failures;
        (id, failures.into_iter().map(|(group, failure)| (group, failure.unplaced)).collect())
    }

    pub(crate) fn roll_back(&mut self, eval: EvalId) {
        self.in_flight.roll_back(eval, self.index);
    }

    fn carry_out(
        &mut self,
        spec: Option<&Arc<JobVersion>>,
        eval: &Evaluation,
        slice: usize,
        is_trial: bool,
    ) -> (Placed, BTreeMap<String, GroupChanges>) {
        let Self { snapshot, policy, context, index, in_flight, rankings, now, rng } = self;
        let mut wanted = Reconciler {
            snapshot: *snapshot,
            index,
            rankings,
            policy,
            context,
            eval,
            slice,
            now: *now,
            rng: &mut **rng,
            fenced: Fenced::default(),
        }
        .reconcile(spec);
        let mut groups = std::mem::take(&mut wanted.groups);
        for need in &wanted.needs {
            context.hard_rules.note(need.spec, need.position as usize);
            if need.reschedule.is_some() {
                let group = &need.spec.job.groups[need.position as usize];
                groups.entry(group.name.clone()).or_default().reschedule_now += 1;
            }
        }
        let placed = Placer {
            snapshot: *snapshot,
            index,
            in_flight,
            policy,
            context,
            rng: &mut **rng,
            is_stale: false,
            is_trial,
        }
        .carry_out(rankings, wanted, slice);
        if !placed.is_stale {
            return (placed, groups);
        }
        tracing::error!(
            "a rule reads more of job {} than its `key` says, so no rankings are shared from now on",
            eval.job
        );
        policy.keys = Keys::Wrong;
        **rankings = Rankings::default();
        self.roll_back(eval.id);
        self.carry_out(spec, eval, slice, is_trial)
    }
}
