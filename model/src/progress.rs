//! How far a job and each of its groups have come: what dependencies and `job wait` go by.

use std::collections::{BTreeMap, BTreeSet};

use crate::block::{block, words};
use crate::job::{Group, JobType};
use crate::job_health::is_up;
use crate::{
    Allocation, ClientStatus, DependencyPhase, DependencyState, Deployment, DeploymentStatus,
    DesiredStatus, EvalStatus, Evaluation, JobRecord, JobVersion, Timestamp, Trigger,
};

/// The most characters of a task's failure that a cause quotes.
const LONGEST_CAUSE: usize = 200;

words! {
    /// How far a job or a group has come.
    pub enum RunState {
        /// It waits for room, for a start or for another attempt.
        Pending = "pending",
        /// It waits for a dependency.
        Waiting = "waiting",
        /// Some of it runs.
        Running = "running",
        /// It is meant to keep running, and all of it is healthy.
        Healthy = "healthy",
        /// All its work has succeeded.
        Complete = "complete",
        /// It has failed for good, or can no longer start.
        Failed = "failed",
        /// It is on a branch of a pipeline that was not taken.
        Skipped = "skipped",
        /// It was stopped before its end.
        Stopped = "stopped",
    }
}

impl RunState {
    /// Whether nothing more comes of it without an operator.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Skipped | Self::Stopped)
    }
}

block! {
    /// How far one group has come.
    pub struct GroupProgress {
        /// The group.
        group "Group": String,
        /// The groups that it depends on.
        after "After": Vec<String>,
        /// The length of the longest chain of groups that it depends on.
        depth "Depth": usize,
        /// Its state.
        state "State": RunState,
        /// What it waits for, or why it has failed or is skipped.
        cause "Cause": String,
        /// How many allocations it is to have.
        wanted "Wanted": u32,
        /// How many of them are healthy, or are batch work that runs or is done.
        up "Up": u32,
        /// How many of them have done their work.
        done "Done": u32,
        /// When its first task started.
        start "Start": Option<Timestamp>,
        /// When its last task ended, once it has ended.
        end "End": Option<Timestamp>,
    }
}

block! {
    /// How far a job has come.
    pub struct JobProgress {
        /// Its state.
        state "State": RunState,
        /// What it waits for, or why it has failed.
        cause "Cause": String,
        /// Its groups, each after those that it depends on.
        groups "Groups": Vec<GroupProgress>,
    }
}

/// What holds for all groups of a job.
struct Run<'a> {
    spec: &'a JobVersion,
    is_stopped: bool,
    /// Whether nothing of it runs, and the scheduler has nothing to do for it.
    is_at_rest: bool,
    failed_deployment: Option<&'a Deployment>,
}

impl JobProgress {
    /// Judges a job that runs something itself by its allocations, its open evaluations and its
    /// newest deployment.
    pub fn of<'a>(
        record: &JobRecord,
        allocs: impl Iterator<Item = &'a Allocation>,
        evals: impl Iterator<Item = &'a Evaluation>,
        deployment: Option<&Deployment>,
    ) -> Self {
        let is_stopped = record.job().stop;
        // Stopping makes a version, and takes nothing from what the one before has done.
        let version = record.versions().find(|it| !it.spec.job.stop).unwrap_or(&record.current);
        let spec = &*version.spec;
        let mut by_group: BTreeMap<&str, Vec<&Allocation>> = BTreeMap::new();
        for alloc in allocs.filter(|alloc| alloc.spec.create_index == spec.create_index) {
            by_group.entry(&alloc.group().name).or_default().push(alloc);
        }
        let mut unmet: BTreeMap<&str, Vec<&DependencyState>> = BTreeMap::new();
        for state in record.dependencies.iter().filter(|it| it.phase != DependencyPhase::Met) {
            unmet.entry(&state.group).or_default().push(state);
        }
        let evals = Vec::from_iter(evals.filter(|it| it.trigger != Trigger::DependencyTimeout));
        let deployment = deployment.filter(|it| it.job_index == spec.index);
        let run = Run {
            spec,
            is_stopped,
            is_at_rest: evals.is_empty()
                && by_group.values().flatten().all(|alloc| alloc.status.is_terminal()),
            failed_deployment: deployment.filter(|it| it.status == DeploymentStatus::Failed),
        };
        let depths = spec.job.group_depths().unwrap_or_default();
        let mut groups = Vec::from_iter(spec.job.groups.iter().map(|group| {
            let name = group.name.as_str();
            let unmet = unmet.get("").or(unmet.get(name)).map_or(&[][..], Vec::as_slice);
            let allocs = by_group.get(name).map_or(&[][..], Vec::as_slice);
            let depth = depths.get(name).copied().unwrap_or_default();
            GroupProgress { depth, ..run.group(group, allocs, unmet) }
        }));
        groups.sort_by_key(|group| group.depth);
        let is_changing = deployment.is_some_and(|it| it.status.is_active())
            || evals.iter().any(|it| it.status == EvalStatus::Pending && it.wait_until.is_none());
        let (state, cause) = sum_up(&groups, spec.job.kind, is_changing);
        Self { state, cause, groups }
    }

    /// Whether every group that is to run something is up.
    pub fn is_up(&self) -> bool {
        let needed = |it: &&GroupProgress| it.wanted > 0 && it.state != RunState::Skipped;
        let mut needed = self.groups.iter().filter(needed).peekable();
        needed.peek().is_some() && needed.all(GroupProgress::is_up)
    }
}

impl GroupProgress {
    /// Whether it has all its allocations up.
    pub fn is_up(&self) -> bool {
        self.wanted > 0 && self.up >= self.wanted
    }
}

fn sum_up(groups: &[GroupProgress], kind: JobType, is_changing: bool) -> (RunState, String) {
    use RunState::*;
    let first = |state: RunState| groups.iter().find(|group| group.state == state);
    let told = |group: &GroupProgress| (group.state, group.cause.clone());
    let have_ended = groups.iter().all(|group| group.state.has_ended());
    let is_fine = |it: &GroupProgress| matches!(it.state, Healthy | Skipped) || it.wanted == 0;
    if have_ended && let Some(group) = first(Stopped).or(first(Failed)).or(first(Complete)) {
        told(group)
    } else if have_ended {
        (Failed, groups.first().map(|group| group.cause.clone()).unwrap_or_default())
    } else if let Some(group) = first(Failed).filter(|_| !kind.is_batch()) {
        told(group)
    } else if first(Healthy).is_some() && groups.iter().all(is_fine) && !is_changing {
        (Healthy, String::new())
    } else if first(Running).or(first(Healthy)).is_some() {
        (Running, String::new())
    } else {
        first(Pending).or(first(Waiting)).map(told).unwrap_or_default()
    }
}

impl Run<'_> {
    fn group(
        &self,
        group: &Group,
        allocs: &[&Allocation],
        unmet: &[&DependencyState],
    ) -> GroupProgress {
        let kind = self.spec.job.kind;
        let after = group.dependencies.iter().map(|it| &it.group).filter(|it| !it.is_empty());
        let mut progress = GroupProgress {
            group: group.name.clone(),
            after: after.cloned().collect(),
            wanted: group.count,
            ..GroupProgress::default()
        };
        if let Some(first) = unmet.first() {
            let awaited = || Vec::from_iter(unmet.iter().map(ToString::to_string)).join(" and ");
            (progress.state, progress.cause) = match first.phase {
                DependencyPhase::Failed => (RunState::Failed, first.cause.clone()),
                DependencyPhase::Skipped => (RunState::Skipped, first.cause.clone()),
                _ if self.is_stopped => (RunState::Stopped, String::new()),
                _ => (RunState::Waiting, format!("waits for {}", awaited())),
            };
            return progress;
        }
        let is_done = |alloc: &Allocation| alloc.has_done_the_work_of(self.spec);
        let counts = |alloc: &&Allocation| {
            !kind.is_batch() || alloc.spec.index == self.spec.index || is_done(alloc)
        };
        let own = Vec::from_iter(allocs.iter().copied().filter(counts));
        let slot = |it: &Allocation| (it.index, kind.is_system().then_some(it.node_id));
        let slots = |holds: &dyn Fn(&Allocation) -> bool| {
            BTreeSet::from_iter(own.iter().filter(|it| holds(it)).map(|it| slot(it)))
        };
        let done = slots(&is_done);
        // A new version is a new chance.
        let is_lost_cause = |it: &Allocation| {
            it.spec.index == self.spec.index && has_failed_for_good(it) && !done.contains(&slot(it))
        };
        let failed = slots(&is_lost_cause);
        if kind.is_system() && group.count > 0 {
            let placed = slots(&|it| it.desired == DesiredStatus::Run || is_done(it));
            progress.wanted = placed.union(&failed).count().max(1) as u32;
        }
        progress.done = done.len() as u32;
        progress.up = slots(&|it| is_done(it) || is_healthy(it)).len() as u32;

        let is_live = allocs.iter().any(|alloc| !alloc.status.is_terminal());
        // Until the scheduler is through, a job for every node may get more allocations.
        let is_over = !is_live
            && match kind.is_system() {
                true => self.is_at_rest || self.is_stopped,
                false => done.len() + failed.len() >= group.count as usize,
            };
        let failure = || own.iter().find(|it| is_lost_cause(it)).map(|it| cause_of(it));
        (progress.state, progress.cause) = if is_over && let Some(cause) = failure() {
            (RunState::Failed, cause)
        } else if kind.is_batch() && is_over && progress.done >= progress.wanted {
            (RunState::Complete, String::new())
        } else if self.is_stopped {
            (if is_live { RunState::Running } else { RunState::Stopped }, String::new())
        } else if kind == JobType::SysBatch && self.is_at_rest && own.is_empty() {
            (RunState::Skipped, format!("no node suits group {:?}", group.name))
        } else if kind.is_batch() && self.is_at_rest {
            (RunState::Failed, format!("group {:?} has ended with work left undone", group.name))
        } else if !kind.is_batch() && progress.is_up() {
            (RunState::Healthy, String::new())
        } else if let Some(deployment) = self.failed_deployment.filter(|_| group.count > 0) {
            (RunState::Failed, format!("deployment: {}", deployment.description))
        } else if own.iter().any(|alloc| alloc.status == ClientStatus::Running) {
            (RunState::Running, String::new())
        } else {
            (RunState::Pending, String::new())
        };
        let last = own.iter().filter(|it| it.history().next.is_none() && !it.history().replace_now);
        let tasks = last.flat_map(|alloc| &alloc.tasks);
        progress.start = tasks.clone().filter_map(|task| task.started_at).min();
        progress.end = tasks.filter_map(|task| task.finished_at).max();
        progress.end.take_if(|_| !progress.state.has_ended());
        progress
    }
}

/// Outside a deployment nobody judges health, and running is all that can be asked for.
fn is_healthy(alloc: &Allocation) -> bool {
    is_up(alloc)
        && !alloc.canary
        && alloc.health.map_or(alloc.deployment_id.is_none(), |it| it.healthy)
}

/// Whether it has ended without success, and the scheduler will not replace it.
fn has_failed_for_good(alloc: &Allocation) -> bool {
    let history = alloc.history();
    let is_cut_off = history.migrate && alloc.job().kind.is_batch() && alloc.status.is_terminal();
    let is_spent = (alloc.desired, alloc.status) == (DesiredStatus::Run, ClientStatus::Failed)
        && !history.replace_now
        && !alloc.may_be_rescheduled(alloc.failed_at());
    history.next.is_none() && (is_cut_off || is_spent)
}

fn cause_of(alloc: &Allocation) -> String {
    let mut failed = alloc.tasks.iter().filter(|task| task.failed);
    match failed.find_map(|task| Some((task, task.last_failure().or(task.events.last())?))) {
        Some((task, event)) => {
            let what: String = event.kind.to_string().chars().take(LONGEST_CAUSE).collect();
            format!("task {:?} of {}: {what}", task.name, alloc.name())
        }
        None if alloc.history().migrate => format!("a drain has cut off {}", alloc.name()),
        None => format!("{} is {}", alloc.name(), alloc.status),
    }
}
