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
    Agenda, AnyAgenda, Autopilot, Deployments, Heartbeats, Locks, Planner, Sweep, Time, Timekeeper,
    common_controllers,
};
use drover_model::{
    EvalStatus, Index, JobVersion, NodeId, Period, PoolExplanation, SchedulerConfig, Timestamp,
    VariableKey, VariableLock,
};
use drover_rpc::{CallError, ErrorKind};
use drover_scheduler::Forecast;
use drover_scheduler::SchedulerBuilder;
use drover_state::Store;
use drover_state::command::SetSchedulerConfig;
use drover_state::raft::Role;
use drover_state::{Applied, Command};
use metrics::{Histogram, histogram};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::{JoinError, JoinSet};

pub(crate) use self::clock::TermClock;
use self::worker::{Worker, shared};
use crate::ServerConfig;
use crate::ServerError;
use crate::admission::Admitter;
use crate::cluster::Directory;
use crate::cluster::RaftGroup;
use crate::keyring::Keyring;
use crate::log::Log;
use crate::log::no_leader;
use crate::metrics::Meters;
use crate::metrics::{CATCHING_UP, PlanTimer};
use crate::parts::Failure;
use crate::parts::uses;
use crate::pipeline::OwnPeer;
use crate::server::lock;

/// Makes an embedder's controller for a new term.
pub(crate) type AgendaFactory = Arc<dyn Fn() -> Arc<Mutex<dyn AnyAgenda>> + Send + Sync>;

/// Holds a value while this server leads and its controllers run.
pub(crate) type Leadership = watch::Sender<Option<Arc<Leading>>>;

uses! {
    /// What the leader's controllers are made with.
    pub(crate) struct Leader {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        directory: Arc<Directory>,
        meters: Arc<Meters>,
        scheduler: Arc<SchedulerBuilder>,
        controllers: Arc<[AgendaFactory]>,
        leading: Leadership,
        failure: Failure,
        own: OwnPeer,
        admitter: Admitter,
        group: RaftGroup,
        keyring: Keyring,
    }
}

/// What calls need of the leader's controllers.
pub(crate) struct Leading {
    term: Term,
    heartbeats: Arc<Mutex<Agenda<Heartbeats>>>,
    locks: Arc<Mutex<Agenda<Locks>>>,
    planner: Arc<Mutex<Agenda<Planner>>>,
    planning: Worker,
    /// Forecasts go in one at a time, so that those of callers who hang up do not pile up.
    forecasting: Arc<Semaphore>,
    /// Likewise for explanations of a pool, each of which holds an index of all nodes.
    explaining: Arc<Semaphore>,
}

fn lost_lead() -> CallError {
    no_leader("this server has just lost the lead")
}

impl Leading {
    pub(crate) fn of(leading: &Leadership) -> Result<Arc<Self>, CallError> {
        leading.borrow().clone().ok_or_else(lost_lead)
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

    /// It can take seconds, so it gets a scheduler of its own and holds up no plan.
    pub(crate) async fn explain_pool(&self, pool: String) -> Result<PoolExplanation, CallError> {
        let turn =
            Arc::clone(&self.explaining).acquire_owned().await.map_err(CallError::internal)?;
        let state = self.term.leader.store.snapshot();
        let builder = Arc::clone(&self.term.leader.scheduler);
        let explaining = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let blocked = state.evals(..).filter(|eval| eval.status == EvalStatus::Blocked);
            let waiting = Vec::from_iter(blocked.map(|eval| eval.job.clone()));
            let mut scheduler = builder.build();
            scheduler.set_config(SchedulerConfig::clone(state.scheduler_config()));
            scheduler.explain_pool(&*state, &pool, &waiting, Timestamp::now(), &mut rand::rng())
        });
        explaining.await.map_err(CallError::internal)
    }

    /// Removes all that has ended, however recently.
    pub(crate) async fn collect_now(&self) -> Result<(), CallError> {
        let leader = &self.term.leader;
        let mut sweep = Sweep::everything(self.term.time()?, leader.config.authority().is_none());
        loop {
            let state = leader.store.snapshot();
            let looking = tokio::task::spawn_blocking(move || (sweep.next(&state), sweep));
            let (Some(command), rest) = looking.await.map_err(CallError::internal)? else {
                return Ok(());
            };
            self.term.decide(command).await?;
            sweep = rest;
        }
    }
}

/// One term of leadership.
#[derive(Clone)]
struct Term {
    leader: Arc<Leader>,
    number: u64,
}

impl Term {
    fn time(&self) -> Result<Time, CallError> {
        self.leader.log.clock.time().filter(|time| time.term == self.number).ok_or_else(lost_lead)
    }

    async fn decide(&self, command: impl Into<Command>) -> Result<Applied, CallError> {
        self.leader.log.decide(self.number, command).await
    }
}

pub(crate) async fn lead_when_elected(leader: Arc<Leader>) {
    let mut status = leader.log.status().await;
    let mut leading: Option<(u64, JoinSet<()>)> = None;
    loop {
        let now = status.borrow_and_update().clone();
        leader.directory.hear_of_members(&now.members);
        if leading.take_if(|(term, _)| !now.ready || *term != now.term).is_some() {
            tracing::info!("this server no longer leads");
            leader.leading.send_replace(None);
            leader.log.clock.stop();
        }
        if now.role == Role::Stopped || now.failure.is_some() {
            return now
                .failure
                .map_or((), |failure| leader.failure.report(ServerError::Log(failure)));
        } else if now.ready && leading.is_none() {
            tracing::info!(
                "this server leads region {:?} in term {}",
                leader.config.region,
                now.term
            );
            match begin(Term { leader: Arc::clone(&leader), number: now.term }).await {
                Ok(loops) => leading = Some((now.term, loops)),
                Err(error) => return leader.failure.report(error),
            }
        }
        let panicked = async {
            while let Some(ended) = leading.as_mut()?.1.join_next().await {
                if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                    let said = drover_rpc::tasks::text_of(&*panic);
                    return Some(format!("a controller or a scheduling rule has panicked: {said}"));
                }
            }
            None
        };
        tokio::select! {
            changed = status.changed() => if changed.is_err() { return },
            // A leader without one of its loops would look well and do nothing.
            Some(cause) = panicked => return leader.failure.report(ServerError::Internal(cause)),
        }
    }
}

async fn begin(term: Term) -> Result<JoinSet<()>, ServerError> {
    let leader = &term.leader;
    let config = &term.leader.config;
    let mut loops = JoinSet::new();
    let interval = config.heartbeats().pulse();
    leader.log.clock.start(term.number, interval);
    let pulsed = Arc::clone(leader);
    loops.spawn(async move { pulsed.log.clock.keep_pulsing(interval).await });
    if let Some(first) = config
        .first_scheduler_config
        .clone()
        .filter(|_| leader.store.snapshot().scheduler_config().modify_index == Index(0))
        && let Err(error) =
            term.decide(SetSchedulerConfig { config: first, expected_index: Some(Index(0)) }).await
    {
        tracing::warn!("the first scheduler settings were not stored: {error}");
    }

    let heartbeats = shared(Heartbeats::new(config.heartbeats()));
    let locks = shared(Locks::default());
    let timer = PlanTimer::new(Arc::clone(&leader.meters));
    let planner = shared(Planner::new(leader.scheduler.build(), rand::random(), timer));
    let deployments = shared(Deployments::new(config.region.clone()));
    let autopilot = shared(Autopilot::new(leader.group.autopilot_config().await));

    // Leases have a thread to themselves, which neither a large plan nor a collection can occupy.
    let leases: Vec<Arc<Mutex<dyn AnyAgenda>>> =
        vec![shared(Timekeeper::default()), heartbeats.clone(), locks.clone()];
    Worker::start("leases", Histogram::noop(), leases, &term, &mut loops)?;
    let planning = Worker::start(
        "scheduler",
        histogram!(CATCHING_UP),
        vec![planner.clone()],
        &term,
        &mut loops,
    )?;
    let mut others: Vec<Arc<Mutex<dyn AnyAgenda>>> = vec![deployments.clone()];
    for agenda in common_controllers(config.retention, config.authority().is_none()) {
        others.push(Arc::new(Mutex::new(agenda)));
    }
    others.push(autopilot.clone());
    let others = Worker::start("controllers", Histogram::noop(), others, &term, &mut loops)?;
    for make in leader.controllers.iter() {
        Worker::start("controller", Histogram::noop(), vec![make()], &term, &mut loops)?;
    }

    loops.spawn(membership::watch(term.clone(), others.clone(), autopilot));
    loops.spawn(regions::watch(term.clone(), others, deployments));
    loops.spawn(keyring::watch(term.clone()));
    if let Some(region) = config.authority() {
        loops.spawn(replication::follow(term.clone(), region.to_owned()));
    }
    let leading = Leading {
        term: term.clone(),
        heartbeats,
        locks,
        planner,
        planning,
        forecasting: Arc::new(Semaphore::new(1)),
        explaining: Arc::new(Semaphore::new(1)),
    };
    leader.leading.send_replace(Some(Arc::new(leading)));
    Ok(loops)
}
