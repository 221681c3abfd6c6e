//! The steps of a deployment that its watcher or an operator takes.

use drover_model::{
    AllocId, Deployment, DeploymentId, DeploymentStatus, GroupRollout, Health, Index, Trigger,
    VersionRecord,
};
use serde::{Deserialize, Serialize};

use super::version::{add_version, change_version};
use super::{Applied, ApplyError, Rules};
use crate::State;
use crate::txn::Txn;

/// What is done to a deployment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DeploymentStep {
    /// Ends it with success, and marks its version stable.
    Succeed,
    /// Ends it for this reason, and goes back to the last stable version if a group asks for that.
    Fail(String),
    /// Holds it.
    Pause,
    /// Lets it go on, with its progress deadlines counted anew.
    Resume,
    /// Promotes the canaries of these groups, or of all if none is named.
    Promote(Vec<String>),
    /// Says which of its allocations are healthy (`true`) and which are not.
    Judge(Vec<(AllocId, bool)>),
    /// Lets one that has waited for its region's turn run.
    Start,
    /// Has it wait for the other regions, now that it is through in its own.
    Block,
    /// Says what it waits for, and changes nothing else.
    Describe(String),
    /// Like `Fail`, but goes back to no other version than the one that was admitted.
    ///
    /// A replica before version 0.2.0 cannot apply it.
    FailTo {
        /// Why it has failed.
        reason: String,
        /// The index of that version; with `None` the job stays as it is.
        admitted: Option<Index>,
    },
}

impl DeploymentStep {
    /// Whether it can take the job back to an earlier version.
    pub fn may_revert(&self) -> bool {
        match self {
            Self::Fail(_) => true,
            Self::FailTo { admitted, .. } => admitted.is_some(),
            Self::Succeed
            | Self::Pause
            | Self::Resume
            | Self::Promote(_)
            | Self::Judge(_)
            | Self::Start
            | Self::Block
            | Self::Describe(_) => false,
        }
    }
}

/// Takes a step of a deployment that has not ended, and evaluates its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepDeployment {
    /// The deployment.
    pub id: DeploymentId,
    /// The step.
    pub step: DeploymentStep,
    /// The `modify_index` that the deployment must still have.
    pub seen: Option<Index>,
}

impl StepDeployment {
    /// Takes `step` in the deployment `id`, however that has changed.
    pub fn new(id: DeploymentId, step: DeploymentStep) -> Self {
        Self { id, step, seen: None }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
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
        match step {
            DeploymentStep::Succeed => set_status(
                txn,
                id,
                DeploymentStatus::Successful,
                "Deployment completed successfully",
            ),
            DeploymentStep::Fail(reason) => fail(txn, &before, reason, |_| true, applied),
            DeploymentStep::FailTo { reason, admitted } => {
                fail(txn, &before, reason, |stable| Some(stable) == admitted, applied)
            }
            DeploymentStep::Pause => {
                set_status(txn, id, DeploymentStatus::Paused, "Deployment is paused")
            }
            DeploymentStep::Resume => {
                set_status(txn, id, DeploymentStatus::Running, "Deployment is running");
                extend_deadlines(txn, id);
            }
            DeploymentStep::Promote(groups) => promote(txn, &before, &groups)?,
            DeploymentStep::Start => {
                let manual = before
                    .groups
                    .iter()
                    .any(|rollout| rollout.awaits_promotion() && !rollout.auto_promote);
                let description = if manual {
                    "Deployment is running but requires manual promotion"
                } else {
                    "Deployment is running"
                };
                set_status(txn, id, DeploymentStatus::Running, description);
                extend_deadlines(txn, id);
            }
            DeploymentStep::Block => set_status(
                txn,
                id,
                DeploymentStatus::Blocked,
                "Deployment is complete but waiting for peer region",
            ),
            DeploymentStep::Describe(description) => {
                set_status(txn, id, before.status, &description);
                return Ok(());
            }
            DeploymentStep::Judge(verdicts) => judge(txn, id, &verdicts)?,
        }
        evaluate(txn, id);
        Ok(())
    }
}

pub(super) fn set_status(
    txn: &mut Txn<'_>,
    id: DeploymentId,
    status: DeploymentStatus,
    description: &str,
) {
    let Some(deployment) =
        txn.deployment_mut(id).filter(|deployment| deployment.status.is_active())
    else {
        return;
    };
    (deployment.status, deployment.description) = (status, description.to_owned());
    if status == DeploymentStatus::Successful {
        let (job, version) = (deployment.job.clone(), deployment.job_index);
        change_version(txn, &job, version, |version| version.stable = true);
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
    set_status(txn, failed.id, DeploymentStatus::Failed, &reason);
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

fn extend_deadlines(txn: &mut Txn<'_>, id: DeploymentId) {
    let (now, rules) = (txn.now, txn.rules);
    for rollout in txn.deployment_mut(id).into_iter().flat_map(|deployment| &mut deployment.groups)
    {
        if rules >= Rules::V0_2 || rollout.require_progress_by.is_some() {
            rollout.begin_deadline(now);
        }
    }
}

fn promote(txn: &mut Txn<'_>, before: &Deployment, groups: &[String]) -> Result<(), ApplyError> {
    let is_chosen = |group: &String| groups.is_empty() || groups.contains(group);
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
        let canaries = rollout.canaries.iter().filter_map(|&id| txn.state.alloc(id));
        let healthy = canaries.filter(|alloc| {
            !alloc.is_terminal() && alloc.health.is_some_and(|health| health.healthy)
        });
        let (healthy, desired) = (healthy.count() as u32, rollout.desired_canaries);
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
    if let Some(deployment) = txn.deployment_mut(before.id) {
        for rollout in &mut deployment.groups {
            rollout.promoted |= rollout.desired_canaries > 0 && is_chosen(&rollout.group);
        }
        if deployment.status == DeploymentStatus::Running
            && !deployment.groups.iter().any(|rollout| rollout.awaits_promotion())
        {
            deployment.description = "Deployment is running".to_owned();
        }
    }
    extend_deadlines(txn, before.id);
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
    let (job, index, mut groups) =
        (deployment.job.clone(), deployment.job_index, deployment.groups.iter());
    let (is_done, has_trouble) =
        (groups.clone().all(GroupRollout::is_done), groups.any(|rollout| rollout.unhealthy > 0));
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
