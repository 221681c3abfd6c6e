//! Drover's tables, the commands that change them, and the Raft log behind them.
//!
//! ```
//! use drover_model::{RequestId, Timestamp, testing::service_job};
//! use drover_state::{Request, Writer, command::RegisterJob};
//!
//! let mut writer = Writer::new();
//! let job = service_job("web").build();
//! let request = Request::new(RequestId::random(&mut rand::rng()), Timestamp::now(), RegisterJob::new(job.clone()));
//! let applied = writer.apply(request)?;
//!
//! let state = writer.store().snapshot();
//! assert_eq!(state.job(&job.key()).unwrap().current.spec.index, applied.index);
//! assert_eq!(state.eval(applied.evals[0]).unwrap().create_index, applied.index);
//! # Ok::<(), drover_state::ApplyError>(())
//! ```
//!
//! A [`Writer`] applies [`command`]s. Its [`Store`] hands out immutable [`State`]s, wakes those who
//! wait on a [`Topic`], and feeds followers every change. To make writes durable and replicated,
//! give the writer to a `raft::Replica` and propose `Request::to_entry` there.

mod check;
pub mod command;
mod dependencies;
mod digest;
#[cfg(feature = "raft")]
pub mod raft;
#[cfg(feature = "raft")]
mod replicated;
mod snapshot;
mod store;
mod tables;
mod topic;
mod txn;
mod wakeups;

pub use check::Inconsistency;
pub use command::{Applied, ApplyError, Command, Request};
pub use digest::Digest;
pub use drover_model::Rules;
pub use snapshot::FormatError;
pub use store::{Store, Update, Writer};
pub use tables::{Sizes, State, Stored};
pub use topic::Topic;

// The crates whose types appear in this one's signatures.
pub use drover_model;
#[cfg(feature = "raft")]
pub use {bytes, tokio};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
