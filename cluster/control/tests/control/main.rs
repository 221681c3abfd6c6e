//! Tests of the crate through its public interface.

mod alone;
mod autopilot;
mod deadlines;
mod leader;
mod leases;
mod lives;
mod node;
mod periodic;
mod races;
mod simulation;
