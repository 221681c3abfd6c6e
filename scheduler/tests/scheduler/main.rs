//! The scheduler, through its public interface.

mod claims;
mod finished_work;
mod fuzz;
mod invariants;
mod lifecycle;
mod lost_nodes;
mod placement;
mod shrinking;
mod world;
