//! What came of one run of a periodic job.

use crate::block::{block, words};
use crate::{Allocation, ClientStatus, Index, JobId, JobVersion, Period, TaskEventKind, Timestamp};

words! {
    /// How a run ended.
    pub enum RunOutcome {
        /// Every task succeeded.
        Complete = "complete",
        /// A task failed for good.
        Failed = "failed",
        /// A node went down under it.
        Lost = "lost",
        /// It was stopped before its end.
        Stopped = "stopped",
    }
}

block! {
    /// One run of a periodic job. Its parent keeps this after the run itself is collected.
    pub struct PastRun {
        /// The job that was launched for it; empty if admission refused the launch.
        job "ID": JobId,
        /// The index of the write that launched it.
        launch_index "CreateIndex": Index,
        /// How it ended.
        outcome "Outcome": RunOutcome,
        /// When its first task started, or else when it was launched.
        start "Start": Timestamp,
        /// The time from then until its last task ended, attempts that failed included.
        duration "Duration": Period,
        /// The failed task's exit code, or 0; `None` if no task's exit decided the outcome.
        exit_code "ExitCode": Option<i32>,
        /// What went wrong.
        cause "Cause": String,
    }
}

impl PastRun {
    /// How many past runs a job keeps.
    pub const KEPT: usize = 100;

    /// Sums up the `allocs` of the run `spec`, which has ended by `now`.
    pub fn of(spec: &JobVersion, allocs: &[&Allocation], now: Timestamp) -> Self {
        let tasks = || allocs.iter().flat_map(|alloc| &alloc.tasks);
        let starts = tasks().flat_map(|task| {
            let first_kept = task.events.iter().find(|event| event.kind == TaskEventKind::Started);
            first_kept.map(|event| event.time).or(task.started_at)
        });
        let start = starts.min().unwrap_or(spec.submit_time);
        let last = || allocs.iter().filter(|alloc| alloc.history().next.is_none());
        let has = |status: ClientStatus| last().any(|alloc| alloc.status == status);
        let outcome = if has(ClientStatus::Failed) {
            RunOutcome::Failed
        } else if has(ClientStatus::Lost) {
            RunOutcome::Lost
        } else if spec.job.stop || last().any(|alloc| alloc.status != ClientStatus::Complete) {
            RunOutcome::Stopped
        } else {
            RunOutcome::Complete
        };
        let end = tasks()
            .filter_map(|task| task.finished_at)
            .max()
            .filter(|_| matches!(outcome, RunOutcome::Complete | RunOutcome::Failed));
        let mut run = Self {
            job: spec.job.id.clone(),
            launch_index: spec.create_index,
            outcome,
            start,
            duration: end.unwrap_or(now) - start,
            ..Self::default()
        };
        let mut failed = last().flat_map(|alloc| &alloc.tasks).filter(|task| task.failed);
        if let Some((task, event)) =
            failed.find_map(|task| Some((task, task.last_failure().or(task.events.last())?)))
        {
            run.cause = format!("task {:?}: {}", task.name, event.kind).chars().take(200).collect();
            if let TaskEventKind::Terminated { exit_code, .. } = event.kind {
                run.exit_code = Some(exit_code);
            }
        } else if outcome == RunOutcome::Complete {
            run.exit_code = Some(0);
        }
        run
    }
}
