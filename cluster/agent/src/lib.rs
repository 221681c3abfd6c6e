//! The Drover agent: Nomad's configuration and HTTP API around a server, a client or both.
//!
//! ```no_run
//! use drover_agent::{Agent, ConfigLoader};
//! use drover_alloc_runner::RawExec;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let config = ConfigLoader::new().path("/etc/drover.d").load()?;
//! let agent = Agent::builder().driver("raw_exec", RawExec::configured, RawExec::validate).start(config).await?;
//! println!("listening on {}", agent.url());
//! agent.shutdown().await;
//! # Ok(()) }
//! ```

mod agent;
mod config;
mod data_dir;
mod filter;
#[cfg(test)]
mod fuzz;
mod hcl1;
mod http;
mod policy;
mod presence;
mod sockets;
mod task_api;

pub use agent::{Agent, AgentBuilder, AgentError};
pub use config::{AgentConfig, ConfigError, ConfigLoader, Listen, Telemetry, UiSettings};
pub use http::{RouteInfo, routes};
pub use presence::Presence;
