//! Noticing the nodes that have gone silent.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use drover_model::{Change, NodeId, NodeStatus, Period, Timestamp};
use drover_state::command::SetNodeStatus;

use super::agenda::{Revisit, tend};
use super::{Leading, Term};
use crate::ServerConfig;
use crate::server::lock;

/// When each node counts as silent. Not by the wall clock, which may jump.
#[derive(Default)]
pub(crate) struct Heartbeats(Mutex<HashMap<NodeId, Instant>>);

impl Heartbeats {
    /// Returns how soon the next heartbeat is due.
    pub(crate) fn renew(&self, config: &ServerConfig, node: NodeId) -> Period {
        let mut deadlines = lock(&self.0);
        let spread = Period::from_millis(
            deadlines.len() as u64 * 1000 / u64::from(config.max_heartbeats_per_second.max(1)),
        );
        let ttl = config.min_heartbeat_ttl.max(spread);
        deadlines.insert(node, Instant::now() + (ttl + config.heartbeat_grace).as_duration());
        ttl
    }
}

pub(super) async fn watch(term: Term, leading: Arc<Leading>) {
    let concerns = |state: &drover_state::State,
                    change: &Change,
                    nodes: &mut std::collections::BTreeSet<NodeId>| match change
    {
        Change::Node(delta) => nodes.extend([delta.latest().id]),
        Change::Reset => nodes.extend(state.nodes(..).map(|node| node.id)),
        _ => {}
    };
    tend(&term.core.store, concerns, |node| check(&term, &leading.heartbeats, node)).await;
}

async fn check(term: &Term, heartbeats: &Heartbeats, id: NodeId) -> Revisit {
    let (state, config, now) = (term.core.store.snapshot(), &term.core.config, Timestamp::now());
    let Some(node) = state.node(id).filter(|node| node.status != NodeStatus::Down) else {
        lock(&heartbeats.0).remove(&id);
        return Ok(None);
    };
    if node.status != NodeStatus::Disconnected {
        // A node that has not yet found this leader is given much longer.
        let deadline = *lock(&heartbeats.0)
            .entry(id)
            .or_insert_with(|| Instant::now() + config.failover_heartbeat_ttl.as_duration());
        if let Some(left) = deadline.checked_duration_since(Instant::now()) {
            // Its next heartbeat may bring that deadline nearer.
            return Ok(Some(
                now + Period::from(left).min(config.min_heartbeat_ttl + config.heartbeat_grace),
            ));
        }
    }
    let live = state.node_allocs(id).filter(|alloc| !alloc.is_terminal());
    let patience =
        live.map(|alloc| alloc.group().on_disconnect().lost_after).max().unwrap_or_default();
    let status = match node.status {
        NodeStatus::Disconnected if node.status_time + patience > now => {
            return Ok(Some(node.status_time + patience));
        }
        NodeStatus::Ready if !patience.is_zero() => NodeStatus::Disconnected,
        _ => NodeStatus::Down,
    };
    tracing::warn!("node {} ({}) has missed its heartbeat, and is {status}", node.name, id.short());
    term.decide(SetNodeStatus::new(id, status)).await?;
    // A node that registers again is ready before its lease is renewed, and must not meet the old one.
    if let Entry::Occupied(deadline) = lock(&heartbeats.0).entry(id)
        && *deadline.get() <= Instant::now()
    {
        deadline.remove();
    }
    Ok(None)
}
