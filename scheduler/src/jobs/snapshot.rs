//! A [`Snapshot`] as the planning code reads it.

use std::sync::Arc;

use drover_model::job::Group;
use drover_model::{
    AllocId, Allocation, Deployment, Evaluation, JobKey, JobVersion, Namespace, QuotaSpec,
    QuotaUsage, Snapshot,
};

/// An object-safe form of [`Snapshot`], so that planning is not generic.
///
/// Generic code is compiled in its caller's crate, once for each snapshot and generator, and with
/// that crate's settings, which may be for size and not for speed.
pub(crate) trait Records {
    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>>;
    fn job_allocs(&self, key: &JobKey) -> Vec<&Arc<Allocation>>;
    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>>;
    fn open_evals(&self, key: &JobKey) -> Vec<&Evaluation>;
    fn quota_of(&self, namespace: &Namespace) -> Option<&Arc<QuotaSpec>>;
    fn quota_usage(&self, name: &str) -> QuotaUsage;
    fn quota_namespaces(&self, name: &str) -> Vec<Namespace>;
    fn is_held(&self, spec: &JobVersion, group: &Group) -> bool;
}

impl<S: Snapshot> Records for S {
    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        Snapshot::alloc(self, id)
    }

    fn job_allocs(&self, key: &JobKey) -> Vec<&Arc<Allocation>> {
        Snapshot::job_allocs(self, key).collect()
    }

    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        Snapshot::latest_deployment(self, key)
    }

    fn is_held(&self, spec: &JobVersion, group: &Group) -> bool {
        Snapshot::is_held(self, spec, group)
    }

    fn open_evals(&self, key: &JobKey) -> Vec<&Evaluation> {
        Snapshot::open_evals(self, key).map(Arc::as_ref).collect()
    }

    fn quota_of(&self, namespace: &Namespace) -> Option<&Arc<QuotaSpec>> {
        Snapshot::quota_of(self, namespace)
    }

    fn quota_usage(&self, name: &str) -> QuotaUsage {
        Snapshot::quota_usage(self, name)
    }

    fn quota_namespaces(&self, name: &str) -> Vec<Namespace> {
        self.namespaces().filter(|it| it.quota == name).map(|it| it.name.clone()).collect()
    }
}
