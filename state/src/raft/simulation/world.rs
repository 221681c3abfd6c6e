//! Five servers, their clients, and everything that goes wrong around them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::history::{Digest, History};
use crate::raft::applier::{self, Task};
use crate::raft::journal::{Checkpoint, Record};
use crate::raft::membership::{Change, is_sole_voter};
use crate::raft::node::{Action, Node};
use crate::raft::{Config, LogStore, MemoryStore, ServerId, View, snapshot, wire};

const SERVERS: u64 = 5;
const TICK_MS: u64 = 25;
const STORM_MS: u64 = 12_000;
const RECOVERY_MS: u64 = 60_000;

/// How often each thing happened.
pub(super) type Tally = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disks {
    Honest,
    AnswerBeforeSync,
}

/// The command that a client wrote, which is empty for a change of membership.
type Proposer = Vec<u8>;
/// The highest index that any client had seen when a read began.
type Reader = u64;

/// What a crash takes with it.
struct Process {
    node: Node<Proposer, Reader>,
    machine: Digest,
    unsynced: Vec<Record>,
    tasks: Vec<Task<Proposer>>,
    snapshot: Option<(Checkpoint, Digest)>,
}

enum Event {
    Tick,
    Message(Vec<u8>),
    Snapshot(Vec<u8>),
    SnapshotSent(ServerId, bool),
    Sync,
    Apply,
    WriteSnapshot,
}

pub(super) struct World {
    rng: SmallRng,
    now: u64,
    /// Keyed by when they are due, then by when they were made.
    events: BTreeMap<(u64, u64), (ServerId, Event)>,
    serial: u64,
    founders: u64,
    disks: Disks,
    stores: BTreeMap<ServerId, MemoryStore>,
    running: BTreeMap<ServerId, Process>,
    /// Links that are cut, each in one direction.
    cuts: BTreeSet<(ServerId, ServerId)>,
    history: History,
    seen: u64,
    tally: Tally,
}

fn ids(count: u64) -> impl Iterator<Item = ServerId> {
    (1..=count).filter_map(ServerId::new)
}

impl World {
    pub(super) fn new(seed: u64, disks: Disks) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            now: 0,
            events: BTreeMap::new(),
            serial: 0,
            founders: [1, 3, 3, 5][seed as usize % 4],
            disks,
            stores: ids(SERVERS).map(|id| (id, MemoryStore::default())).collect(),
            running: BTreeMap::new(),
            cuts: BTreeSet::new(),
            history: History::default(),
            seen: 0,
            tally: Tally::new(),
        }
    }

    /// Runs through a storm of faults, then requires that the whole group serves again.
    pub(super) fn run(mut self) -> Tally {
        ids(SERVERS).for_each(|id| self.start(id));
        while self.now < STORM_MS {
            self.fault();
            self.request();
            self.pass(10);
        }
        self.cuts.clear();
        ids(SERVERS).for_each(|id| self.start(id));
        while !self.has_recovered() {
            assert!(self.now < STORM_MS + RECOVERY_MS, "the group did not recover");
            self.pass(100);
        }
        self.tally
    }

    fn has_recovered(&self) -> bool {
        let caught_up = |id| self.running[id].machine.published >= self.seen;
        let statuses: Vec<_> = self.running.values().map(|server| server.node.status()).collect();
        statuses.iter().any(|status| status.ready && status.members.keys().all(caught_up))
    }

    fn start(&mut self, id: ServerId) {
        if self.running.contains_key(&id) {
            return;
        }
        let founders = ids(self.founders).filter(|_| id.get() <= self.founders);
        let config = Config::new(id).bootstrap(founders.map(|id| (id, "")));
        let config = config.snapshot_after_bytes(2000);
        let mut machine = Digest::new(&self.history);
        let node = Node::recover(&config, &self.stores[&id], &mut machine).unwrap();
        let process = Process { node, machine, unsynced: vec![], tasks: vec![], snapshot: None };
        self.running.insert(id, process);
        self.after(TICK_MS, id, Event::Tick);
        self.poll(id);
    }

    fn crash(&mut self, id: ServerId) {
        if self.running.remove(&id).is_some() {
            self.count("crashes");
            let on_the_wire = |event: &_| matches!(event, Event::Message(_) | Event::Snapshot(_));
            self.events.retain(|_, (at, event)| *at != id || on_the_wire(event));
        }
    }

    fn fault(&mut self) {
        let (one, other) = (self.any_server(), self.any_server());
        match self.rng.random_range(0..1000) {
            0..8 => self.crash(one),
            8 => ids(SERVERS).for_each(|id| self.crash(id)),
            9..90 => self.start(one),
            90..100 => _ = self.cuts.insert((one, other)),
            100..104 => self.cuts.extend(ids(SERVERS).flat_map(|id| [(id, one), (one, id)])),
            104..112 => self.cuts.clear(),
            _ => {}
        }
    }

    fn request(&mut self) {
        let (id, other) = (self.any_server(), self.any_server());
        let Some(Process { node, machine, .. }) = self.running.get_mut(&id) else { return };
        let status = node.status();
        match self.rng.random_range(0..100) {
            0..55 => {
                let command = self.now.to_be_bytes().to_vec();
                node.propose(command.clone().into(), command);
            }
            55..85 if status.ready && is_sole_voter(&status.members, id) => {
                assert!(machine.published >= self.seen, "a sole voter's read was stale");
            }
            55..85 => node.read(self.seen),
            85..90 => node.change(other, &Change::AddLearner { address: String::new() }, vec![]),
            90..96 => node.change(other, &Change::Promote, vec![]),
            96..98 => node.change(other, &Change::Remove, vec![]),
            _ => _ = node.transfer(Some(other)),
        }
        self.poll(id);
    }

    fn pass(&mut self, span_ms: u64) {
        let end = self.now + span_ms;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((due, _), (id, event)) = next.remove_entry();
            self.now = due;
            self.handle(id, event);
            // Like the real shell, a node sometimes takes several events before it is polled.
            if self.rng.random_bool(0.8) {
                self.poll(id);
            }
        }
        self.now = end;
    }

    fn handle(&mut self, id: ServerId, event: Event) {
        let Some(process) = self.running.get_mut(&id) else { return };
        let (node, store) = (&mut process.node, &self.stores[&id]);
        match event {
            Event::Tick => {
                node.tick(self.rng.random());
                let delay = self.rng.random_range(TICK_MS..TICK_MS + 5);
                self.after(delay, id, Event::Tick);
            }
            Event::Message(bytes) => node.receive(wire::decode(&bytes, id).unwrap()),
            Event::Snapshot(bytes) => {
                node.receive(wire::receive_snapshot(store, id, &bytes[..]).unwrap());
            }
            Event::SnapshotSent(to, arrived) => node.on_snapshot_sent(to, arrived),
            Event::Sync => {
                process.unsynced.drain(..).for_each(|record| record.save(store).unwrap());
                if self.disks == Disks::Honest {
                    node.on_saved();
                }
            }
            Event::WriteSnapshot => {
                let (checkpoint, view) = process.snapshot.take().unwrap();
                let bytes = snapshot::save(store, checkpoint.at.index, |out| view.write_to(out));
                node.on_snapshot_taken(checkpoint, bytes.unwrap());
            }
            Event::Apply => {
                let tasks = process.tasks.drain(..);
                let done = applier::run(&mut process.machine, store, tasks).unwrap();
                node.on_applied(done.progress);
                if done.snapshot.is_some() {
                    process.snapshot = done.snapshot;
                    self.sometime(id, Event::WriteSnapshot);
                }
                if done.progress.restored_bytes.is_some() {
                    self.count("snapshots installed");
                }
                for (command, index, output) in done.answers {
                    assert_eq!(self.history.command_at(index), command, "the wrong write answered");
                    self.seen = self.seen.max(index);
                    self.count(if output.is_some() { "writes" } else { "changes" });
                }
            }
        }
    }

    fn poll(&mut self, id: ServerId) {
        let Some(process) = self.running.get_mut(&id) else { return };
        for action in process.node.poll().unwrap() {
            self.act(id, action);
        }
    }

    fn act(&mut self, id: ServerId, action: Action<Proposer, Reader>) {
        let (process, store) = (self.running.get_mut(&id).unwrap(), &self.stores[&id]);
        match action {
            Action::Send(to, message) => {
                for _ in 0..self.copies(id, to) {
                    self.sometime(to, Event::Message(wire::encode(&message).unwrap()));
                }
            }
            Action::SendSnapshot(to, offer) => {
                let mut bytes = Vec::new();
                let stream = wire::snapshot_stream(store, &offer);
                let read = stream.and_then(|mut stream| stream.read_to_end(&mut bytes));
                let copies = if read.is_ok() { self.copies(id, to) } else { 0 };
                (0..copies).for_each(|_| self.sometime(to, Event::Snapshot(bytes.clone())));
                self.sometime(id, Event::SnapshotSent(to, copies > 0));
            }
            Action::Save(record) => {
                process.unsynced.push(record);
                if self.disks == Disks::AnswerBeforeSync {
                    process.node.on_saved();
                }
                self.sometime(id, Event::Sync);
            }
            Action::Free(_) => {}
            Action::RemoveSnapshotsBefore(index) => store.remove_snapshots_before(index).unwrap(),
            Action::Apply(tasks) => {
                let was_idle = process.tasks.is_empty();
                process.tasks.extend(tasks);
                if was_idle {
                    self.sometime(id, Event::Apply);
                }
            }
            Action::AnswerRead(seen_before, Ok(())) => {
                assert!(process.machine.published >= seen_before, "a read was stale");
                self.seen = self.seen.max(process.machine.published);
                self.count("reads");
            }
            Action::Refuse(..) | Action::AnswerRead(_, Err(_)) => self.count("refusals"),
        }
    }

    /// How many times something that is sent arrives.
    fn copies(&mut self, from: ServerId, to: ServerId) -> usize {
        match self.rng.random_range(0..100) {
            _ if self.cuts.contains(&(from, to)) => 0,
            0..5 => 0,
            5..10 => 2,
            _ => 1,
        }
    }

    /// Most things are quick, and a few outlast an election.
    fn sometime(&mut self, id: ServerId, event: Event) {
        let longest = if self.rng.random_bool(0.02) { 1000 } else { 15 };
        let delay = self.rng.random_range(0..longest);
        self.after(delay, id, event);
    }

    fn after(&mut self, delay_ms: u64, id: ServerId, event: Event) {
        self.serial += 1;
        self.events.insert((self.now + delay_ms, self.serial), (id, event));
    }

    fn any_server(&mut self) -> ServerId {
        ServerId::new(self.rng.random_range(1..=SERVERS)).unwrap()
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }
}
