//! What only the leader does: the shell around the controllers of `drover-control`.

mod clock;
mod keyring;
mod membership;
mod proposals;
mod regions;
mod replication;
mod worker;

use std::sync::{Arc, Mutex};

use drover_control::{
    Agenda, AnyAgenda, Autopilot, Collector, Deployments, Drains, Heartbeats, Locks, Periodic,
    Planner, Sweep, Time, Timekeeper,
};
use drover_model::{Index, JobVersion, NodeId, Period, Timestamp, VariableKey, VariableLock};
use drover_rpc::{CallError, ErrorKind};
use drover_scheduler::Forecast;
use drover_state::command::SetSchedulerConfig;
use drover_state::raft::Role;
use drover_state::{Applied, Command};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

pub(crate) use self::clock::TermClock;
pub(crate) use self::membership::remove_if_safe;
use self::worker::{Worker, shared};
use crate::ServerError;
use crate::log::no_leader;
use crate::metrics::PlanTimer;
use crate::server::{Core, lock};

/// Makes an embedder's controller for a new term.
pub(crate) type AgendaFactory = Arc<dyn Fn() -> Arc<Mutex<dyn AnyAgenda>> + Send + Sync>;

/// What calls need of the leader's controllers.
pub(crate) struct Leading {
    term: Term,
    heartbeats: Arc<Mutex<Agenda<Heartbeats>>>,
    locks: Arc<Mutex<Agenda<Locks>>>,
    planner: Arc<Mutex<Agenda<Planner>>>,
    planning: Worker,
    /// Forecasts go in one at a time, so that those of callers who hang up do not pile up.
    forecasting: Arc<Semaphore>,
}

fn lost_lead() -> CallError {
    no_leader("this server has just lost the lead")
}

impl Leading {
    pub(crate) fn of(core: &Core) -> Result<Arc<Self>, CallError> {
        core.leading.borrow().clone().ok_or_else(lost_lead)
    }

    /// Takes a heartbeat, and returns how soon the next is due.
    pub(crate) fn renew_node(&self, node: NodeId) -> Result<Period, CallError> {
        let time = self.term.time()?;
        let renewed = lock(&self.heartbeats).controller().0.renew(node, time);
        renewed.map_err(|error| CallError::new(ErrorKind::Busy, error))
    }

    /// Returns false if the lock has run out.
    pub(crate) fn renew_lock(
        &self,
        key: &VariableKey,
        held: &VariableLock,
    ) -> Result<bool, CallError> {
        let time = self.term.time()?;
        Ok(lock(&self.locks).controller().0.renew(key, held, time))
    }

    pub(crate) async fn forecast(&self, spec: Arc<JobVersion>) -> Result<Forecast, CallError> {
        let (reply, forecast) = oneshot::channel();
        let turn =
            Arc::clone(&self.forecasting).acquire_owned().await.map_err(CallError::internal)?;
        self.planning.run(&self.planner, move |agenda| {
            let (planner, state) = agenda.controller();
            let _caller_may_be_gone = reply.send(planner.forecast(state, &spec, Timestamp::now()));
            drop(turn);
        });
        forecast.await.map_err(|_| lost_lead())
    }

    /// Removes all that has ended, however recently.
    pub(crate) async fn collect_now(&self) -> Result<(), CallError> {
        let core = &self.term.core;
        let mut sweep = Sweep::everything(self.term.time()?, core.config.authority().is_none());
        loop {
            let state = core.store.snapshot();
            let looking = tokio::task::spawn_blocking(move || (sweep.next(&state), sweep));
            let (Some(command), rest) = looking.await.map_err(CallError::internal)? else {
                return Ok(());
            };
            self.term.decide(command).await?;
            sweep = rest;
        }
    }
}

/// One spell of leadership.
#[derive(Clone)]
struct Term {
    core: Arc<Core>,
    number: u64,
}

impl Term {
    fn time(&self) -> Result<Time, CallError> {
        self.core.log.clock.time().filter(|time| time.term == self.number).ok_or_else(lost_lead)
    }

    async fn decide(&self, command: impl Into<Command>) -> Result<Applied, CallError> {
        self.core.log.decide(self.number, command).await
    }
}

pub(crate) async fn lead_when_elected(core: Arc<Core>) {
    let mut status = core.log.status().await;
    let mut leading: Option<(u64, JoinSet<()>)> = None;
    loop {
        let now = status.borrow_and_update().clone();
        core.directory.hear_of_members(&now.members);
        if leading.take_if(|(term, _)| !now.ready || *term != now.term).is_some() {
            tracing::info!("this server no longer leads");
            core.leading.send_replace(None);
            core.log.clock.stop();
        }
        if now.role == Role::Stopped || now.failure.is_some() {
            return now.failure.map_or((), |failure| core.fail(ServerError::Log(failure)));
        } else if now.ready && leading.is_none() {
            tracing::info!(
                "this server leads region {:?} in term {}",
                core.config.region,
                now.term
            );
            match begin(Term { core: Arc::clone(&core), number: now.term }).await {
                Ok(loops) => leading = Some((now.term, loops)),
                Err(error) => return core.fail(error),
            }
        }
        let panicked = async {
            while let Some(ended) = leading.as_mut()?.1.join_next().await {
                if let Err(panic) = ended {
                    return Some(panic);
                }
            }
            None
        };
        tokio::select! {
            changed = status.changed() => if changed.is_err() { return },
            // A leader without one of its loops would look well and do nothing.
            Some(panic) = panicked => return core.fail(ServerError::Internal(panic.to_string())),
        }
    }
}

async fn begin(term: Term) -> Result<JoinSet<()>, ServerError> {
    let (core, config) = (&term.core, &term.core.config);
    let mut loops = JoinSet::new();
    let interval = config.heartbeats().pulse();
    core.log.clock.start(term.number, interval);
    let pulsed = Arc::clone(core);
    loops.spawn(async move { pulsed.log.clock.keep_pulsing(interval).await });
    if let Some(first) = config
        .first_scheduler_config
        .clone()
        .filter(|_| core.store.snapshot().scheduler_config().modify_index == Index(0))
        && let Err(error) = term.decide(SetSchedulerConfig::new(first, Some(Index(0)))).await
    {
        tracing::warn!("the first scheduler settings were not stored: {error}");
    }

    let heartbeats = shared(Heartbeats::new(config.heartbeats()));
    let locks = shared(Locks::default());
    let timer = PlanTimer::new(Arc::clone(core));
    let planner = shared(Planner::new(core.scheduler.build(), rand::random(), timer));
    let deployments = shared(Deployments::new(config.region.clone()));
    let autopilot = shared(Autopilot::new(membership::autopilot_config(core).await));

    // Leases have a thread to themselves, which neither a large plan nor a collection can occupy.
    let leases: Vec<Arc<Mutex<dyn AnyAgenda>>> =
        vec![shared(Timekeeper::default()), heartbeats.clone(), locks.clone()];
    Worker::start("leases", leases, &term, &mut loops)?;
    let planning = Worker::start(worker::SCHEDULER, vec![planner.clone()], &term, &mut loops)?;
    let others: Vec<Arc<Mutex<dyn AnyAgenda>>> = vec![
        deployments.clone(),
        shared(Drains::default()),
        shared(Periodic::default()),
        shared(Collector::new(config.retention, config.authority().is_none())),
        autopilot.clone(),
    ];
    let others = Worker::start("controllers", others, &term, &mut loops)?;
    for make in &core.controllers {
        Worker::start("controller", vec![make()], &term, &mut loops)?;
    }

    loops.spawn(membership::watch(term.clone(), others.clone(), autopilot));
    loops.spawn(regions::watch(term.clone(), others, deployments));
    loops.spawn(keyring::watch(term.clone()));
    if let Some(region) = config.authority() {
        loops.spawn(replication::follow(term.clone(), region.to_owned()));
    }
    let forecasting = Arc::new(Semaphore::new(1));
    let leading = Leading { term: term.clone(), heartbeats, locks, planner, planning, forecasting };
    core.leading.send_replace(Some(Arc::new(leading)));
    Ok(loops)
}
