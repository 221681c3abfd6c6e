//! Runs allocations on one machine, as tasks that outlive their agent and that its next start adopts.
//!
//! ```standalone_crate
//! use drover_alloc_runner::{RawExec, Runtime, supervisor};
//! use drover_model::{AllocId, ClientStatus, testing};
//!
//! fn main() -> std::io::Result<()> {
//!     supervisor::run_if_requested();
//!     let data = tempfile::tempdir()?;
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let runtime = Runtime::builder(testing::node(1), data.path().join("allocs"))
//!             .driver("raw_exec", RawExec::new(data.path().join("runs")))
//!             .build()?;
//!         let alloc = testing::batch_job("sum").script("expr 40 + 2").alloc(AllocId::from_u128(1));
//!         assert_eq!(runtime.run(alloc).wait().await.status, ClientStatus::Complete);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Start at [`Runtime`], which gives an [`AllocRunner`] for each allocation. Add a way to run tasks
//! with a [`Driver`], a step around them with an [`AllocHook`] or a [`TaskHook`], and a place for
//! the runners' records with a [`RunnerStore`]. [`Abilities`] refuses a job that asks for what no
//! node can do. An [`FnDriver`] runs an async function as a task. The node and the job above are
//! from `drover-model`'s feature `testing`. A [`DeviceProvider`] gives the node devices, such as GPUs.

mod abilities;
mod account;
#[cfg(feature = "artifacts")]
mod artifacts;
mod blocking;
mod clock;
mod context;
mod deadline;
mod devices;
mod dirs;
mod driver;
mod env;
mod files;
mod health;
mod hooks;
#[cfg(any(feature = "artifacts", feature = "docker"))]
mod http;
mod network;
mod panics;
mod restart;
mod runner;
mod runtime;
mod signal;
mod store;
pub mod supervisor;
mod task_context;
#[cfg(feature = "templates")]
pub mod templates;

pub use abilities::Abilities;
pub use account::Account;
#[cfg(feature = "artifacts")]
pub use artifacts::{ArtifactLimits, ArtifactSandbox, Artifacts};
pub use context::{AllocContext, ControlError, Origin};
pub use deadline::{Deadline, Stopwatch, Uptime};
pub use devices::{
    DeclarationError, DeclaredDevices, DeclaredGroup, DeviceAccess, DeviceFile, DeviceMount,
    DeviceProvider, DeviceReservation, Inventory, NodeDevices, ProviderError,
};
pub use dirs::{AllocDirs, TaskDirs, unmount_secrets};
#[cfg(feature = "docker")]
pub use driver::Docker;
#[cfg(feature = "conformance")]
pub use driver::conformance;
pub use driver::{
    Driver, DriverError, DriverSetup, Exec, ExecInput, ExecOutput, ExecSession, Exit, FnDriver,
    FnTask, MemoryDriver, RawExec, RunId, Settings, TaskError, TaskHandle, TaskSpec, Usage,
};
pub use drover_model::job::Feature;
pub use env::Environment;
pub use files::{
    AllocFiles, FileError, FileInfo, LogChunk, LogReader, LogStart, Ownership, Place, Stream,
};
pub use hooks::workloads;
pub use hooks::{AllocHook, BackgroundTask, HookError, TaskHook, TaskRestart, WriteRetry};
pub use network::{NetworkSettings, Networks, OwnNetwork};
pub use runner::AllocRunner;
pub use runtime::{Restored, Runtime, RuntimeBuilder};
pub use signal::{Signal, UnknownSignal};
pub use store::{FileStore, MemoryStore, RunnerStore, StoreError};
pub use task_context::TaskContext;

// The crates whose types appear in this one's signatures.
pub use {async_trait::async_trait, drover_model, serde_json, tokio};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
