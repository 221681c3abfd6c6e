//! Runs a controller: steps each key when a change affects it or its timer fires.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{Change, Period};
use drover_state::{State, Update};

use super::timers::Timers;
use super::{Context, Controller, Outcome, Proposal, Step, Time};

/// Identifies a proposal within its agenda until the outcome is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProposalId(u64);

/// A controller with its keys that are due, its timers and its proposals in flight.
///
/// It is driven through [`AnyAgenda`], by a server's thread, a simulation or a test.
pub struct Agenda<C: Controller> {
    controller: C,
    state: Arc<State>,
    due: BTreeSet<C::Key>,
    timers: Timers<C::Key, Period>,
    busy: BTreeSet<C::Key>,
    in_flight: BTreeMap<ProposalId, C::Key>,
    outcomes: Vec<(C::Key, Outcome)>,
    issued: u64,
}

impl<C: Controller> std::fmt::Debug for Agenda<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Agenda")
            .field("due", &self.due)
            .field("busy", &self.busy)
            .finish_non_exhaustive()
    }
}

/// An [`Agenda`] with its controller's type erased.
pub trait AnyAgenda: Send {
    /// Processes the next update from [`Store::follow`](drover_state::Store::follow).
    fn observe(&mut self, update: &Update);

    /// Records a proposal's outcome. Call it after observing the update that the proposal caused.
    fn settle(&mut self, proposal_id: ProposalId, outcome: Outcome);

    /// Takes all steps that are due, and adds their proposals to `proposals`, to be made in order.
    ///
    /// Returns how soon to call it again if nothing comes in before.
    fn poll(&mut self, time: Time, proposals: &mut Vec<(ProposalId, Proposal)>) -> Option<Period>;
}

impl AnyAgenda for Box<dyn AnyAgenda> {
    fn observe(&mut self, update: &Update) {
        (**self).observe(update);
    }

    fn settle(&mut self, proposal_id: ProposalId, outcome: Outcome) {
        (**self).settle(proposal_id, outcome);
    }

    fn poll(&mut self, time: Time, proposals: &mut Vec<(ProposalId, Proposal)>) -> Option<Period> {
        (**self).poll(time, proposals)
    }
}

impl<C: Controller> Agenda<C> {
    /// Creates an agenda for `controller`, starting from an empty state.
    pub fn new(controller: C) -> Self {
        Self {
            controller,
            state: Arc::default(),
            due: BTreeSet::new(),
            timers: Timers::default(),
            busy: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            outcomes: Vec::new(),
            issued: 0,
        }
    }

    /// Returns the controller, for inputs other than state changes, and the state it has observed.
    pub fn controller(&mut self) -> (&mut C, &State) {
        (&mut self.controller, &self.state)
    }

    /// Makes `key` due in the next poll.
    pub fn wake(&mut self, key: C::Key) {
        self.due.insert(key);
    }

    fn take(&mut self, key: C::Key, step: Step, time: Time, out: &mut Vec<(ProposalId, Proposal)>) {
        let wait = match step {
            Step::Wait(wait) => Some(time.elapsed + wait),
            Step::Idle | Step::Propose(_) => None,
        };
        self.timers.set(&key, wait);
        if let Step::Propose(proposal) = step {
            self.issued += 1;
            self.busy.insert(key.clone());
            self.in_flight.insert(ProposalId(self.issued), key);
            out.push((ProposalId(self.issued), proposal));
        }
    }
}

impl<C: Controller> AnyAgenda for Agenda<C> {
    fn observe(&mut self, update: &Update) {
        for change in update.changes.iter() {
            // A wait that was worked out from a date may be wrong now.
            if matches!(change, Change::Clock | Change::Reset) {
                self.due.extend(self.timers.take_all());
            }
            self.controller.observe(&update.state, change, &mut self.due);
        }
        self.state = Arc::clone(&update.state);
    }

    fn settle(&mut self, proposal_id: ProposalId, outcome: Outcome) {
        self.outcomes.extend(self.in_flight.remove(&proposal_id).map(|key| (key, outcome)));
    }

    fn poll(&mut self, time: Time, proposals: &mut Vec<(ProposalId, Proposal)>) -> Option<Period> {
        if C::WAITS_FOR_CLOCK && !self.state.is_in_step(time.leader_time(), time.wall) {
            // The change that ends this comes at once, unless the clock is set back first.
            return Some(super::controller::RETRY);
        }
        let state = Arc::clone(&self.state);
        let context = Context { state: &state, time };
        for (key, outcome) in std::mem::take(&mut self.outcomes) {
            if let Err(error) = &outcome {
                tracing::debug!("a step for {key:?} has failed: {error}");
            }
            self.busy.remove(&key);
            let step = self.controller.settle(&key, &outcome, context);
            self.take(key, step, time, proposals);
        }
        self.due.extend(std::iter::from_fn(|| self.timers.take_due(time.elapsed)));
        let free: Vec<C::Key> = self.due.extract_if(.., |key| !self.busy.contains(key)).collect();
        for key in free {
            let step = self.controller.step(&key, context);
            self.take(key, step, time, proposals);
        }
        self.timers.first().map(|first| first.saturating_sub(time.elapsed))
    }
}
