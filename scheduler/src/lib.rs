//! Decides where work runs, and says why. It does no I/O and reads no clock.
//!
//! ```
//! use drover_scheduler::{Engine, Request, Resource};
//!
//! const CPU: Resource = Resource::new("cpu");
//! struct Host { arch: &'static str }
//! struct Build { arch: &'static str }
//!
//! let mut farm = Engine::<Host, Build>::builder()
//!     .filter("arch", |host, build| host.arch == build.arch)
//!     .build();
//! farm.add_node("m1", Host { arch: "x86" }, [CPU.of(16)])?;
//! farm.submit("nightly", Build { arch: "x86" }, Request::new([CPU.of(4)]).count(3))?;
//! assert_eq!(farm.schedule(std::time::SystemTime::now()).commit().len(), 3);
//! # Ok::<(), drover_scheduler::EngineError>(())
//! ```
//!
//! [`Engine`] schedules your own types of machine and work, and keeps its own queue. The module
//! [`engine`] has all that goes with it.
//!
//! With the default feature `jobs`, `Scheduler` plans Nomad's jobs by the same algorithm: a snapshot
//! and an evaluation go in, and a plan comes out.

// Only jobs use some of it, such as placing on one given node.
#[cfg_attr(not(feature = "jobs"), allow(dead_code, unreachable_pub, unused_imports))]
mod core;
pub mod engine;
#[cfg(feature = "jobs")]
mod jobs;

#[cfg(feature = "jobs")]
pub use self::core::packing::Packing;
#[cfg(feature = "jobs")]
pub use self::core::{Key, Quota, Scope, Tally};
pub use self::core::{Rejection, RuleError};
pub use self::engine::{Engine, EngineError, Request, Resource};
#[cfg(feature = "jobs")]
pub use self::jobs::*;

// The crates whose types appear in this one's signatures.
#[cfg(feature = "jobs")]
pub use {drover_model, rand};

#[cfg(all(doctest, feature = "jobs"))]
#[doc = include_str!("../README.md")]
struct Readme;
