//! Tests of the crate through its public interface.

mod anti_affinity;
mod commands;
mod counts;
mod devices;
mod fuzz;
mod handover;
mod lineage;
mod quotas;
#[cfg(feature = "raft")]
mod raft;
mod tables;
