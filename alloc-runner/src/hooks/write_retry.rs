//! Retries a failed write of a task's file, so that the failure does not end a running task.

use std::fmt::Display;
use std::time::Duration;

use drover_model::Backoff;

use crate::TaskContext;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Paces the attempts to write a task's file. A run of failures gives one event.
#[derive(Debug)]
pub struct WriteRetry {
    task: TaskContext,
    title: &'static str,
    backoff: Backoff,
    /// `None` unless the last attempt has failed.
    pause: Option<Duration>,
}

impl WriteRetry {
    /// Creates a retry that reports failures as events of `task`, with `title`.
    pub fn new(task: &TaskContext, title: &'static str) -> Self {
        let backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        Self { task: task.clone(), title, backoff, pause: None }
    }

    /// Repeats `attempt` until it succeeds. If this is cancelled, the next call goes on where it was.
    pub async fn until_written<E: Display, F: Future<Output = Result<(), E>>>(
        &mut self,
        mut attempt: impl FnMut() -> F,
    ) {
        loop {
            self.note(attempt().await);
            let Some(pause) = self.pause() else { return };
            tokio::time::sleep(pause).await;
        }
    }

    /// Records the outcome of an attempt.
    pub fn note(&mut self, outcome: Result<(), impl Display>) {
        match &outcome {
            Ok(()) => self.backoff.reset(),
            Err(_) if self.backoff.has_failed() => {}
            Err(error) => {
                let message = format!("{error}. The task keeps what it has, and this is retried");
                self.task.say(self.title, message);
            }
        }
        self.pause = outcome.is_err().then(|| self.backoff.next_pause());
    }

    /// How long to wait for the next attempt, if one is needed.
    pub fn pause(&self) -> Option<Duration> {
        self.pause
    }
}
