//! When a node registers, and when it sends a heartbeat.

use std::time::Instant;

use drover_model::Backoff;
use drover_model::Period;
use rand::{Rng, RngExt};

use super::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Register,
    Heartbeat,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Pausing { until: Instant },
    Calling { call: Call, sent: Instant },
}

#[derive(Debug)]
pub(super) struct Session {
    phase: Phase,
    must_register: bool,
    backoff: Backoff,
}

impl Session {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Pausing { until: now },
            must_register: true,
            backoff: Backoff::default(),
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        match self.phase {
            Phase::Pausing { until } => Some(until),
            Phase::Calling { .. } => None,
        }
    }

    pub(super) fn in_flight(&self) -> Option<(Call, Instant)> {
        match self.phase {
            Phase::Pausing { .. } => None,
            Phase::Calling { call, sent } => Some((call, sent)),
        }
    }

    /// Whether the call before the one in flight has failed.
    pub(super) fn has_failed(&self) -> bool {
        self.backoff.has_failed()
    }

    /// The call to make now, if one is due.
    pub(super) fn call(&mut self, now: Instant) -> Option<Call> {
        self.due().filter(|&due| due <= now)?;
        let must_register = std::mem::take(&mut self.must_register);
        let call = if must_register { Call::Register } else { Call::Heartbeat };
        self.phase = Phase::Calling { call, sent: now };
        Some(call)
    }

    pub(super) fn register_again(&mut self, now: Instant) {
        self.must_register = true;
        if self.due().is_some() && !self.has_failed() {
            self.phase = Phase::Pausing { until: now };
        }
    }

    /// Ends a pause, since a server has just answered something else.
    pub(super) fn hurry(&mut self, now: Instant) {
        if self.due().is_some() {
            self.phase = Phase::Pausing { until: now };
        }
    }

    pub(super) fn leased(&mut self, ttl: Period, now: Instant, rng: &mut impl Rng) {
        // At random, so that nodes that came together do not beat together.
        let pause = ttl.as_duration().mul_f64(rng.random_range(0.5..0.7));
        self.phase = Phase::Pausing { until: if self.must_register { now } else { now + pause } };
        self.backoff.reset();
    }

    pub(super) fn refused(&mut self, refusal: Refusal, now: Instant, rng: &mut impl Rng) {
        let Some((call, _)) = self.in_flight() else { return };
        self.must_register |= call == Call::Register || refusal != Refusal::Failed;
        let until = match (call, refusal) {
            (Call::Heartbeat, Refusal::NotRegistered) => now,
            _ => now + self.backoff.next_jittered(rng),
        };
        self.phase = Phase::Pausing { until };
    }
}
