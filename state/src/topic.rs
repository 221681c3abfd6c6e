//! The parts of the state that can be watched, and the index that each is at.

use drover_model::{AllocId, Change, DeploymentId, EvalId, Index, JobKey, NodeId, VariableKey};

use crate::State;

/// A part of the state that a reader can wait on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// Every job.
    Jobs,
    /// One job's versions and status.
    Job(JobKey),
    /// One job's summary.
    JobSummary(JobKey),
    /// One job's allocations.
    JobAllocs(JobKey),
    /// One job's evaluations.
    JobEvals(JobKey),
    /// One job's deployments.
    JobDeployments(JobKey),
    /// Every node.
    Nodes,
    /// One node.
    Node(NodeId),
    /// One node's allocations.
    NodeAllocs(NodeId),
    /// What one node is to run, which its own reports do not change.
    NodeWork(NodeId),
    /// Every allocation.
    Allocs,
    /// One allocation.
    Alloc(AllocId),
    /// Every evaluation.
    Evals,
    /// One evaluation.
    Eval(EvalId),
    /// Every deployment.
    Deployments,
    /// One deployment.
    Deployment(DeploymentId),
    /// Every native service.
    Services,
    /// Every namespace.
    Namespaces,
    /// Every node pool.
    NodePools,
    /// How the region schedules.
    SchedulerConfig,
    /// Every policy, role and token.
    Access,
    /// What regions share: those, namespaces and node pools.
    Global,
    /// Every variable.
    Variables,
    /// One variable.
    Variable(VariableKey),
    /// Every root key.
    Keyring,
}

impl Topic {
    /// Calls `each` with the topics that `change` is part of. A reset, part of all, has none.
    pub(crate) fn of(change: &Change, each: impl FnMut(Self)) {
        match change {
            Change::Job(delta) => {
                let key = delta.latest().job().key();
                [Self::Jobs, Self::Job(key.clone()), Self::JobSummary(key)]
                    .into_iter()
                    .for_each(each);
            }
            Change::Node(delta) => {
                [Self::Nodes, Self::Node(delta.latest().id)].into_iter().for_each(each)
            }
            Change::Alloc(delta) => {
                let alloc = delta.latest();
                let is_directed =
                    delta.after().is_none_or(|after| after.desired_index == after.modify_index);
                [
                    Self::Allocs,
                    Self::Alloc(alloc.id),
                    Self::JobAllocs(alloc.job().key()),
                    Self::NodeAllocs(alloc.node_id),
                ]
                .into_iter()
                .chain(is_directed.then_some(Self::NodeWork(alloc.node_id)))
                .for_each(each);
            }
            Change::SlotFreed(node) => [Self::NodeWork(*node)].into_iter().for_each(each),
            Change::Eval(delta) => {
                let eval = delta.latest();
                [Self::Evals, Self::Eval(eval.id), Self::JobEvals(eval.job.clone())]
                    .into_iter()
                    .for_each(each);
            }
            Change::Deployment(delta) => {
                let deployment = delta.latest();
                [
                    Self::Deployments,
                    Self::Deployment(deployment.id),
                    Self::JobDeployments(deployment.job.clone()),
                ]
                .into_iter()
                .for_each(each);
            }
            Change::Service(_) => [Self::Services].into_iter().for_each(each),
            Change::Namespace(_) => [Self::Namespaces, Self::Global].into_iter().for_each(each),
            Change::NodePool(_) => [Self::NodePools, Self::Global].into_iter().for_each(each),
            Change::SchedulerConfig(_) => [Self::SchedulerConfig].into_iter().for_each(each),
            Change::Policy(_) | Change::Role(_) | Change::Token(_) => {
                [Self::Access, Self::Global].into_iter().for_each(each)
            }
            Change::Variable(delta) => {
                [Self::Variables, Self::Variable(delta.latest().key.clone())]
                    .into_iter()
                    .for_each(each)
            }
            Change::RootKey(_) => [Self::Keyring].into_iter().for_each(each),
            _ => {}
        }
    }
}

impl State {
    /// The last write that changed `topic`, or a later one. It never falls, and is at least 1.
    ///
    /// What is not there has the index of its table, which is no lower than that of its removal.
    pub fn index_of(&self, topic: &Topic) -> Index {
        let (own, table) = match topic {
            Topic::Jobs => (None, self.jobs.index),
            Topic::Job(key) => (self.job(key).map(|job| job.modify_index), self.jobs.index),
            Topic::JobSummary(key) => (self.job(key).map(|job| job.summary_index), self.jobs.index),
            Topic::JobAllocs(key) => {
                (self.by_job.get(key).map(|of| of.allocs_index), self.allocs.index)
            }
            Topic::JobEvals(key) => {
                (self.by_job.get(key).map(|of| of.evals_index), self.evals.index)
            }
            Topic::JobDeployments(key) => {
                (self.by_job.get(key).map(|of| of.deployments_index), self.deployments.index)
            }
            Topic::Nodes => (None, self.nodes.index),
            Topic::Node(id) => (self.node(*id).map(|node| node.modify_index), self.nodes.index),
            Topic::NodeAllocs(id) => {
                (self.by_node.get(id).map(|on| on.allocs_index), self.allocs.index)
            }
            Topic::NodeWork(id) => {
                (self.by_node.get(id).map(|on| on.work_index), self.allocs.index)
            }
            Topic::Allocs => (None, self.allocs.index),
            Topic::Alloc(id) => {
                (self.alloc(*id).map(|alloc| alloc.modify_index), self.allocs.index)
            }
            Topic::Evals => (None, self.evals.index),
            Topic::Eval(id) => (self.eval(*id).map(|eval| eval.modify_index), self.evals.index),
            Topic::Deployments => (None, self.deployments.index),
            Topic::Deployment(id) => {
                (self.deployment(*id).map(|found| found.modify_index), self.deployments.index)
            }
            Topic::Services => (None, self.services.index),
            Topic::Namespaces => (None, self.scopes.namespaces.index),
            Topic::NodePools => (None, self.scopes.pools.index),
            Topic::Access => (None, self.access.index()),
            Topic::Global => (
                None,
                self.access.index().max(self.scopes.namespaces.index).max(self.scopes.pools.index),
            ),
            Topic::Variables => (None, self.variables.index),
            Topic::Variable(key) => {
                (self.variable(key).map(|found| found.modify_index), self.variables.index)
            }
            Topic::Keyring => (None, self.root_keys.index),
            Topic::SchedulerConfig => (None, self.scheduler_config.modify_index),
        };
        own.unwrap_or(table).max(self.restored_at).max(Index(1))
    }
}
