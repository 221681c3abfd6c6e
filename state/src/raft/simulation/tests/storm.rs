//! Five servers, their clients, and everything that goes wrong around them.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::history::{Digest, History};
use crate::raft::ServerId;
use crate::raft::membership::is_sole_voter;
use crate::raft::simulation::{Conditions, Event, Group, RequestNumber};

const SERVERS: u64 = 5;
const STORM: Duration = Duration::from_secs(12);
const RECOVERY: Duration = Duration::from_secs(60);

/// How often each thing happened.
pub(super) type Tally = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disks {
    Honest,
    AnswerBeforeSync,
}

pub(super) struct Storm {
    rng: SmallRng,
    group: Group<Digest>,
    history: History,
    /// The highest index that any client has seen.
    seen: u64,
    /// For each open request, that index when it was made, and the command if it has one.
    open: BTreeMap<RequestNumber, (u64, Vec<u8>)>,
    tally: Tally,
}

fn ids() -> impl Iterator<Item = ServerId> {
    (1..=SERVERS).filter_map(ServerId::new)
}

impl Storm {
    pub(super) fn new(seed: u64, disks: Disks) -> Self {
        let history = History::default();
        let shared = history.clone();
        let founders = [1, 3, 3, 5][seed as usize % 4];
        let mut group = Group::new(seed, founders, move |_| Digest::new(&shared));
        group.configure(|config| config.snapshot_after_bytes(2000));
        group.set_conditions(Conditions::ROUGH);
        group.has_lying_disks = disks == Disks::AnswerBeforeSync;
        let rng = SmallRng::seed_from_u64(!seed);
        Self { rng, group, history, seen: 0, open: BTreeMap::new(), tally: Tally::new() }
    }

    /// Runs through a storm of faults, then requires that the whole group serves again.
    pub(super) fn run(mut self) -> Tally {
        ids().for_each(|id| self.group.start(id).unwrap());
        while self.group.now() < STORM {
            self.fault();
            self.request();
            self.pass(Duration::from_millis(10));
        }
        self.group.heal();
        ids().for_each(|id| self.group.start(id).unwrap());
        while !self.has_recovered() {
            assert!(
                self.group.now() < STORM + RECOVERY,
                "the group did not recover; it owes {} answers, rests: {}, and is {:#?}",
                self.open.len(),
                self.group.is_at_rest(),
                ids().map(|id| self.group.status(id)).collect::<Vec<_>>()
            );
            self.pass(Duration::from_millis(100));
        }
        self.tally
    }

    fn has_recovered(&self) -> bool {
        let status = self.group.leader().and_then(|leader| self.group.status(leader));
        let caught_up = |id: &ServerId| self.published(*id) >= self.seen;
        self.open.is_empty() && status.is_some_and(|status| status.members.keys().all(caught_up))
    }

    fn published(&self, id: ServerId) -> u64 {
        self.group.machine(id).unwrap().published
    }

    fn fault(&mut self) {
        let (one, other) = (self.any_server(), self.any_server());
        match self.rng.random_range(0..1000) {
            0..8 => self.crash(one),
            8 => ids().for_each(|id| self.crash(id)),
            9..90 => self.group.start(one).unwrap(),
            90..100 => self.group.cut(one, other),
            100..104 => self.group.isolate(one),
            104..112 => self.group.heal(),
            112..115 => {
                self.group.stall(one, Duration::from_millis(self.rng.random_range(0..1500)))
            }
            _ => {}
        }
    }

    fn crash(&mut self, id: ServerId) {
        if self.group.is_running(id) {
            self.count("crashes");
            self.group.crash(id);
        }
    }

    fn request(&mut self) {
        let (id, other) = (self.any_server(), self.any_server());
        let Some(status) = self.group.status(id) else { return };
        let mut command = Vec::new();
        let number = match self.rng.random_range(0..100) {
            0..55 => {
                command.extend(self.group.now().as_millis().to_be_bytes());
                self.group.propose(id, command.clone())
            }
            55..85 if status.ready && is_sole_voter(&status.members, id) => {
                return assert!(self.published(id) >= self.seen, "a sole voter's read was stale");
            }
            55..85 => self.group.read(id),
            85..90 => self.group.add_learner(id, other),
            90..96 => self.group.promote(id, other),
            96..98 => self.group.remove(id, other),
            _ => return drop(self.group.transfer(id, Some(other))),
        };
        self.open.insert(number, (self.seen, command));
    }

    fn pass(&mut self, span: Duration) {
        let end = self.group.now() + span;
        while let Some(event) = self.group.step(end) {
            self.check(event);
        }
    }

    fn check(&mut self, event: Event<()>) {
        match event {
            Event::Written { number, outcome: Ok((index, ())), .. } => {
                self.acknowledged(number, index, "writes");
            }
            Event::Changed { number, outcome: Ok(index), .. } => {
                self.acknowledged(number, index, "changes");
            }
            Event::Read { server, number, outcome: Ok(()) } => {
                let (seen_before, _) = self.answered(number, "reads");
                assert!(self.published(server) >= seen_before, "a read was stale");
                self.seen = self.seen.max(self.published(server));
            }
            Event::Written { number, .. }
            | Event::Changed { number, .. }
            | Event::Read { number, .. } => drop(self.answered(number, "refusals")),
            Event::Restored { .. } => self.count("snapshots installed"),
            Event::Resumed { .. } => self.count("stalls"),
            Event::Status { .. } | Event::Applied { .. } => {}
            Event::Failed { server, failure } => panic!("server {server} failed: {failure}"),
        }
    }

    fn acknowledged(&mut self, number: RequestNumber, index: u64, what: &'static str) {
        let (_, command) = self.answered(number, what);
        assert_eq!(self.history.command_at(index), command, "the wrong write answered");
        self.seen = self.seen.max(index);
    }

    fn answered(&mut self, number: RequestNumber, what: &'static str) -> (u64, Vec<u8>) {
        self.count(what);
        self.open.remove(&number).expect("a request was answered twice")
    }

    fn any_server(&mut self) -> ServerId {
        ServerId::new(self.rng.random_range(1..=SERVERS)).unwrap()
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }
}
