//! The clock, what is yet to happen, and the course of one run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drover_control::Now;
use drover_model::Timestamp;
use drover_state::Digest;
use drover_state::raft::ServerId;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::calls::{Envelope, Reply};
use super::checker::Checker;
use super::faults::Remedy;
use super::node::ModelNode;
use super::operations::Operator;
use super::resources::Mix;
use super::servers::Servers;
use crate::alone::START;

const NODES: u32 = 4;
const STORM: Duration = Duration::from_secs(120);
const LONGEST_RECOVERY: Duration = Duration::from_secs(600);
/// More than this means that something spins.
const MOST_STEPS: u64 = 500_000;

pub(super) enum Happening {
    Operation,
    Fault,
    Refit(Mix),
    Remedy(Remedy),
    WakeLeader(ServerId),
    WakeNode(usize),
    Arrive(ServerId, Envelope),
    /// For this node, and its call with this serial number.
    Reply(usize, u64, Reply),
}

pub(super) struct World {
    pub(super) rng: SmallRng,
    pub(super) servers: Servers,
    pub(super) nodes: Vec<ModelNode>,
    pub(super) operator: Operator,
    pub(super) checker: Checker,
    pub(super) is_calm: bool,
    start: Instant,
    queue: BTreeMap<(Duration, u64), Happening>,
    serial: u64,
    steps: u64,
}

/// Tells what happens, when one seed is replayed.
macro_rules! trace {
    ($checker:expr, $($words:tt)*) => {
        if $checker.is_tracing {
            eprintln!("{:8.3} {}", $checker.now.as_secs_f64(), format_args!($($words)*));
        }
    };
}
pub(super) use trace;

impl World {
    pub(super) fn new(seed: u64, is_tracing: bool) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let count = if rng.random_ratio(1, 4) { 1 } else { 3 };
        let mix = (seed % 2 == 1).then(|| Mix::draw(&mut rng));
        let mut nodes = Vec::from_iter((1..=NODES).map(ModelNode::new));
        if let Some(mix) = mix {
            nodes.iter_mut().for_each(|node| mix.equip(&mut node.spec, &mut rng));
        }
        Self {
            servers: Servers::new(rng.random(), count, Duration::ZERO),
            nodes,
            operator: Operator::new(mix, seed % 4 == 3, seed % 3 == 2, &mut rng),
            checker: Checker::new(is_tracing),
            is_calm: false,
            start: Instant::now(),
            queue: BTreeMap::new(),
            serial: 0,
            steps: 0,
            rng,
        }
    }

    /// Returns the digest of the state at the end.
    pub(super) fn run(mut self) -> Digest {
        for id in self.servers.ids() {
            let delay = self.millis(0, 5_000);
            self.after(delay, Happening::Remedy(Remedy::StartServer(id)));
        }
        for node in 0..self.nodes.len() {
            let delay = self.millis(0, if node == 0 { 90_000 } else { 5_000 });
            self.after(delay, Happening::Remedy(Remedy::StartAgent(node)));
        }
        self.after(Duration::ZERO, Happening::Operation);
        self.after(Duration::from_secs(10), Happening::Fault);
        if let Some(mix) = self.operator.mix {
            self.after(Duration::from_secs(15), Happening::Refit(mix));
        }
        self.run_for(STORM);
        self.calm_down();
        loop {
            let pause = self.millis(3_000, 7_000);
            self.run_for(pause);
            self.tidy_up();
            let Some(why) = self.unsettled() else { return self.servers.common_digest() };
            trace!(self.checker, "not settled: {why}");
            assert!(self.now() < STORM + LONGEST_RECOVERY, "not settled: {why}");
        }
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now() + span;
        loop {
            self.steps += 1;
            assert!(self.steps < MOST_STEPS, "the cluster spins at {:?}", self.now());
            let next = self.queue.first_key_value().map(|(&(due, _), _)| due);
            let event = self.servers.step(next.map_or(end, |due| due.min(end)));
            self.checker.now = self.now();
            if let Some(event) = event {
                self.on_raft(event);
            } else if next.is_some_and(|due| due <= end) {
                let (_, happening) = self.queue.pop_first().unwrap();
                self.on(happening);
            } else {
                return;
            }
        }
    }

    fn on(&mut self, happening: Happening) {
        match happening {
            Happening::Operation | Happening::Fault | Happening::Refit(_) if self.is_calm => {}
            Happening::Operation => {
                self.operate();
                let pause = self.millis(0, 3_000);
                self.after(pause, Happening::Operation);
            }
            Happening::Fault => {
                self.inject_fault();
                let pause = self.millis(0, 16_000);
                self.after(pause, Happening::Fault);
            }
            Happening::Refit(mix) => {
                self.refit(mix);
                let pause = self.millis(0, 20_000);
                self.after(pause, Happening::Refit(mix));
            }
            Happening::Remedy(remedy) => self.remedy(remedy),
            Happening::WakeLeader(id) => self.wake_leader(id),
            Happening::WakeNode(node) => self.wake_node(node),
            Happening::Arrive(server, envelope) => self.receive(server, envelope),
            Happening::Reply(node, serial, reply) => self.hear(node, serial, reply),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.servers.now()
    }

    /// The clocks of a machine whose date is `ahead` by so many seconds.
    pub(super) fn clocks(&self, ahead: i64) -> Now {
        let start = Timestamp::from_nanos((START + ahead) * 1_000_000_000);
        Now { instant: self.start + self.now(), wall: start + self.now().into() }
    }

    pub(super) fn time_of(&self, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.start).max(self.now())
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn after(&mut self, delay: Duration, happening: Happening) {
        let key = (self.now() + delay, self.next_serial());
        self.queue.insert(key, happening);
    }

    /// How long a message between a node and a server takes.
    pub(super) fn latency(&mut self) -> Duration {
        let is_late = !self.is_calm && self.rng.random_ratio(1, 30);
        self.millis(1, if is_late { 2_500 } else { 20 })
    }

    pub(super) fn millis(&mut self, least: u64, most: u64) -> Duration {
        Duration::from_millis(self.rng.random_range(least..=most))
    }
}
