//! Whether a dependency that waits is now met, or can no longer be.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::job::{AwaitedStatus, JobType};
use drover_model::{
    DependencyPhase, DependencyState, Deployment, DeploymentStatus, EvalStatus, JobKey,
    JobProgress, JobRecord, RunOutcome, RunState,
};

use crate::State;

/// The most characters of a cause. In a long chain, each quotes the one before.
const LONGEST_CAUSE: usize = 400;

/// The state, with what a command has written so far.
pub(crate) trait View {
    fn state(&self) -> &State;
    fn record(&self, key: &JobKey) -> Option<&JobRecord>;
    fn deployment(&self, key: &JobKey) -> Option<&Deployment>;
    /// The jobs that the state may lack yet.
    fn written(&self) -> impl Iterator<Item = &JobRecord>;
    fn is_removed(&self, key: &JobKey) -> bool;
}

impl View for State {
    fn state(&self) -> &State {
        self
    }

    fn record(&self, key: &JobKey) -> Option<&JobRecord> {
        self.job(key).map(Arc::as_ref)
    }

    fn deployment(&self, key: &JobKey) -> Option<&Deployment> {
        self.job_deployments(key).next().map(Arc::as_ref)
    }

    fn written(&self) -> impl Iterator<Item = &JobRecord> {
        std::iter::empty()
    }

    fn is_removed(&self, _: &JobKey) -> bool {
        false
    }
}

/// Works out each job's progress once, however many wait for it.
#[derive(Default)]
pub(crate) struct Judge {
    known: BTreeMap<JobKey, JobProgress>,
}

/// How far what a dependency names has come.
struct Reached<'a> {
    kind: JobType,
    state: RunState,
    is_up: bool,
    cause: &'a str,
}

impl Judge {
    pub(super) fn forget(&mut self, job: &JobKey) {
        self.known.remove(job);
    }

    /// The new states of those dependencies of `record` that wait and have changed, by position.
    pub(crate) fn news(
        &mut self,
        view: &impl View,
        record: &JobRecord,
    ) -> Vec<(usize, DependencyState)> {
        let waiting = record.dependencies.iter().enumerate().filter(|(_, it)| it.is_waiting());
        let news = waiting.filter_map(|(position, state)| {
            let new = match state.awaited_job() {
                Some(id) => {
                    self.of_job(view, state, &JobKey::new(record.job().namespace.clone(), id))
                }
                None => self.of_group(view, state, record),
            };
            Some((position, new.or_else(|| timed_out(view.state(), state))?))
        });
        news.collect()
    }

    fn progress(&mut self, view: &impl View, record: &JobRecord) -> &JobProgress {
        self.known.entry(record.job().key()).or_insert_with_key(|key| {
            let allocs = view.state().job_allocs(key).map(Arc::as_ref);
            let evals = view.state().open_evals(key).map(Arc::as_ref);
            JobProgress::of(record, allocs, evals, view.deployment(key))
        })
    }

    fn of_group(
        &mut self,
        view: &impl View,
        state: &DependencyState,
        record: &JobRecord,
    ) -> Option<DependencyState> {
        let name = state.dependency.group.as_str();
        if record.dependencies.iter().any(|it| it.is_waiting() && it.holds(name))
            || is_under_way(view, record, state)
        {
            return None;
        }
        let group = self.progress(view, record).groups.iter().find(|it| it.group == name)?;
        let kind = record.job().kind;
        decide(
            state,
            &Reached { kind, state: group.state, is_up: group.is_up(), cause: &group.cause },
        )
    }

    fn of_job(
        &mut self,
        view: &impl View,
        state: &DependencyState,
        key: &JobKey,
    ) -> Option<DependencyState> {
        let ended =
            |state: RunState, cause| Reached { kind: JobType::Batch, state, is_up: false, cause };
        let Some(target) = view.record(key) else {
            let purged = ended(RunState::Stopped, "it was purged");
            return decide(state, &purged).filter(|_| view.is_removed(key));
        };
        let job = target.job();
        if job.is_template() {
            let stored = view.state().children(job).map(Arc::as_ref);
            let is_run = |it: &&JobRecord| {
                it.job().parent_id == job.id && it.job().namespace == job.namespace
            };
            let runs = stored.chain(view.written().filter(is_run));
            let runs = runs.filter(|it| !view.is_removed(&it.job().key()));
            let newest = runs.map(|it| &it.current.spec).max_by_key(|spec| spec.create_index);
            // A periodic job remembers the runs that have been collected.
            let past = target.past_runs.iter().max_by_key(|run| run.launch_index);
            let past =
                past.filter(|run| newest.is_none_or(|it| it.create_index < run.launch_index));
            return match (past, newest) {
                (Some(run), _) => {
                    let reached = match run.outcome {
                        RunOutcome::Complete => RunState::Complete,
                        RunOutcome::Failed | RunOutcome::Lost => RunState::Failed,
                        RunOutcome::Stopped => RunState::Stopped,
                    };
                    let state = DependencyState { run: run.job.to_string(), ..state.clone() };
                    decide(&state, &ended(reached, &run.cause))
                }
                (None, Some(run)) => {
                    Some(DependencyState { run: run.job.id.to_string(), ..state.clone() })
                }
                (None, None) => decide(state, &ended(RunState::Stopped, "")).filter(|_| job.stop),
            };
        }
        if is_under_way(view, target, state) {
            return None;
        }
        let progress = self.progress(view, target);
        let is_up =
            progress.state == RunState::Healthy || (job.kind.is_batch() && progress.is_up());
        decide(
            state,
            &Reached { kind: job.kind, state: progress.state, is_up, cause: &progress.cause },
        )
    }
}

/// Whether the counts of `target` alone show that `state` goes on waiting, which spares reading its
/// allocations at each of their reports.
fn is_under_way(view: &impl View, target: &JobRecord, state: &DependencyState) -> bool {
    let job = target.job();
    let name = &state.dependency.group;
    let meant = target.summary.iter().filter(|it| name.is_empty() || it.group == *name);
    let mut meant = meant.filter_map(|it| Some((it, job.group(&it.group)?)));
    let awaited = state.dependency.status_for(job.kind);
    if job.kind.is_batch() {
        return awaited != AwaitedStatus::Healthy
            && meant.any(|(it, _)| it.starting + it.running > 0 && !target.holds(&it.group));
    }
    let deployment =
        view.deployment(&job.key()).filter(|it| it.job_index == target.current.spec.index);
    let may_have_ended = job.stop
        || target.dependency_failure().is_some()
        || deployment.is_some_and(|it| it.status == DeploymentStatus::Failed)
        || meant.clone().any(|(it, _)| it.failed > 0 && it.starting + it.running == 0);
    let is_deploying = name.is_empty() && deployment.is_some_and(|it| it.status.is_active());
    awaited != AwaitedStatus::Complete
        && !may_have_ended
        && (is_deploying || meant.any(|(it, group)| it.running < group.count))
}

fn decide(state: &DependencyState, reached: &Reached<'_>) -> Option<DependencyState> {
    let awaited = state.dependency.status_for(reached.kind);
    let is_met = match awaited {
        AwaitedStatus::Complete => reached.state == RunState::Complete,
        AwaitedStatus::Failed => reached.state == RunState::Failed,
        AwaitedStatus::Healthy => reached.is_up || reached.state == RunState::Complete,
        AwaitedStatus::Ended => reached.state.has_ended(),
    };
    let (phase, what) = match reached.state {
        _ if is_met => {
            return Some(DependencyState { phase: DependencyPhase::Met, ..state.clone() });
        }
        RunState::Failed => (DependencyPhase::Failed, "has failed"),
        RunState::Stopped => (DependencyPhase::Failed, "was stopped"),
        RunState::Skipped => (DependencyPhase::Skipped, "was skipped"),
        // Or a pipeline with a step for failures could never succeed.
        RunState::Complete if state.awaited_job().is_none() => {
            (DependencyPhase::Skipped, "has not failed")
        }
        RunState::Complete => (DependencyPhase::Failed, "has completed, and not failed"),
        _ if awaited == AwaitedStatus::Complete && !reached.kind.is_batch() => {
            (DependencyPhase::Failed, "is not batch work, so it never completes")
        }
        RunState::Pending | RunState::Waiting | RunState::Running | RunState::Healthy => {
            return None;
        }
    };
    let mut cause = format!("{} {what}", state.subject());
    if !reached.cause.is_empty() {
        // The end of a long cause tells where the trouble began.
        let excess = reached.cause.chars().count().saturating_sub(LONGEST_CAUSE);
        cause += if excess > 0 { ": ..." } else { ": " };
        cause.extend(reached.cause.chars().skip(excess));
    }
    Some(DependencyState { phase, cause, ..state.clone() })
}

fn timed_out(tables: &State, state: &DependencyState) -> Option<DependencyState> {
    let is_over = tables.eval(state.timer?).is_none_or(|it| it.status != EvalStatus::Pending);
    is_over.then(|| DependencyState {
        phase: DependencyPhase::Failed,
        cause: format!("gave up waiting for {state}"),
        ..state.clone()
    })
}
