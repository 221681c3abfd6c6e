//! One leader on a virtual clock, whose writes are applied at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_control::{HeartbeatConfig, Now, Proposal, ProposalError, Retention, Time};
use drover_model::{
    AllocReport, Allocation, ClientStatus, Job, NodeId, NodeStatus, Period, RequestId, Secret,
    Timestamp, testing,
};
use drover_state::command::{RegisterJob, RegisterNode, ReportAllocs};
use drover_state::{Applied, Command, State, Writer};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::leader::Leader;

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
    pub(crate) leader: Leader,
    /// The nodes that send heartbeats.
    pub(crate) alive: BTreeSet<NodeId>,
    writer: Writer,
    now: Now,
    term: u64,
    rng: SmallRng,
}

impl Alone {
    pub(crate) fn with_nodes(count: u32) -> Self {
        let (writer, mut rng) = (Writer::new(), SmallRng::seed_from_u64(1));
        let now =
            Now { instant: Instant::now(), wall: Timestamp::from_nanos(START * 1_000_000_000) };
        let settings = (HEARTBEATS, Retention::default());
        let leader = Leader::new((1, now), writer.store(), settings, &mut rng);
        let mut alone = Self { leader, alive: BTreeSet::new(), writer, now, term: 1, rng };
        for node in (1..=count).map(testing::node) {
            alone.alive.insert(node.id);
            alone.write(RegisterNode::new(node, Secret::new("secret")));
        }
        alone.run(0);
        alone
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.writer.store().snapshot()
    }

    pub(crate) fn now(&self) -> Now {
        self.now
    }

    pub(crate) fn time(&self) -> Time {
        self.leader.time(self.now)
    }

    pub(crate) fn write(&mut self, command: impl Into<Command>) -> Applied {
        let request = self.time().request(RequestId::random(&mut self.rng), command.into());
        self.writer.apply(request).unwrap()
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
            let time = self.time();
            for &node in &self.alive {
                self.leader.heartbeats.controller().0.renew(node, time).unwrap();
            }
            let (proposals, wake) = self.leader.poll(self.now);
            if proposals.is_empty() {
                if wake > end && self.now.instant == end {
                    return;
                }
                self.pass(wake.min(end) - self.now.instant);
            }
            for (origin, proposal) in proposals {
                let Proposal::Write(command) = proposal else { panic!("{proposal:?}") };
                let request = self.time().request(RequestId::random(&mut self.rng), command);
                let outcome = self.writer.apply(request);
                self.state().check().unwrap();
                let failed =
                    |error: drover_state::ApplyError| ProposalError::Failed(error.to_string());
                self.leader.settle(origin, outcome.map_err(failed));
            }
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
        self.term += 1;
        let settings = (HEARTBEATS, Retention::default());
        self.leader =
            Leader::new((self.term, self.now), self.writer.store(), settings, &mut self.rng);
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
