//! Tests of the crate through its public interface.

#[cfg(feature = "raft")]
mod raft;
