//! The state as a scheduler reads it.

use std::sync::Arc;

use drover_model::job::Group;
use drover_model::{
    AllocId, Allocation, Deployment, Evaluation, JobKey, JobVersion, Namespace, NamespaceRecord,
    Node, NodePool, QuotaSpec, QuotaUsage, Snapshot,
};

use crate::State;

impl Snapshot for State {
    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes(..)
    }

    fn allocs(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocs()
    }

    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.alloc(id)
    }

    fn job(&self, key: &JobKey) -> Option<&Arc<JobVersion>> {
        self.job(key).map(|record| &record.current.spec)
    }

    fn job_allocs(&self, key: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> {
        self.job_allocs(key)
    }

    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        self.job_deployments(key).next()
    }

    fn open_evals(&self, key: &JobKey) -> impl Iterator<Item = &Arc<Evaluation>> {
        self.open_evals(key)
    }

    /// A version that is not stored is only being tried out, and is planned as it would start.
    fn is_held(&self, spec: &JobVersion, group: &Group) -> bool {
        (!spec.job.dependencies.is_empty() || !group.dependencies.is_empty())
            && self.job(&spec.job.key()).is_some_and(|record| {
                record.current.spec.index == spec.index && record.holds(&group.name)
            })
    }

    fn node_pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        self.node_pools()
    }

    fn namespaces(&self) -> impl Iterator<Item = &Arc<NamespaceRecord>> {
        self.namespaces()
    }

    fn quota_of(&self, namespace: &Namespace) -> Option<&Arc<QuotaSpec>> {
        self.quota_of(namespace)
    }

    fn quota_usage(&self, name: &str) -> QuotaUsage {
        self.quota_usage(name)
    }

    fn revision(&self) -> Option<u64> {
        Some(self.revision)
    }
}
