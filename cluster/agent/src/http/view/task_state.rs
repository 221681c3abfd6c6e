//! What each task of an allocation does, and has done.

use drover_model::{Period, TaskEvent, TaskEventKind, TaskPhase, TaskState, Timestamp};
use serde::{Serialize, Serializer};

use super::Date;

pub(in crate::http) struct States<'a>(pub(in crate::http) &'a [TaskState]);

impl Serialize for States<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_empty() {
            return serializer.serialize_none();
        }
        serializer.collect_map(self.0.iter().map(|task| {
            let [started_at, finished_at, last_restart] =
                [task.started_at, task.finished_at, task.last_restart].map(|time| time.map(Date));
            let events = task.events.iter().map(event).collect();
            (
                &task.name,
                State {
                    state: task.phase,
                    failed: task.failed,
                    restarts: task.restarts,
                    started_at,
                    finished_at,
                    last_restart,
                    paused: "",
                    events,
                    last_failure: task.last_failure().map(event),
                },
            )
        }))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct State<'a> {
    state: TaskPhase,
    failed: bool,
    restarts: u32,
    started_at: Option<Date>,
    finished_at: Option<Date>,
    last_restart: Option<Date>,
    paused: &'a str,
    events: Vec<Event<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_failure: Option<Event<'a>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Event<'a> {
    r#type: &'a str,
    time: Timestamp,
    display_message: String,
    details: std::collections::BTreeMap<&'a str, String>,
    fails_task: bool,
    message: &'a str,
    exit_code: i32,
    signal: i32,
    driver_error: &'a str,
    driver_message: &'a str,
    setup_error: &'a str,
    validation_error: &'a str,
    restart_reason: &'a str,
    start_delay: Period,
    kill_reason: &'a str,
    kill_timeout: Period,
    failed_sibling: &'a str,
    task_signal: &'a str,
    task_signal_reason: &'a str,
    download_error: &'a str,
    disk_limit: u64,
    generic_source: &'a str,
    kill_error: &'a str,
    vault_error: &'a str,
}

fn event(TaskEvent { time, kind, fails_task, .. }: &TaskEvent) -> Event<'_> {
    let mut event = Event {
        r#type: kind.title(),
        time: *time,
        display_message: kind.to_string(),
        fails_task: *fails_task,
        ..Event::default()
    };
    match kind {
        TaskEventKind::Terminated { exit_code, signal, out_of_memory, message, .. } => {
            event.exit_code = *exit_code;
            event.signal = *signal;
            event.message = message;
            event.details = [
                ("exit_code", exit_code.to_string()),
                ("signal", signal.to_string()),
                ("oom_killed", out_of_memory.to_string()),
            ]
            .into();
        }
        TaskEventKind::DriverFailure(cause) => event.driver_error = cause,
        TaskEventKind::Driver(message) => event.driver_message = message,
        TaskEventKind::SetupFailure(cause) => event.setup_error = cause,
        TaskEventKind::FailedValidation(cause) => event.validation_error = cause,
        TaskEventKind::Restarting { delay, reason, .. } => {
            event.start_delay = *delay;
            event.restart_reason = reason;
        }
        TaskEventKind::NotRestarting(reason) | TaskEventKind::RestartSignaled(reason) => {
            event.restart_reason = reason
        }
        TaskEventKind::Killing { timeout, reason, .. } => {
            event.kill_timeout = *timeout;
            event.kill_reason = reason;
        }
        TaskEventKind::Signaling { signal, reason, .. } => {
            event.task_signal = signal;
            event.task_signal_reason = reason;
        }
        TaskEventKind::SiblingFailed(task) => event.failed_sibling = task,
        TaskEventKind::Unhealthy(message) | TaskEventKind::Other { message, .. } => {
            event.message = message
        }
        TaskEventKind::Received
        | TaskEventKind::Setup
        | TaskEventKind::Started
        | TaskEventKind::ShutdownDelay(_)
        | TaskEventKind::Killed
        | TaskEventKind::LeaderDead
        | TaskEventKind::MainTasksDead => {}
    }
    event
}
