//! What a scheduler reads of a cluster's state.

use std::sync::Arc;

use crate::job::Group;
use crate::{
    AllocId, Allocation, Deployment, Evaluation, JobKey, JobVersion, Namespace, NamespaceRecord,
    Node, NodePool, QuotaSpec, QuotaUsage,
};

/// A cluster's state at one moment, such as `drover_state::State` or `drover_scheduler::MemoryState`.
///
/// The order in which it lists records does not change a plan.
pub trait Snapshot {
    /// All nodes. Read only when the scheduler has not observed every change.
    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>>;

    /// All allocations. Read only when [`Self::nodes`] is.
    fn allocs(&self) -> impl Iterator<Item = &Arc<Allocation>>;

    /// The allocation with this id.
    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>>;

    /// The newest version of a job.
    fn job(&self, key: &JobKey) -> Option<&Arc<JobVersion>>;

    /// The allocations of a job, ended ones too, and those of any purged job that had its key.
    fn job_allocs(&self, key: &JobKey) -> impl Iterator<Item = &Arc<Allocation>>;

    /// The newest deployment of a job.
    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>>;

    /// The evaluations of a job that are pending or blocked. Needed only where a job can have several.
    fn open_evals(&self, _key: &JobKey) -> impl Iterator<Item = &Arc<Evaluation>> {
        std::iter::empty()
    }

    /// Whether a `dependency` keeps `group` of the version `spec` from starting.
    ///
    /// By default none is ever met. `drover_state::State` keeps track of them.
    fn is_held(&self, spec: &JobVersion, group: &Group) -> bool {
        !spec.job.dependencies.is_empty() || !group.dependencies.is_empty()
    }

    /// All node pools. Needed only where a pool has `custom_resources`.
    fn node_pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        std::iter::empty()
    }

    /// All namespaces. Needed only where several share a quota.
    fn namespaces(&self) -> impl Iterator<Item = &Arc<NamespaceRecord>> {
        std::iter::empty()
    }

    /// The quota of a namespace, if it has one.
    fn quota_of(&self, _namespace: &Namespace) -> Option<&Arc<QuotaSpec>> {
        None
    }

    /// What counts against the quota `name`: the allocations that hold resources in its namespaces.
    fn quota_usage(&self, _name: &str) -> QuotaUsage {
        QuotaUsage::default()
    }

    /// How many `Change::Node` and `Change::Alloc` have led to it, counted from any start.
    ///
    /// With it, a scheduler knows whether it has observed them all. Without it, a scheduler reads
    /// the whole snapshot whenever it has observed nothing since its last plan.
    fn revision(&self) -> Option<u64> {
        None
    }
}
