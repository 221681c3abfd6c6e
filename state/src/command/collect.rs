//! Removing what has ended.

use drover_model::{
    AllocId, Allocation, ClientStatus, DeploymentId, DesiredStatus, EvalId, FenceWait, JobKey,
    JobStatus, NodeId, NodeStatus, StopReason, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError, Rules};
use crate::txn::Txn;

/// Removes records that have ended. One that has come back to life since it was chosen is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collect {
    /// Jobs that have ended. They go before their allocations, so that no finished work runs again.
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
}

impl Apply for Collect {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        for job in &self.jobs {
            let is_dead = txn.state.job(job).is_some_and(|record| {
                if txn.rules >= Rules::V0_2 {
                    return record.is_collectable();
                }
                record.status == JobStatus::Dead
                    && record.versions().all(|version| version.tag.is_none())
            });
            if is_dead && txn.state.open_evals(job).next().is_none() {
                txn.remove_job(job);
            }
        }
        for id in self.allocs {
            if txn
                .state
                .alloc(id)
                .is_some_and(|alloc| txn.state.is_collectable_by(txn.rules, alloc))
            {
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
    /// failed too often to be tried again. That of batch work stays until there is new work.
    /// A lost one with `stop_on_client_after` stays until it is replaced or known to have ended.
    pub fn is_collectable(&self, alloc: &Allocation) -> bool {
        self.is_collectable_by(Rules::LATEST, alloc)
    }

    fn is_collectable_by(&self, rules: Rules, alloc: &Allocation) -> bool {
        let is_current = self.job(&alloc.job().key()).is_some_and(|record| {
            record.current.spec.create_index == alloc.spec.create_index && !record.job().stop
        });
        let is_superseded = alloc.history().next.is_some()
            || (alloc.desired != DesiredStatus::Run && !alloc.job().kind.is_batch());
        if rules < Rules::V0_2 {
            return alloc.status.is_terminal() && (!is_current || is_superseded);
        }
        let newest = self.job(&alloc.job().key()).map(|record| &record.current.spec);
        let is_earlier_work =
            alloc.job().kind.is_batch() && newest.is_some_and(|it| it.index != alloc.spec.index);
        let holds_back_a_run = || {
            let node = self.node(alloc.node_id).map(|node| &**node);
            let is_fenced = alloc.status == ClientStatus::Lost
                && alloc.history().next.is_none()
                && alloc.fence_wait(node, Timestamp::default()) != FenceWait::Over;
            is_fenced || (is_current && newest.is_some_and(|it| alloc.has_done_the_work_of(it)))
        };
        alloc.status.is_terminal()
            && (!is_current || is_superseded || is_earlier_work)
            && !holds_back_a_run()
    }

    /// Whether `alloc` has sticky or migrating data that a replacement may still take over: one that
    /// is placed and has yet to start, or one that is delayed, blocked or waits for a new version.
    pub fn is_disk_wanted(&self, alloc: &Allocation) -> bool {
        if !alloc.group().ephemeral_disk.is_carried_over() || self.node(alloc.node_id).is_none() {
            return false;
        }
        let Some(next) = alloc.history().next else { return self.may_be_replaced(alloc) };
        self.alloc(next).is_some_and(|next| {
            let disk = &next.group().ephemeral_disk;
            let takes_it = disk.migrate || (disk.sticky && next.node_id == alloc.node_id);
            let has_started = next.tasks.iter().any(|task| task.started_at.is_some());
            takes_it && !next.status.is_terminal() && !has_started
        })
    }

    /// Whether the scheduler may yet place an allocation that follows `alloc` and keeps its disk.
    fn may_be_replaced(&self, alloc: &Allocation) -> bool {
        let key = alloc.job().key();
        let Some(record) = self.job(&key) else { return false };
        let job = record.job();
        let Some(group) = job.groups.iter().find(|group| group.name == alloc.group().name) else {
            return false;
        };
        let is_same_job = record.current.spec.create_index == alloc.spec.create_index;
        let is_finished = job.kind.is_batch()
            && (record.status == JobStatus::Dead
                || (alloc.desired == DesiredStatus::Run && alloc.status == ClientStatus::Complete));
        if job.stop || !is_same_job || is_finished || !group.ephemeral_disk.is_carried_over() {
            return false;
        }
        let is_per_node = job.kind.is_system();
        let was_displaced = matches!(
            alloc.history().stop_reason,
            Some(StopReason::Lost | StopReason::Migrated | StopReason::Preempted(_))
        );
        let is_counted = alloc.index < group.count || (group.count > 0 && alloc.is_beyond_count());
        let has_slot = is_counted && (alloc.desired == DesiredStatus::Run || was_displaced);
        let has_taken_slot = |other: &std::sync::Arc<Allocation>| {
            other.create_index > alloc.create_index
                && other.group().name == group.name
                && !other.canary
                && !other.is_terminal()
                && if is_per_node {
                    other.node_id == alloc.node_id
                } else {
                    other.index == alloc.index
                }
        };
        (is_per_node || has_slot) && !self.job_allocs(&key).any(has_taken_slot)
    }
}
