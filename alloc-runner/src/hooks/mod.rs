//! Steps around an allocation and around each of its tasks.

mod background;
mod check_restart;
mod health;
mod payload;
mod script_checks;
mod services;
mod sticky_disk;
mod workload;
mod write_retry;

use async_trait::async_trait;

pub use background::BackgroundTask;
pub(crate) use check_restart::CheckRestarts;
pub(crate) use health::HealthHook;
pub(crate) use payload::PayloadFile;
pub(crate) use script_checks::ScriptChecks;
pub(crate) use services::{GroupServices, TaskServices};
pub(crate) use sticky_disk::StickyDisk;
pub use workload::workloads;
pub use write_retry::WriteRetry;

use drover_model::AllocId;

use crate::{AllocContext, AllocDirs, TaskContext};

/// A hook into an allocation's lifecycle. Hooks start in the order added and stop in reverse.
///
/// Each allocation has hooks of its own, and their methods are called one at a time. When the agent
/// shuts down they are dropped without a call. An error from `prerun` fails the allocation; any
/// other becomes a task event.
#[async_trait]
pub trait AllocHook: Send {
    /// Runs before any task starts and again when the agent restarts, so must be idempotent.
    /// [`AllocContext::origin`] tells which. It is cancelled if the allocation is stopped.
    async fn prerun(&mut self, _alloc: &AllocContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs when the allocation has been updated in place.
    async fn update(&mut self, _alloc: &AllocContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs before every restart of a task, whatever asked for it.
    async fn pre_task_restart(&mut self, _restart: &TaskRestart) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs before every start of a task, ahead of that task's own hooks. An error is the task's.
    async fn pre_task_start(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs when a task has started, started again or been adopted.
    async fn task_started(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs when the allocation begins to end, before the group's `shutdown_delay`.
    async fn pre_stop(&mut self, _alloc: &AllocContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Releases what `prerun` acquired, once all tasks have ended. Runs even if `prerun` failed
    /// halfway or never ran.
    async fn postrun(&mut self, _alloc: &AllocContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Releases whatever is left of an allocation before its folders go, though it may have no runner.
    async fn sweep(&mut self, _alloc: AllocId, _dirs: &AllocDirs) -> Result<(), HookError> {
        Ok(())
    }
}

/// A hook into a task's lifecycle. Hooks start in the order added and stop in reverse.
///
/// An error from `prestart` or `poststart` ends that run of the task; any other becomes an event.
#[async_trait]
pub trait TaskHook: Send {
    /// Runs before each start, and for a task that is adopted, when [`TaskContext::is_running`]
    /// holds. It may wait for long, and is cancelled if the task is stopped.
    async fn prestart(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs after each start or adoption.
    async fn poststart(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs when the allocation has been updated in place while the task runs.
    async fn update(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs before a running task is stopped or restarted, ahead of its `shutdown_delay`.
    async fn pre_stop(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs after each exit.
    async fn exited(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }

    /// Releases what the hook holds, once the task has ended for good, started or not.
    async fn postrun(&mut self, _task: &TaskContext) -> Result<(), HookError> {
        Ok(())
    }
}

/// A restart that is about to happen.
#[derive(Debug)]
pub struct TaskRestart {
    /// The task.
    pub task: TaskContext,
    /// Whether someone asked for it, so that the task still runs. Otherwise it has exited.
    pub requested: bool,
}

/// Why a hook failed. The message becomes a task event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct HookError {
    /// What went wrong, and the remedy.
    pub message: String,
    /// Whether the restart policy may try again.
    pub passing: bool,
    /// The event's title, if not `Setup Failure`.
    pub title: Option<&'static str>,
}

impl HookError {
    /// An error that a retry would not fix.
    pub fn fatal(message: impl ToString) -> Self {
        Self { message: message.to_string(), passing: false, title: None }
    }

    /// A transient error, which the restart policy may retry.
    pub fn passing(message: impl ToString) -> Self {
        Self { message: message.to_string(), passing: true, title: None }
    }

    /// Sets the title of the error's task event.
    #[must_use]
    pub fn titled(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }
}
