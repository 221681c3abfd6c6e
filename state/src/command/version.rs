//! The history of a job: adding to it, going back in it, and marking versions.

use std::sync::Arc;

use drover_model::write::{MarkStable, RevertJob, TagVersion};
use drover_model::{
    Index, Job, JobKey, JobRecord, JobVersion, Submission, Trigger, VersionRecord, VersionTag,
};

use super::job::{check_no_circle, evaluate, find};
use super::{Applied, Apply, ApplyError, Rules};
use crate::dependencies;
use crate::txn::{Txn, summary_of};

/// How many versions of a job are kept, besides those with a tag.
const KEPT_VERSIONS: usize = 6;

/// Makes `job` the newest version. A command does so at most once, since its index names it.
pub(super) fn add_version(
    txn: &mut Txn<'_>,
    job: Job,
    submission: Option<Arc<Submission>>,
) -> Arc<JobVersion> {
    let index = txn.index();
    let now = txn.now;
    let before = txn.job_mut(&job.key()).map(std::mem::take);
    let newest = before.as_ref().map(|record| &record.current.spec);

    let spec = JobVersion {
        version: newest.map_or(0, |newest| newest.version.saturating_add(1)),
        create_index: newest.map_or(index, |newest| newest.create_index),
        job,
        index,
        submit_time: now,
    };
    let spec = Arc::new(spec);
    let version = VersionRecord { spec: Arc::clone(&spec), submission, ..VersionRecord::default() };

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
    record.dependencies = dependencies::carry_over(txn, &record.dependencies, &spec.job);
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

impl Apply for RevertJob {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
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
        check_no_circle(txn, &old.spec.job)?;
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

impl Apply for MarkStable {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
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

impl Apply for TagVersion {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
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
            let tag = VersionTag { name, description, time: txn.now };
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
