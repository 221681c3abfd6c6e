//! From an evaluation to a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{
    Change, EvalId, EvalStatus, Evaluation, Explanation, JobKey, JobVersion, Plan, SchedulerConfig,
    Timestamp, Trigger,
};
use rand::Rng;

use crate::blocked::Blocked;
use crate::index::{InFlight, NodeIndex};
use crate::place::{Placed, Placer};
use crate::policy::Policy;
use crate::rank::Rankings;
use crate::reconcile::{Fenced, GroupChanges, Reconciler};
use crate::snapshot::Records;
use crate::{SchedulerBuilder, Snapshot};

/// Plans evaluations against an index of the nodes that it keeps between them.
///
/// Give it each change of the state through [`observe`](Self::observe). A plan holds its room from
/// the moment it is made, so plans for other jobs can follow before it is committed. Plan a job
/// again only once its last plan has been committed or [rolled back](Self::roll_back).
pub struct Scheduler {
    policy: Policy,
    config: SchedulerConfig,
    /// `None` until the first plan, and after a reset.
    index: Option<NodeIndex>,
    in_flight: InFlight,
    rankings: Rankings,
    blocked: Blocked,
}

/// What planning a version of a job would do.
#[derive(Clone, Debug)]
pub struct Forecast {
    /// The plan, which holds no room.
    pub plan: Plan,
    /// What it comes to for each group.
    pub groups: BTreeMap<String, GroupChanges>,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new()
    }
}

impl Scheduler {
    /// The approximate limit on allocations that [`plan`](Self::plan) changes, to stay near 1 MiB.
    pub const SLICE: usize = 4096;

    /// A scheduler with the built-in rules.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// The built-in rules, to add to or replace.
    pub fn builder() -> SchedulerBuilder {
        SchedulerBuilder::default()
    }

    pub(crate) fn with(policy: Policy, config: SchedulerConfig) -> Self {
        let (in_flight, rankings, blocked) = Default::default();
        Self { policy, config, index: None, in_flight, rankings, blocked }
    }

    /// Changes the settings for the plans that follow.
    pub fn set_config(&mut self, config: SchedulerConfig) {
        self.config = config;
        self.blocked.wake_all();
    }

    /// Takes in a committed change. A reset forgets all plans in flight and all jobs that wait.
    pub fn observe(&mut self, change: &Change) {
        match (change, &mut self.index) {
            (Change::Reset, _) => *self = Self::with(self.policy.clone(), self.config.clone()),
            (Change::SchedulerConfig(delta), _) => {
                self.set_config(SchedulerConfig::clone(delta.latest()))
            }
            (Change::Node(delta), Some(index)) => {
                if index.is_mostly_purged() {
                    index.compact(&mut self.in_flight);
                    self.rankings = Rankings::default();
                    self.blocked.forget_slots();
                }
                self.blocked.note_room(index.follow_node(delta));
            }
            (Change::Alloc(delta), Some(index)) => {
                if let Some(slot) = index.follow_alloc(delta, &mut self.in_flight) {
                    self.blocked.note_room(slot);
                }
            }
            _ => {}
        }
    }

    /// Plans the changes that bring the job of `eval` to its desired state, as capacity allows.
    ///
    /// If the plan's evaluation is still pending, there is more to do once the plan is committed.
    pub fn plan(
        &mut self,
        snapshot: &impl Snapshot,
        eval: &Evaluation,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Plan {
        self.plan_at_most(snapshot, eval, Self::SLICE, now, rng)
    }

    /// Like [`Self::plan`], but changes at most about `allocations`, so other jobs get a turn.
    ///
    /// Each plan looks at all of its job's allocations, so a large job should get large plans.
    pub fn plan_at_most(
        &mut self,
        snapshot: &impl Snapshot,
        eval: &Evaluation,
        allocations: usize,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Plan {
        let spec = snapshot.job(&eval.job);
        let slice = if spec.is_some_and(|spec| spec.job.all_at_once) {
            usize::MAX
        } else {
            allocations.max(1)
        };
        let (Placed { mut plan, waiting, is_cut_short }, groups) =
            self.draft(snapshot, spec, eval, slice, now, rng);
        if is_cut_short {
            plan.eval.status = EvalStatus::Pending;
        } else if waiting.is_empty() {
            plan.eval.status = EvalStatus::Complete;
        } else if eval.status != EvalStatus::Blocked {
            let mut blocked = plan.eval.clone();
            blocked.id = EvalId::random(rng);
            blocked.previous = Some(eval.id);
            blocked.trigger = Trigger::QueuedAllocs;
            blocked.status = EvalStatus::Blocked;
            blocked.description = "created to place remaining allocations".into();
            blocked.create_time = now;
            blocked.wait_until = None;
            blocked.node_id = None;
            blocked.changes.clear();
            plan.eval.status = EvalStatus::Complete;
            plan.eval.blocked = Some(blocked.id);
            plan.follow_ups.push(blocked);
        }
        if plan.eval.changes.is_empty() && plan.eval.status != EvalStatus::Blocked {
            plan.eval.changes = groups.into_iter().collect();
        }
        self.blocked.set(&eval.job, waiting);
        plan
    }

    /// Gives up the room that the plan for `eval` holds, because it was refused or dropped.
    pub fn roll_back(&mut self, eval: EvalId) {
        if let Some(index) = &mut self.index {
            self.in_flight
                .roll_back(eval, index)
                .into_iter()
                .for_each(|slot| self.blocked.note_room(slot));
        }
    }

    /// The blocked jobs that may now fit. Each is returned once, until it is planned again.
    pub fn unblocked(&mut self) -> Vec<JobKey> {
        let Some(index) = &self.index else { return Vec::new() };
        self.blocked.take_woken(index, &self.policy, &self.config)
    }

    /// What would happen if `spec` were its job's newest version. Changes nothing.
    pub fn forecast(
        &mut self,
        snapshot: &impl Snapshot,
        spec: &Arc<JobVersion>,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Forecast {
        let eval = Evaluation::new(EvalId::random(rng), &spec.job, Trigger::JobRegister, now);
        let (placed, groups) = self.draft(snapshot, Some(spec), &eval, usize::MAX, now, rng);
        if let Some(index) = &mut self.index {
            self.in_flight.roll_back(eval.id, index);
        }
        Forecast { plan: placed.plan, groups }
    }

    /// Why allocations of `job` wait, as things stand. `None` if there is no such job.
    pub fn explain(
        &mut self,
        snapshot: &impl Snapshot,
        job: &JobKey,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Option<Explanation> {
        Some(Explanation::new(
            self.forecast(snapshot, snapshot.job(job)?, now, rng).plan.eval.failures,
        ))
    }

    fn draft(
        &mut self,
        snapshot: &dyn Records,
        spec: Option<&Arc<JobVersion>>,
        eval: &Evaluation,
        slice: usize,
        now: Timestamp,
        rng: &mut dyn Rng,
    ) -> (Placed, BTreeMap<String, GroupChanges>) {
        let Self { policy, config, index, in_flight, rankings, .. } = self;
        let index = index.get_or_insert_with(|| snapshot.index());
        let fenced = Fenced::default();
        let reconciler =
            Reconciler { index, rankings, policy, config, eval, slice, now, rng, fenced };
        let mut wanted = reconciler.reconcile(snapshot, spec);
        let mut groups = std::mem::take(&mut wanted.groups);
        for need in wanted.needs.iter().filter(|need| need.reschedule.is_some()) {
            let group = &need.spec.job.groups[need.position as usize];
            groups.entry(group.name.clone()).or_default().reschedule_now += 1;
        }
        let mut placed = Placer { snapshot, index, in_flight, policy, config, rng }
            .carry_out(rankings, wanted, slice);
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
}

#[cfg(test)]
mod tests {
    use drover_model::{Delta, testing};

    use super::*;
    use crate::MemoryState;

    #[test]
    fn nodes_that_come_and_go_leave_the_index_small_and_plans_in_flight_whole() {
        let mut state = MemoryState::new();
        let mut scheduler = Scheduler::new();
        let now = Timestamp::default();
        let rng = &mut rand::rng();
        let [first, second] = ["first", "second"]
            .map(|name| state.register(testing::service_job(name).resources(100, 6000).build()));
        let churn = |scheduler: &mut Scheduler, numbers: std::ops::Range<u32>| {
            for node in numbers.map(|number| Arc::new(testing::node(number))) {
                scheduler.observe(&Change::Node(Delta::Added(Arc::clone(&node))));
                scheduler.observe(&Change::Node(Delta::Removed(node)));
            }
        };
        assert!(scheduler.plan(&state, &first, now, rng).placements.is_empty());
        // The node that stays comes after these, so its slot changes.
        churn(&mut scheduler, 10..20);
        state.put_node(testing::node(1));
        state.take_changes().iter().for_each(|change| scheduler.observe(change));
        assert_eq!(scheduler.plan(&state, &first, now, rng).placements.len(), 1);

        churn(&mut scheduler, 20..2000);

        assert!(scheduler.index.as_ref().unwrap().len() < 100);
        assert!(scheduler.plan(&state, &second, now, rng).placements.is_empty());
        scheduler.roll_back(first.id);
        assert_eq!(scheduler.unblocked(), std::slice::from_ref(&second.job));
        let plan = scheduler.plan(&state, &second, now, rng);
        assert_eq!(plan.placements[0].node_id, testing::node(1).id);
    }
}
