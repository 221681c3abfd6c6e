//! One leader on a virtual clock, whose writes are applied at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_control::{HeartbeatConfig, Leader, LocalLeader, Now, Time};
use drover_model::{
    AllocReport, Allocation, ClientStatus, Job, NodeId, NodeStatus, Period, Secret, Timestamp,
    testing,
};
use drover_state::command::{RegisterJob, RegisterNode, ReportAllocs};
use drover_state::{Applied, Command, State, Writer};

pub(crate) const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;
/// Noon, on the first of January 2026.
pub(crate) const START: i64 = 1_767_268_800;

pub(crate) const HEARTBEATS: HeartbeatConfig = HeartbeatConfig {
    min_ttl: Period::from_secs(10),
    max_per_second: 50,
    grace: Period::from_secs(10),
    failover_ttl: Period::from_secs(300),
};

pub(crate) struct Alone {
    local: LocalLeader,
    /// The nodes that send heartbeats.
    pub(crate) alive: BTreeSet<NodeId>,
    now: Now,
}

fn lead(writer: Writer, now: Now) -> LocalLeader {
    writer.store().follow(|update| {
        update.state.check().unwrap();
        true
    });
    Leader::builder().heartbeats(HEARTBEATS).seed(1).build_local(writer, now)
}

impl Alone {
    pub(crate) fn with_nodes(count: u32) -> Self {
        let now =
            Now { instant: Instant::now(), wall: Timestamp::from_nanos(START * 1_000_000_000) };
        let mut alone = Self { local: lead(Writer::new(), now), alive: BTreeSet::new(), now };
        for node in (1..=count).map(testing::node) {
            alone.alive.insert(node.id);
            alone.write(RegisterNode::new(node, Secret::new("secret")));
        }
        alone.run(0);
        alone
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.local.state()
    }

    pub(crate) fn now(&self) -> Now {
        self.now
    }

    pub(crate) fn time(&mut self) -> Time {
        self.local.leader().time(self.now)
    }

    pub(crate) fn leader(&mut self) -> &mut Leader {
        self.local.leader()
    }

    pub(crate) fn write(&mut self, command: impl Into<Command>) -> Applied {
        self.local.write(command, self.now).unwrap()
    }

    /// Registers `job`, and has its allocations run.
    pub(crate) fn start(&mut self, job: Job) {
        self.write(RegisterJob::new(job));
        self.run(0);
        self.allocs().iter().for_each(|alloc| self.report(alloc, ClientStatus::Running));
    }

    pub(crate) fn report(&mut self, alloc: &Allocation, status: ClientStatus) {
        self.write(ReportAllocs::new(alloc.node_id, vec![AllocReport::new(alloc, status)]));
    }

    pub(crate) fn allocs(&self) -> Vec<Arc<Allocation>> {
        self.state().allocs().cloned().collect()
    }

    pub(crate) fn status(&self, node: u32) -> NodeStatus {
        self.state().node(testing::node(node).id).unwrap().status
    }

    pub(crate) fn run(&mut self, seconds: i64) {
        let end = self.now.instant + Duration::from_secs(seconds.unsigned_abs());
        loop {
            for &node in &self.alive {
                self.local.leader().renew_node(node, self.now).unwrap();
            }
            let wake = self.local.run(self.now);
            if wake > end && self.now.instant == end {
                return;
            }
            self.pass(wake.min(end) - self.now.instant);
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, wall: self.now.wall + time.into() };
    }

    /// Time passes in which the leader does nothing.
    pub(crate) fn stall(&mut self, seconds: i64) {
        self.pass(Duration::from_secs(seconds.unsigned_abs()));
    }

    pub(crate) fn step_clock(&mut self, seconds: i64) {
        self.now.wall = Timestamp::from_nanos(self.now.wall.as_nanos() + seconds * 1_000_000_000);
    }

    /// Another server leads, whose wall clock is `ahead`.
    pub(crate) fn elect(&mut self, ahead: i64) {
        self.step_clock(ahead);
        let mut writer = Writer::new();
        writer.restore(State::clone(&self.state()));
        self.local = lead(writer, self.now);
    }
}

type Jump = fn(&mut Alone);

/// All that can make the date jump while no time passes for the cluster.
pub(crate) const JUMPS: [(&str, Jump); 6] = [
    ("nothing", |_| {}),
    ("a step forward", |alone| alone.step_clock(DAY)),
    ("a step back", |alone| alone.step_clock(-DAY)),
    ("a stall", |alone| alone.stall(HOUR)),
    ("a leader with a fast clock", |alone| alone.elect(DAY)),
    ("a leader with a slow clock", |alone| alone.elect(-DAY)),
];
