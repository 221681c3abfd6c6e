//! What Drover's leader and nodes decide, as state machines that do no I/O and read no clock.
//!
//! ```
//! # #[cfg(feature = "leader")] {
//! use drover_control::{Agenda, AnyAgenda, HeartbeatConfig, Heartbeats, LeaderClock, Now};
//! use drover_model::{Period, RequestId, Secret, testing};
//! use drover_state::{Writer, command::RegisterNode};
//!
//! let (mut writer, mut now) = (Writer::new(), Now::read());
//! let second = Period::from_secs(1);
//! let mut clock = LeaderClock::new(1, now, second);
//! let register = RegisterNode::new(testing::node(1), Secret::new("secret"));
//! writer.apply(clock.read(now).request(RequestId::from_u128(1), register.into())).unwrap();
//!
//! let config =
//!     HeartbeatConfig { min_ttl: second, max_per_second: 50, grace: second, failover_ttl: second };
//! let mut agenda = Agenda::new(Heartbeats::new(config));
//! let (feed, updates) = std::sync::mpsc::channel();
//! writer.store().follow(move |update| feed.send(update.clone()).is_ok());
//! updates.try_iter().for_each(|update| agenda.observe(&update));
//!
//! // The node sends no heartbeat, so after two seconds it is to be marked down.
//! let mut proposals = Vec::new();
//! while let Some(wait) = agenda.poll(clock.read(now), &mut proposals) {
//!     now = Now { instant: now.instant + wait.as_duration(), wall: now.wall + wait };
//!     clock.pulse(now);
//! }
//! assert_eq!((proposals.len(), clock.read(now).elapsed), (1, Period::from_secs(2)));
//! # }
//! ```
//!
//! Each of the leader's duties is a `Controller`, and an `Agenda` runs one. A node's decisions are
//! in [`node`].

mod clock;
#[cfg(feature = "leader")]
mod leader;
pub mod node;

pub use clock::Now;
#[cfg(feature = "leader")]
pub use leader::*;

#[cfg(all(doctest, feature = "leader"))]
#[doc = include_str!("../README.md")]
struct Readme;
