//! A workload orchestrator inside your program, and all of Drover's libraries as one dependency.
//!
//! ```standalone_crate
//! const JOB: &str = r#"
//! job "sum" {
//!   type = "batch"
//!   task "expr" {
//!     driver = "raw_exec"
//!     config {
//!       command = "expr"
//!       args    = ["40", "+", "2"]
//!     }
//!   }
//! }"#;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // Each process's supervisor is this program again, which must not get any further than this.
//!     drover::supervisor::run_if_requested();
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let cluster = drover::Cluster::builder().raw_exec().start().await?;
//!         let job = cluster.submit(JOB).await?;
//!         let alloc = cluster.wait(&job).await?.allocations[0].id.to_string();
//!         assert_eq!(cluster.log(&alloc, "expr", "stdout").bytes().await?, "42\n");
//!         Ok(cluster.shutdown().await?)
//!     })
//! }
//! ```
//!
//! Start at [`Cluster::builder`], which takes your drivers, rules and controllers. A [`Cluster`] has
//! all the methods of a [`Client`], so code that takes a `&Client` works on a remote cluster too.

mod builder;
mod cluster;
mod error;
mod host;
mod known_drivers;

pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use error::ClusterError;

pub use async_trait::async_trait;
pub use drover_alloc_runner::{FnTask, TaskError, supervisor};
pub use drover_api::{Client, Error, JobState, Submitted};
#[cfg(feature = "vault")]
pub use drover_vault as vault;
pub use {
    drover_agent as agent, drover_alloc_runner as alloc_runner, drover_api as api,
    drover_client as client, drover_consul_sync as consul_sync, drover_control as control,
    drover_jobspec as jobspec, drover_model as model, drover_rpc as rpc,
    drover_scheduler as scheduler, drover_server as server, drover_state as state, serde,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
