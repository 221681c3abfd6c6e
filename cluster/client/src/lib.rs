//! The Drover client: a node that runs the allocations placed on it.
//!
//! ```
//! use drover_alloc_runner::MemoryDriver;
//! use drover_client::{Client, ClientConfig};
//! use drover_rpc::{Peer, Router};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let data = tempfile::tempdir()?;
//! // These answer nothing. A `drover_rpc::ServerList` reaches real ones.
//! let servers = Peer::new(Router::new());
//! let builder = Client::builder().driver("memory", |_setup| Ok(MemoryDriver::default()));
//! let client = builder.start(ClientConfig::new(data.path()), servers).await?;
//! assert!(client.node().drivers["memory"].healthy && !client.is_registered());
//! client.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! `drover-agent` adds configuration files and the HTTP API.

mod client;
mod collector;
mod config;
mod consul;
mod devices;
mod discovery;
mod endpoints;
mod error;
mod fingerprint;
mod guard;
mod identity;
mod loops;
mod machine;
mod membership;
mod meta;
mod metrics;
mod migration;
mod outbox;
mod retry;
mod runners;
mod secret_file;
mod session;
mod sources;
mod starts;
mod state_dir;
mod state_file;
#[cfg_attr(not(feature = "vault"), path = "vault/absent.rs")]
mod vault;
mod workload_identity;

pub use client::{Client, ClientBuilder};
pub use config::{AddressRange, ClientConfig, InvalidRange, NetworkChoice};
pub use error::ClientError;
pub use membership::request_move;

// The crates whose types appear in this one's signatures.
#[cfg(feature = "vault")]
pub use drover_vault;
pub use {drover_alloc_runner, drover_consul_sync, drover_model, drover_rpc};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
