//! Tests of the crate through its public interface.

mod commands;
mod fuzz;
mod handover;
mod lineage;
#[cfg(feature = "raft")]
mod raft;
mod tables;
