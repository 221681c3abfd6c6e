//! A typed client of Drover's HTTP API, and the command line that stands on it.
//!
//! ```no_run
//! use drover_cli::api::{Client, Registration};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = Client::from_env();
//!     let spec = drover_jobspec::Parser::new().parse("web.hcl", std::fs::read("web.hcl")?)?;
//!     if let Some(id) = client.register(Registration::from(&spec)).await?.eval_id {
//!         for (group, failure) in client.wait_for_evaluation(id).await?.failures {
//!             println!("{group} waits: {}", failure.explanation);
//!         }
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Start at [`api::Client`]. The default feature `commands` adds `run`, which is the whole `cluster`
//! program but for the choice of its parts.

// Some of what the client reads is only for the commands to print.
#![cfg_attr(not(feature = "commands"), allow(dead_code))]

pub mod api;
#[cfg(feature = "commands")]
mod arguments;
#[cfg(feature = "commands")]
mod commands;
#[cfg(feature = "commands")]
mod help;
#[cfg(feature = "commands")]
mod job_file;
#[cfg(feature = "commands")]
mod lookup;
#[cfg(feature = "commands")]
mod monitor;
#[cfg(feature = "commands")]
mod profile;
#[cfg(feature = "commands")]
mod program;
#[cfg(feature = "commands")]
mod show;
#[cfg(feature = "commands")]
mod streams;
#[cfg(feature = "commands")]
mod target;

#[cfg(feature = "commands")]
pub use program::run;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
