//! Whether a long-running job has all its allocations running, and if not, why.

use std::fmt;

use crate::block::{block, words};
use crate::job::{Group, JobType};
use crate::{Allocation, ClientStatus, DesiredStatus, EvalStatus, Evaluation, Job, TaskPhase};

words! {
    /// How a job that is meant to keep running fares.
    pub enum HealthLevel {
        /// Every group has all its allocations running.
        Healthy = "healthy",
        /// Some group is short of allocations.
        Degraded = "degraded",
        /// Some group has none, and is not just starting.
        Failing = "failing",
    }
}

block! {
    /// The health of a long-running job. `Display` gives the line that an operator reads.
    pub struct JobHealth {
        /// The overall health level.
        verdict "Verdict": HealthLevel,
        /// A sentence for each group that is short, with the cause.
        causes "Causes": Vec<String>,
    }
}

impl JobHealth {
    /// Judges `job` by its allocations and its open evaluations. `None` unless it is meant to keep running.
    pub fn of(job: &Job, allocs: &[&Allocation], evals: &[&Evaluation]) -> Option<Self> {
        if job.stop || job.kind.is_batch() {
            return None;
        }
        let mut health = Self::default();
        for (verdict, cause) in
            job.groups.iter().filter_map(|group| trouble(job, group, allocs, evals))
        {
            health.verdict = health.verdict.max(verdict);
            health.causes.push(cause);
        }
        Some(health)
    }
}

impl fmt::Display for JobHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.causes.as_slice() {
            [] => self.verdict.fmt(f),
            causes => write!(f, "{}: {}", self.verdict, causes.join("; ")),
        }
    }
}

fn is_wanted(alloc: &Allocation) -> bool {
    alloc.desired == DesiredStatus::Run && alloc.history().next.is_none()
}

/// A task that waits to be started again leaves its allocation `running`.
pub(crate) fn is_up(alloc: &Allocation) -> bool {
    is_wanted(alloc)
        && alloc.status == ClientStatus::Running
        && alloc.tasks.iter().all(|task| task.phase != TaskPhase::Pending || task.restarts == 0)
}

fn trouble(
    job: &Job,
    group: &Group,
    allocs: &[&Allocation],
    evals: &[&Evaluation],
) -> Option<(HealthLevel, String)> {
    let own = || allocs.iter().filter(|alloc| alloc.group().name == group.name);
    let up = own().filter(|alloc| is_up(alloc)).count();
    let on_nodes = if job.kind == JobType::System {
        own().filter(|alloc| is_wanted(alloc)).count()
    } else {
        0
    };
    let wanted = on_nodes.max(group.count as usize);
    if up >= wanted {
        return None;
    }
    let missing = || {
        own().filter(|alloc| {
            !is_up(alloc)
                && alloc.history().next.is_none()
                && (alloc.desired == DesiredStatus::Run || alloc.status == ClientStatus::Failed)
        })
    };
    let failures = missing()
        .flat_map(|alloc| &alloc.tasks)
        .filter_map(|task| Some((task, task.last_failure()?)));
    let failure = failures
        .max_by_key(|(_, event)| event.time)
        .map(|(task, event)| format!("task {:?}: {}", task.name, event.kind));
    let is_unplaced = evals
        .iter()
        .any(|eval| eval.status == EvalStatus::Blocked && eval.failures.contains_key(&group.name));
    let is_cut_off = || missing().any(|alloc| alloc.status == ClientStatus::Unknown);
    let cause = failure
        .or_else(|| is_unplaced.then(|| "no node fits".to_owned()))
        .or_else(|| is_cut_off().then(|| "a node is cut off".to_owned()));
    let is_starting = missing().any(|alloc| alloc.status == ClientStatus::Pending)
        || evals.iter().any(|eval| eval.status == EvalStatus::Pending);
    let is_down = up == 0 && (cause.is_some() || !is_starting);
    let cause =
        cause.as_deref().unwrap_or(if is_starting { "starting" } else { "see `job explain`" });
    Some((
        if is_down { HealthLevel::Failing } else { HealthLevel::Degraded },
        format!("group {:?} has {up} of {wanted} running ({cause})", group.name),
    ))
}
