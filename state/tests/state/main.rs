//! Tests of the crate through its public interface.

mod commands;
#[cfg(feature = "raft")]
mod raft;
