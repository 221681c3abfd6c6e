//! The scheduler, through its public interface.

mod claims;
mod engine;
mod engine_invariants;
mod finished_work;
mod fuzz;
mod invariants;
mod lifecycle;
mod lost_nodes;
mod misuse;
mod placement;
mod shrinking;
mod world;
