//! From an evaluation to a plan.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use drover_model::{
    Change, EvalId, EvalStatus, Evaluation, Explanation, JobKey, JobVersion, NodePool, Plan,
    PoolExplanation, Reservation, SchedulerConfig, Timestamp, Trigger,
};
use rand::Rng;
use rustc_hash::FxBuildHasher;

use crate::jobs::Rankings;
use crate::jobs::advice::Effort;
use crate::jobs::blocked::Blocked;
use crate::jobs::context::Context;
use crate::jobs::draft::Drafter;
use crate::jobs::index::{InFlight, NodeIndex};
use crate::jobs::place::Placed;
use crate::jobs::policy::{Keys, Policy, add_shapes};
use crate::jobs::reconcile::GroupChanges;
use crate::jobs::salted::Salted;
use crate::{SchedulerBuilder, Snapshot};

/// Plans evaluations against an index of the nodes that it keeps between them.
///
/// ```
/// use drover_model::{Timestamp, testing};
/// use drover_scheduler::{MemoryState, Scheduler};
///
/// let (mut state, mut scheduler) = (MemoryState::new(), Scheduler::new());
/// state.put_node(testing::node(1));
/// let eval = state.register(testing::service_job("web").count(3).build());
/// let outcome = state.run(&mut scheduler, eval, Timestamp::now(), &mut rand::rng());
/// assert!(outcome.failures.is_empty());
/// assert_eq!(state.live_allocs().count(), 3);
/// ```
///
/// The jobs and nodes above come from `drover-model`'s feature `testing`. Time and randomness are
/// arguments, so the same seed and changes give the same plan.
///
/// Give it each change of the state through [`observe`](Self::observe), or else it reads the whole
/// snapshot for each plan. A plan holds its room until it is committed, dropped or
/// [rolled back](Self::roll_back), so plans for other jobs can follow at once.
pub struct Scheduler {
    policy: Policy,
    context: Context,
    /// `None` until the first plan, and after a reset.
    index: Option<NodeIndex>,
    /// The [`Snapshot::revision`] that the index stands at.
    revision: Option<u64>,
    /// Whether a change has been observed since the last plan.
    has_observed: bool,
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

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = Vec::from_iter(self.policy.names());
        f.debug_struct("Scheduler")
            .field("rules", &rules)
            .field("config", &self.context.config)
            .finish_non_exhaustive()
    }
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
        Self {
            policy,
            context: Context { config, ..Context::default() },
            index: None,
            revision: None,
            has_observed: false,
            in_flight,
            rankings,
            blocked,
        }
    }

    /// Changes the settings for the plans that follow.
    pub fn set_config(&mut self, config: SchedulerConfig) {
        self.context.config = config;
        // Only the built-in rules are known to have the settings in their keys.
        if self.policy.keys != Keys::Trusted {
            self.rankings = Rankings::default();
        }
        self.blocked.wake_all();
    }

    /// Whether a rule's [`key`](crate::Filter::key) has been found to leave out something that the
    /// rule reads. Plans are then still right, but each job costs a pass over all nodes.
    pub fn has_wrong_key(&self) -> bool {
        self.policy.keys == Keys::Wrong
    }

    /// Takes in a committed change. A reset forgets all plans in flight and all jobs that wait.
    pub fn observe(&mut self, change: &Change) {
        self.has_observed = true;
        if let (Change::Node(_) | Change::Alloc(_), Some(revision)) = (change, &mut self.revision) {
            *revision += 1;
        }
        match (change, &mut self.index) {
            (Change::Reset, _) => {
                *self = Self::with(self.policy.clone(), self.context.config.clone())
            }
            (Change::SchedulerConfig(delta), _) => {
                self.set_config(SchedulerConfig::clone(delta.latest()))
            }
            (Change::Node(delta), Some(index)) => {
                if index.is_mostly_removed() {
                    index.compact(self.in_flight.slots_mut().collect());
                    self.rankings = Rankings::default();
                    self.blocked.forget_slots();
                }
                self.blocked.note_node(index.follow_node(delta.latest().id, delta.after()));
            }
            (Change::NodePool(delta), _) => {
                let counts = |pool: &&Arc<NodePool>| !pool.custom_resources.is_empty();
                if delta.before().iter().chain(&delta.after()).any(counts) {
                    self.blocked.wake_all();
                }
            }
            (Change::Quota(_), _) => self.blocked.wake_all(),
            (Change::Namespace(delta), _)
                if delta.before().is_some_and(|it| !it.quota.is_empty())
                    || !delta.latest().quota.is_empty() =>
            {
                self.blocked.wake_all()
            }
            (Change::Alloc(delta), Some(index)) => {
                let alloc = delta.latest();
                self.context.hard_rules.note(&alloc.spec, alloc.group_position as usize);
                self.blocked.note_alloc(delta);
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
    /// While an earlier plan for the job is neither committed nor dropped, the new one is empty and pending.
    #[must_use = "a plan that is dropped changes nothing"]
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
    #[must_use = "a plan that is dropped changes nothing"]
    pub fn plan_at_most(
        &mut self,
        snapshot: &impl Snapshot,
        eval: &Evaluation,
        allocations: usize,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Plan {
        let _span = tracing::debug_span!("plan", job = %eval.job).entered();
        self.catch_up(snapshot);
        let spec = snapshot.job(&eval.job);
        if self.in_flight.has_open_plan(&eval.job) {
            let mut plan =
                Plan::new(eval.clone(), spec.map(|spec| spec.index).unwrap_or_default(), now);
            plan.eval.status = EvalStatus::Pending;
            plan.eval.description =
                "an earlier plan for the job is neither committed nor dropped".into();
            tracing::warn!("job {} is not planned: {}", eval.job, plan.eval.description);
            return plan;
        }
        let progress =
            self.revision.unwrap_or_else(|| snapshot.job_allocs(&eval.job).count() as u64);
        let rng = &mut Salted(rng, FxBuildHasher.hash_one((&eval.job, eval.id, progress)));
        let slice = if spec.is_some_and(|spec| spec.job.all_at_once) {
            usize::MAX
        } else {
            allocations.max(1)
        };
        let (Placed { mut plan, waiting, is_cut_short, .. }, groups) =
            self.drafter(snapshot, now, rng).draft_with_advice(spec, eval, slice);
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
        if !plan.placements.is_empty() || !plan.stops.is_empty() {
            plan.reservation = Reservation::new();
            self.in_flight.guard(eval.id, eval.job.clone(), plan.reservation.clone());
        }
        self.blocked.set(&eval.job, waiting);
        plan
    }

    /// Gives up the room that the plan for `eval` holds, because it was refused.
    ///
    /// Only a plan whose [`Reservation`] is kept needs this. Any other can simply be dropped.
    pub fn roll_back(&mut self, eval: EvalId) {
        if let Some(index) = &mut self.index {
            self.in_flight
                .roll_back(eval, index)
                .into_iter()
                .for_each(|slot| self.blocked.note_node(slot));
        }
    }

    /// The blocked jobs that may now fit. Each is returned once, until it is planned again.
    pub fn unblocked(&mut self) -> Vec<JobKey> {
        self.roll_back_dropped();
        let Some(index) = &self.index else { return Vec::new() };
        self.blocked.take_woken(index, &self.policy, &self.context)
    }

    /// What would happen if `spec` were its job's newest version. Changes nothing.
    pub fn forecast(
        &mut self,
        snapshot: &impl Snapshot,
        spec: &Arc<JobVersion>,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Forecast {
        self.catch_up(snapshot);
        let eval = Evaluation::new(EvalId::random(rng), &spec.job, Trigger::JobRegister, now);
        let mut drafter = self.drafter(snapshot, now, rng);
        let (mut placed, groups) = drafter.draft(Some(spec), &eval, usize::MAX);
        drafter.roll_back(eval.id);
        drafter.advise(spec, &mut placed.plan.eval.failures, Effort::OnRequest);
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

    /// What the node pool `pool` has, what of that is stranded, and how many more nodes of each of
    /// its kinds would place the jobs that are `waiting`. It tries that on a copy of its index.
    pub fn explain_pool(
        &mut self,
        snapshot: &impl Snapshot,
        pool: &str,
        waiting: &[JobKey],
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> PoolExplanation {
        self.catch_up(snapshot);
        let jobs = waiting.iter().filter_map(|job| snapshot.job(job)).collect();
        let mut drafter = Drafter {
            snapshot,
            policy: &mut self.policy.clone(),
            context: &mut self.context.clone(),
            index: &mut self.index.clone().unwrap_or_default(),
            in_flight: &mut InFlight::default(),
            rankings: &mut Rankings::default(),
            now,
            rng,
        };
        drafter.explain_pool(pool, jobs)
    }

    fn roll_back_dropped(&mut self) {
        self.in_flight.take_dropped().into_iter().for_each(|eval| self.roll_back(eval));
    }

    /// Has the index stand for `snapshot` and the plans that are still in flight.
    fn catch_up(&mut self, snapshot: &impl Snapshot) {
        let revision = snapshot.revision();
        let has_observed = std::mem::take(&mut self.has_observed);
        let is_in_step = revision.map_or(has_observed, |_| revision == self.revision);
        if self.context.follow_pools(snapshot.node_pools()) {
            self.rankings.forget_scores();
            self.blocked.wake_all();
        }
        if !is_in_step || self.index.is_none() {
            for alloc in snapshot.allocs() {
                self.context.hard_rules.note(&alloc.spec, alloc.group_position as usize);
            }
        }
        match &mut self.index {
            None => self.index = Some(NodeIndex::build(snapshot)),
            Some(_) if is_in_step => {}
            Some(index) => {
                tracing::debug!("not every change was observed, so the whole snapshot is read");
                metrics::counter!("drover.scheduler.resyncs").increment(1);
                let before = index.changes.now();
                index.resync(snapshot, &mut self.in_flight);
                index.changes.catch_up(&mut { before }, |slot| self.blocked.note_node(slot));
            }
        }
        self.revision = revision;
        self.roll_back_dropped();
        let learnt = self.index.as_ref().and_then(|it| self.context.learner.follow(it, add_shapes));
        if let Some(mix) = learnt.filter(|mix| *mix != self.context.mix) {
            self.context.mix = mix;
            self.rankings.forget_scores();
        }
    }

    pub(super) fn drafter<'a>(
        &'a mut self,
        snapshot: &'a impl Snapshot,
        now: Timestamp,
        rng: &'a mut dyn Rng,
    ) -> Drafter<'a> {
        let Self { policy, context, index, in_flight, rankings, .. } = self;
        let index = index.get_or_insert_default();
        Drafter { snapshot, policy, context, index, in_flight, rankings, now, rng }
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
        let held = scheduler.plan(&state, &first, now, rng);
        assert_eq!(held.placements.len(), 1);

        churn(&mut scheduler, 20..2000);

        assert!(scheduler.index.as_ref().unwrap().len() < 100);
        assert!(scheduler.plan(&state, &second, now, rng).placements.is_empty());
        scheduler.roll_back(first.id);
        assert_eq!(scheduler.unblocked(), std::slice::from_ref(&second.job));
        let plan = scheduler.plan(&state, &second, now, rng);
        assert_eq!(plan.placements[0].node_id, testing::node(1).id);
    }
}
