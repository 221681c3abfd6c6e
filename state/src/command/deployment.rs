//! The steps of a deployment that its watcher or an operator takes.

use drover_model::{
    AllocId, Deployment, DeploymentId, DeploymentStatus, DeploymentStep, GroupRollout, Health,
    Index, PlanTarget, Trigger, VersionRecord,
};
use serde::{Deserialize, Serialize};

use super::version::{add_version, change_version};
use super::{Applied, Apply, ApplyError};
use crate::State;
use crate::txn::Txn;

/// Takes a step of a deployment that has not ended, and evaluates its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepDeployment {
    /// The deployment.
    pub id: DeploymentId,
    /// The step.
    pub step: DeploymentStep,
    /// The `modify_index` that the deployment must still have.
    pub seen: Option<Index>,
}

impl StepDeployment {
    /// Takes `step` in the deployment `id`, without checking its `modify_index`.
    pub fn new(id: DeploymentId, step: DeploymentStep) -> Self {
        Self { id, step, seen: None }
    }
}

impl Apply for StepDeployment {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let Self { id, step, seen } = self;
        let before = txn.state.deployment(id).cloned().ok_or(ApplyError::NoSuchDeployment(id))?;
        if !before.status.is_active() {
            return Err(ApplyError::DeploymentEnded { id, status: before.status });
        }
        if seen.is_some_and(|seen| seen != before.modify_index) {
            return Err(ApplyError::StaleDeployment(id));
        }
        let is_under_way =
            matches!(before.status, DeploymentStatus::Running | DeploymentStatus::Paused);
        if matches!(step, DeploymentStep::Pause | DeploymentStep::Resume) && !is_under_way {
            return Err(ApplyError::WaitsForRegions { id, status: before.status });
        }
        let Txn { now, rules, .. } = *txn;
        let mut set_status = |status: DeploymentStatus, description: &str| {
            txn.change_deployment(id, |held| held.set_status(status, description));
        };
        match step {
            DeploymentStep::Succeed => {
                set_status(DeploymentStatus::Successful, "Deployment completed successfully");
                change_version(txn, &before.job, before.job_index, |version| version.stable = true);
            }
            DeploymentStep::Fail(reason) => fail(txn, &before, reason, |_| true, applied),
            DeploymentStep::FailTo { reason, admitted } => {
                fail(txn, &before, reason, |stable| Some(stable) == admitted, applied)
            }
            DeploymentStep::Pause => set_status(DeploymentStatus::Paused, "Deployment is paused"),
            DeploymentStep::Resume => txn.change_deployment(id, |held| held.resume(now, rules)),
            DeploymentStep::Promote(groups) => promote(txn, &before, &groups)?,
            DeploymentStep::Start => txn.change_deployment(id, |held| held.start(now, rules)),
            DeploymentStep::Block => {
                let description = "Deployment is complete but waiting for peer region";
                set_status(DeploymentStatus::Blocked, description);
            }
            DeploymentStep::Describe(description) => {
                set_status(before.status, &description);
                return Ok(());
            }
            DeploymentStep::Judge(verdicts) => judge(txn, id, &verdicts)?,
        }
        evaluate(txn, id);
        Ok(())
    }
}

/// Also registers the last stable version again, if that is wanted and its index `is_admitted`.
fn fail(
    txn: &mut Txn<'_>,
    failed: &Deployment,
    mut reason: String,
    is_admitted: impl Fn(Index) -> bool,
    applied: &mut Applied,
) {
    let stable = txn.state.revert_target(failed).filter(|stable| is_admitted(stable.spec.index));
    if let Some(VersionRecord { spec, submission, .. }) = stable.cloned() {
        applied.job_index = add_version(txn, spec.job.clone(), submission).index;
        reason = format!("{reason} - rolling back to job version {}", spec.version);
    }
    txn.change_deployment(failed.id, |held| held.set_status(DeploymentStatus::Failed, &reason));
}

impl State {
    /// The version that its job would go back to if `deployment` failed now.
    pub fn revert_target(&self, deployment: &Deployment) -> Option<&VersionRecord> {
        let record = self.job(&deployment.job)?;
        let is_wanted = deployment.groups.iter().any(|rollout| rollout.auto_revert)
            && record.current.spec.index == deployment.job_index;
        let stable = record.earlier.iter().find(|version| version.stable)?;
        // Going back to the very specification that has just failed would never end.
        (is_wanted && stable.spec.job != *record.job()).then_some(stable)
    }
}

fn promote(txn: &mut Txn<'_>, before: &Deployment, groups: &[String]) -> Result<(), ApplyError> {
    let is_chosen = |group: &str| groups.is_empty() || groups.iter().any(|name| name == group);
    let waiting = || {
        before
            .groups
            .iter()
            .filter(|rollout| rollout.awaits_promotion() && is_chosen(&rollout.group))
    };
    if waiting().next().is_none() {
        return Err(ApplyError::NothingToPromote(before.id));
    }
    for rollout in waiting() {
        let healthy = rollout.healthy_canaries(|id| txn.state.alloc(id));
        let desired = rollout.desired_canaries;
        if healthy < desired {
            return Err(ApplyError::UnhealthyCanaries {
                group: rollout.group.clone(),
                healthy,
                desired,
            });
        }
    }
    for &canary in waiting().flat_map(|rollout| &rollout.canaries) {
        txn.direct_alloc(canary, |alloc| alloc.canary = false);
    }
    let Txn { now, rules, .. } = *txn;
    txn.change_deployment(before.id, |held| held.promote(is_chosen, now, rules));
    Ok(())
}

fn judge(
    txn: &mut Txn<'_>,
    deployment: DeploymentId,
    verdicts: &[(AllocId, bool)],
) -> Result<(), ApplyError> {
    for &(alloc, _) in verdicts {
        // One error for both, or it would tell whether another namespace has the allocation.
        if txn.state.alloc(alloc).is_none_or(|found| found.deployment_id != Some(deployment)) {
            return Err(ApplyError::NotInDeployment { alloc, deployment });
        }
    }
    let time = txn.now;
    for &(id, healthy) in verdicts {
        txn.direct_alloc(id, |alloc| alloc.health = Some(Health::new(healthy, time)));
    }
    Ok(())
}

/// Evaluates a running deployment's job after a verdict, unless that was the last one.
pub(super) fn evaluate_next_step(txn: &mut Txn<'_>, id: DeploymentId) {
    let Some(deployment) =
        txn.deployment_mut(id).filter(|deployment| deployment.status == DeploymentStatus::Running)
    else {
        return;
    };
    let job = deployment.job.clone();
    let index = deployment.job_index;
    let mut groups = deployment.groups.iter();
    let is_done = groups.clone().all(GroupRollout::is_done);
    let has_trouble = groups.any(|rollout| rollout.unhealthy > 0);
    // Only replacements wait for health, so a job's first rollout needs no evaluation for each report.
    if !is_done && (has_trouble || txn.state.runs_other_versions(&job, index)) {
        evaluate(txn, id);
    }
}

fn evaluate(txn: &mut Txn<'_>, id: DeploymentId) {
    let Some(deployment) = txn.state.deployment(id).cloned() else { return };
    let Some(record) = txn.state.job(&deployment.job).cloned() else { return };
    let mut eval = txn.draft_eval(record.job(), Trigger::DeploymentWatcher);
    eval.deployment_id = Some(id);
    if deployment.eval_priority > 0 {
        eval.priority = deployment.eval_priority;
    }
    txn.put_eval(eval);
}
