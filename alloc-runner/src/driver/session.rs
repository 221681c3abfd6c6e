//! A command that runs inside a task.

use std::time::Duration;

use tokio::sync::mpsc;

use super::DriverError;
use crate::{BackgroundTask, TaskContext};

const KEPT_OUTPUT: usize = 4 << 10;

/// What is sent to a command.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExecInput {
    /// Bytes for its standard input.
    Data(Vec<u8>),
    /// Closes the command's standard input.
    End,
    /// The size of its terminal.
    Resize {
        /// Its height.
        rows: u16,
        /// Its width.
        columns: u16,
    },
}

impl ExecInput {
    /// A new size of the terminal.
    pub fn resize(rows: u16, columns: u16) -> Self {
        Self::Resize { rows, columns }
    }
}

/// What comes from a command.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExecOutput {
    /// Bytes of its standard output, or of its terminal.
    Stdout(Vec<u8>),
    /// Bytes of its standard error.
    Stderr(Vec<u8>),
    /// Its exit code, which comes last.
    Exited(i32),
}

/// A running command. Dropping this ends it, as far as its driver can.
#[derive(Debug)]
pub struct ExecSession {
    input: mpsc::Sender<ExecInput>,
    output: mpsc::Receiver<ExecOutput>,
    _work: BackgroundTask,
}

impl ExecSession {
    /// For drivers: `work` passes input and output on, and gives the exit code.
    pub fn start<F>(
        work: impl FnOnce(mpsc::Receiver<ExecInput>, mpsc::Sender<ExecOutput>) -> F,
    ) -> Self
    where
        F: Future<Output = i32> + Send + 'static,
    {
        let (input, typed) = mpsc::channel(4);
        let (shown, output) = mpsc::channel(4);
        let working = work(typed, shown.clone());
        Self {
            input,
            output,
            _work: BackgroundTask::start(async move {
                drop(shown.send(ExecOutput::Exited(working.await)).await)
            }),
        }
    }

    /// Returns a sender for the command's input.
    pub fn input(&self) -> mpsc::Sender<ExecInput> {
        self.input.clone()
    }

    /// Its next output.
    pub async fn next(&mut self) -> Option<ExecOutput> {
        self.output.recv().await
    }
}

impl TaskContext {
    /// Runs a command in the task with no input, and gives its exit code and the start of its output.
    pub async fn run_script(
        &self,
        command: &str,
        args: &[String],
        timeout: Duration,
    ) -> Result<(i32, String), DriverError> {
        let running = async {
            let words: Vec<String> =
                [command.to_owned()].into_iter().chain(args.iter().cloned()).collect();
            let mut session = self
                .exec(&words, false)
                .await
                .map_err(|error| DriverError::Passing(error.to_string()))?;
            let mut output = Vec::new();
            let _may_have_ended = session.input.send(ExecInput::End).await;
            loop {
                match session.next().await.unwrap_or(ExecOutput::Exited(-1)) {
                    ExecOutput::Stdout(bytes) | ExecOutput::Stderr(bytes) => {
                        output.extend(bytes.into_iter().take(KEPT_OUTPUT - output.len()))
                    }
                    ExecOutput::Exited(code) => {
                        return Ok((code, String::from_utf8_lossy(&output).into()));
                    }
                }
            }
        };
        tokio::time::timeout(timeout, running).await.map_err(|_| {
            DriverError::Passing(format!("{command} did not end within {timeout:?}"))
        })?
    }
}
