//! The leader's one scheduling thread: changes and outcomes in, log entries full of plans out.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use drover_model::{Change, EvalId, EvalStatus, Evaluation, JobKey, JobVersion, Plan, Timestamp};
use drover_rpc::CallError;
use drover_scheduler::{Forecast, Scheduler};
use drover_state::command::ApplyPlans;
use drover_state::{Applied, State, Update};
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc as async_mpsc, oneshot};
use tokio::task::JoinSet;

use super::Term;
use super::queue::Queue;
use super::state_view::StateView;
use crate::log::no_leader;
use crate::metrics::Depths;
use crate::server::{Core, lock};

/// One entry is planned while the other is synced.
const ENTRIES_IN_FLIGHT: usize = 2;
/// An entry is closed once it weighs this much, counted in allocations. An urgent job waits for the
/// entries before it, and applying this many takes about 3 ms.
const ENTRY_WEIGHT: usize = 256;
const PLAN_WEIGHT: usize = 2;
/// Looking at this many allocations takes as long as placing one.
const LOOKS_IN_A_WEIGHT: usize = 32;
/// Each plan looks at all of its job's allocations, so a large job takes about this many, and larger.
const PLANS_FOR_A_JOB: usize = 16;

/// The jobs and evaluations of an entry's plans.
type Manifest = Vec<(JobKey, EvalId)>;

enum Event {
    Update(Update),
    Outcome(Manifest, Result<Applied, CallError>),
    Forecast(Arc<JobVersion>, oneshot::Sender<Forecast>, OwnedSemaphorePermit),
    Stop,
}

pub(crate) struct Scheduling {
    events: mpsc::Sender<Event>,
    /// Forecasts go in one at a time, so that those of callers who hang up do not pile up.
    forecasting: Arc<Semaphore>,
}

/// Ends the thread when the term's loops are dropped.
struct StopOnDrop(mpsc::Sender<Event>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _already_gone = self.0.send(Event::Stop);
    }
}

impl Scheduling {
    pub(super) fn start(term: &Term, loops: &mut JoinSet<()>) -> Self {
        let ((events, inbox), (entries, mut planned)) =
            (mpsc::channel(), async_mpsc::unbounded_channel());
        let (updates, outcomes, term) = (events.clone(), StopOnDrop(events.clone()), term.clone());
        term.core.store.follow(move |update| updates.send(Event::Update(update.clone())).is_ok());
        let planner = Planner {
            scheduler: term.core.scheduler.build(),
            state: term.core.store.snapshot(),
            queue: Queue::default(),
            entries,
            in_flight: 0,
            core: Arc::clone(&term.core),
        };
        loops.spawn(async move {
            let thread = tokio::task::spawn_blocking(move || planner.run(&inbox));
            // In order, since a plan may use the room that the one before it frees.
            let propose = |(plans, manifest): (ApplyPlans, Manifest)| async {
                let started = Instant::now();
                let outcome = term.decide(plans).await;
                term.core.meters.submitting.record(started);
                (manifest, outcome)
            };
            let mut proposed = stream::poll_fn(|context| planned.poll_recv(context))
                .map(propose)
                .buffered(ENTRIES_IN_FLIGHT);
            while let Some((manifest, outcome)) = proposed.next().await {
                let _thread_may_be_gone = outcomes.0.send(Event::Outcome(manifest, outcome));
            }
            if let Err(Ok(panic)) = thread.await.map_err(tokio::task::JoinError::try_into_panic) {
                std::panic::resume_unwind(panic);
            }
        });
        Self { events, forecasting: Arc::new(Semaphore::new(1)) }
    }

    pub(crate) async fn forecast(&self, spec: Arc<JobVersion>) -> Result<Forecast, CallError> {
        let (reply, forecast) = oneshot::channel();
        let turn =
            Arc::clone(&self.forecasting).acquire_owned().await.map_err(CallError::internal)?;
        let _seen_below = self.events.send(Event::Forecast(spec, reply, turn));
        forecast.await.map_err(|_| no_leader("this server has just lost the lead"))
    }
}

struct Planner {
    scheduler: Scheduler,
    /// Holds exactly the changes that the scheduler has observed.
    state: Arc<State>,
    queue: Queue,
    entries: async_mpsc::UnboundedSender<(ApplyPlans, Manifest)>,
    in_flight: usize,
    core: Arc<Core>,
}

impl Planner {
    fn run(mut self, inbox: &mpsc::Receiver<Event>) {
        loop {
            let first = match self.queue.timers.wait() {
                Some(wait) => inbox.recv_timeout(wait).ok(),
                None => Some(inbox.recv().unwrap_or(Event::Stop)),
            };
            for event in first.into_iter().chain(inbox.try_iter()) {
                match event {
                    Event::Update(update) => self.observe(update),
                    Event::Outcome(manifest, outcome) => self.settle(manifest, &outcome),
                    Event::Forecast(spec, reply, _turn) => {
                        drop(reply.send(self.scheduler.forecast(
                            &StateView(&self.state),
                            &spec,
                            Timestamp::now(),
                            &mut rand::rng(),
                        )))
                    }
                    Event::Stop => return,
                }
            }
            let now = Timestamp::now();
            self.scheduler
                .unblocked()
                .into_iter()
                .for_each(|job| self.queue.wake(&self.state, job, now));
            while let Some(job) = self.queue.timers.take_due(now) {
                self.queue.consider(&self.state, &job, now);
            }
            while self.in_flight < ENTRIES_IN_FLIGHT
                && !self.state.scheduler_config().pause_eval_broker
                && self.plan_an_entry()
            {}
            let (ready, in_flight) = self.queue.depths();
            *lock(&self.core.meters.depths) = Depths { ready, in_flight, entries: self.in_flight };
        }
    }

    fn observe(&mut self, Update { state, changes, .. }: Update) {
        let (mut touched, now) = (BTreeSet::new(), Timestamp::now());
        for change in changes.iter() {
            self.scheduler.observe(change);
            match change {
                Change::Eval(delta) if delta.latest().status == EvalStatus::Pending => {
                    touched.extend([&delta.latest().job])
                }
                Change::Reset => {
                    self.scheduler
                        .set_config(drover_model::SchedulerConfig::clone(state.scheduler_config()));
                    // The scheduler no longer knows what each blocked one waits for.
                    state
                        .evals(..)
                        .filter(|eval| !eval.status.is_terminal())
                        .for_each(|eval| self.queue.wake(&state, eval.job.clone(), now));
                }
                _ => {}
            }
        }
        touched.into_iter().for_each(|job| self.queue.consider(&state, job, now));
        self.state = state;
    }

    fn settle(&mut self, manifest: Manifest, outcome: &Result<Applied, CallError>) {
        self.in_flight -= 1;
        let now = Timestamp::now();
        for (job, eval) in manifest {
            let refusal = match outcome {
                Ok(applied) => applied
                    .refused_plans
                    .iter()
                    .find(|(refused, _)| *refused == eval)
                    .map(|(_, why)| why.to_string()),
                Err(error) => Some(error.to_string()),
            };
            let Some(why) = refusal else {
                self.queue.settle(&self.state, &job, now);
                continue;
            };
            self.scheduler.roll_back(eval);
            if self.queue.retry(&self.state, job.clone(), now) {
                tracing::warn!("plans for job {job} keep being refused: {why}");
            }
        }
    }

    /// How many allocations the job has, or is to have.
    fn size_of(&self, job: &JobKey) -> usize {
        let groups = self.state.job(job).into_iter().flat_map(|record| &record.job().groups);
        self.state.count_job_allocs(job).max(groups.map(|group| group.count as usize).sum())
    }

    /// Returns whether there was anything to propose.
    fn plan_an_entry(&mut self) -> bool {
        let (mut plans, mut manifest, mut weight, now) =
            (ApplyPlans::default(), Manifest::new(), 0, Timestamp::now());
        while weight < ENTRY_WEIGHT
            && let Some((eval, covered)) = self.queue.take(&self.state, now)
        {
            let started = Instant::now();
            let size = self.size_of(&eval.job);
            let slice = (size / PLANS_FOR_A_JOB).clamp(ENTRY_WEIGHT, Scheduler::SLICE);
            let plan = self.scheduler.plan_at_most(
                &StateView(&self.state),
                &eval,
                slice,
                now,
                &mut rand::rng(),
            );
            self.core.meters.planning(eval.kind).record(started);
            if changes_nothing(&plan, &eval) {
                self.queue.settle(&self.state, &eval.job, now);
                continue;
            }
            weight += plan.changed_allocs() + PLAN_WEIGHT + size / LOOKS_IN_A_WEIGHT;
            manifest.push((eval.job.clone(), eval.id));
            plans.push(plan, covered);
        }
        let is_sent = !plans.is_empty() && self.entries.send((plans, manifest)).is_ok();
        self.in_flight += usize::from(is_sent);
        is_sent
    }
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
