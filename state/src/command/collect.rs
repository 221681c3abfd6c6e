//! Removing what has ended.

use drover_model::{AllocId, DeploymentId, EvalId, JobKey, JobStatus, NodeId, NodeStatus};
use serde::{Deserialize, Serialize};

use super::{Applied, ApplyError};
use crate::txn::Txn;

/// Removes records that have ended. One that has come back to life since it was chosen is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Collect {
    /// Jobs that are dead. They go before their allocations, so that no finished work runs again.
    pub jobs: Vec<JobKey>,
    /// Allocations that have ended on their node.
    pub allocs: Vec<AllocId>,
    /// Evaluations that are closed.
    pub evals: Vec<EvalId>,
    /// Deployments that have ended.
    pub deployments: Vec<DeploymentId>,
    /// Nodes that are down and hold nothing.
    pub nodes: Vec<NodeId>,
}

impl Collect {
    /// How many records it names.
    pub fn len(&self) -> usize {
        self.jobs.len()
            + self.allocs.len()
            + self.evals.len()
            + self.deployments.len()
            + self.nodes.len()
    }

    /// Whether it names none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        for job in &self.jobs {
            let is_dead = txn.state.job(job).is_some_and(|record| {
                record.status == JobStatus::Dead
                    && record.versions().all(|version| version.tag.is_none())
            });
            if is_dead && txn.state.open_evals(job).next().is_none() {
                txn.remove_job(job);
            }
        }
        for id in self.allocs {
            if txn.state.alloc(id).is_some_and(|alloc| txn.state.is_collectable(alloc)) {
                txn.remove_alloc(id);
            }
        }
        for id in self.evals {
            if txn.state.eval(id).is_some_and(|eval| eval.status.is_terminal()) {
                txn.remove_eval(id);
            }
        }
        for id in self.deployments {
            if txn.state.deployment(id).is_some_and(|deployment| !deployment.status.is_active()) {
                txn.remove_deployment(id);
            }
        }
        for id in self.nodes {
            let is_empty = txn.state.node_allocs(id).all(|alloc| alloc.status.is_terminal());
            if let Some(node) = txn
                .state
                .node(id)
                .filter(|node| node.status == NodeStatus::Down && is_empty)
                .cloned()
            {
                txn.remove_node(&node);
            }
        }
        Ok(())
    }
}

impl crate::State {
    /// Whether `alloc` has ended, and the scheduler would decide the same without it.
    ///
    /// The last allocation of a job's slot is the only record that the work was done, or that it
    /// failed too often to be tried again. It stays for as long as its version is the newest.
    pub fn is_collectable(&self, alloc: &drover_model::Allocation) -> bool {
        let is_current = self.job(&alloc.job().key()).is_some_and(|record| {
            record.current.spec.create_index == alloc.spec.create_index && !record.job().stop
        });
        let is_superseded = alloc.history().next.is_some()
            || (alloc.desired != drover_model::DesiredStatus::Run && !alloc.job().kind.is_batch());
        alloc.status.is_terminal() && (!is_current || is_superseded)
    }
}
