//! What a job or a group waits for before it starts.

use std::collections::BTreeMap;

use super::check::Check;
use super::{Job, JobType};
use crate::block::{job_block, words};
use crate::{Diagnostic, Period};

/// The most `dependency` blocks in one job, with those of its groups.
pub const MAX_DEPENDENCIES: usize = 1024;
/// The most bytes of a name in a `dependency`, which is stored again with its state.
const LONGEST_NAME: usize = 512;

words! {
    /// The status that a `dependency` waits for.
    pub enum AwaitedStatus {
        /// All of the work has succeeded.
        Complete = "complete",
        /// It has failed, and has no attempt left.
        Failed = "failed",
        /// All its allocations run, and are healthy.
        Healthy = "healthy",
        /// It has ended in any way.
        Ended = "ended",
    }
}

job_block! {
    /// Another job, or another group of the same job, that must reach a status first.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Dependency {
        /// A job in the same namespace; empty if it names a group.
        job "Job": String,
        /// A group of the same job; empty if it names a job.
        group "Group": String,
        /// By default `complete` if what it names is batch work, and otherwise `healthy`.
        status "Status": Option<AwaitedStatus>,
        /// How long after the job's submission or launch it gives up.
        timeout "Timeout": Option<Period>,
    }
}

impl Dependency {
    /// Waits for the default status of the job `id`.
    pub fn on_job(id: impl Into<String>) -> Self {
        Self { job: id.into(), ..Self::default() }
    }

    /// Waits for the default status of the group `name`.
    pub fn on_group(name: impl Into<String>) -> Self {
        Self { group: name.into(), ..Self::default() }
    }

    /// The status that it waits for, if what it names is of the type `kind`.
    pub fn status_for(&self, kind: JobType) -> AwaitedStatus {
        let usual = if kind.is_batch() { AwaitedStatus::Complete } else { AwaitedStatus::Healthy };
        self.status.unwrap_or(usual)
    }

    fn check(&self, job: &Job, is_in_group: bool, check: &mut Check<'_>) {
        let is_short = self.job.len().max(self.group.len()) <= LONGEST_NAME;
        if !is_short {
            return check
                .error(format!("a name in a `dependency` has at most {LONGEST_NAME} bytes"));
        }
        check.require("Timeout", self.timeout != Some(Period::ZERO), "`timeout` cannot be zero");
        if self.job.is_empty() == self.group.is_empty() {
            check.error("a `dependency` names either a `job` or a `group` of its own job");
        } else if self.group.is_empty() {
            let is_own = [&job.id, &job.parent_id].iter().any(|id| id.as_str() == self.job);
            check.require("Job", !is_own, "a job cannot depend on itself; name a `group` of it");
        } else if !is_in_group {
            check.field("Group").error("only a group can depend on a `group`");
        } else if job.group(&self.group).is_none() {
            let error = Diagnostic::error(format!("the job has no group {:?}", self.group));
            let known = job.groups.iter().take(100).map(|group| group.name.as_str());
            check.field("Group").push(error.suggest(&self.group, known));
        } else {
            let can_be = self.status_for(job.kind) == AwaitedStatus::Healthy || job.kind.is_batch();
            check.require("Status", can_be, "a service's group can only be awaited as \"healthy\"");
        }
    }
}

impl Job {
    /// Its own `dependency` blocks and then its groups', each with its group's name or else `""`.
    pub fn all_dependencies(&self) -> impl Iterator<Item = (&str, &Dependency)> {
        let of_groups = (self.groups.iter())
            .flat_map(|group| group.dependencies.iter().map(|it| (group.name.as_str(), it)));
        self.dependencies.iter().map(|it| ("", it)).chain(of_groups)
    }

    /// The ids of the jobs that it or its groups depend on.
    pub fn awaited_jobs(&self) -> impl Iterator<Item = &str> {
        self.all_dependencies().map(|(_, it)| it.job.as_str()).filter(|id| !id.is_empty())
    }

    /// For each group, the length of the longest chain of groups that it depends on.
    ///
    /// Fails with the members of a circle, each of which depends on the next.
    pub fn group_depths(&self) -> Result<BTreeMap<&str, usize>, Vec<&str>> {
        let groups = BTreeMap::from_iter(self.groups.iter().map(|it| (it.name.as_str(), it)));
        let mut depths = BTreeMap::new();
        for group in &self.groups {
            let mut path = vec![group];
            while let Some(last) = path.last() {
                let earlier = last.dependencies.iter().filter_map(|it| groups.get(&*it.group));
                let Some(next) = earlier.clone().find(|it| !depths.contains_key(&*it.name)) else {
                    let depth = earlier.filter_map(|it| depths.get(&*it.name)).max();
                    depths.insert(last.name.as_str(), depth.map_or(0, |depth| depth + 1));
                    path.pop();
                    continue;
                };
                if let Some(start) = path.iter().position(|it| it.name == next.name) {
                    return Err(path[start..].iter().map(|it| it.name.as_str()).collect());
                }
                path.push(next);
            }
        }
        Ok(depths)
    }
}

/// Describes a circle of dependencies between `members`, which are `jobs` or `groups`.
pub fn describe_circle(noun: &str, members: &[impl AsRef<str>]) -> String {
    let names = members.iter().chain(members.first()).map(|name| format!("{:?}", name.as_ref()));
    format!("these {noun} depend on each other in a circle: {}", Vec::from_iter(names).join(" -> "))
}

pub(super) fn check_dependencies(job: &Job, check: &mut Check<'_>) {
    let count = job.all_dependencies().count();
    if count == 0 {
        return;
    } else if count > MAX_DEPENDENCIES {
        return check.error(format!(
            "the job has {count} `dependency` blocks; the limit is {MAX_DEPENDENCIES}"
        ));
    }
    check.each("Dependencies", &job.dependencies, |it, check| it.check(job, false, check));
    check.each("TaskGroups", &job.groups, |group, check| {
        check.require(
            "Dependencies",
            group.dependencies.is_empty() || !job.kind.is_system(),
            "in a system or sysbatch job, put the `dependency` in the job and not in a group",
        );
        check.each("Dependencies", &group.dependencies, |it, check| it.check(job, true, check));
    });
    if let Err(members) = job.group_depths() {
        let first = job.groups.iter().position(|it| members.first() == Some(&it.name.as_str()));
        let mut groups = check.field("TaskGroups");
        let mut group = groups.item(first.unwrap_or_default());
        group.field("Dependencies").error(describe_circle("groups", &members));
    }
}
