//! What only the leader does. Each term's loops start from the state alone.

mod agenda;
mod collector;
mod deployments;
mod drainer;
mod heartbeats;
mod keyring;
mod locks;
mod multiregion;
mod periodic;
mod queue;
mod replication;
mod scheduling;
mod state_view;

use std::sync::Arc;

use drover_model::Index;
use drover_rpc::CallError;
use drover_state::command::SetSchedulerConfig;
use drover_state::raft::Role;
use drover_state::{Applied, Command};
use tokio::task::JoinSet;

pub(crate) use collector::collect_now;
use heartbeats::Heartbeats;
use scheduling::Scheduling;

use crate::ServerError;
use crate::log::no_leader;
use crate::server::Core;

/// What calls need of the leader's loops.
pub(crate) struct Leading {
    pub(crate) heartbeats: Heartbeats,
    pub(crate) scheduling: Scheduling,
    pub(crate) locks: locks::Locks,
}

impl Leading {
    pub(crate) fn of(core: &Core) -> Result<Arc<Self>, CallError> {
        core.leading.borrow().clone().ok_or_else(|| no_leader("this server has just lost the lead"))
    }
}

/// One spell of leadership.
#[derive(Clone)]
struct Term {
    core: Arc<Core>,
    number: u64,
}

impl Term {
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
        }
        if now.role == Role::Stopped || now.failure.is_some() {
            return now.failure.map_or((), |failure| core.fail(ServerError::Log(failure)));
        } else if now.ready && leading.is_none() {
            tracing::info!(
                "this server leads region {:?} in term {}",
                core.config.region,
                now.term
            );
            leading =
                Some((now.term, begin(Term { core: Arc::clone(&core), number: now.term }).await));
        }
        let ended = async {
            match &mut leading {
                Some((_, loops)) => loops.join_next().await.and_then(Result::err),
                None => None,
            }
        };
        tokio::select! {
            changed = status.changed() => if changed.is_err() { return },
            // A leader without one of its loops would look well and do nothing.
            Some(panic) = ended => return core.fail(ServerError::Internal(panic.to_string())),
        }
    }
}

async fn begin(term: Term) -> JoinSet<()> {
    let core = &term.core;
    if let Some(config) = core
        .config
        .first_scheduler_config
        .clone()
        .filter(|_| core.store.snapshot().scheduler_config().modify_index == Index(0))
        && let Err(error) = term.decide(SetSchedulerConfig::new(config, Some(Index(0)))).await
    {
        tracing::warn!("the first scheduler settings were not stored: {error}");
    }
    let mut loops = JoinSet::new();
    let leading = Arc::new(Leading {
        heartbeats: Heartbeats::default(),
        locks: locks::Locks::default(),
        scheduling: Scheduling::start(&term, &mut loops),
    });
    loops.spawn(heartbeats::watch(term.clone(), Arc::clone(&leading)));
    loops.spawn(deployments::watch(term.clone()));
    loops.spawn(drainer::watch(term.clone()));
    loops.spawn(periodic::watch(term.clone()));
    loops.spawn(keyring::watch(term.clone()));
    loops.spawn(locks::watch(term.clone(), Arc::clone(&leading)));
    if let Some(region) = core.config.authority() {
        loops.spawn(replication::follow(term.clone(), region.to_owned()));
    }
    loops.spawn(collector::watch(term.clone()));
    loops.spawn(crate::cluster::autopilot(Arc::clone(core)));
    core.leading.send_replace(Some(leading));
    loops
}
