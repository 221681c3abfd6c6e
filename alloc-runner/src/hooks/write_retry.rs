//! Writing a file again that a running task must not be ended over.

use std::fmt::Display;
use std::time::Duration;

use crate::TaskContext;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Paces the attempts to write a task's file. A run of failures gives one event.
pub struct WriteRetry {
    task: TaskContext,
    title: &'static str,
    /// `None` unless the last attempt has failed.
    pause: Option<Duration>,
}

impl WriteRetry {
    /// Its events go to `task`, under `title`.
    pub fn new(task: &TaskContext, title: &'static str) -> Self {
        Self { task: task.clone(), title, pause: None }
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

    /// Takes in the outcome of an attempt.
    pub(crate) fn note(&mut self, outcome: Result<(), impl Display>) {
        self.pause = match (outcome, self.pause) {
            (Ok(()), _) => None,
            (Err(_), Some(pause)) => Some(LONGEST_PAUSE.min(pause * 2)),
            (Err(error), None) => {
                let message = format!("{error}. The task keeps what it has, and this is retried");
                self.task.say(self.title, message);
                Some(FIRST_PAUSE)
            }
        };
    }

    /// How long to wait for the next attempt, if one is needed.
    pub(crate) fn pause(&self) -> Option<Duration> {
        self.pause
    }
}
