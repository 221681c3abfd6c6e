//! Drover's command line: the whole `cluster` program but for the choice of its parts.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     drover_cli::run(drover_agent::Agent::builder())
//! }
//! ```
//!
//! The commands call the HTTP API through [`api`], which is the crate `drover-api`.

mod arguments;
mod commands;
mod help;
mod job_file;
mod lookup;
mod monitor;
mod profile;
mod program;
mod records;
mod show;
mod streams;
mod target;

pub use drover_api as api;
pub use program::run;

// The crates whose types appear in this one's signatures.
pub use drover_agent;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
