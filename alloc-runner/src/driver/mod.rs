//! Ways of running a task.

pub(crate) mod capabilities;
mod cgroups;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "docker")]
mod docker;
mod exec;
mod function;
mod function_task;
mod java;
mod memory;
mod modes;
mod raw_exec;
mod session;
mod settings;
mod spec;
mod supervised;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_model::{AllocId, DriverStatus, Timestamp};

#[cfg(feature = "docker")]
pub use docker::Docker;
#[cfg(feature = "docker")]
pub(crate) use docker::watchdog;
pub use exec::Exec;
pub use function::{FnDriver, TaskError};
pub use function_task::FnTask;
pub use memory::MemoryDriver;
pub use raw_exec::RawExec;
pub use session::{ExecInput, ExecOutput, ExecSession};
pub use settings::{DriverSetup, Settings};
pub use spec::TaskSpec;

use crate::{Account, AllocContext, OwnNetwork, Signal, Uptime};

const KILL_AGAIN: Duration = Duration::from_secs(2);

/// Starts tasks, and finds them again after the agent has restarted.
///
/// The runner stores nothing for a driver and may be killed at any moment. So a driver records each
/// run under its [`RunId`] before starting it, and keeps that record, with the exit status, until
/// [`destroy`](Self::destroy). The runner calls [`adopt`](Self::adopt) before every start.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Whether it can run tasks on this machine, and if not, why.
    async fn fingerprint(&self) -> DriverStatus;

    /// The variables that a task of `user`, which may be empty, begins with, such as `HOME`. They
    /// replace those of the agent, and the job may refer to them and set them anew.
    async fn base_variables(&self, _user: &str) -> drover_model::job::Labels {
        Default::default()
    }

    /// Does what may take long before a start, such as a pull. It is cancelled if the task is stopped.
    async fn prepare(&self, _spec: &TaskSpec) -> Result<(), DriverError> {
        Ok(())
    }

    /// Starts a task and returns once it runs. After an error, nothing of it runs.
    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError>;

    /// Finds a run, ended or not; `None` if it was never started. An error fails the task, since
    /// starting it again could make it run twice.
    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError>;

    /// Runs the command `words` inside a running task, on a pseudo-terminal if one is asked for.
    async fn exec(
        &self,
        _spec: &TaskSpec,
        _words: &[String],
        _terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        Err(DriverError::Fatal("the task's driver cannot run commands in it".into()))
    }

    /// Creates or finds an allocation's network namespace, for a driver whose tasks can join only a
    /// namespace that it created. [`sweep`](Self::sweep) removes the namespace.
    async fn own_network(&self, _alloc: &AllocContext) -> Result<Option<OwnNetwork>, DriverError> {
        Ok(None)
    }

    /// Forgets a run that has ended or failed to start. Idempotent.
    async fn destroy(&self, run: &RunId) -> Result<(), DriverError>;

    /// Ends and forgets every run of an allocation, if there is any.
    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError>;

    /// Whether tasks have a root folder of their own. They then find their folders at `/alloc`,
    /// `/local` and `/secrets`, and inherit none of the agent's variables.
    fn isolates_files(&self) -> bool {
        false
    }

    /// Whether a task's `user` is looked up in its own root, such as an image, and not on the node.
    fn has_own_users(&self) -> bool {
        false
    }

    /// The account that a task will run as, for a driver [with its own users](Self::has_own_users).
    /// `None` if that is not known before the task's hooks have run.
    async fn account(&self, _spec: &TaskSpec) -> Result<Option<Account>, DriverError> {
        Ok(None)
    }

    /// The supervisor program, if it is not this binary. It also downloads artifacts when this
    /// binary does not call [`run_if_requested`](crate::supervisor::run_if_requested).
    fn supervisor_program(&self) -> Option<&Path> {
        None
    }

    /// The signal that stops a task which names no `kill_signal`.
    fn stop_signal(&self) -> Signal {
        Signal::INTERRUPT
    }
}

/// One run of a task. Dropping it leaves the task running.
#[async_trait]
pub trait TaskHandle: Send + Sync {
    /// Waits until all of the task has ended. It may be cancelled and called any number of times.
    async fn wait(&self) -> Exit;

    /// Sends a signal. A task that has ended already is no error.
    async fn signal(&self, signal: Signal) -> Result<(), DriverError>;

    /// What the task's processes use, if the driver can tell.
    async fn usage(&self) -> Option<Usage> {
        None
    }

    /// Asks the task to stop, kills it after `timeout`, and returns once it has ended.
    async fn stop(&self, signal: Signal, timeout: Duration) -> Exit {
        if self.signal(signal).await.is_ok()
            && let Ok(exit) = tokio::time::timeout(timeout, self.wait()).await
        {
            return exit;
        }
        // A task can outlast an outage of what runs it, and must not be left running then.
        while let Err(error) = self.signal(Signal::KILL).await {
            tracing::warn!(%error, "cannot kill a task; trying again");
            if let Ok(exit) = tokio::time::timeout(KILL_AGAIN, self.wait()).await {
                return exit;
            }
        }
        self.wait().await
    }

    /// Has the task killed at `time`, or never, by something that outlives the agent. Each call
    /// replaces the last. While the agent lives, it kills the task itself.
    async fn kill_at(&self, _time: Option<Uptime>) -> Result<(), DriverError> {
        Err(DriverError::Fatal("its driver keeps no deadline".into()))
    }

    /// The task's own address, for services with `address_mode = "driver"`.
    fn address(&self) -> Option<IpAddr> {
        None
    }
}

/// Identifies one run of one task, the same across restarts of the agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    /// The allocation.
    pub alloc: AllocId,
    /// The task's name.
    pub task: String,
    /// Rises with each attempt to start the task.
    pub number: u32,
}

impl RunId {
    /// The run `number` of a task.
    pub fn new(alloc: AllocId, task: impl Into<String>, number: u32) -> Self {
        Self { alloc, task: task.into(), number }
    }
}

/// How a task ended. The default is success.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// Its exit code; 128 more than the signal, if one ended it.
    pub code: i32,
    /// The signal that ended it, or 0.
    pub signal: i32,
    /// Whether it ran out of memory.
    pub out_of_memory: bool,
    /// What else the driver knows.
    pub message: String,
}

impl Exit {
    /// The task exited with `code`.
    pub fn code(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    /// `signal` ended the task.
    pub fn signaled(signal: i32) -> Self {
        Self { code: signal.saturating_add(128), signal, ..Self::default() }
    }

    /// The task has ended and its code is not known, for this reason.
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { code: -1, message: reason.into(), ..Self::default() }
    }

    /// Returns this exit, marked as an out-of-memory kill.
    #[must_use]
    pub fn out_of_memory(self) -> Self {
        Self {
            out_of_memory: true,
            message: "OOM Killed: it went past its memory limit".into(),
            ..self
        }
    }

    /// Whether the task exited successfully.
    pub fn is_success(&self) -> bool {
        self.code == 0 && self.signal == 0 && !self.out_of_memory
    }
}

/// Why a driver could not do something. The text becomes a task event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DriverError {
    /// The task's `config` is wrong. The task fails.
    #[error("{0}")]
    Config(String),
    /// The task's `config` is wrong, at a known field.
    #[error("{message}")]
    Setting {
        /// What is wrong.
        message: String,
        /// Where, below the `config` block.
        at: drover_model::FieldPath,
    },
    /// Trying again would not help. The task fails.
    #[error("{0}")]
    Fatal(String),
    /// Trying again may help. The restart policy decides.
    #[error("{0}")]
    Passing(String),
}

/// What a running task's processes use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Resident memory, in bytes.
    pub memory_bytes: u64,
    /// The total CPU time that the processes have used.
    pub cpu_time: Duration,
    /// The part of `cpu_time` spent in the kernel.
    pub system_time: Duration,
    /// The usage of each process by its id, if the driver can tell.
    pub processes: std::collections::BTreeMap<i32, Usage>,
}

/// The status of the driver `name`: its attributes below `driver.NAME`, or why it cannot work.
fn status(name: &str, detected: bool, found: Result<Vec<(&str, String)>, String>) -> DriverStatus {
    let mut status = DriverStatus {
        detected,
        healthy: found.is_ok(),
        update_time: Timestamp::now(),
        description: found.as_ref().map_or_else(Clone::clone, |_| "Healthy".into()),
        ..DriverStatus::default()
    };
    if let Ok(attributes) = found {
        status.attributes.insert(format!("driver.{name}"), "true".into());
        status.attributes.extend(
            attributes.into_iter().map(|(key, value)| (format!("driver.{name}.{key}"), value)),
        );
    }
    status
}
