//! Noticing the nodes that have gone silent.

use std::collections::{BTreeSet, HashMap};

use drover_model::{Change, NodeId, NodeStatus, Period};
use drover_state::State;
use drover_state::command::SetNodeStatus;

use super::{Context, Controller, Outcome, Step, Time};

/// How often nodes must be heard from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeartbeatConfig {
    /// The shortest time between a node's heartbeats.
    pub min_ttl: Period,
    /// The interval grows with the cluster, so that at most this many heartbeats arrive per second.
    pub max_per_second: u32,
    /// How late a heartbeat may be.
    pub grace: Period,
    /// How long a new leader waits for each node's first heartbeat.
    pub failover_ttl: Period,
}

impl Default for HeartbeatConfig {
    fn default() -> Self {
        Self {
            min_ttl: Period::from_secs(10),
            max_per_second: 50,
            grace: Period::from_secs(10),
            failover_ttl: Period::from_secs(300),
        }
    }
}

impl HeartbeatConfig {
    /// The [`LeaderClock`](crate::LeaderClock) pulse interval that detects a stall within `grace`.
    pub fn pulse(self) -> Period {
        Period::from_nanos(self.grace.as_nanos() / 4)
            .clamp(Period::from_millis(50), Period::from_secs(1))
    }
}

/// A heartbeat came too late: its node gets no lease until the write that marks it down is settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("node {0} has missed its heartbeat, and is being marked down")]
pub struct BeingMarkedDown(NodeId);

#[derive(Clone, Copy, Debug)]
enum Lease {
    Granted {
        renewed: Period,
        length: Period,
    },
    /// The node has yet to be heard from.
    Assumed {
        renewed: Period,
        length: Period,
    },
    Judged,
}

/// Marks a node down, or disconnected, once its lease has run out.
#[derive(Debug)]
pub struct Heartbeats {
    config: HeartbeatConfig,
    leases: HashMap<NodeId, Lease>,
    /// How many nodes the state had when this term began.
    nodes: usize,
}

impl Heartbeats {
    /// Creates the controller, with no heartbeats recorded.
    pub fn new(config: HeartbeatConfig) -> Self {
        Self { config, leases: HashMap::new(), nodes: 0 }
    }

    /// Records a heartbeat and returns its TTL, within which the node will not be marked down.
    ///
    /// If the node's status in the state is not ready, the caller must set it to ready.
    pub fn renew(&mut self, node: NodeId, time: Time) -> Result<Period, BeingMarkedDown> {
        // The answer may get lost, so what was promised before must hold as well.
        let promised = match self.leases.get(&node) {
            Some(Lease::Judged) => return Err(BeingMarkedDown(node)),
            Some(&Lease::Granted { renewed, length }) => time.until(renewed + length),
            Some(Lease::Assumed { .. }) | None => None,
        };
        let ttl = self.ttl(self.leases.len());
        let length = (ttl + self.config.grace).max(promised.unwrap_or_default());
        self.leases.insert(node, Lease::Granted { renewed: time.elapsed, length });
        Ok(ttl)
    }

    fn ttl(&self, nodes: usize) -> Period {
        let spread = nodes as u64 * 1000 / u64::from(self.config.max_per_second.max(1));
        self.config.min_ttl.max(Period::from_millis(spread))
    }

    /// How long the lease of `node` still runs.
    fn left(&self, node: NodeId, time: Time) -> Option<Period> {
        let (Lease::Granted { renewed, length } | Lease::Assumed { renewed, length }) =
            *self.leases.get(&node)?
        else {
            return None;
        };
        // The longer a node has found no leader, the longer it pauses between its attempts.
        let stall = time.last_stall.filter(|stall| stall.ended > renewed);
        let patience =
            stall.map_or(Period::ZERO, |stall| stall.length.min(self.config.failover_ttl));
        time.until(time.lease_end(renewed, length.max(patience)))
    }
}

impl Controller for Heartbeats {
    type Key = NodeId;

    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<NodeId>) {
        match change {
            Change::Node(delta) => due.extend([delta.latest().id]),
            Change::Reset => {
                self.nodes = state.nodes(..).count();
                due.extend(state.nodes(..).map(|node| node.id));
            }
            _ => {}
        }
    }

    fn step(&mut self, &id: &NodeId, context: Context<'_>) -> Step {
        let Context { state, time } = context;
        let Some(node) = state.node(id).filter(|node| node.status != NodeStatus::Down) else {
            // A heartbeat may be about to bring it back.
            let left = self.left(id, time);
            if left.is_none() {
                self.leases.remove(&id);
            }
            return left.map_or(Step::Idle, Step::Wait);
        };
        if node.status != NodeStatus::Disconnected && !self.leases.contains_key(&id) {
            // It has yet to find this leader, and may hold a lease from the one before.
            let length = self.config.failover_ttl.max(self.ttl(self.nodes) + self.config.grace);
            self.leases.insert(id, Lease::Assumed { renewed: time.elapsed, length });
        }
        if let Some(left) = self.left(id, time) {
            // Its next heartbeat may bring that end nearer.
            return Step::Wait(left.min(self.config.min_ttl + self.config.grace));
        }
        let live = state.node_allocs(id).filter(|alloc| !alloc.is_terminal());
        let patience =
            live.map(|alloc| alloc.group().on_disconnect().lost_after).max().unwrap_or_default();
        let status = match node.status {
            NodeStatus::Disconnected if node.status_time + patience > time.wall => {
                self.leases.remove(&id);
                return context.wait_for(Some(node.status_time + patience));
            }
            NodeStatus::Ready if !patience.is_zero() => NodeStatus::Disconnected,
            _ => NodeStatus::Down,
        };
        tracing::warn!(
            "node {} ({}) has missed its heartbeat, and is {status}",
            node.name,
            id.short()
        );
        self.leases.insert(id, Lease::Judged);
        Step::write(SetNodeStatus::new(id, status))
    }

    fn settle(&mut self, &id: &NodeId, outcome: &Outcome, context: Context<'_>) -> Step {
        if outcome.is_ok() {
            self.leases.remove(&id);
            return Step::Wait(Period::ZERO);
        }
        let length = super::controller::RETRY;
        self.leases.insert(id, Lease::Assumed { renewed: context.time.elapsed, length });
        Step::Wait(length)
    }
}
