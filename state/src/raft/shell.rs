//! The threads that do what a [`Node`] decides: one each for it, the disk, the machine and chores.

use std::hash::{BuildHasher, RandomState};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::applier::{self, Progress, Task};
use super::membership::Change;
use super::node::{Action, Node};
use super::records::{Checkpoint, Record};
use super::{Config, Failure, LogStore, Machine, ProposeError, ReadError, Role, ServerId, Status};
use super::{Contact, LogProgress, Position, Transport, View, snapshot, wire};

/// The most events or tasks taken at once, so that a flood delays no tick and no answer for long.
const BATCH: usize = 1024;

/// A caller that waits, and the place in a queue that it holds meanwhile.
pub(super) struct Waiter<T>(pub oneshot::Sender<T>, pub OwnedSemaphorePermit);

impl<T> Waiter<T> {
    fn answer(self, answer: T) {
        drop(self.1);
        let _ = self.0.send(answer); // The caller may have given up.
    }
}

pub(super) type Proposer<O> = Waiter<Result<(u64, Option<O>), ProposeError>>;
type Reader = Waiter<Result<(), ReadError>>;

pub(super) enum Event<O> {
    Propose(Bytes, Proposer<O>),
    Change(ServerId, Change, Proposer<O>),
    Transfer(Option<ServerId>, Waiter<Result<(), ProposeError>>),
    Read(Reader),
    Message(Box<Message>, Option<OwnedSemaphorePermit>),
    Saved,
    Applied(Progress),
    SnapshotTaken(Checkpoint, u64),
    SnapshotSent(ServerId, bool),
    Stop(Option<Failure>),
}

enum Chore {
    RemoveSnapshotsBefore(u64),
    Free(Vec<Entry>),
}

struct Shell<O> {
    node: Node<Proposer<O>, Reader>,
    tick: Duration,
    election_timeout: Duration,
    progress: Arc<Mutex<LogProgress>>,
    events: Sender<Event<O>>,
    disk: Sender<Record>,
    /// Slow work that nothing waits for.
    chores: Sender<Chore>,
    tasks: Sender<Vec<Task<Proposer<O>>>>,
    store: Arc<dyn LogStore>,
    transport: Arc<dyn Transport>,
}

/// The way in to a running shell, and the way out.
pub(super) type Ends<O> = (Sender<Event<O>>, watch::Receiver<Status>);

pub(super) fn start<M: Machine>(
    config: &Config,
    mut machine: M,
    store: Arc<dyn LogStore>,
    transport: Arc<dyn Transport>,
    progress: Arc<Mutex<LogProgress>>,
) -> Result<Ends<M::Output>, Failure> {
    let node = Node::recover(config, &*store, &mut machine)?;
    let (status, watcher) = watch::channel(node.status());
    let (events, inbox) = mpsc::channel();
    let (disk, disk_jobs) = mpsc::channel();
    let (tasks, task_queue) = mpsc::channel();
    let (chores, chore_queue) = mpsc::channel();
    let [disk_store, machine_store, chore_store] = [(); 3].map(|()| store.clone());
    let workers = [
        spawn("raft-disk", &events, move |events| write(&*disk_store, &disk_jobs, events))?,
        spawn("raft-chores", &events, move |_| {
            tidy(&*chore_store, &chore_queue);
            Ok(())
        })?,
        spawn("raft-apply", &events, move |events| {
            apply(machine, &machine_store, &task_queue, events)
        })?,
    ];
    let mut shell = Shell {
        node,
        tick: config.tick(),
        election_timeout: config.election_timeout.end,
        progress,
        events: events.clone(),
        disk,
        chores,
        tasks,
        store,
        transport,
    };
    spawn("raft", &events, move |_| {
        let failure = catching(|| shell.run(&inbox, &status)).err().map(Arc::new);
        if let Some(failure) = &failure {
            tracing::error!("this server takes no more writes: {failure}");
        }
        // Callers look here for the reason as soon as their requests are dropped.
        status.send_modify(|status| {
            status.ready = false;
            status.leader = None;
            status.failure = failure;
            status.role = Role::Follower;
        });
        drop((shell, inbox));
        for worker in workers {
            let _ = worker.join(); // A worker catches its own panics.
        }
        status.send_modify(|status| status.role = Role::Stopped);
        Ok(())
    })?;
    Ok((events, watcher))
}

impl<O: Send + 'static> Shell<O> {
    fn run(
        &mut self,
        inbox: &Receiver<Event<O>>,
        status: &watch::Sender<Status>,
    ) -> Result<(), Failure> {
        let random = RandomState::new();
        let mut next_tick = Instant::now() + self.tick;
        loop {
            let actions = self.node.poll()?;
            // The status goes first: a sole voter reads on its strength, without asking the node.
            publish(status, self.node.status());
            self.node.describe(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner));
            actions.into_iter().try_for_each(|action| self.act(action))?;

            let first = match self.node.leads_nobody() {
                true => inbox.recv().ok(),
                false => inbox.recv_timeout(next_tick.duration_since(Instant::now())).ok(),
            };
            for event in first.into_iter().chain(inbox.try_iter().take(BATCH)) {
                match event {
                    Event::Stop(failure) => return failure.map_or(Ok(()), Err),
                    Event::Propose(command, proposer) => self.node.propose(command, proposer),
                    Event::Change(id, change, proposer) => self.node.change(id, &change, proposer),
                    Event::Transfer(to, caller) => caller.answer(self.node.transfer(to)),
                    Event::Read(reader) => self.node.read(reader),
                    Event::Message(message, _place) => self.receive(*message),
                    Event::Saved => self.node.on_saved(),
                    Event::Applied(progress) => self.node.on_applied(progress),
                    Event::SnapshotTaken(at, bytes) => self.node.on_snapshot_taken(at, bytes),
                    Event::SnapshotSent(to, arrived) => self.node.on_snapshot_sent(to, arrived),
                }
            }
            // Missed ticks are not made up: a pause of this process says nothing of its peers.
            let now = Instant::now();
            if now >= next_tick {
                self.node.tick(random.hash_one(now));
                next_tick = now + self.tick;
            }
        }
    }

    fn receive(&mut self, message: Message) {
        if let Some(from) = ServerId::new(message.from) {
            let now = Instant::now();
            let new = Contact { heard: now, steady_since: now, last: Position::default() };
            let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
            let contact = progress.peers.entry(from).or_insert(new);
            if now - contact.heard > self.election_timeout {
                contact.steady_since = now;
            }
            contact.heard = now;
        }
        self.node.receive(message);
    }

    // A worker hangs up only after it has sent its failure, so a send that fails needs no report.
    fn act(&self, action: Action<Proposer<O>, Reader>) -> Result<(), Failure> {
        match action {
            Action::Send(to, message) => {
                let bytes = wire::encode(&message).map_err(|e| Failure::Internal(e.to_string()))?;
                match message.msg_type {
                    MessageType::MsgAppend => self.transport.send_entries(to, bytes),
                    _ => self.transport.send(to, bytes),
                }
            }
            Action::SendSnapshot(to, offer) => self.send_snapshot(to, offer)?,
            // With no peer to answer meanwhile, waiting here spares a wake-up for each proposal.
            Action::Save(record) if self.node.leads_nobody() => {
                save(&*self.store, record, &self.events)?;
            }
            Action::Save(record) => _ = self.disk.send(record),
            Action::RemoveSnapshotsBefore(index) => {
                _ = self.chores.send(Chore::RemoveSnapshotsBefore(index));
            }
            Action::Free(entries) => _ = self.chores.send(Chore::Free(entries)),
            Action::Apply(tasks) => _ = self.tasks.send(tasks),
            Action::Refuse(proposer, error) => proposer.answer(Err(error)),
            Action::AnswerRead(reader, outcome) => reader.answer(outcome),
        }
        Ok(())
    }

    fn send_snapshot(&self, to: ServerId, offer: Message) -> Result<(), Failure> {
        let store = self.store.clone();
        let transport = self.transport.clone();
        let sender = spawn("raft-send", &self.events, move |events| {
            let stream = wire::snapshot_stream(&*store, &offer);
            drop(store); // A slow peer must not keep the store open past a shutdown.
            let sent = stream.and_then(|mut stream| transport.send_snapshot(to, &mut stream));
            if let Err(error) = &sent {
                tracing::warn!(%to, "cannot send a snapshot, and will try again: {error}");
            }
            let _ = events.send(Event::SnapshotSent(to, sent.is_ok()));
            Ok(())
        });
        sender.map(drop)
    }
}

fn publish(watchers: &watch::Sender<Status>, new: Status) {
    let old = watchers.borrow().clone();
    if old.differs_from(&new) {
        if let Some(leader) = new.leader.filter(|leader| old.leader != Some(*leader)) {
            tracing::info!(%leader, term = new.term, "the cluster has a leader");
        }
        watchers.send_replace(new);
    }
}

fn write<O>(
    store: &dyn LogStore,
    records: &Receiver<Record>,
    events: &Sender<Event<O>>,
) -> Result<(), Failure> {
    records.iter().try_for_each(|record| save(store, record, events))
}

fn save<O>(store: &dyn LogStore, record: Record, events: &Sender<Event<O>>) -> Result<(), Failure> {
    record.save(store).map_err(Failure::store("append to the Raft log"))?;
    let _ = events.send(Event::Saved);
    Ok(())
}

fn tidy(store: &dyn LogStore, chores: &Receiver<Chore>) {
    for chore in chores {
        match chore {
            Chore::Free(entries) => drop(entries),
            Chore::RemoveSnapshotsBefore(index) => {
                if let Err(error) = store.remove_snapshots_before(index) {
                    tracing::warn!("cannot remove an old Raft snapshot: {error}");
                }
            }
        }
    }
}

fn apply<M: Machine>(
    mut machine: M,
    store: &Arc<dyn LogStore>,
    queue: &Receiver<Vec<Task<Proposer<M::Output>>>>,
    events: &Sender<Event<M::Output>>,
) -> Result<(), Failure> {
    let mut writer = Joined(None);
    for first in queue {
        let tasks = first.into_iter().chain(queue.try_iter().take(BATCH).flatten());
        let done = applier::run(&mut machine, &**store, tasks)?;
        let _ = events.send(Event::Applied(done.progress));
        for (proposer, index, output) in done.answers {
            proposer.answer(Ok((index, output)));
        }
        if let Some((checkpoint, view)) = done.snapshot {
            let store = store.clone();
            writer.0 = Some(spawn("raft-snapshot", events, move |events| {
                let bytes = snapshot::save(&*store, checkpoint.at.index, |out| view.write_to(out))
                    .map_err(Failure::store("write a Raft snapshot"))?;
                drop(store);
                let _ = events.send(Event::SnapshotTaken(checkpoint, bytes));
                Ok(())
            })?);
        }
    }
    Ok(())
}

/// Waits for a thread when dropped.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Starts a thread whose failure or panic stops the replica.
fn spawn<O: Send + 'static>(
    name: &str,
    events: &Sender<Event<O>>,
    work: impl FnOnce(&Sender<Event<O>>) -> Result<(), Failure> + Send + 'static,
) -> Result<JoinHandle<()>, Failure> {
    let events = events.clone();
    let body = move || {
        if let Err(failure) = catching(|| work(&events)) {
            let _ = events.send(Event::Stop(Some(failure)));
        }
    };
    thread::Builder::new().name(name.to_owned()).spawn(body).map_err(Failure::Thread)
}

fn catching(work: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Failure::Internal(text.unwrap_or("a thread panicked").to_owned()))
    })
}
