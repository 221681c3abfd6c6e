//! Registering and stopping a job, each in one write with its evaluation.

use std::sync::Arc;

use drover_model::write::EvaluateJob;
use drover_model::{
    ClientStatus, DependencyPhase, Deployment, DeploymentId, DeploymentStatus, DesiredStatus,
    EvalId, Index, Job, JobKey, JobRecord, JobVersion, RequestId, Submission, Trigger,
};
use serde::{Deserialize, Serialize};

use super::version::add_version;
use super::{Applied, Apply, ApplyError, Rules};
use crate::dependencies;
use crate::txn::Txn;

/// Stores a job, as a new version if it differs from the newest, and evaluates it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RegisterJob {
    /// The job.
    pub job: Job,
    /// The file that it came from.
    pub submission: Option<Arc<Submission>>,
    /// The index that the job's newest version must have; 0 if there must be none.
    pub expected_index: Option<Index>,
    /// The evaluation's priority, if not the job's.
    pub eval_priority: Option<u16>,
    /// Whether groups that exist keep their counts.
    pub preserve_counts: bool,
    /// Whether tasks that exist keep their resources.
    pub preserve_resources: bool,
    /// The id that all regions' copies of a multiregion job share in this registration.
    pub rollout: Option<RequestId>,
}

impl RegisterJob {
    /// Registers `job` without conditions.
    pub fn new(job: Job) -> Self {
        Self { job, ..Self::default() }
    }
}

impl Apply for RegisterJob {
    fn apply(mut self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let key = self.job.key();
        let before = txn.state.job(&key).map(|record| &record.current.spec);
        let current = before.map_or(Index(0), |spec| spec.index);
        check_index(&key, self.expected_index, current)?;
        if txn.state.namespace(&key.namespace).is_none() {
            return Err(ApplyError::NoSuchNamespace(key.namespace));
        } else if txn.state.node_pool(&self.job.node_pool).is_none() {
            return Err(ApplyError::NoSuchNodePool(self.job.node_pool));
        }
        check_no_circle(txn, &self.job)?;
        if let Some(before) = before {
            // What a job was launched by is not its owner's to change.
            self.job.parent_id = before.job.parent_id.clone();
            self.job.dispatched = before.job.dispatched;
            Self::check_same_kind(&before.job, &self.job)?;
            for group in self.job.groups.iter_mut().filter(|_| self.preserve_counts) {
                group.count = before.job.group(&group.name).map_or(group.count, |old| old.count);
            }
            for group in self.job.groups.iter_mut().filter(|_| self.preserve_resources) {
                for task in &mut group.tasks {
                    if let Some(old) =
                        before.job.group(&group.name).and_then(|old| old.task(&task.name))
                    {
                        task.resources.clone_from(&old.resources);
                    }
                }
            }
        }
        let spec = match before {
            Some(unchanged) if unchanged.job == self.job => Arc::clone(unchanged),
            _ => add_version(txn, self.job, self.submission),
        };
        if txn.rules >= Rules::V0_2 && spec.job.kind.is_batch() && spec.index != txn.index() {
            take_up_cut_off_work(txn, &spec);
        }
        if spec.index != txn.index() && !spec.job.stop {
            dependencies::renew(txn, &key, |it| it.phase == DependencyPhase::Failed);
        }
        if let Some(rollout) = self.rollout {
            join_rollout(txn, &spec, rollout, self.eval_priority);
        }
        evaluate(txn, &spec.job, Trigger::JobRegister, self.eval_priority);
        applied.job_index = spec.index;
        Ok(())
    }
}

/// Lets batch work that a drain or an operator has stopped run again, now that it is submitted again.
fn take_up_cut_off_work(txn: &mut Txn<'_>, spec: &JobVersion) {
    let cut_off = txn.state.job_allocs(&spec.job.key()).filter(|alloc| {
        let history = alloc.history();
        alloc.spec.index == spec.index
            && alloc.desired != DesiredStatus::Run
            && history.next.is_none()
            && (history.migrate || history.replace_now)
            && !alloc.has_finished_its_work()
    });
    for id in cut_off.map(|alloc| alloc.id).collect::<Vec<_>>() {
        txn.direct_alloc(id, |alloc| {
            let history = alloc.history_mut();
            history.migrate = false;
            history.replace_now &= !spec.job.kind.is_system();
        });
    }
}

/// Gives a new version a deployment that waits for the other regions, before anything is placed.
fn join_rollout(txn: &mut Txn<'_>, spec: &JobVersion, rollout: RequestId, priority: Option<u16>) {
    let job = &spec.job;
    let key = spec.job.key();
    if let Some(record) = txn.touch_job(&key) {
        record.rollout = Some(rollout);
    }
    let active = txn.state.job_deployments(&key).next().filter(|latest| latest.status.is_active());
    let active = active.map(|active| active.id);
    if spec.index != txn.index() {
        // Nothing has changed here, so a deployment that is under way takes part as it is.
        if let Some(deployment) = active.and_then(|id| txn.deployment_mut(id)) {
            deployment.rollout = Some(rollout);
        }
    } else if !job.stop
        && job.groups.iter().any(|group| group.rollout().is_some())
        && !job.kind.is_batch()
    {
        if let Some(stale) = active.and_then(|id| txn.deployment_mut(id)) {
            let update = stale.cancellation(false);
            stale.set_status(update.status, &update.description);
        }
        let id = DeploymentId::from_u128(txn.derive_id(u64::MAX));
        let mut deployment = Deployment::new(id, spec, priority.unwrap_or(job.priority));
        deployment.rollout = Some(rollout);
        deployment.set_status(DeploymentStatus::Initializing, "Deployment is initializing");
        txn.put_deployment(deployment);
    }
}

/// Admission looks for circles too, but two jobs may pass it at the same time.
pub(super) fn check_no_circle(txn: &Txn<'_>, job: &Job) -> Result<(), ApplyError> {
    txn.state.dependency_circle(job).map_or(Ok(()), |it| Err(ApplyError::DependencyCircle(it)))
}

pub(super) fn check_index(
    job: &JobKey,
    expected: Option<Index>,
    current: Index,
) -> Result<(), ApplyError> {
    match expected {
        Some(expected) if expected != current => {
            Err(ApplyError::StaleJobIndex { job: job.clone(), expected, current })
        }
        _ => Ok(()),
    }
}

impl RegisterJob {
    /// Fails if `new` changes the type of `old`, or whether it is periodic or parameterized.
    pub fn check_same_kind(old: &Job, new: &Job) -> Result<(), ApplyError> {
        let launch = |job: &Job| match (&job.periodic, &job.parameterized) {
            (None, None) => "neither periodic nor parameterized",
            (Some(_), None) => "periodic",
            (None, Some(_)) => "parameterized",
            (Some(_), Some(_)) => "periodic and parameterized",
        };
        if old.kind != new.kind {
            Err(ApplyError::TypeChange { job: old.key(), from: old.kind, to: new.kind })
        } else if launch(old) != launch(new) {
            Err(ApplyError::LaunchChange { job: old.key(), from: launch(old), to: launch(new) })
        } else {
            Ok(())
        }
    }
}

pub(super) fn evaluate(
    txn: &mut Txn<'_>,
    job: &Job,
    trigger: Trigger,
    priority: Option<u16>,
) -> Option<EvalId> {
    if job.is_template() {
        return None;
    }
    let mut eval = txn.draft_eval(job, trigger);
    eval.priority = priority.unwrap_or(job.priority);
    let id = eval.id;
    txn.put_eval(eval);
    Some(id)
}

pub(super) fn find(txn: &Txn<'_>, job: &JobKey) -> Result<Arc<JobRecord>, ApplyError> {
    txn.state.job(job).cloned().ok_or_else(|| ApplyError::NoSuchJob(job.clone()))
}

/// Stops or purges a job, and evaluates it. Fails if it is already gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StopJob {
    /// The job.
    pub job: JobKey,
    /// Whether the job is purged, with all its versions.
    pub purge: bool,
    /// The evaluation's priority, if not the job's.
    pub eval_priority: Option<u16>,
    /// Whether its allocations stop without waiting out their `shutdown_delay`.
    pub skip_shutdown_delay: bool,
}

impl StopJob {
    /// Stops `job` and keeps it on record.
    pub fn new(job: JobKey) -> Self {
        Self { job, ..Self::default() }
    }
}

impl Apply for StopJob {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let record = find(txn, &self.job)?;
        applied.job_index = txn.index();
        if self.purge {
            txn.remove_job(&self.job);
        } else if record.job().stop {
            applied.job_index = record.current.spec.index;
        } else {
            let mut stopped = record.job().clone();
            stopped.stop = true;
            add_version(txn, stopped, record.current.submission.clone());
        }
        if self.skip_shutdown_delay {
            let live = txn.state.job_allocs(&self.job).filter(|alloc| !alloc.status.is_terminal());
            for id in live.map(|alloc| alloc.id).collect::<Vec<_>>() {
                txn.direct_alloc(id, |alloc| alloc.history_mut().skip_shutdown_delay = true);
            }
        }
        evaluate(txn, record.job(), Trigger::JobDeregister, self.eval_priority);
        Ok(())
    }
}

impl Apply for EvaluateJob {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let record = find(txn, &self.job)?;
        if record.job().is_template() {
            return Err(ApplyError::NothingToEvaluate(self.job));
        }
        if self.replace_failed {
            let failed = txn.state.job_allocs(&self.job);
            let failed = failed.filter(|alloc| {
                alloc.status == ClientStatus::Failed && alloc.history().next.is_none()
            });
            for id in failed.map(|alloc| alloc.id).collect::<Vec<_>>() {
                txn.direct_alloc(id, |alloc| alloc.history_mut().replace_now = true);
            }
        }
        evaluate(txn, record.job(), Trigger::JobRegister, None);
        applied.job_index = record.current.spec.index;
        Ok(())
    }
}
