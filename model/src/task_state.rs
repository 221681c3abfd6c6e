//! What a task does on its node, and what has happened to it.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::block::{block, words};
use crate::{Period, Timestamp, Wait};

/// How many of a task's events are kept.
const KEPT_EVENTS: usize = 10;

/// The title of the event that says what an allocation waits for.
const WAITING: &str = "Waiting";

words! {
    /// Where a task is in its life.
    pub enum TaskPhase {
        /// It waits to start, or to start again.
        Pending = "pending",
        /// It runs.
        Running = "running",
        /// It has ended for good.
        Dead = "dead",
    }
}

block! {
    /// What a task does on its node.
    pub struct TaskState {
        /// The task.
        name "n": SmolStr,
        /// Where it is in its life.
        phase "p": TaskPhase,
        /// Whether it ended by a failure.
        failed "f": bool,
        /// How often it has been started again.
        restarts "r": u32,
        /// When it last started.
        started_at "s": Option<Timestamp>,
        /// When it ended for good.
        finished_at "d": Option<Timestamp>,
        /// When it was last started again.
        last_restart "l": Option<Timestamp>,
        /// The last things that happened to it, oldest first.
        events "e": Vec<TaskEvent>,
    }
}

impl TaskState {
    /// The state of the task `name` before anything has happened to it.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The last time that it did not start, or ended when it should not have.
    pub fn last_failure(&self) -> Option<&TaskEvent> {
        use TaskEventKind::*;
        let kind_at = |position: Option<usize>| Some(&self.events.get(position?)?.kind);
        let is_failure = |(position, event): &(usize, &TaskEvent)| match event.kind {
            Terminated { .. }
                if matches!(
                    kind_at(position.checked_sub(1)),
                    Some(Killing { .. } | RestartSignaled(_))
                ) =>
            {
                false
            }
            Terminated { exit_code: 0, signal: 0, .. } => {
                matches!(kind_at(Some(position + 1)), Some(Restarting { .. } | NotRestarting(_)))
            }
            Terminated { .. } | DriverFailure(_) | SetupFailure(_) | FailedValidation(_) => true,
            _ => false,
        };
        self.events.iter().enumerate().rfind(is_failure).map(|(_, event)| event)
    }

    /// Whether its last run ended with success, without having been asked to stop.
    pub(crate) fn has_succeeded(&self) -> bool {
        use TaskEventKind::*;
        let kinds = self.events.iter().rev().map(|event| &event.kind);
        let last_run = kinds.take_while(|kind| **kind != Started);
        let is_cut_short = |kind: &_| matches!(kind, Killing { .. } | Killed | Restarting { .. });
        self.phase == TaskPhase::Dead
            && last_run
                .clone()
                .any(|kind| matches!(kind, Terminated { exit_code: 0, signal: 0, .. }))
            && !last_run.clone().any(is_cut_short)
    }

    /// Adds `event`, drops the oldest beyond ten, and marks the task failed if the event says so.
    pub fn record(&mut self, event: TaskEvent) {
        self.failed |= event.fails_task;
        if self.events.len() >= KEPT_EVENTS {
            self.events.remove(0);
        }
        self.events.push(event);
    }
}

/// Something that happened to a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskEvent {
    /// When the event happened.
    #[serde(rename = "t")]
    pub time: Timestamp,
    /// What happened.
    #[serde(rename = "k")]
    pub kind: TaskEventKind,
    /// Whether this event marks the task as failed.
    #[serde(rename = "f", default, skip_serializing_if = "crate::is_default")]
    pub fails_task: bool,
}

impl TaskEvent {
    /// `kind` happened at `time`.
    pub fn new(time: Timestamp, kind: TaskEventKind) -> Self {
        Self { time, kind, fails_task: false }
    }

    /// Marks it as the cause of the task's failure.
    #[must_use]
    pub fn failing(self) -> Self {
        Self { fails_task: true, ..self }
    }
}

/// What happened to a task. `Display` gives the sentence that an operator reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskEventKind {
    /// The node has taken it on.
    Received,
    /// Its folders are being made.
    Setup,
    /// A hook could not prepare it, for this reason.
    SetupFailure(Box<str>),
    /// Its driver cannot use its `config`, for this reason.
    FailedValidation(Box<str>),
    /// Its driver could not start it, for this reason.
    DriverFailure(Box<str>),
    /// Its driver says what it is doing.
    Driver(Box<str>),
    /// It has started.
    Started,
    /// It has exited.
    Terminated {
        /// Its exit code.
        exit_code: i32,
        /// The signal that ended it, or 0.
        signal: i32,
        /// Whether it ran out of memory.
        out_of_memory: bool,
        /// What else the driver knows.
        message: Box<str>,
    },
    /// It will be started again.
    Restarting {
        /// After this wait.
        delay: Period,
        /// Why.
        reason: Box<str>,
    },
    /// It will not be started again, for this reason.
    NotRestarting(Box<str>),
    /// Someone has asked to restart it, for this reason.
    RestartSignaled(Box<str>),
    /// It is being sent a signal.
    Signaling {
        /// The signal's name.
        signal: Box<str>,
        /// Why.
        reason: Box<str>,
    },
    /// Its services are deregistered, and it is stopped after this delay.
    ShutdownDelay(Period),
    /// It has been asked to stop.
    Killing {
        /// How long it may take.
        timeout: Period,
        /// Why, if not because its allocation stops.
        reason: Box<str>,
    },
    /// It has stopped as asked.
    Killed,
    /// It is stopped because this other task has failed.
    SiblingFailed(Box<str>),
    /// It is stopped because the group's leader has ended.
    LeaderDead,
    /// It is stopped because the main tasks have ended.
    MainTasksDead,
    /// Its allocation did not turn healthy, for this reason.
    Unhealthy(Box<str>),
    /// A hook has something to say.
    Other {
        /// A few words for the kind of event, such as `Template`.
        title: Box<str>,
        /// The sentence.
        message: Box<str>,
    },
}

impl TaskEventKind {
    /// A [`Self::Terminated`].
    pub fn terminated(exit_code: i32, signal: i32, out_of_memory: bool, message: &str) -> Self {
        Self::Terminated { exit_code, signal, out_of_memory, message: message.into() }
    }

    /// A [`Self::Restarting`].
    pub fn restarting(delay: Period, reason: &str) -> Self {
        Self::Restarting { delay, reason: reason.into() }
    }

    /// A [`Self::Signaling`].
    pub fn signaling(signal: &str, reason: &str) -> Self {
        Self::Signaling { signal: signal.into(), reason: reason.into() }
    }

    /// A [`Self::Killing`].
    pub fn killing(timeout: Period, reason: &str) -> Self {
        Self::Killing { timeout, reason: reason.into() }
    }

    /// Says that the allocation cannot start yet, and why.
    pub fn waiting(wait: &Wait) -> Self {
        Self::Other { title: WAITING.into(), message: wait.to_string().into() }
    }

    /// Whether it was made by [`Self::waiting`].
    pub fn is_waiting(&self) -> bool {
        self.title() == WAITING
    }

    /// The event's `Type` in the API.
    pub fn title(&self) -> &str {
        match self {
            Self::Received => "Received",
            Self::Setup => "Task Setup",
            Self::SetupFailure(_) => "Setup Failure",
            Self::FailedValidation(_) => "Failed Validation",
            Self::DriverFailure(_) => "Driver Failure",
            Self::Driver(_) => "Driver",
            Self::Started => "Started",
            Self::Terminated { .. } => "Terminated",
            Self::Restarting { .. } => "Restarting",
            Self::NotRestarting(_) => "Not Restarting",
            Self::RestartSignaled(_) => "Restart Signaled",
            Self::Signaling { .. } => "Signaling",
            Self::ShutdownDelay(_) => "Waiting for shutdown delay",
            Self::Killing { .. } => "Killing",
            Self::Killed => "Killed",
            Self::SiblingFailed(_) => "Sibling Task Failed",
            Self::LeaderDead => "Leader Task Dead",
            Self::MainTasksDead => "Main Tasks Dead",
            Self::Unhealthy(_) => "Alloc Unhealthy",
            Self::Other { title, .. } => title,
        }
    }
}

impl fmt::Display for TaskEventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Received => f.write_str("Task received by client"),
            Self::Setup => f.write_str("Building Task Directory"),
            Self::Started => f.write_str("Task started by client"),
            Self::Terminated { exit_code, signal, out_of_memory, message } => {
                write!(f, "Exit Code: {exit_code}")?;
                if *signal != 0 {
                    write!(f, ", Signal: {signal}")?;
                }
                if *out_of_memory {
                    f.write_str(", OOM Killed")?;
                }
                if !message.is_empty() {
                    write!(f, ", Exit Message: {message:?}")?;
                }
                Ok(())
            }
            Self::Restarting { delay, .. } => write!(f, "Task restarting in {delay}"),
            Self::Signaling { signal, reason } if reason.is_empty() => {
                write!(f, "Task being sent signal {signal}")
            }
            Self::Signaling { signal, reason } => {
                write!(f, "Task being sent signal {signal}: {reason}")
            }
            Self::ShutdownDelay(delay) => write!(f, "Waiting for the shutdown_delay of {delay}"),
            Self::Killing { timeout, reason } if reason.is_empty() => {
                write!(f, "Sent interrupt. Waiting {timeout} before force killing")
            }
            Self::Killed => f.write_str("Task successfully killed"),
            Self::SiblingFailed(task) => write!(f, "Task's sibling {task:?} failed"),
            Self::LeaderDead => f.write_str("The group's leader task has ended"),
            Self::MainTasksDead => f.write_str("The group's main tasks have ended"),
            Self::SetupFailure(text)
            | Self::FailedValidation(text)
            | Self::DriverFailure(text)
            | Self::Driver(text)
            | Self::NotRestarting(text)
            | Self::RestartSignaled(text)
            | Self::Killing { reason: text, .. }
            | Self::Unhealthy(text)
            | Self::Other { message: text, .. } => f.write_str(text),
        }
    }
}
