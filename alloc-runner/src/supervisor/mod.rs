//! The small process that stands beside each task, so that tasks outlive their agent.
//!
//! A supervisor holds its task's output, rotates the logs, passes signals on, ends what the task
//! leaves behind and records its exit. Drivers use it through [`Supervisor`]. All are forked from
//! one small process, which ends what a killed supervisor leaves.
//!
//! # A run's folder, version 1
//!
//! Each run has a folder with a `record` and a `socket`. The agent writes the record's first line,
//! locks it and hands the lock to the supervisor, so the lock is held exactly as long as one lives.
//! The supervisor appends a line at each step. On the socket it sends one byte once the task has
//! started and hangs up once the record is complete; each byte sent to it is a signal for the task.
//!
//! A file `deadline` holds the time at which it kills the task. It reads that again when the time
//! has come, and when it is sent the signal 0.

mod confinement;
mod exec_session;
mod fork_server;
mod handle;
mod launch;
mod open_files;
mod record;
mod rotation;
mod sandbox;
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "no_seccomp.rs")]
mod seccomp;
mod serve;
mod sysfs;
mod tree;

use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering};

pub use handle::{Supervised, Supervisor, SupervisorError};
pub use launch::{Launch, LogFiles, Mount, Sandbox};
pub use open_files::raise_open_files_limit;
pub(crate) use record::BOOT_ID;
pub use record::Ending;
pub use rotation::RotatingLog;
pub(crate) use sysfs::CGROUP_ROOT;

const PROGRAM_NAME: &str = "drover-supervisor";
const VERSION: &str = "1";

/// Whether this binary turns into a supervisor on request. One that does not would start a second
/// agent for each task.
static EMBEDDED: AtomicBool = AtomicBool::new(false);

/// Supervises tasks and exits if this process was started for that; otherwise returns at once.
///
/// Call it first in `main`, before any thread or runtime exists.
pub fn run_if_requested() {
    #[cfg(feature = "artifacts")]
    crate::artifacts::worker::run_if_requested();
    #[cfg(feature = "docker")]
    crate::driver::watchdog::run_if_requested();
    let mut arguments = std::env::args_os();
    if arguments.next().as_deref() == Some(OsStr::new(PROGRAM_NAME)) {
        std::process::exit(fork_server::main(&arguments.next().unwrap_or_default()));
    }
    EMBEDDED.store(true, Ordering::Relaxed);
}
