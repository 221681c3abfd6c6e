//! The state as the scheduler reads it.

use std::sync::Arc;

use drover_model::{AllocId, Allocation, Deployment, Evaluation, JobKey, JobVersion, Node};
use drover_scheduler::Snapshot;
use drover_state::State;

/// A [`State`] as a [`Snapshot`] for the scheduler.
#[derive(Clone, Copy, Debug)]
pub struct StateView<'a>(pub &'a State);

impl Snapshot for StateView<'_> {
    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.nodes(..)
    }

    fn allocs(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.0.allocs()
    }

    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.0.alloc(id)
    }

    fn job(&self, key: &JobKey) -> Option<&Arc<JobVersion>> {
        self.0.job(key).map(|record| &record.current.spec)
    }

    fn job_allocs(&self, key: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> {
        self.0.job_allocs(key)
    }

    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        self.0.job_deployments(key).next()
    }

    fn open_evals(&self, key: &JobKey) -> impl Iterator<Item = &Arc<Evaluation>> {
        self.0.open_evals(key)
    }
}
