//! The scheduler, through its public interface.

mod invariants;
mod lifecycle;
mod placement;
mod world;
