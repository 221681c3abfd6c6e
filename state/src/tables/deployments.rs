//! Deployments, by id and by job.

use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::{Delta, Deployment, DeploymentId, JobKey};

use super::State;

impl State {
    /// The deployment with this id.
    pub fn deployment(&self, id: DeploymentId) -> Option<&Arc<Deployment>> {
        self.deployments.get(&id)
    }

    /// The deployments in a range of ids.
    pub fn deployments<R: RangeBounds<DeploymentId>>(
        &self,
        ids: R,
    ) -> impl Iterator<Item = &Arc<Deployment>> + use<'_, R> {
        self.deployments.range(ids)
    }

    /// The deployments of a job, and of any purged job that had its key, newest first.
    pub fn job_deployments(
        &self,
        job: &JobKey,
    ) -> impl Iterator<Item = &Arc<Deployment>> + use<'_> {
        let ids = self.by_job.get(job).into_iter().flat_map(|of| of.deployments.values().rev());
        ids.filter_map(|id| self.deployments.get(id))
    }

    pub(crate) fn put_deployment(&mut self, deployment: Arc<Deployment>) -> Delta<Deployment> {
        let index = self.index;
        let members = self.members_mut(deployment.job.clone());
        members.deployments_index = index;
        members.deployments.insert(deployment.create_index, deployment.id);
        self.deployments_by_age.insert((deployment.create_index, deployment.id));
        self.deployments.put(deployment.id, deployment, index)
    }

    pub(crate) fn remove_deployment(&mut self, id: DeploymentId) -> Option<Delta<Deployment>> {
        let index = self.index;
        let delta = self.deployments.remove(&id, index)?;
        let members = self.members_mut(delta.latest().job.clone());
        members.deployments_index = index;
        members.deployments.remove(&delta.latest().create_index);
        self.deployments_by_age.remove(&(delta.latest().create_index, id));
        self.drop_members_if_empty(&delta.latest().job);
        Some(delta)
    }
}
