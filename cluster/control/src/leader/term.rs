//! All the controllers of one term, run together on the caller's thread.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use drover_model::{NodeId, Period, VariableKey, VariableLock};
use drover_state::Update;
use drover_state::raft::ServerId;

use super::{
    Agenda, AnyAgenda, Autopilot, BeingMarkedDown, Heartbeats, KnownServer, LeaderBuilder,
    LeaderClock, Locks, Outcome, Proposal, ProposalId, Time,
};
use crate::Now;

/// Identifies a proposal of a [`Leader`] until its outcome is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    term: u64,
    agenda: usize,
    proposal: ProposalId,
}

/// The built-in controllers and your own, for one term of leadership.
///
/// It follows a store and proposes writes, which you carry out, for example through a Raft log.
/// Make a new one for each term. A [`LocalLeader`](crate::LocalLeader) needs no log, and applies
/// the writes itself.
pub struct Leader {
    pub(super) heartbeats: Agenda<Heartbeats>,
    pub(super) locks: Agenda<Locks>,
    pub(super) autopilot: Agenda<Autopilot>,
    pub(super) others: Vec<Box<dyn AnyAgenda>>,
    pub(super) term: u64,
    pub(super) clock: LeaderClock,
    pub(super) pulse_interval: Duration,
    pub(super) next_pulse: Instant,
    pub(super) updates: mpsc::Receiver<Update>,
}

impl Leader {
    /// Returns a builder with the built-in controllers and their default settings.
    pub fn builder() -> LeaderBuilder {
        LeaderBuilder::default()
    }

    /// The leader's time at `now`. [`Time::request`] stamps a command with it.
    pub fn time(&self, now: Now) -> Time {
        self.clock.read(now)
    }

    /// Takes in the store's changes, and returns what is to be done, in order, and when to poll again.
    ///
    /// Poll sooner whenever the store has changed or a proposal has been settled. A poll that is much
    /// too late counts as a stall, during which leases and deadlines stand still.
    #[must_use = "a controller waits until each of its proposals is settled"]
    pub fn poll(&mut self, now: Now) -> (Vec<(Ticket, Proposal)>, Instant) {
        if self.next_pulse <= now.instant {
            self.clock.pulse(now);
            self.next_pulse = now.instant + self.pulse_interval;
        }
        while let Ok(update) = self.updates.try_recv() {
            self.agendas().for_each(|agenda| agenda.observe(&update));
        }
        let time = self.time(now);
        let mut wake = self.next_pulse;
        let mut all = Vec::new();
        for (position, agenda) in self.agendas().enumerate() {
            let mut proposals = Vec::new();
            let wait = agenda.poll(time, &mut proposals);
            let due = wait.and_then(|wait| now.instant.checked_add(wait.as_duration()));
            wake = due.map_or(wake, |due| due.min(wake));
            let ticket = |proposal| Ticket { term: time.term, agenda: position, proposal };
            all.extend(proposals.into_iter().map(|(id, proposal)| (ticket(id), proposal)));
        }
        (all, wake)
    }

    /// Records a proposal's outcome, once the store shows it. A ticket of another term is ignored.
    pub fn settle(&mut self, ticket: Ticket, outcome: Outcome) {
        if ticket.term == self.term
            && let Some(agenda) = self.agendas().nth(ticket.agenda)
        {
            agenda.settle(ticket.proposal, outcome);
        }
    }

    /// Records a node's heartbeat, as [`Heartbeats::renew`] does, and returns how soon the next is due.
    pub fn renew_node(&mut self, node: NodeId, now: Now) -> Result<Period, BeingMarkedDown> {
        let time = self.time(now);
        self.heartbeats.controller().0.renew(node, time)
    }

    /// Restarts the TTL of the lock `held` on `key`. Returns false if it has already expired.
    pub fn renew_lock(&mut self, key: &VariableKey, held: &VariableLock, now: Now) -> bool {
        let time = self.time(now);
        self.locks.controller().0.renew(key, held, time)
    }

    /// Tells [`Autopilot`] of the other servers. Until then it proposes no change of membership.
    pub fn see_servers(&mut self, servers: BTreeMap<ServerId, KnownServer>, now: Now) {
        let time = self.time(now);
        self.autopilot.controller().0.see(servers, time);
        self.autopilot.wake(());
    }

    fn agendas(&mut self) -> impl Iterator<Item = &mut dyn AnyAgenda> {
        let named: [&mut dyn AnyAgenda; 3] =
            [&mut self.heartbeats, &mut self.locks, &mut self.autopilot];
        named.into_iter().chain(self.others.iter_mut().map(|agenda| &mut **agenda as _))
    }
}

impl fmt::Debug for Leader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leader").field("term", &self.term).finish_non_exhaustive()
    }
}
