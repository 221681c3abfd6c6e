//! Launching periodic jobs when they are due.

use std::collections::BTreeSet;

use drover_model::{Change, JobKey, Timestamp};
use drover_state::State;
use drover_state::command::LaunchPeriodic;

use super::Term;
use super::agenda::{Revisit, tend};
use crate::admission::{Author, CommitError, RECORDED_REFUSALS, commit};
use crate::log::request;
use crate::schedule::Schedule;

pub(super) async fn watch(term: Term) {
    let concerns = |state: &State, change: &Change, jobs: &mut BTreeSet<JobKey>| match change {
        Change::Job(delta) if delta.latest().job().periodic.is_some() => {
            jobs.extend([delta.latest().job().key()])
        }
        Change::Reset => jobs.extend(
            state
                .jobs(..)
                .filter(|record| record.job().schedule().is_some())
                .map(|record| record.job().key()),
        ),
        _ => {}
    };
    tend(&term.core.store, concerns, |job| launch(&term, job)).await;
}

async fn launch(term: &Term, job: JobKey) -> Revisit {
    let Some(record) = term.core.store.snapshot().job(&job).cloned() else { return Ok(None) };
    let schedule = match record.job().schedule().map(Schedule::of) {
        Some(Ok(schedule)) => schedule,
        Some(Err(wrong)) => {
            tracing::error!("job {job} is not launched: {wrong}");
            return Ok(None);
        }
        None => return Ok(None),
    };
    let (since, now) = (
        record.current.spec.submit_time.max(record.last_launch.unwrap_or_default()),
        Timestamp::now(),
    );
    let due = match schedule.next_after(since) {
        // Of the runs that were missed while nobody led, only the last is made up for.
        Some(next) if next <= now => schedule.latest_until(now).unwrap_or(next).max(next),
        next => return Ok(next),
    };
    let launch = request(None, LaunchPeriodic::due(job.clone(), due).into()).fenced(term.number);
    let why = match commit(&term.core, Author::Leader, launch).await {
        Ok(_) => return Ok(None),
        Err(CommitError::Failed(error)) => return Err(error),
        Err(CommitError::Refused(why)) => CommitError::summary(&why),
    };
    tracing::warn!("job {job} is not launched: {why}");
    if RECORDED_REFUSALS.check(&term.core).is_ok() {
        term.decide(LaunchPeriodic::refused(job, due, format!("not launched: {why}"))).await?;
    }
    Ok(schedule.next_after(now))
}
