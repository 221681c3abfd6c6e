//! Failing a deployment. Its job is reverted only to a version that passes admission.

use drover_model::RequestId;
use drover_rpc::{CallError, ErrorKind};
use drover_state::Applied;
use drover_state::command::{DeploymentStep, StepDeployment};

use super::{Author, CommitError, RECORDED_REFUSALS};
use crate::admission::Admitter;
use crate::consul;
use crate::log::{refusal, request};

impl Admitter {
    /// Takes any step of a deployment, for the request `id` or as the leader of `term`.
    ///
    /// While some server is too old to fail a deployment without reverting, a failure whose revert is
    /// refused gives [`ErrorKind::Unsupported`] and changes nothing.
    pub(crate) async fn step_deployment(
        &self,
        command: StepDeployment,
        id: Option<RequestId>,
        term: Option<u64>,
    ) -> Result<Applied, CallError> {
        let request_for = |step: DeploymentStep| {
            let mut command = command.clone();
            command.step = step;
            let mut request = request(id, command.into());
            request.term = term;
            request
        };
        let DeploymentStep::Fail(reason) = command.step.clone() else {
            return self.log.propose(request_for(command.step.clone())).await?.map_err(refusal);
        };
        let stable = {
            let state = self.store.snapshot();
            let target = state.deployment(command.id).and_then(|found| state.revert_target(found));
            target.map(|version| version.spec.clone())
        };
        let support = self.log.supports(&RECORDED_REFUSALS);
        let step = match support {
            Ok(()) => DeploymentStep::FailTo {
                reason: reason.clone(),
                admitted: stable.as_ref().map(|spec| spec.index),
            },
            Err(_) => DeploymentStep::Fail(reason.clone()),
        };
        let (stable, why) = match (self.commit(Author::Leader, request_for(step)).await, stable) {
            (Err(CommitError::Refused(why)), Some(stable)) => (stable, CommitError::summary(&why)),
            (Ok(applied), Some(stable)) if applied.job_index == applied.index => {
                // Unlike a submission, a rollback does not wait for Consul to be up.
                if let Err(error) = consul::write_entries(&self.config.consul, &stable.job).await {
                    let job = stable.job.key();
                    tracing::warn!(
                        "job {job} is rolled back, but its gateways' entries are not: {error}"
                    );
                }
                return Ok(applied);
            }
            (outcome, _) => return Ok(outcome?),
        };
        let reason =
            format!("{reason} - not rolling back to job version {}: {why}", stable.version);
        if let Err(blocker) = support {
            let message = format!("{reason}. The deployment cannot end yet, as {blocker}");
            return Err(CallError::new(ErrorKind::Unsupported, message));
        }
        let step = DeploymentStep::FailTo { reason: reason.clone(), admitted: None };
        let applied = self.log.propose(request_for(step)).await?.map_err(refusal)?;
        tracing::warn!("deployment {} of job {}: {reason}", command.id.short(), stable.job.key());
        Ok(applied)
    }
}
