//! Choosing a leader's controllers and their settings.

use std::fmt;
use std::sync::mpsc;

use drover_scheduler::Scheduler;
use drover_state::{Store, Writer};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{
    Agenda, AnyAgenda, Autopilot, AutopilotConfig, Collector, Controller, Deployments, Drains,
    HeartbeatConfig, Heartbeats, Leader, LeaderClock, LocalLeader, Locks, Periodic, Planner,
    Retention, Timekeeper,
};
use crate::Now;

/// Picks the parts of a [`Leader`] or a [`LocalLeader`].
#[derive(Default)]
#[must_use]
pub struct LeaderBuilder {
    scheduler: Option<Scheduler>,
    heartbeats: HeartbeatConfig,
    retention: Retention,
    autopilot: AutopilotConfig,
    seed: Option<u64>,
    own: Vec<Box<dyn AnyAgenda>>,
}

impl LeaderBuilder {
    /// Plans with `scheduler`, which may have rules of your own. The default has the built-in rules.
    pub fn scheduler(self, scheduler: Scheduler) -> Self {
        Self { scheduler: Some(scheduler), ..self }
    }

    /// Runs `controller` after the built-in ones.
    pub fn controller(mut self, controller: impl Controller) -> Self {
        self.own.push(Box::new(Agenda::new(controller)));
        self
    }

    /// Sets how often nodes must be heard from.
    pub fn heartbeats(self, heartbeats: HeartbeatConfig) -> Self {
        Self { heartbeats, ..self }
    }

    /// Sets how long jobs, allocations and the like are kept after they have ended.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention, ..self }
    }

    /// Sets when other servers get a vote, and when they are removed.
    pub fn autopilot(self, autopilot: AutopilotConfig) -> Self {
        Self { autopilot, ..self }
    }

    /// Derives new ids from `seed` and the term, so that a test can be replayed. By default they
    /// are random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Makes the leader of a `term` that begins `now`. Your log must apply its writes to `store`.
    pub fn build(self, store: &Store, term: u64, now: Now) -> Leader {
        let seed = self.rng(term).random();
        self.assemble(store, term, now, seed)
    }

    /// Makes a leader that applies its writes to `writer`, which may hold an earlier leader's state.
    pub fn build_local(self, writer: Writer, now: Now) -> LocalLeader {
        // Stored deadlines rely on each leader having a term of its own, and every write raises the index.
        let term = writer.store().snapshot().index().0.saturating_add(1);
        let mut rng = self.rng(term);
        let leader = self.assemble(writer.store(), term, now, rng.random());
        LocalLeader { leader, writer, rng }
    }

    fn rng(&self, term: u64) -> StdRng {
        let Some(seed) = self.seed else { return StdRng::from_seed(rand::random()) };
        // Without the term, a second leader with this seed would repeat the first one's ids.
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        bytes[8..16].copy_from_slice(&term.to_le_bytes());
        StdRng::from_seed(bytes)
    }

    fn assemble(self, store: &Store, term: u64, now: Now, planner_seed: [u8; 32]) -> Leader {
        let Self { scheduler, heartbeats, retention, autopilot, seed: _, own } = self;
        let mut others: Vec<Box<dyn AnyAgenda>> = vec![
            Box::new(Agenda::new(Timekeeper::default())),
            Box::new(Agenda::new(Planner::new(scheduler.unwrap_or_default(), planner_seed, ()))),
            Box::new(Agenda::new(Deployments::new("global".into()))),
        ];
        others.extend(common_controllers(retention, true));
        others.extend(own);
        let (feed, updates) = mpsc::channel();
        store.follow(move |update| feed.send(update.clone()).is_ok());
        Leader {
            heartbeats: Agenda::new(Heartbeats::new(heartbeats)),
            locks: Agenda::new(Locks::default()),
            autopilot: Agenda::new(Autopilot::new(autopilot)),
            others,
            term,
            clock: LeaderClock::new(term, now, heartbeats.pulse()),
            pulse_interval: heartbeats.pulse().as_duration(),
            next_pulse: now.instant,
            updates,
        }
    }
}

/// The controllers that take no input but the state and the time, for a server and a [`Leader`] alike.
///
/// The arguments are those of [`Collector::new`].
pub fn common_controllers(
    retention: Retention,
    owns_global_tokens: bool,
) -> Vec<Box<dyn AnyAgenda>> {
    vec![
        Box::new(Agenda::new(Drains::default())),
        Box::new(Agenda::new(Periodic::default())),
        Box::new(Agenda::new(Collector::new(retention, owns_global_tokens))),
    ]
}

impl fmt::Debug for LeaderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderBuilder")
            .field("heartbeats", &self.heartbeats)
            .field("retention", &self.retention)
            .field("autopilot", &self.autopilot)
            .finish_non_exhaustive()
    }
}
