//! Launching periodic jobs when they are due.

use std::collections::{BTreeSet, HashMap};

use drover_model::{Change, JobKey, JobRecord, Period, Timestamp};
use drover_state::State;
use drover_state::command::LaunchPeriodic;

use super::{Context, Controller, Outcome, ProposalError, Schedule, Step, Time};

/// How long a date must last, after the clock was set to it, before a run that it has jumped over
/// is made up for.
const SETTLING: Period = Period::from_secs(60);
/// A clock that is set back by up to this much launches no moment a second time.
const SMALL_STEP: Period = Period::from_secs(600);
/// How long ago a clock that is found to be set back may have been set.
const NOTICED_WITHIN: Period = Period::from_secs(2);
/// The longest sleep, so that a clock step is noticed while a server is too old to log it.
const LONGEST_WAIT: Period = Period::from_secs(60);

/// The dates before which a job has nothing to launch: of its submission and of its last launch.
type Covered = [Timestamp; 2];

/// Launches the children of periodic jobs, by the wall clock.
///
/// Of the runs that were missed, only the last is made up for.
#[derive(Debug, Default)]
pub struct Periodic {
    /// For a job with a date that lies ahead: that date, and when this was noticed.
    set_back: HashMap<JobKey, (Covered, Timestamp)>,
    /// The moment that each launch in flight is for.
    launching: HashMap<JobKey, Timestamp>,
}

impl Periodic {
    /// The date after which the job's next launch comes.
    fn since(&mut self, key: &JobKey, record: &JobRecord, context: Context<'_>) -> Timestamp {
        let now = context.time.wall;
        let covered = [record.current.spec.submit_time, record.last_launch.unwrap_or_default()];
        let latest = covered[0].max(covered[1]);
        if latest <= now || !context.state.has_clock() {
            self.set_back.remove(key);
            return latest;
        }
        let noted = self.set_back.entry(key.clone()).or_insert((covered, now));
        if noted.0 != covered || noted.1 > now {
            *noted = (covered, now);
        }
        noted.1 - NOTICED_WITHIN
    }
}

/// Whether the moment `due` comes a second time, shortly after it was launched.
fn is_repeat(state: &State, record: &JobRecord, due: Timestamp) -> bool {
    let job = record.job();
    let child =
        JobKey::new(job.namespace.clone(), format!("{}/periodic-{}", job.id, due.as_secs()));
    record.last_launch.is_some_and(|last| {
        due == last || (due < last && last - due <= SMALL_STEP && state.job(&child).is_some())
    })
}

/// How long a run for `due` must still wait, because the clock has only just jumped over it.
fn settling(due: Timestamp, time: Time) -> Option<Period> {
    let step = time.last_step.filter(|step| !step.gained.is_zero())?;
    let set_to = time.wall - time.elapsed.saturating_sub(step.at);
    time.until(step.at + SETTLING).filter(|_| due < set_to)
}

fn launch_of(record: &JobRecord, launch: LaunchPeriodic, due: Timestamp) -> Step {
    Step::write(match record.last_launch.filter(|&last| last > due) {
        Some(ahead) => launch.despite(ahead),
        None => launch,
    })
}

impl Controller for Periodic {
    type Key = JobKey;

    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<JobKey>) {
        match change {
            Change::Job(delta) if delta.latest().job().periodic.is_some() => {
                due.insert(delta.latest().job().key());
            }
            Change::Reset => {
                let periodic = state.jobs(..).filter(|record| record.job().schedule().is_some());
                due.extend(periodic.map(|record| record.job().key()));
            }
            _ => {}
        }
    }

    fn step(&mut self, key: &JobKey, context: Context<'_>) -> Step {
        let Context { state, time } = context;
        let record = state.job(key);
        let schedule = record.and_then(|record| record.job().schedule()).and_then(|periodic| {
            Schedule::of(periodic)
                .inspect_err(|wrong| tracing::error!("job {key} is not launched: {wrong}"))
                .ok()
        });
        let Some((record, schedule)) = record.zip(schedule) else {
            self.set_back.remove(key);
            return Step::Idle;
        };
        let wait_for = |next: Timestamp| (next - time.wall).min(LONGEST_WAIT);
        let due = match schedule.next_after(self.since(key, record, context)) {
            None => return Step::Idle,
            Some(next) if next > time.wall => return Step::Wait(wait_for(next)),
            Some(next) => schedule.latest_until(time.wall).unwrap_or(next).max(next),
        };
        let hold =
            if is_repeat(state, record, due) { Some(LONGEST_WAIT) } else { settling(due, time) };
        if let Some(hold) = hold {
            return Step::Wait(schedule.next_after(time.wall).map_or(hold, wait_for).min(hold));
        }
        self.launching.insert(key.clone(), due);
        launch_of(record, LaunchPeriodic::due(key.clone(), due), due)
    }

    fn settle(&mut self, key: &JobKey, outcome: &Outcome, context: Context<'_>) -> Step {
        let record = context.state.job(key);
        match (outcome, self.launching.remove(key).zip(record)) {
            (Err(ProposalError::Refused(why)), Some((due, record))) => {
                tracing::warn!("job {key} is not launched: {why}");
                let cause = format!("not launched: {why}");
                launch_of(record, LaunchPeriodic::refused(key.clone(), due, cause), due)
            }
            // The refusal cannot be recorded, so the run is tried again with the next.
            (Err(ProposalError::Unsupported(_)), _) => {
                let schedule =
                    record.and_then(|record| Schedule::of(record.job().schedule()?).ok());
                context.wait_for(schedule.and_then(|own| own.next_after(context.time.wall)))
            }
            _ => Step::after(outcome),
        }
    }
}
