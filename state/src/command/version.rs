//! The history of a job: adding to it, going back in it, and marking versions.

use std::sync::Arc;

use drover_model::{
    Index, Job, JobKey, JobRecord, JobVersion, Submission, Trigger, VersionRecord, VersionTag,
};
use serde::{Deserialize, Serialize};

use super::job::{evaluate, find};
use super::{Applied, ApplyError, Rules};
use crate::txn::{Txn, summary_of};

/// How many versions of a job are kept, besides those with a tag.
const KEPT_VERSIONS: usize = 6;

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
    spec.version = newest.map_or(0, |newest| newest.version.saturating_add(1));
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
    } else if txn.rules >= Rules::V0_2 {
        // The children of a purged job of this name are counted in this one when they change.
        record.children = txn.state.count_children(&spec.job);
    }
    record.modify_index = index;
    for group in &spec.job.groups {
        summary_of(&mut record, &group.name);
    }
    txn.add_job(record);
    spec
}

/// Drops the oldest version beyond the limit, but none with a tag, nor the one to revert to.
fn trim_versions(record: &mut JobRecord) {
    let newest_stable = record.earlier.iter().position(|version| version.stable);
    let untagged = || {
        record
            .earlier
            .iter()
            .enumerate()
            .filter(|(_, version)| version.tag.is_none())
            .map(|(position, _)| position)
    };
    if untagged().count() >= KEPT_VERSIONS
        && let Some(oldest) = untagged().rfind(|&position| Some(position) != newest_stable)
    {
        record.earlier.remove(oldest);
    }
}

/// Registers an earlier version of a job as its newest, unless the two are alike.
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
        let spec = if txn.rules >= Rules::V0_2 && old.spec.job == *record.job() {
            Arc::clone(&record.current.spec)
        } else {
            add_version(txn, old.spec.job.clone(), old.submission.clone())
        };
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
        let marked = record.version(self.version);
        let marked =
            marked.ok_or(ApplyError::NoSuchVersion { job: self.job, version: self.version })?;
        change_version(txn, &marked.spec.job.key(), marked.spec.index, |version| {
            version.stable = self.stable
        });
        applied.job_index = record.current.spec.index;
        Ok(())
    }
}

/// Names a version of a job, which keeps it and its job for good, or takes such a name away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TagVersion {
    job: JobKey,
    name: String,
    /// `None` takes the tag away.
    description: Option<String>,
    version: Option<u64>,
}

impl TagVersion {
    /// Tags `version` of `job`, or else the newest.
    pub fn set(job: JobKey, version: Option<u64>, name: String, description: String) -> Self {
        Self { job, name, description: Some(description), version }
    }

    /// Takes the tag `name` away.
    pub fn unset(job: JobKey, name: String) -> Self {
        Self { job, name, description: None, version: None }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let Self { job, name, description, version } = self;
        let record = find(txn, &job)?;
        let holder = record.tagged(&name).map(|holder| holder.spec.version);
        let version = match (&description, holder) {
            (None, None) => return Err(ApplyError::NoSuchTag { job, name }),
            (None, Some(holder)) => holder,
            (Some(_), _) => version.unwrap_or(record.current.spec.version),
        };
        if let Some(holder) = holder.filter(|&holder| holder != version) {
            return Err(ApplyError::TagTaken { job, name, holder });
        }
        let index = record
            .version(version)
            .ok_or(ApplyError::NoSuchVersion { job: job.clone(), version })?
            .spec
            .index;
        let tag = description.map(|description| {
            let mut tag = VersionTag::default();
            (tag.name, tag.description, tag.time) = (name, description, txn.now);
            Box::new(tag)
        });
        change_version(txn, &job, index, |version| version.tag = tag);
        applied.job_index = record.current.spec.index;
        Ok(())
    }
}

pub(super) fn change_version(
    txn: &mut Txn<'_>,
    job: &JobKey,
    version: Index,
    change: impl FnOnce(&mut VersionRecord),
) {
    let Some(record) = txn.touch_job(job) else { return };
    let mut versions = std::iter::once(&mut record.current).chain(&mut record.earlier);
    if let Some(found) = versions.find(|kept| kept.spec.index == version) {
        change(found);
    }
}
