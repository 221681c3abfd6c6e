//! The agent within this process. Most of its HTTP API is tested through the `cluster` program.

mod configuration;
mod devices;
mod harness;
mod limits;
mod requests;
#[cfg(not(feature = "vault"))]
mod without_vault;
