//! What has come of a job's `dependency` blocks. It is stored with the job that waits.

use std::fmt;

use crate::block::{block, words};
use crate::job::{AwaitedStatus, Dependency};
use crate::{EvalId, JobRecord, Timestamp};

words! {
    /// Whether a dependency is met.
    pub enum DependencyPhase {
        /// It may yet be.
        Waiting = "waiting",
        /// It has been, which nothing undoes for this run.
        Met = "met",
        /// It can no longer be, so what waited for it has failed.
        Failed = "failed",
        /// It is on a branch of a pipeline that was not taken, which is no failure.
        Skipped = "skipped",
    }
}

block! {
    /// What has come of one `dependency` block. `Display` says what it waits for.
    pub struct DependencyState {
        /// The group that waits; empty for the whole job.
        group "Group": String,
        /// The block.
        dependency "Dependency": Dependency,
        /// The run that counts, once there is one, if the block names a job that launches others.
        run "Run": String,
        /// Whether it is met.
        phase "Phase": DependencyPhase,
        /// Why it has failed or is skipped.
        cause "Cause": String,
        /// When it entered its phase.
        time "Time": Timestamp,
        /// The evaluation that is due when its `timeout` is over.
        timer "Timer": Option<EvalId>,
    }
}

impl DependencyState {
    /// Whether it may yet be met.
    pub fn is_waiting(&self) -> bool {
        self.phase == DependencyPhase::Waiting
    }

    /// Whether it keeps `group` from starting, for now or for good.
    pub fn holds(&self, group: &str) -> bool {
        self.phase != DependencyPhase::Met && (self.group.is_empty() || self.group == group)
    }

    /// The id of the job whose status decides it; `None` if it names a group.
    pub fn awaited_job(&self) -> Option<&str> {
        [self.run.as_str(), &self.dependency.job].into_iter().find(|id| !id.is_empty())
    }

    /// What it names, such as `job "extract"`.
    pub fn subject(&self) -> String {
        match self.awaited_job() {
            Some(id) => format!("job {id:?}"),
            None => format!("group {:?}", self.dependency.group),
        }
    }
}

impl fmt::Display for DependencyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let goal = match self.dependency.status {
            None => "",
            Some(AwaitedStatus::Complete) => " to complete",
            Some(AwaitedStatus::Failed) => " to fail",
            Some(AwaitedStatus::Healthy) => " to be healthy",
            Some(AwaitedStatus::Ended) => " to end",
        };
        write!(f, "{}{goal}", self.subject())?;
        self.dependency.timeout.iter().try_for_each(|it| write!(f, " (timeout {it})"))
    }
}

impl JobRecord {
    /// The `StatusDescription` of a job that [waits](Self::is_waiting).
    pub const WAITING: &str = "waiting for a dependency";

    /// Whether a dependency keeps `group` from starting, for now or for good.
    pub fn holds(&self, group: &str) -> bool {
        self.dependencies.iter().any(|it| it.holds(group))
    }

    /// Whether the job, or a group of it, waits for a dependency.
    pub fn is_waiting(&self) -> bool {
        !self.job().stop && self.dependencies.iter().any(DependencyState::is_waiting)
    }

    /// Why the job, or a group of it, can no longer start.
    pub fn dependency_failure(&self) -> Option<&str> {
        let failed = self.dependencies.iter().find(|it| it.phase == DependencyPhase::Failed);
        failed.map(|it| it.cause.as_str())
    }
}
