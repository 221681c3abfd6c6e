//! A whole group on one thread, over a clock, network and disks that a seed decides.
//!
//! ```
//! use std::time::Duration;
//!
//! use drover_model::{RequestId, Timestamp, testing::service_job};
//! use drover_state::raft::simulation::{Event, Group};
//! use drover_state::{Request, Writer, command::RegisterJob};
//!
//! let mut group = Group::new(7, 3, |_| Writer::new());
//! group.founders().try_for_each(|id| group.start(id))?;
//! while group.step(Duration::from_secs(5)).is_some() {}
//!
//! let command = RegisterJob::new(service_job("web").build());
//! let request = Request::new(RequestId::from_u128(1), Timestamp::default(), command);
//! let leader = group.leader().expect("five seconds are enough for an election");
//! group.propose(leader, request.to_entry()?);
//! while let Some(event) = group.step(Duration::from_secs(3600)) {
//!     if let Event::Written { outcome, .. } = event {
//!         assert!(outcome?.1.is_ok());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The servers make their decisions with the same code as a [`Replica`](super::Replica). They do
//! not tick while the group is [at rest](Group::is_at_rest), so an idle hour costs nothing.

mod conditions;
mod event;
mod process;
mod rest;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub use self::conditions::Conditions;
pub use self::event::{Event, RequestNumber};
use self::process::{Asked, Process, Step};
use super::membership::Change;
use super::{Config, Failure, Machine, MemoryStore, ProposeError, ServerId, Status};

/// Servers that replicate a machine `M`, and all that lies between them.
///
/// Nothing happens but in [`Group::step`]. The same seed and the same calls give the same run.
pub struct Group<M: Machine> {
    rng: SmallRng,
    now: Duration,
    /// Keyed by when they are due, then by when they were made.
    steps: BTreeMap<(Duration, u64), (ServerId, Step)>,
    serial: u64,
    events: VecDeque<Event<M::Output>>,
    founders: u64,
    new_machine: Box<dyn FnMut(ServerId) -> M>,
    configure: Box<dyn Fn(Config) -> Config>,
    conditions: Conditions,
    stores: BTreeMap<ServerId, MemoryStore>,
    running: BTreeMap<ServerId, Process<M>>,
    /// Links that are cut, each in one direction.
    cuts: BTreeSet<(ServerId, ServerId)>,
    /// Disks that say a record is durable before it is, to show that the checks notice.
    has_lying_disks: bool,
}

impl<M: Machine> fmt::Debug for Group<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("now", &self.now)
            .field("running", &self.running.keys())
            .finish_non_exhaustive()
    }
}

impl<M: Machine> Group<M> {
    /// A group whose initial members are the servers 1 to `founders`. None is started yet.
    ///
    /// `new_machine` makes an empty machine each time that a server starts.
    pub fn new(seed: u64, founders: u64, new_machine: impl FnMut(ServerId) -> M + 'static) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            now: Duration::ZERO,
            steps: BTreeMap::new(),
            serial: 0,
            events: VecDeque::new(),
            founders,
            new_machine: Box::new(new_machine),
            configure: Box::new(|config| config),
            conditions: Conditions::CALM,
            stores: BTreeMap::new(),
            running: BTreeMap::new(),
            cuts: BTreeSet::new(),
            has_lying_disks: false,
        }
    }

    /// Changes the settings of the servers that start from now on.
    pub fn configure(&mut self, configure: impl Fn(Config) -> Config + 'static) {
        self.configure = Box::new(configure);
    }

    /// Changes how the network and the disks behave. They start as [`Conditions::CALM`].
    pub fn set_conditions(&mut self, conditions: Conditions) {
        self.conditions = conditions;
    }

    /// Runs until the next event and returns it, or else until the time is `until`.
    pub fn step(&mut self, until: Duration) -> Option<Event<M::Output>> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= until) else {
                self.now = self.now.max(until);
                return None;
            };
            let ((due, _), (id, step)) = next.remove_entry();
            self.now = due;
            self.take(id, step);
        }
    }

    /// The time since the group was made.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The group's initial members. Any other server waits to be added when it is started.
    pub fn founders(&self) -> impl Iterator<Item = ServerId> + use<M> {
        (1..=self.founders).filter_map(ServerId::new)
    }

    /// Whether the server is started and has not crashed. It may be stalled.
    pub fn is_running(&self, id: ServerId) -> bool {
        self.running.contains_key(&id)
    }

    /// Whether the server is in a [stall](Self::stall).
    pub fn is_stalled(&self, id: ServerId) -> bool {
        self.running.get(&id).is_some_and(|process| process.stalled_until.is_some())
    }

    /// What a running server says about itself.
    pub fn status(&self, id: ServerId) -> Option<Status> {
        self.running.get(&id).map(|process| process.status.clone())
    }

    /// A running server's machine.
    pub fn machine(&self, id: ServerId) -> Option<&M> {
        self.running.get(&id).map(|process| &process.machine)
    }

    /// The latest of the servers that consider themselves a [ready](Status::ready) leader.
    pub fn leader(&self) -> Option<ServerId> {
        let ready = self.running.iter().filter(|(_, process)| process.status.ready);
        ready.max_by_key(|(_, process)| process.status.term).map(|(id, _)| *id)
    }

    /// Has a server propose a command. [`Event::Written`] answers.
    pub fn propose(&mut self, id: ServerId, command: impl Into<Bytes>) -> RequestNumber {
        self.ask(id, Asked::Write, |process, number| process.node.propose(command.into(), number))
    }

    /// Has a server wait until it has every acknowledged write. [`Event::Read`] answers.
    pub fn read(&mut self, id: ServerId) -> RequestNumber {
        self.ask(id, Asked::Read, |process, number| process.node.read(number))
    }

    /// Has server `id` add `other`, without a vote. [`Event::Changed`] answers.
    pub fn add_learner(&mut self, id: ServerId, other: ServerId) -> RequestNumber {
        self.change(id, other, &Change::AddLearner { address: address_of(other) })
    }

    /// Has server `id` give `other` a vote. [`Event::Changed`] answers.
    pub fn promote(&mut self, id: ServerId, other: ServerId) -> RequestNumber {
        self.change(id, other, &Change::Promote)
    }

    /// Has server `id` remove `other`. [`Event::Changed`] answers.
    pub fn remove(&mut self, id: ServerId, other: ServerId) -> RequestNumber {
        self.change(id, other, &Change::Remove)
    }

    /// Has a leader begin to hand over to `to`, or else to the voter with the most of the log.
    pub fn transfer(&mut self, id: ServerId, to: Option<ServerId>) -> Result<(), ProposeError> {
        self.running.get_mut(&id).ok_or(ProposeError::Stopped(None))?.node.transfer(to)?;
        self.poll(id);
        self.wake();
        Ok(())
    }

    /// Starts a server on what its disk holds, unless it is running.
    pub fn start(&mut self, id: ServerId) -> Result<(), Failure> {
        if self.is_running(id) {
            return Ok(());
        }
        let founders = self.founders().filter(|_| id.get() <= self.founders);
        let config = Config::new(id).bootstrap(founders.map(|id| (id, address_of(id))));
        let config = (self.configure)(config);
        let store = self.stores.entry(id).or_default();
        let process = Process::start(&config, store, (self.new_machine)(id))?;
        self.running.insert(id, process);
        self.poll(id);
        self.wake();
        Ok(())
    }

    /// Cuts a server's power. A record that it was syncing may or may not have reached the disk.
    pub fn crash(&mut self, id: ServerId) {
        let Some(process) = self.running.remove(&id) else { return };
        if let (Some(record), Some(store)) = (process.unsynced.first(), self.stores.get(&id))
            && self.rng.random()
        {
            let _may_be_lost = record.save(store);
        }
        self.steps.retain(|_, (at, step)| *at != id || step.is_on_the_wire());
        let stopped = |(number, asked): (RequestNumber, Asked)| asked.stopped(id, number);
        self.events.extend(process.asked.into_iter().map(stopped));
        self.wake();
    }

    /// Freezes a server for `span`. What is sent to it or asked of it waits until [`Event::Resumed`].
    pub fn stall(&mut self, id: ServerId, span: Duration) {
        let Some(process) = self.running.get_mut(&id) else { return };
        process.stalled_until = process.stalled_until.max(Some(self.now.saturating_add(span)));
        self.after(span, id, Step::Resume);
        self.wake();
    }

    /// Drops every message that `from` sends to `to`.
    pub fn cut(&mut self, from: ServerId, to: ServerId) {
        self.cuts.insert((from, to));
        self.wake();
    }

    /// Cuts both ways between a server and each founder, and each other that has ever started.
    pub fn isolate(&mut self, id: ServerId) {
        let others = self.founders().chain(self.stores.keys().copied());
        self.cuts.extend(others.flat_map(|other| [(id, other), (other, id)]));
        self.wake();
    }

    /// Restores every link that was cut.
    pub fn heal(&mut self) {
        self.cuts.clear();
        self.wake();
    }

    fn change(&mut self, id: ServerId, other: ServerId, change: &Change) -> RequestNumber {
        self.ask(id, Asked::Change, |process, number| process.node.change(other, change, number))
    }

    fn ask(
        &mut self,
        id: ServerId,
        asked: Asked,
        ask: impl FnOnce(&mut Process<M>, RequestNumber),
    ) -> RequestNumber {
        self.serial += 1;
        let number = RequestNumber(self.serial);
        let Some(process) = self.running.get_mut(&id) else {
            self.events.push_back(asked.stopped(id, number));
            return number;
        };
        process.asked.insert(number, asked);
        ask(process, number);
        self.poll(id);
        self.wake();
        number
    }

    fn after(&mut self, delay: Duration, id: ServerId, step: Step) {
        self.serial += 1;
        self.steps.insert((self.now.saturating_add(delay), self.serial), (id, step));
    }
}

fn address_of(id: ServerId) -> String {
    format!("server-{id}")
}
