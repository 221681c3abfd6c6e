//! One simulated server: it does what its node decides, as a replica's threads would.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;

use raft::eraftpb::MessageType;
use rand::RngExt;

use super::{Event, Group, RequestNumber};
use crate::raft::applier::{self, Task};
use crate::raft::node::{Action, Node};
use crate::raft::records::{Checkpoint, Record};
use crate::raft::{Config, Failure, LogStore, Machine, MemoryStore, ProposeError, ReadError};
use crate::raft::{ServerId, Status, View, snapshot, wire};

/// What a crash takes with it.
pub(super) struct Process<M: Machine> {
    pub node: Node<RequestNumber, RequestNumber>,
    pub machine: M,
    /// As it was last told to the caller.
    pub status: Status,
    pub asked: BTreeMap<RequestNumber, Asked>,
    pub unsynced: Vec<Record>,
    pub stalled_until: Option<Duration>,
    pub is_ticking: bool,
    tick: Duration,
    tasks: Vec<Task<RequestNumber>>,
    snapshot: Option<(Checkpoint, M::View)>,
}

impl<M: Machine> Process<M> {
    pub(super) fn start(
        config: &Config,
        store: &MemoryStore,
        mut machine: M,
    ) -> Result<Self, Failure> {
        let node = Node::recover(config, store, &mut machine)?;
        Ok(Self {
            status: node.status(),
            node,
            machine,
            asked: BTreeMap::new(),
            unsynced: Vec::new(),
            stalled_until: None,
            is_ticking: false,
            tick: config.tick(),
            tasks: Vec::new(),
            snapshot: None,
        })
    }
}

/// What a ticket is for.
#[derive(Clone, Copy)]
pub(super) enum Asked {
    Write,
    Change,
    Read,
}

impl Asked {
    pub(super) fn stopped<O>(self, server: ServerId, number: RequestNumber) -> Event<O> {
        self.refused(server, number, ProposeError::Stopped(None))
    }

    fn refused<O>(self, server: ServerId, number: RequestNumber, error: ProposeError) -> Event<O> {
        match self {
            Self::Write => Event::Written { server, number, outcome: Err(error) },
            Self::Change => Event::Changed { server, number, outcome: Err(error) },
            Self::Read => Event::Read { server, number, outcome: Err(ReadError::Stopped(None)) },
        }
    }
}

/// Something that is due on one server.
pub(super) enum Step {
    Tick,
    Message(Vec<u8>),
    Snapshot(Vec<u8>),
    SnapshotSent(ServerId, bool),
    Sync,
    Apply,
    WriteSnapshot,
    Resume,
    Poll,
}

impl Step {
    pub(super) fn is_on_the_wire(&self) -> bool {
        matches!(self, Self::Message(_) | Self::Snapshot(_))
    }
}

impl<M: Machine> Group<M> {
    pub(super) fn take(&mut self, id: ServerId, step: Step) {
        let Some(process) = self.running.get(&id) else { return };
        if let Some(until) = process.stalled_until.filter(|until| *until > self.now) {
            return self.after(until - self.now, id, step);
        }
        let may_wait = !matches!(step, Step::Poll);
        self.resume(id);
        match self.handle(id, step) {
            Err(failure) => self.fail(id, failure),
            // Like a replica, a node sometimes takes several things before it is polled.
            Ok(()) if may_wait && self.rng.random_ratio(1, 5) => self.soon(id),
            Ok(()) => self.poll(id),
        }
    }

    /// Lets every server tick again.
    pub(super) fn wake(&mut self) {
        while let Some(id) = self.running.iter().find(|(_, p)| !p.is_ticking).map(|(id, _)| *id) {
            self.tick_later(id);
        }
    }

    fn tick_later(&mut self, id: ServerId) {
        let Some(process) = self.running.get_mut(&id) else { return };
        process.is_ticking = true;
        let delay = process.tick + process.tick / 100 * self.rng.random_range(0..20);
        self.after(delay, id, Step::Tick);
    }

    fn resume(&mut self, server: ServerId) {
        if self.running.get_mut(&server).and_then(|p| p.stalled_until.take()).is_some() {
            self.events.push_back(Event::Resumed { server });
            self.wake();
        }
    }

    fn handle(&mut self, id: ServerId, step: Step) -> Result<(), Failure> {
        let (Some(process), Some(store)) = (self.running.get_mut(&id), self.stores.get(&id)) else {
            return Ok(());
        };
        let node = &mut process.node;
        match step {
            Step::Resume | Step::Poll => {}
            Step::Tick => {
                node.tick(self.rng.random());
                process.is_ticking = false;
                if !self.is_at_rest() {
                    self.wake();
                }
            }
            Step::Message(bytes) => {
                let message = wire::decode(&bytes, id).map_err(internal)?;
                let kind = message.msg_type;
                node.receive(message);
                // Heartbeats would keep the group awake for ever.
                if !matches!(kind, MessageType::MsgHeartbeat | MessageType::MsgHeartbeatResponse) {
                    self.wake();
                }
            }
            Step::Snapshot(bytes) => {
                node.receive(wire::receive_snapshot(store, id, &bytes[..]).map_err(internal)?);
                self.wake();
            }
            Step::SnapshotSent(to, arrived) => node.on_snapshot_sent(to, arrived),
            Step::Sync => {
                let saved = process.unsynced.drain(..).try_for_each(|record| record.save(store));
                saved.map_err(Failure::store("append to the Raft log"))?;
                if !self.has_lying_disks {
                    node.on_saved();
                }
            }
            Step::WriteSnapshot => {
                let Some((checkpoint, view)) = process.snapshot.take() else { return Ok(()) };
                let bytes = snapshot::save(store, checkpoint.at.index, |out| view.write_to(out));
                let bytes = bytes.map_err(Failure::store("write a Raft snapshot"))?;
                node.on_snapshot_taken(checkpoint, bytes);
            }
            Step::Apply => {
                let done = applier::run(&mut process.machine, store, process.tasks.drain(..))?;
                node.on_applied(done.progress);
                let server = id;
                let index = done.progress.at.index;
                if done.progress.restored_bytes.is_some() {
                    self.events.push_back(Event::Restored { server, index });
                }
                self.events.push_back(Event::Applied { server, index });
                for (number, index, output) in done.answers {
                    process.asked.remove(&number);
                    self.events.push_back(match output {
                        Some(out) => Event::Written { server, number, outcome: Ok((index, out)) },
                        None => Event::Changed { server, number, outcome: Ok(index) },
                    });
                }
                if done.snapshot.is_some() {
                    process.snapshot = done.snapshot;
                    self.sometime(id, Step::WriteSnapshot);
                }
            }
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, id: ServerId) {
        let process = self.running.get_mut(&id).filter(|process| process.stalled_until.is_none());
        let Some(process) = process else { return };
        let actions = match process.node.poll() {
            Ok(actions) => actions,
            Err(failure) => return self.fail(id, failure),
        };
        let status = process.node.status();
        if status.differs_from(&process.status) {
            process.status = status.clone();
            self.events.push_back(Event::Status { server: id, status });
            self.wake();
        }
        if let Err(error) = actions.into_iter().try_for_each(|action| self.act(id, action)) {
            self.fail(id, internal(error));
        }
    }

    fn act(
        &mut self,
        id: ServerId,
        action: Action<RequestNumber, RequestNumber>,
    ) -> io::Result<()> {
        let (Some(process), Some(store)) = (self.running.get_mut(&id), self.stores.get(&id)) else {
            return Ok(());
        };
        match action {
            Action::Send(to, message) => {
                for _ in 0..self.copies(id, to) {
                    self.sometime(to, Step::Message(wire::encode(&message)?));
                }
            }
            Action::SendSnapshot(to, offer) => {
                let mut bytes = Vec::new();
                let stream = wire::snapshot_stream(store, &offer);
                let read = stream.and_then(|mut stream| stream.read_to_end(&mut bytes));
                let copies = if read.is_ok() { self.copies(id, to) } else { 0 };
                (0..copies).for_each(|_| self.sometime(to, Step::Snapshot(bytes.clone())));
                self.sometime(id, Step::SnapshotSent(to, copies > 0));
            }
            Action::Save(record) => {
                process.unsynced.push(record);
                if self.has_lying_disks {
                    process.node.on_saved();
                    self.soon(id);
                }
                self.sometime(id, Step::Sync);
            }
            Action::Free(_) => {}
            Action::RemoveSnapshotsBefore(index) => store.remove_snapshots_before(index)?,
            Action::Apply(tasks) => {
                let was_idle = process.tasks.is_empty();
                process.tasks.extend(tasks);
                if was_idle {
                    self.sometime(id, Step::Apply);
                }
            }
            Action::Refuse(number, error) => {
                let asked = process.asked.remove(&number);
                self.events.extend(asked.map(|asked| asked.refused(id, number, error)));
            }
            Action::AnswerRead(number, outcome) => {
                process.asked.remove(&number);
                self.events.push_back(Event::Read { server: id, number, outcome });
            }
        }
        Ok(())
    }

    fn fail(&mut self, server: ServerId, failure: Failure) {
        self.events.push_back(Event::Failed { server, failure });
        self.crash(server);
    }

    fn copies(&mut self, from: ServerId, to: ServerId) -> usize {
        if self.cuts.contains(&(from, to)) { 0 } else { self.conditions.draw_copies(&mut self.rng) }
    }

    fn sometime(&mut self, id: ServerId, step: Step) {
        let delay = self.conditions.draw_delay(&mut self.rng);
        self.after(delay, id, step);
    }

    fn soon(&mut self, id: ServerId) {
        self.after(self.conditions.delay / 4, id, Step::Poll);
    }
}

fn internal(error: io::Error) -> Failure {
    Failure::Internal(error.to_string())
}
