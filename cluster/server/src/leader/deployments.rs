//! Moving deployments on: promoting, succeeding, and failing at a deadline.

use std::collections::BTreeSet;

use drover_model::{
    Change, Deployment, DeploymentId, DeploymentStatus, GroupRollout, Period, Timestamp,
};
use drover_rpc::ErrorKind;
use drover_state::State;
use drover_state::command::{DeploymentStep, StepDeployment};

use super::agenda::{Revisit, tend};
use super::{Term, multiregion};
use crate::admission::step_deployment;

/// How often a deployment that cannot fail until the servers are upgraded is looked at.
const UPGRADE_CHECK: Period = Period::from_secs(10);

pub(super) enum Next {
    Take(DeploymentStep),
    Wait(Option<Timestamp>),
}

pub(super) async fn watch(term: Term) {
    let concerns = |state: &State, change: &Change, ids: &mut BTreeSet<DeploymentId>| match change {
        Change::Deployment(delta) => ids.extend([delta.latest().id]),
        Change::Reset => ids.extend(
            state.deployments(..).filter(|found| found.status.is_active()).map(|found| found.id),
        ),
        _ => {}
    };
    tend(&term.core.store, concerns, |id| step(&term, id)).await;
}

async fn step(term: &Term, id: DeploymentId) -> Revisit {
    let state = term.core.store.snapshot();
    let Some(deployment) = state.deployment(id).filter(|found| found.status.is_active()).cloned()
    else {
        return Ok(None);
    };
    let mut next = next_step(&state, &deployment, Timestamp::now());
    let version =
        state.job(&deployment.job).and_then(|record| record.version(deployment.job_version));
    let regions = version.and_then(|version| version.spec.job.multiregion.clone());
    drop(state);
    if let (Next::Wait(until), Some((rollout, regions))) = (&next, deployment.rollout.zip(regions))
    {
        next = multiregion::next_step(term, &deployment, rollout, &regions, *until).await;
    }
    match next {
        Next::Wait(until) => Ok(until),
        Next::Take(step) => take(term, &deployment, step).await,
    }
}

async fn take(term: &Term, deployment: &Deployment, step: DeploymentStep) -> Revisit {
    let decide = |step| {
        let mut command = StepDeployment::new(deployment.id, step);
        command.seen = Some(deployment.modify_index);
        step_deployment(&term.core, command, None, Some(term.number))
    };
    match decide(step).await {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let description = error.to_string();
            if description != deployment.description {
                tracing::warn!(
                    "deployment {} of job {}: {error}",
                    deployment.id.short(),
                    deployment.job
                );
                decide(DeploymentStep::Describe(description)).await?;
            }
            Ok(Some(Timestamp::now() + UPGRADE_CHECK))
        }
        outcome => outcome.map(|_| None),
    }
}

/// What follows from the deployment's own region.
fn next_step(state: &State, deployment: &Deployment, now: Timestamp) -> Next {
    let groups = || deployment.groups.iter();
    if deployment.status != DeploymentStatus::Running {
        return Next::Wait(None);
    } else if groups().any(|group| group.unhealthy > 0 && group.progress_deadline.is_zero()) {
        return Next::Take(DeploymentStep::Fail("Failed due to unhealthy allocations".into()));
    } else if groups().all(GroupRollout::is_done) {
        return Next::Take(if deployment.rollout.is_some() {
            DeploymentStep::Block
        } else {
            DeploymentStep::Succeed
        });
    }
    let has_its_canaries = |group: &GroupRollout| {
        let canaries = group.canaries.iter().filter_map(|&id| state.alloc(id));
        let healthy = canaries.filter(|alloc| {
            !alloc.is_terminal() && alloc.health.is_some_and(|health| health.healthy)
        });
        group.awaits_promotion() && healthy.count() as u32 >= group.desired_canaries
    };
    let mut on_trial = groups().filter(|group| group.awaits_promotion()).peekable();
    if on_trial.peek().is_some()
        && on_trial.all(|group| group.auto_promote && has_its_canaries(group))
    {
        return Next::Take(DeploymentStep::Promote(Vec::new()));
    }
    // Waiting for an operator is no lack of progress.
    let deadlines = groups()
        .filter(|group| !group.is_done() && !has_its_canaries(group))
        .filter_map(|group| group.require_progress_by);
    match deadlines.min() {
        Some(deadline) if deadline <= now => {
            Next::Take(DeploymentStep::Fail("Failed due to progress deadline".into()))
        }
        deadline => Next::Wait(deadline),
    }
}
