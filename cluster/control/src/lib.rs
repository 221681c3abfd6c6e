//! What Drover's leader and nodes decide, as state machines that do no I/O and read no clock.
//!
//! ```
//! # #[cfg(feature = "leader")] {
//! use drover_control::{Leader, Now};
//! use drover_model::{Secret, testing};
//! use drover_state::Writer;
//! use drover_state::command::{RegisterJob, RegisterNode};
//!
//! let now = Now::read();
//! let mut leader = Leader::builder().build_local(Writer::new(), now);
//! leader.write(RegisterNode::new(testing::node(1), Secret::new("secret")), now).unwrap();
//! leader.write(RegisterJob::new(testing::service_job("web").count(3).build()), now).unwrap();
//!
//! let wake = leader.run(now); // Run it again then, or after the next write.
//! assert_eq!(leader.state().allocs().count(), 3);
//! # }
//! ```
//!
//! Each of the leader's duties is a `Controller`. A `Leader` runs them all and proposes their writes
//! to your log, a `LocalLeader` applies those itself, and an `Agenda` runs a single controller. A
//! node's decisions are in [`node`].

mod clock;
#[cfg(feature = "leader")]
mod leader;
pub mod node;

pub use clock::Now;
#[cfg(feature = "leader")]
pub use leader::*;

// The crates whose types appear in this one's signatures.
pub use {drover_model, rand};
#[cfg(feature = "leader")]
pub use {drover_scheduler, drover_state};

#[cfg(all(doctest, feature = "leader"))]
#[doc = include_str!("../README.md")]
struct Readme;
