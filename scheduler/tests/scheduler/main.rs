//! The scheduler, through its public interface.

mod fuzz;
mod invariants;
mod lifecycle;
mod placement;
mod world;
