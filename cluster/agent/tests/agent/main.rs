//! The agent within this process. Most of its HTTP API is tested through the `cluster` program.

mod configuration;
mod limits;
