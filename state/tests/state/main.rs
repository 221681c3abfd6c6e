//! Tests of the crate through its public interface.

mod commands;
mod fuzz;
#[cfg(feature = "raft")]
mod raft;
mod tables;
