//! What follows from the way that one run of a task has ended.

use drover_model::job::RestartPolicy;
use drover_model::{Period, TaskEventKind, Timestamp};

use super::TaskProgress;
use crate::restart::RestartDecision;
use crate::{DriverError, Exit, HookError};

pub(super) enum Outcome {
    /// It has exited by itself.
    Exited(Exit),
    /// It was stopped with its allocation.
    Stopped(Exit),
    /// It was stopped in order to be started again.
    Recycled(Exit),
    /// It could not be started, or not be kept running.
    Failed { event: TaskEventKind, passing: bool },
    /// Its allocation ended before its turn came.
    Skipped,
}

impl From<HookError> for Outcome {
    fn from(HookError { message, passing, title }: HookError) -> Self {
        let event = match title {
            Some(title) => TaskEventKind::Other { title: title.into(), message: message.into() },
            None => TaskEventKind::SetupFailure(message.into()),
        };
        Self::Failed { event, passing }
    }
}

impl From<DriverError> for Outcome {
    fn from(error: DriverError) -> Self {
        let message = error.to_string().into();
        let event = match error {
            DriverError::Config(_) | DriverError::Setting { .. } => {
                TaskEventKind::FailedValidation(message)
            }
            _ => TaskEventKind::DriverFailure(message),
        };
        Self::Failed { event, passing: matches!(error, DriverError::Passing(_)) }
    }
}

/// What the fate of a task depends on.
pub(super) struct Circumstances<'a> {
    pub policy: &'a RestartPolicy,
    pub runs_once: bool,
    /// Whether its allocation is ending, so that it must not start again.
    pub ending: bool,
    pub now: Timestamp,
    pub jitter: u64,
}

impl Outcome {
    /// Writes the events into `task`, and returns the wait before its next run, if there is one.
    pub(super) fn settle(
        self,
        task: &mut TaskProgress,
        given: &Circumstances<'_>,
    ) -> Option<Period> {
        if let Self::Exited(exit) | Self::Stopped(exit) | Self::Recycled(exit) = &self {
            task.note(TaskEventKind::terminated(
                exit.code,
                exit.signal,
                exit.out_of_memory,
                &exit.message,
            ));
        }
        let asked = std::mem::take(&mut task.restart_asked);
        let (delay, reason) = match self {
            Self::Skipped => return None,
            Self::Stopped(_) => {
                task.note(TaskEventKind::Killed);
                return None;
            }
            Self::Exited(_) | Self::Recycled(_) if given.ending => return None,
            Self::Exited(_) if asked => (Period::ZERO, "Restart requested"),
            Self::Recycled(_) => (Period::ZERO, "Restart requested"),
            Self::Exited(exit) if exit.is_success() && given.runs_once => return None,
            Self::Exited(_) => by_policy(task, given)?,
            Self::Failed { event, passing: true } if !given.ending => {
                task.note(event);
                by_policy(task, given)?
            }
            Self::Failed { event, .. } => {
                task.note(event);
                let reason = "Another attempt would fail in the same way";
                task.note_failure(TaskEventKind::NotRestarting(reason.into()));
                return None;
            }
        };
        task.note(TaskEventKind::restarting(delay, reason));
        Some(delay)
    }
}

fn by_policy(task: &mut TaskProgress, given: &Circumstances<'_>) -> Option<(Period, &'static str)> {
    let RestartPolicy { attempts, interval, .. } = *given.policy;
    match task.attempts.next(given.policy, given.now, given.jitter) {
        RestartDecision::Restart(delay) => Some((delay, "Restart within policy")),
        RestartDecision::WaitOutInterval(delay) => {
            Some((delay, "Exceeded allowed attempts, applying a delay"))
        }
        RestartDecision::GiveUp => {
            let reason = match attempts {
                0 => "Policy allows no restarts".to_owned(),
                _ => format!(
                    "Exceeded allowed attempts {attempts} in interval {interval} and mode is \"fail\""
                ),
            };
            task.note_failure(TaskEventKind::NotRestarting(reason.into()));
            None
        }
    }
}
