//! The scheduler of Nomad's jobs: it reconciles a job with its allocations, and has the core place them.

mod advice;
mod blocked;
mod builder;
mod context;
mod draft;
mod index;
mod memory;
mod place;
mod policy;
mod pool;
mod reconcile;
mod rules;
mod salted;
mod scheduler;
mod snapshot;

pub use builder::SchedulerBuilder;
pub use drover_model::Snapshot;
pub use index::Resident;
pub use memory::MemoryState;
pub use policy::{Ask, Assigner, Assignment, Candidate, Census, Filter, Scorer, SetRule};
pub use reconcile::GroupChanges;
pub use rules::ConstraintLint;
pub use scheduler::{Forecast, Scheduler};

type Rankings = crate::core::Rankings<drover_model::PlacementFailure>;
