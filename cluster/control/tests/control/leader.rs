//! The controllers of one term, put together as a server does.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use drover_control::{
    Agenda, AnyAgenda, Autopilot, AutopilotConfig, Collector, Deployments, Drains, HeartbeatConfig,
    Heartbeats, LeaderClock, Locks, Now, Outcome, Periodic, Planner, Proposal, ProposalId,
    Retention, Time, Timekeeper,
};
use drover_model::Period;
use drover_scheduler::Scheduler;
use drover_state::{Store, Update};
use rand::{Rng, RngExt};

const AUTOPILOT: AutopilotConfig = AutopilotConfig {
    stabilization_time: Period::from_secs(5),
    cleanup_dead_servers: true,
    min_voters: 3,
};

/// Which agenda has made a proposal, and under what ticket.
pub(crate) type Origin = (usize, ProposalId);

pub(crate) struct Leader {
    pub(crate) heartbeats: Agenda<Heartbeats>,
    pub(crate) locks: Agenda<Locks>,
    pub(crate) autopilot: Agenda<Autopilot>,
    others: Vec<Box<dyn AnyAgenda>>,
    clock: LeaderClock,
    interval: Duration,
    next_pulse: Instant,
    updates: mpsc::Receiver<Update>,
}

impl Leader {
    pub(crate) fn new(
        (term, now): (u64, Now),
        store: &Store,
        (heartbeats, retention): (HeartbeatConfig, Retention),
        rng: &mut impl Rng,
    ) -> Self {
        let (feed, updates) = mpsc::channel();
        store.follow(move |update| feed.send(update.clone()).is_ok());
        Self {
            heartbeats: Agenda::new(Heartbeats::new(heartbeats)),
            locks: Agenda::new(Locks::default()),
            autopilot: Agenda::new(Autopilot::new(AUTOPILOT)),
            others: vec![
                Box::new(Agenda::new(Timekeeper::default())),
                Box::new(Agenda::new(Planner::new(Scheduler::new(), rng.random(), ()))),
                Box::new(Agenda::new(Deployments::new("global".into()))),
                Box::new(Agenda::new(Drains::default())),
                Box::new(Agenda::new(Periodic::default())),
                Box::new(Agenda::new(Collector::new(retention, true))),
            ],
            clock: LeaderClock::new(term, now, heartbeats.pulse()),
            interval: heartbeats.pulse().as_duration(),
            next_pulse: now.instant,
            updates,
        }
    }

    fn agendas(&mut self) -> impl Iterator<Item = &mut dyn AnyAgenda> {
        let named: [&mut dyn AnyAgenda; 3] =
            [&mut self.heartbeats, &mut self.locks, &mut self.autopilot];
        named.into_iter().chain(self.others.iter_mut().map(|agenda| &mut **agenda as _))
    }

    pub(crate) fn time(&self, now: Now) -> Time {
        self.clock.read(now)
    }

    /// What is to be done, and when to be called again.
    pub(crate) fn poll(&mut self, now: Now) -> (Vec<(Origin, Proposal)>, Instant) {
        if self.next_pulse <= now.instant {
            self.clock.pulse(now);
            self.next_pulse = now.instant + self.interval;
        }
        while let Ok(update) = self.updates.try_recv() {
            self.agendas().for_each(|agenda| agenda.observe(&update));
        }
        let time = self.time(now);
        let (mut all, mut wake) = (Vec::new(), self.next_pulse);
        for (position, agenda) in self.agendas().enumerate() {
            let mut proposals = Vec::new();
            if let Some(wait) = agenda.poll(time, &mut proposals) {
                wake = wake.min(now.instant + wait.as_duration());
            }
            all.extend(
                proposals
                    .into_iter()
                    .map(|(proposal_id, proposal)| ((position, proposal_id), proposal)),
            );
        }
        (all, wake)
    }

    pub(crate) fn settle(&mut self, (position, proposal_id): Origin, outcome: Outcome) {
        self.agendas().nth(position).unwrap().settle(proposal_id, outcome);
    }
}
