//! Decides where allocations run, and says why.
//!
//! ```
//! use drover_model::{Timestamp, testing};
//! use drover_scheduler::{MemoryState, Scheduler};
//!
//! let (mut state, mut scheduler) = (MemoryState::new(), Scheduler::new());
//! state.put_node(testing::node(1));
//! let eval = state.register(testing::service_job("web").count(3).build());
//! let outcome = state.run(&mut scheduler, eval, Timestamp::now(), &mut rand::rng());
//! assert!(outcome.failures.is_empty());
//! assert_eq!(state.live_allocs().count(), 3);
//! ```
//!
//! A [`Snapshot`] and an evaluation go in and a plan comes out. Time and randomness are
//! arguments, so the same seed gives the same plan. Policy is a set of [`Filter`]s, [`Scorer`]s,
//! [`SetRule`]s and [`Assigner`]s; the built-in ones use the same traits as yours.
//! The jobs and nodes above come from `drover-model`'s feature `testing`.

mod blocked;
mod builder;
mod index;
mod memory;
mod place;
mod policy;
mod rank;
mod reconcile;
mod rules;
mod scheduler;
mod snapshot;

pub use builder::SchedulerBuilder;
pub use index::Resident;
pub use memory::MemoryState;
pub use policy::{
    Ask, Assigner, Assignment, Candidate, Filter, Key, Quota, Rejection, Scope, Scorer, SetRule,
    Tally,
};
pub use reconcile::GroupChanges;
pub use rules::ConstraintLint;
pub use scheduler::{Forecast, Scheduler};
pub use snapshot::Snapshot;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
