//! The Drover server: admission, authorisation, and the leader's controllers at work. It speaks no HTTP.
//!
//! ```
//! use drover_rpc::calls::{GetJob, RegisterJob};
//! use drover_server::{Server, ServerConfig};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let rpc = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! let gossip = tokio::net::UdpSocket::bind("127.0.0.1:0").await?;
//! let server = Server::builder().start(ServerConfig::default(), rpc, gossip).await?;
//!
//! let job = drover_model::Job::from_json(&serde_json::json!({
//!     "ID": "web",
//!     "TaskGroups": [{ "Name": "web", "Tasks": [{ "Name": "main", "Driver": "exec" }] }],
//! }))?.job;
//! server.peer().call(RegisterJob::new(job.clone().into())).await?;
//! assert!(server.peer().call(GetJob::new(job.key())).await?.is_some());
//! server.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! Start at [`Server::builder`], which takes a scheduler and any [`Admission`] steps. All that a
//! server does is asked of it through [`Server::peer`], with the calls of `drover-rpc`.

mod admission;
mod archive;
mod cluster;
mod config;
mod consul;
mod endpoints;
mod error;
mod events;
mod keyring;
mod leader;
mod log;
mod metrics;
mod parts;
mod pipeline;
mod server;
mod service_name;
mod supply;
mod upkeep;
#[cfg_attr(not(feature = "vault"), path = "vault/absent.rs")]
mod vault;

pub use admission::Admission;
pub use archive::{ArchiveError, SnapshotInfo, inspect_snapshot};
pub use cluster::Feature;
pub use cluster::{founders_addresses, migrate_backend, recover_alone, recover_alone_with};
pub use config::{AclConfig, RateLimit, ServerConfig};
pub use consul::ConsulConfig;
pub use drover_control::{Retention, ScheduleLint};
pub use drover_state::raft::{Bytes, LogBackend, LogStore, WriteSnapshot};
pub use error::ServerError;
pub use server::{Server, ServerBuilder};
#[cfg(feature = "vault")]
pub use vault::VaultConfig;

// The crates whose types appear in this one's signatures.
#[cfg(feature = "vault")]
pub use drover_vault;
pub use {
    drover_consul_sync, drover_control, drover_model, drover_rpc, drover_scheduler, drover_state,
    tokio,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
