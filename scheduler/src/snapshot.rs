//! What the scheduler reads of a cluster's state.

use std::sync::Arc;

use drover_model::{AllocId, Allocation, Deployment, Evaluation, JobKey, JobVersion, Node};

use crate::index::NodeIndex;

/// A cluster's state at one moment. [`MemoryState`](crate::MemoryState) is one.
///
/// It must hold exactly the changes that [`Scheduler::observe`](crate::Scheduler::observe) has
/// been given. The order in which it lists records does not change a plan.
pub trait Snapshot {
    /// All nodes. Read only for the first plan, and for the first after a reset.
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
}

/// An object-safe form of [`Snapshot`], so that planning is not generic.
///
/// Generic code is compiled in its caller's crate, once for each snapshot and generator, and with
/// that crate's settings, which may be for size and not for speed.
pub(crate) trait Records {
    fn index(&self) -> NodeIndex;
    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>>;
    fn job_allocs(&self, key: &JobKey) -> Vec<&Arc<Allocation>>;
    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>>;
    fn open_evals(&self, key: &JobKey) -> Vec<&Evaluation>;
}

impl<S: Snapshot> Records for S {
    fn index(&self) -> NodeIndex {
        NodeIndex::build(self)
    }

    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        Snapshot::alloc(self, id)
    }

    fn job_allocs(&self, key: &JobKey) -> Vec<&Arc<Allocation>> {
        Snapshot::job_allocs(self, key).collect()
    }

    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        Snapshot::latest_deployment(self, key)
    }

    fn open_evals(&self, key: &JobKey) -> Vec<&Evaluation> {
        Snapshot::open_evals(self, key).map(Arc::as_ref).collect()
    }
}
