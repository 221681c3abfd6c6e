//! Nodes coming, going and being set aside, each in one write with the evaluations that it calls for.

use std::collections::BTreeSet;

use drover_model::write::{EvaluateNode, SetEligibility};
use drover_model::{
    Eligibility, JobKey, JobStatus, Node, NodeEvent, NodeId, NodePool, NodeStatus, Period, Secret,
    Trigger,
};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError, Rules, managed};
use crate::txn::Txn;

/// How many of a node's events are kept.
const KEPT_EVENTS: usize = 10;

/// Stores what a node says about itself, and makes it ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegisterNode {
    node: Node,
    secret: Secret,
}

impl RegisterNode {
    /// Registers `node`. If it is known already, `secret` must be the one that it had.
    pub fn new(node: Node, secret: Secret) -> Self {
        Self { node, secret }
    }
}

impl Apply for RegisterNode {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let Self { mut node, secret } = self;
        let before = txn.state.node(node.id).cloned();
        if before.is_some() && !txn.state.is_node_secret(node.id, &secret) {
            return Err(ApplyError::WrongNodeSecret(node.id));
        }
        let mut fresh = Node::default();
        fresh.create_index = txn.index();
        // A node has no say in what the servers and operators have decided about it.
        let kept = before.as_deref().unwrap_or(&fresh);
        node.status = kept.status;
        node.status_time = kept.status_time;
        node.eligibility = kept.eligibility;
        node.events = kept.events.clone();
        node.create_index = kept.create_index;
        node.modify_index = kept.modify_index;

        node.drain = kept.drain.clone();
        node.last_drain = kept.last_drain.clone();
        if node.pool == NodePool::ALL {
            return Err(ApplyError::BuiltIn { kind: "node pool", name: node.pool });
        } else if txn.state.node_pool(&node.pool).is_none() {
            managed::put(txn, NodePool { name: node.pool.clone(), ..NodePool::default() })?;
        }

        if node.status != NodeStatus::Ready {
            node.status = NodeStatus::Ready;
            node.status_time = txn.now;
            note(
                txn,
                &mut node,
                if before.is_some() { "Node re-registered" } else { "Node registered" },
            );
        }
        if before.as_deref() != Some(&node) {
            txn.state.node_secrets.insert(node.id, secret);
            store(txn, node);
        }
        Ok(())
    }
}

/// Records that a node's heartbeats have stopped, or have come back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetNodeStatus {
    node: NodeId,
    status: NodeStatus,
}

impl SetNodeStatus {
    /// Gives `node` this status.
    pub fn new(node: NodeId, status: NodeStatus) -> Self {
        Self { node, status }
    }
}

impl Apply for SetNodeStatus {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let mut node = find(txn, self.node)?;
        if node.status != self.status {
            node.status = self.status;
            node.status_time = txn.now;
            let is_back = self.status == NodeStatus::Ready;
            note(
                txn,
                &mut node,
                if is_back { "Node reregistered by heartbeat" } else { "Node heartbeat missed" },
            );
            store(txn, node);
        }
        Ok(())
    }
}

impl Apply for SetEligibility {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let mut node = find(txn, self.node)?;
        if node.drain.is_some() && self.eligibility == Eligibility::Eligible {
            return Err(ApplyError::Draining(node.id));
        }
        if node.eligibility != self.eligibility {
            node.eligibility = self.eligibility;
            note(txn, &mut node, &format!("Node marked as {} for scheduling", self.eligibility));
            store(txn, node);
        }
        Ok(())
    }
}

/// Purges a node, whose allocations are then lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PurgeNode {
    node: NodeId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revoke_for: Option<Period>,
}

impl PurgeNode {
    /// Purges `node`.
    pub fn new(node: NodeId) -> Self {
        Self { node, revoke_for: None }
    }

    /// Also revokes the node for at least `period`: see
    /// [`State::is_node_revoked`](crate::State::is_node_revoked).
    #[must_use]
    pub fn revoking_for(self, period: Period) -> Self {
        Self { revoke_for: Some(period), ..self }
    }
}

impl Apply for PurgeNode {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let mut node = find(txn, self.node)?;
        node.status = NodeStatus::Down;
        store(txn, node.clone());
        if let Some(period) = self.revoke_for {
            txn.state.revoke_node(node.id, txn.now, period);
        }
        txn.remove_node(&node);
        Ok(())
    }
}

impl Apply for EvaluateNode {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let node = find(txn, self.node)?;
        store(txn, node);
        Ok(())
    }
}

pub(super) fn find(txn: &Txn<'_>, id: NodeId) -> Result<Node, ApplyError> {
    txn.state.node(id).map(|node| Node::clone(node)).ok_or(ApplyError::NoSuchNode(id))
}

pub(super) fn note(txn: &Txn<'_>, node: &mut Node, message: &str) {
    let event = NodeEvent { message: message.to_owned(), time: txn.now, index: txn.index() };
    node.events.push(event);
    node.events.drain(..node.events.len().saturating_sub(KEPT_EVENTS));
}

/// Stores `node`, and evaluates the jobs that run on it and those that run everywhere.
pub(super) fn store(txn: &mut Txn<'_>, node: Node) {
    let id = node.id;
    let live = txn.state.node_allocs(id).filter(|alloc| !alloc.status.is_terminal());
    let mut jobs: BTreeSet<_> = live.map(|alloc| alloc.job().key()).collect();
    if node.is_schedulable() {
        // A launch that has ended goes to no further node.
        let is_over = |key: &&JobKey| {
            txn.state.job(key).is_some_and(|record| {
                record.status == JobStatus::Dead && !record.job().parent_id.as_str().is_empty()
            })
        };
        let system = txn.state.system_jobs.iter();
        jobs.extend(system.filter(|key| txn.rules < Rules::V0_2 || !is_over(key)).cloned());
    }
    txn.put_node(node);
    for key in jobs {
        // A purged job is known only by its allocations, which must still be found to be lost.
        let of_purged = || txn.state.job_allocs(&key).next().map(|alloc| &alloc.spec);
        let spec = txn.state.job(&key).map(|record| &record.current.spec).or_else(of_purged);
        let Some(spec) = spec.cloned() else { continue };
        let mut eval = txn.draft_eval(&spec.job, Trigger::NodeUpdate);
        eval.node_id = Some(id);
        txn.put_eval(eval);
    }
}
