//! Tests of the crate through its public interface.

mod alone;
mod autopilot;
mod deadlines;
mod dependencies;
mod leases;
mod lives;
mod local;
mod node;
mod periodic;
mod races;
mod simulation;
