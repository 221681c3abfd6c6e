//! The Drover client: a node that runs the allocations placed on it.
//!
//! ```no_run
//! use drover_alloc_runner::RawExec;
//! use drover_client::{Client, ClientConfig};
//! use drover_rpc::{Dialer, Peer, ServerList};
//!
//! # async fn start() -> Result<(), drover_client::ClientError> {
//! let servers = ServerList::new(Dialer::new(), "global", vec!["127.0.0.1:4647".into()]);
//! let builder = Client::builder().driver("raw_exec", RawExec::configured);
//! let client = builder.start(ClientConfig::new("data"), Peer::new(servers)).await?;
//! # Ok(()) }
//! ```

mod client;
mod collector;
mod config;
mod consul;
mod discovery;
mod endpoints;
mod error;
mod fence;
mod fingerprint;
mod identity;
mod machine;
mod meta;
mod metrics;
mod migration;
mod outbox;
mod runners;
mod secret_file;
mod session;
mod sources;
mod state_file;
mod vault;
mod workload_identity;

pub use client::{Client, ClientBuilder};
pub use config::{ClientConfig, NetworkChoice};
pub use error::ClientError;
