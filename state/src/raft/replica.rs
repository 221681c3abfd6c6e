//! The handle through which a program uses its replica.

use std::fmt;
use std::io::{self, Read};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, oneshot, watch};

use super::membership::{Change, is_sole_voter};
use super::shell::{self, Event, Waiter};
use super::{Config, Failure, LogStore, Machine, ProposeError, ReadError, ReceiveError, Role};
use super::{LogProgress, ServerId, Status, Transport, wire};

/// Peers' messages past this many are dropped, as a network may drop them.
const INBOX_LIMIT: usize = 4096;

/// One server's copy of the log, whose machine yields `O`. Clones share it, and dropping the last
/// stops it.
pub struct Replica<O>(Arc<Shared<O>>);

struct Shared<O> {
    id: ServerId,
    events: Sender<Event<O>>,
    status: watch::Receiver<Status>,
    progress: Arc<Mutex<LogProgress>>,
    store: Weak<dyn LogStore>,
    proposals: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    inbox: Arc<Semaphore>,
    election_timeout: Duration,
}

impl<O> Clone for Replica<O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<O> fmt::Debug for Replica<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("id", &self.0.id).finish_non_exhaustive()
    }
}

impl<O> Drop for Shared<O> {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Stop(None));
    }
}

enum Unanswered {
    Busy,
    Stopped(Option<Arc<Failure>>),
}

impl From<Unanswered> for ProposeError {
    fn from(why: Unanswered) -> Self {
        match why {
            Unanswered::Busy => Self::Busy,
            Unanswered::Stopped(failure) => Self::Stopped(failure),
        }
    }
}

impl<O: Send + 'static> Replica<O> {
    /// Starts a replica on an empty `machine`. This blocks while the log is read and the snapshot
    /// restored; the entries since are applied after it returns.
    pub fn start(
        config: Config,
        machine: impl Machine<Output = O>,
        store: impl LogStore,
        transport: impl Transport,
    ) -> Result<Self, Failure> {
        let store: Arc<dyn LogStore> = Arc::new(store);
        let weak_store = Arc::downgrade(&store);
        let progress = Arc::default();
        let (events, status) =
            shell::start(&config, machine, store, Arc::new(transport), Arc::clone(&progress))?;
        let queue = |limit| Arc::new(Semaphore::new(limit));
        Ok(Self(Arc::new(Shared {
            id: config.id,
            events,
            status,
            progress,
            store: weak_store,
            proposals: queue(config.queue_limit.into()),
            reads: queue(config.queue_limit.into()),
            inbox: queue(INBOX_LIMIT),
            election_timeout: config.election_timeout.end,
        })))
    }

    /// This server's id.
    pub fn id(&self) -> ServerId {
        self.0.id
    }

    /// Follows the replica's role, leader and members.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.clone()
    }

    /// How far its log has come, and what it has heard of the others.
    pub fn progress(&self) -> LogProgress {
        self.0.progress.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns a command's index and output, once a quorum has it on disk and this server's
    /// machine has published it. Dropping the future does not withdraw the command.
    pub async fn propose(&self, command: impl Into<Bytes>) -> Result<(u64, O), ProposeError> {
        let propose = |proposer| Event::Propose(command.into(), proposer);
        let started = std::time::Instant::now();
        let (index, output) = self.ask(&self.0.proposals, propose).await??;
        let output = output.ok_or(ProposeError::OutcomeUnknown)?;
        metrics::counter!("nomad.raft.apply").increment(1);
        metrics::histogram!("nomad.raft.commitTime").record(started.elapsed());
        Ok((index, output))
    }

    /// Returns once the machine has published every write acknowledged before the call.
    pub async fn read_barrier(&self) -> Result<(), ReadError> {
        // Nobody can depose a sole voter, and it publishes each write before acknowledging it.
        let alone = |status: &Status| status.ready && is_sole_voter(&status.members, self.0.id);
        if alone(&self.0.status.borrow()) {
            return Ok(());
        }
        self.ask(&self.0.reads, Event::Read).await.map_err(|why| match why {
            Unanswered::Busy => ReadError::Busy,
            Unanswered::Stopped(failure) => ReadError::Stopped(failure),
        })?
    }

    /// Adds a server that is sent the log but has no vote.
    pub async fn add_learner(
        &self,
        server: ServerId,
        address: impl Into<String>,
    ) -> Result<(), ProposeError> {
        self.change(server, Change::AddLearner { address: address.into() }).await
    }

    /// Gives a learner a vote. This is refused until it has caught up.
    pub async fn promote(&self, server: ServerId) -> Result<(), ProposeError> {
        self.change(server, Change::Promote).await
    }

    /// Removes any member but the leader. The caller judges whether a quorum of the rest is alive.
    pub async fn remove(&self, server: ServerId) -> Result<(), ProposeError> {
        self.change(server, Change::Remove).await
    }

    /// Hands leadership to `to`, or else to the voter with the most of the log, and returns the
    /// new leader. Proposals are refused meanwhile. It needs tokio's timer.
    pub async fn transfer_leadership(
        &self,
        to: Option<ServerId>,
    ) -> Result<ServerId, ProposeError> {
        self.ask(&self.0.proposals, |caller| Event::Transfer(to, caller)).await??;
        let mut status = self.status();
        let moved = status.wait_for(|status| status.leader.is_some_and(|id| id != self.0.id));
        let moved = tokio::time::timeout(self.0.election_timeout, moved).await;
        let reason = "could not hand over in time; check that the other voters are reachable";
        let leader = moved.ok().and_then(|status| status.ok()?.leader);
        leader.ok_or(ProposeError::Refused { server: self.0.id, reason })
    }

    /// Takes what a peer gave to [`Transport::send`], without blocking.
    pub fn receive(&self, message: &[u8]) -> Result<(), ReceiveError> {
        let message = wire::decode(message, self.0.id).map_err(ReceiveError)?;
        if let Ok(place) = self.0.inbox.clone().try_acquire_owned() {
            let _ = self.0.events.send(Event::Message(Box::new(message), Some(place)));
        }
        Ok(())
    }

    /// Takes what a peer gave to [`Transport::send_snapshot`]. This blocks until the snapshot is
    /// checked and stored. A damaged one changes nothing.
    pub fn install_snapshot(&self, stream: impl Read) -> Result<(), ReceiveError> {
        let stopped = || ReceiveError(io::Error::other("this server has stopped"));
        let store = self.0.store.upgrade().ok_or_else(stopped)?;
        let offer = wire::receive_snapshot(&*store, self.0.id, stream).map_err(ReceiveError)?;
        self.0.events.send(Event::Message(Box::new(offer), None)).map_err(|_| stopped())
    }

    /// Hands leadership over if it can, stops, and waits until the store is closed.
    pub async fn shutdown(&self) {
        if let Err(error) = self.transfer_leadership(None).await {
            tracing::debug!("stopping without handing over: {error}");
        }
        let _ = self.0.events.send(Event::Stop(None));
        let _ = self.status().wait_for(|status| status.role == Role::Stopped).await;
    }

    async fn change(&self, server: ServerId, change: Change) -> Result<(), ProposeError> {
        let change = |proposer| Event::Change(server, change, proposer);
        self.ask(&self.0.proposals, change).await?.map(drop)
    }

    async fn ask<T>(
        &self,
        queue: &Arc<Semaphore>,
        event: impl FnOnce(Waiter<T>) -> Event<O>,
    ) -> Result<T, Unanswered> {
        let place = queue.clone().try_acquire_owned().or(Err(Unanswered::Busy))?;
        let (reply, answer) = oneshot::channel();
        let _ = self.0.events.send(event(Waiter(reply, place)));
        if let Ok(answer) = answer.await {
            return Ok(answer);
        }
        let mut status = self.status();
        let ended = status.wait_for(|s| s.failure.is_some() || s.role == Role::Stopped).await;
        Err(Unanswered::Stopped(ended.ok().and_then(|status| status.failure.clone())))
    }
}
