//! Registering, stopping and reverting a job, each in one write with its evaluation.

use std::sync::Arc;

use drover_model::{
    ClientStatus, Index, Job, JobKey, JobRecord, JobVersion, Submission, Trigger, VersionRecord,
};
use serde::{Deserialize, Serialize};

use super::{Applied, ApplyError};
use crate::txn::{Txn, summary_of};

/// How many versions of a job are kept.
const KEPT_VERSIONS: usize = 6;

/// Stores a job, as a new version if it differs from the newest, and evaluates it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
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
}

impl RegisterJob {
    /// Registers `job` without conditions.
    pub fn new(job: Job) -> Self {
        Self { job, ..Self::default() }
    }

    pub(super) fn apply(
        mut self,
        txn: &mut Txn<'_>,
        applied: &mut Applied,
    ) -> Result<(), ApplyError> {
        let key = self.job.key();
        let before = txn.state.job(&key).map(|record| &record.current.spec);
        let current = before.map_or(Index(0), |spec| spec.index);
        if let Some(expected) = self.expected_index.filter(|&expected| expected != current) {
            return Err(ApplyError::StaleJobIndex { job: key, expected, current });
        }
        if let Some(before) = before {
            check_same_kind(&before.job, &self.job)?;
            for group in self.job.groups.iter_mut().filter(|_| self.preserve_counts) {
                group.count = before.job.group(&group.name).map_or(group.count, |old| old.count);
            }
        }
        let spec = match before {
            Some(unchanged) if unchanged.job == self.job => Arc::clone(unchanged),
            _ => add_version(txn, self.job, self.submission),
        };
        evaluate(txn, &spec.job, Trigger::JobRegister, self.eval_priority);
        applied.job_index = spec.index;
        Ok(())
    }
}

fn check_same_kind(old: &Job, new: &Job) -> Result<(), ApplyError> {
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

/// Makes `job` the newest version. A command does so at most once, since its index names it.
pub(super) fn add_version(
    txn: &mut Txn<'_>,
    job: Job,
    submission: Option<Arc<Submission>>,
) -> Arc<JobVersion> {
    let (index, now) = (txn.index(), txn.now);
    let before = txn.job_mut(&job.key()).map(std::mem::take);
    let newest = before.as_ref().map(|record| &record.current.spec);

    let mut spec = JobVersion::default();
    spec.version = newest.map_or(0, |newest| newest.version + 1);
    spec.create_index = newest.map_or(index, |newest| newest.create_index);
    (spec.job, spec.index, spec.submit_time) = (job, index, now);
    let spec = Arc::new(spec);
    let mut version = VersionRecord::default();
    (version.spec, version.submission) = (Arc::clone(&spec), submission);

    let existed = before.is_some();
    let mut record = before.unwrap_or_default();
    let replaced = std::mem::replace(&mut record.current, version);
    if existed {
        record.earlier.insert(0, replaced);
        trim_versions(&mut record);
    }
    record.modify_index = index;
    for group in &spec.job.groups {
        summary_of(&mut record, &group.name);
    }
    txn.add_job(record);
    spec
}

/// Drops the oldest version beyond the limit, but never the one that a revert would go back to.
fn trim_versions(record: &mut JobRecord) {
    if record.earlier.len() >= KEPT_VERSIONS {
        let last = record.earlier.len() - 1;
        let newest_stable = record.earlier.iter().position(|version| version.stable);
        record.earlier.remove(if newest_stable == Some(last) { last - 1 } else { last });
    }
}

pub(super) fn evaluate(txn: &mut Txn<'_>, job: &Job, trigger: Trigger, priority: Option<u16>) {
    if !job.is_template() {
        let mut eval = txn.draft_eval(job, trigger);
        eval.priority = priority.unwrap_or(job.priority);
        txn.put_eval(eval);
    }
}

fn find(txn: &Txn<'_>, job: &JobKey) -> Result<Arc<JobRecord>, ApplyError> {
    txn.state.job(job).cloned().ok_or_else(|| ApplyError::NoSuchJob(job.clone()))
}

/// Stops a job, or forgets it, and evaluates it. Fails if it is already gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StopJob {
    /// The job.
    pub job: JobKey,
    /// Whether it is forgotten, with all its versions.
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

    pub(super) fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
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

/// Registers an earlier version of a job as its newest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RevertJob {
    /// The job.
    pub job: JobKey,
    /// The version to go back to.
    pub version: u64,
    /// The version that must be the newest.
    pub expected_version: Option<u64>,
}

impl RevertJob {
    /// Takes `job` back to `version`.
    pub fn new(job: JobKey, version: u64) -> Self {
        Self { job, version, expected_version: None }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let Self { job, version, expected_version } = self;
        let record = find(txn, &job)?;
        let current = record.current.spec.version;
        if let Some(expected) = expected_version.filter(|&expected| expected != current) {
            return Err(ApplyError::StaleJobVersion { job, expected, current });
        }
        if version == current {
            return Err(ApplyError::RevertToCurrent { job, version });
        }
        let old = record.earlier.iter().find(|old| old.spec.version == version);
        let old = old.ok_or(ApplyError::NoSuchVersion { job, version })?;
        let spec = add_version(txn, old.spec.job.clone(), old.submission.clone());
        evaluate(txn, &spec.job, Trigger::JobRegister, None);
        applied.job_index = spec.index;
        Ok(())
    }
}

/// Says whether a version of a job is one to go back to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkStable {
    job: JobKey,
    version: u64,
    stable: bool,
}

impl MarkStable {
    /// Marks `version` of `job`.
    pub fn new(job: JobKey, version: u64, stable: bool) -> Self {
        Self { job, version, stable }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let record = find(txn, &self.job)?;
        let marked = record.versions().find(|kept| kept.spec.version == self.version);
        let marked =
            marked.ok_or(ApplyError::NoSuchVersion { job: self.job, version: self.version })?;
        set_stable(txn, &marked.spec.job.key(), marked.spec.index, self.stable);
        applied.job_index = record.current.spec.index;
        Ok(())
    }
}

pub(super) fn set_stable(txn: &mut Txn<'_>, job: &JobKey, version: Index, stable: bool) {
    let index = txn.index();
    let Some(record) = txn.job_mut(job) else { return };
    let mut versions = std::iter::once(&mut record.current).chain(&mut record.earlier);
    if let Some(marked) = versions.find(|kept| kept.spec.index == version) {
        marked.stable = stable;
        record.modify_index = index;
    }
}

/// Evaluates a job as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EvaluateJob {
    /// The job.
    pub job: JobKey,
    /// Whether failed allocations are replaced at once, whatever their reschedule policy says.
    pub replace_failed: bool,
}

impl EvaluateJob {
    /// Evaluates `job`.
    pub fn new(job: JobKey) -> Self {
        Self { job, replace_failed: false }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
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
