//! Scheduling: evaluations in, log entries full of plans out.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use drover_model::job::JobType;
use drover_model::{
    Change, EvalId, EvalStatus, Evaluation, JobKey, JobVersion, Period, Plan, SchedulerConfig,
    Timestamp,
};
use drover_scheduler::{Forecast, Scheduler};
use drover_state::State;
use drover_state::command::ApplyPlans;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::queue::Queue;
use super::{Context, Controller, Outcome, Step};

/// One entry is planned while the other is synced.
const ENTRIES_IN_FLIGHT: usize = 2;
/// An entry is closed once it weighs this much, counted in allocations. An urgent job waits for the
/// entries before it, and applying this many takes about 3 ms.
const ENTRY_WEIGHT: usize = 256;
const PLAN_WEIGHT: usize = 2;
/// Looking at this many allocations takes as long as placing one.
const LOOKS_IN_A_WEIGHT: usize = 32;
/// Each plan reads all its job's allocations, so a large job aims at about this many plans.
const PLANS_FOR_A_JOB: usize = 16;

/// The jobs and evaluations of an entry's plans.
type Manifest = Vec<(JobKey, EvalId)>;

/// The sizes of the scheduling queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueDepths {
    /// The jobs that wait for their turn.
    pub ready: usize,
    /// The jobs that have a plan in flight.
    pub in_flight: usize,
    /// The log entries that hold those plans.
    pub entries: usize,
}

/// Receives a [`Planner`]'s events, for metrics. The implementation for `()` does nothing.
pub trait PlanMeter: Send + 'static {
    /// A plan is about to be made.
    fn begin(&mut self) {}

    /// The plan, for a job of this type, has been made.
    fn end(&mut self, _: JobType) {}

    /// Reports how long a job waited in the queue, and how long its plan took after that.
    fn served(&mut self, _waited: Period, _took: Period) {}

    /// Reports the current sizes of the queue.
    fn depths(&mut self, _: QueueDepths) {}
}

impl PlanMeter for () {}

/// Plans the evaluations that are due, against the committed state and its own plans in flight.
pub struct Planner {
    scheduler: Scheduler,
    queue: Queue,
    /// The jobs with news since the last step.
    touched: BTreeSet<JobKey>,
    /// The jobs whose blocked evaluation the scheduler no longer knows the needs of.
    forgotten: BTreeSet<JobKey>,
    in_flight: [Manifest; ENTRIES_IN_FLIGHT],
    rng: StdRng,
    meter: Box<dyn PlanMeter>,
}

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner")
            .field("scheduler", &self.scheduler)
            .field("touched", &self.touched)
            .finish_non_exhaustive()
    }
}

impl Planner {
    /// Plans with `scheduler`. New ids come from `seed`, so no two planners may share one.
    pub fn new(scheduler: Scheduler, seed: [u8; 32], meter: impl PlanMeter) -> Self {
        Self {
            scheduler,
            queue: Queue::default(),
            touched: BTreeSet::new(),
            forgotten: BTreeSet::new(),
            in_flight: Default::default(),
            rng: StdRng::from_seed(seed),
            meter: Box::new(meter),
        }
    }

    /// A dry run of scheduling `spec` as its job's newest version. Pass the last observed `state`.
    pub fn forecast(&mut self, state: &State, spec: &Arc<JobVersion>, now: Timestamp) -> Forecast {
        self.scheduler.forecast(state, spec, now, &mut self.rng)
    }

    fn fill_queue(&mut self, state: &State, now: Timestamp) {
        for job in std::mem::take(&mut self.touched) {
            self.queue.consider(state, &job, now);
        }
        for job in std::mem::take(&mut self.forgotten).into_iter().chain(self.scheduler.unblocked())
        {
            self.queue.wake(state, job, now);
        }
        while let Some(job) = self.queue.timers.take_due(now) {
            self.queue.consider(state, &job, now);
        }
    }

    fn finish(&mut self, state: &State, job: &JobKey, now: Timestamp) {
        if let Some((queued, taken)) = self.queue.settle(state, job, now) {
            self.meter.served(taken - queued, now - taken);
        }
    }

    fn plan_an_entry(&mut self, state: &State, now: Timestamp) -> (ApplyPlans, Manifest) {
        let mut plans = ApplyPlans::default();
        let mut manifest = Manifest::new();
        let mut weight = 0;
        while weight < ENTRY_WEIGHT
            && let Some((eval, covered)) = self.queue.take(state, now)
        {
            self.meter.begin();
            let size = size_of_job(state, &eval.job);
            let slice = (size / PLANS_FOR_A_JOB).clamp(ENTRY_WEIGHT, Scheduler::SLICE);
            let mut plan = self.scheduler.plan_at_most(state, &eval, slice, now, &mut self.rng);
            self.meter.end(eval.kind);
            if changes_nothing(&plan, &eval) {
                self.finish(state, &eval.job, now);
                continue;
            }
            let blocked = plan.follow_ups.iter_mut().filter(|it| it.status == EvalStatus::Blocked);
            blocked.chain([&mut plan.eval]).for_each(|it| it.snapshot_index = state.index());
            weight += plan.changed_allocs() + PLAN_WEIGHT + size / LOOKS_IN_A_WEIGHT;
            manifest.push((eval.job.clone(), eval.id));
            plans.push(plan, covered);
        }
        (plans, manifest)
    }
}

impl Controller for Planner {
    /// Which of the entries that may be in flight at once.
    type Key = usize;

    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<usize>) {
        self.scheduler.observe(change);
        match change {
            Change::Eval(delta) if delta.latest().status == EvalStatus::Pending => {
                self.touched.insert(delta.latest().job.clone());
            }
            Change::Clock => self.touched.extend(self.queue.forget_times()),
            Change::Reset => {
                self.scheduler.set_config(SchedulerConfig::clone(state.scheduler_config()));
                let open = state.evals(..).filter(|eval| !eval.status.is_terminal());
                self.forgotten.extend(open.map(|eval| eval.job.clone()));
            }
            _ => {}
        }
        if due.len() < ENTRIES_IN_FLIGHT {
            due.extend(0..ENTRIES_IN_FLIGHT);
        }
    }

    fn step(&mut self, &entry: &usize, context: Context<'_>) -> Step {
        let Context { state, time } = context;
        self.fill_queue(state, time.wall);
        let (plans, manifest) = if state.scheduler_config().pause_eval_broker {
            Default::default()
        } else {
            self.plan_an_entry(state, time.wall)
        };
        if let Some(slot) = self.in_flight.get_mut(entry) {
            *slot = manifest;
        }
        let (ready, in_flight) = self.queue.depths();
        let entries = self.in_flight.iter().filter(|manifest| !manifest.is_empty()).count();
        self.meter.depths(QueueDepths { ready, in_flight, entries });
        if plans.is_empty() {
            context.wait_for(self.queue.timers.first())
        } else {
            Step::write(plans)
        }
    }

    fn settle(&mut self, &entry: &usize, outcome: &Outcome, context: Context<'_>) -> Step {
        let Context { state, time } = context;
        for (job, eval) in self.in_flight.get_mut(entry).map(std::mem::take).unwrap_or_default() {
            let refusal = match outcome {
                Ok(applied) => applied
                    .refused_plans
                    .iter()
                    .find(|(refused, _)| *refused == eval)
                    .map(|(_, why)| why.to_string()),
                Err(error) => Some(error.to_string()),
            };
            let Some(why) = refusal else {
                self.finish(state, &job, time.wall);
                continue;
            };
            self.scheduler.roll_back(eval);
            if self.queue.retry(state, job.clone(), time.wall) {
                tracing::warn!("plans for job {job} keep being refused: {why}");
            }
        }
        Step::Wait(Period::ZERO)
    }
}

/// How many allocations the job has, or is to have.
fn size_of_job(state: &State, job: &JobKey) -> usize {
    let groups = state.job(job).into_iter().flat_map(|record| &record.job().groups);
    state.count_job_allocs(job).max(groups.map(|group| group.count as usize).sum())
}

/// A blocked evaluation that is as stuck as before is not worth a write.
fn changes_nothing(plan: &Plan, eval: &Evaluation) -> bool {
    let touches_deployment = plan.deployment.is_some()
        || !plan.deployment_updates.is_empty()
        || !plan.desired_totals.is_empty();
    eval.status == EvalStatus::Blocked
        && plan.eval == *eval
        && plan.changed_allocs() == 0
        && plan.follow_ups.is_empty()
        && !touches_deployment
}
