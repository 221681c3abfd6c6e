//! The Drover agent: Nomad's configuration and HTTP API around a server, a client or both.
//!
//! ```
//! use drover_agent::{Agent, ConfigLoader};
//! use drover_rpc::calls::ListRegions;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let only_a_server = "client { enabled = false } ports { http = 0, rpc = 0, serf = 0 }";
//! let config = ConfigLoader::dev().text("example", only_a_server).load()?;
//! let agent = Agent::builder().start(config).await?;
//!
//! println!("the API and the web page are at {}", agent.url());
//! assert_eq!(agent.peer().call(ListRegions::new()).await?, ["global"]);
//! agent.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! A [`ConfigLoader`] reads the settings, and an [`AgentBuilder`] takes the drivers, the hooks and
//! the server's parts. The README shows an agent that runs tasks.

mod agent;
mod builder;
mod certificates;
mod checks;
mod config;
mod data_dir;
mod error;
mod filter;
#[cfg(test)]
mod fuzz;
mod hcl1;
mod http;
mod joining;
mod policy;
mod presence;
mod private_socket;
mod sockets;
mod task_api;

pub use agent::Agent;
pub use builder::AgentBuilder;
pub use config::{
    AgentConfig, ConfigError, ConfigLoader, JOIN_SECRET_VARIABLE, Listen, Telemetry, UiSettings,
};
pub use drover_client::request_move;
pub use error::AgentError;
pub use http::{RouteInfo, routes};
pub use joining::{AUTHORITY_FILE, JOIN_SECRET_FILE};
pub use presence::Presence;
pub use sockets::with_port;

// The crates whose types appear in this one's signatures.
pub use {
    drover_alloc_runner, drover_client, drover_model, drover_rpc, drover_server,
    tracing::level_filters::LevelFilter,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
