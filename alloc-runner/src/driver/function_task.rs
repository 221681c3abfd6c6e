//! A task as the function of an [`FnDriver`](super::FnDriver) gets it.

use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use drover_model::job::{Labels, Opaque};
use tokio::sync::watch;

use super::{DriverError, RunId, TaskSpec};
use crate::TaskDirs;
use crate::blocking::unblock;
use crate::supervisor::{LogFiles, RotatingLog};

/// One run of a task, as the function of an [`FnDriver`](super::FnDriver) gets it.
pub struct FnTask<C = Opaque> {
    /// Its `config` block, with the `${...}` references resolved.
    pub config: C,
    /// Its allocation, its name, and the number of this run.
    pub run: RunId,
    /// Its variables, such as `NOMAD_ALLOC_INDEX`. They are not set in the process.
    pub env: Labels,
    /// Its folders, which hold its artifacts and rendered templates.
    pub dirs: TaskDirs,
    pub(super) order: watch::Receiver<Order>,
    pub(super) stdout: Log,
}

/// What a run has been told. It only ever rises.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    #[default]
    Run,
    Stop,
    Kill,
}

impl<C> FnTask<C> {
    /// Returns once the task is asked to stop. The function then has its `kill_timeout` to return.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<C> {
        let mut order = self.order.clone();
        async move {
            let _ended_either_way = order.wait_for(|order| *order != Order::Run).await;
        }
    }

    /// Whether the task has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        *self.order.borrow() != Order::Run
    }

    /// Appends a line to the task's `stdout` log. Like `println!`, it writes before it returns.
    pub fn log(&self, line: impl fmt::Display) {
        self.stdout.line(line);
    }
}

/// It leaves out the variables and the `config`, which may hold secrets.
impl<C> fmt::Debug for FnTask<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnTask").field("run", &self.run).finish_non_exhaustive()
    }
}

/// One of a task's logs. It is open only from its first line on, since descriptors are the program's.
pub(super) struct Log {
    /// `None` if logging is disabled.
    files: Option<LogFiles>,
    stream: &'static str,
    open: Mutex<Option<RotatingLog>>,
}

impl Log {
    pub(super) async fn create(spec: &TaskSpec, stream: &'static str) -> Result<Self, DriverError> {
        if let Some(files) = spec.log_files() {
            unblock(move || RotatingLog::open(&files, stream)).await.map_err(|error| {
                DriverError::Passing(format!("cannot open its {stream}: {error}"))
            })?;
        }
        Ok(Self { files: spec.log_files(), stream, open: Mutex::default() })
    }

    /// A full disk costs the line, and not the task.
    pub(super) fn line(&self, line: impl fmt::Display) {
        if let Err(error) = self.write(format!("{line}\n").as_bytes()) {
            tracing::warn!(%error, "cannot write to a task's log");
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        match &mut *self.open.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(log) => log.write(bytes),
            closed @ None => closed.insert(RotatingLog::open(files, self.stream)?).write(bytes),
        }
    }
}
