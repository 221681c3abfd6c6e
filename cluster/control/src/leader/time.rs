//! The leader's own time, which neither a clock that is set nor a stall of the leader moves.

use drover_model::{Period, RequestId, Timestamp};
use drover_state::command::LeaderTime;
use drover_state::{Command, Request};

use crate::Now;

/// A wall clock that is off by less than this since the last pulse has not been set.
const LEAST_STEP: Period = Period::from_secs(1);
/// A stall of more pulses than this starts every lease anew. A shorter one only does not count.
const PULSES_IN_A_LONG_STALL: u64 = 4;

/// A point in time within a leader's Raft term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// The Raft term.
    pub term: u64,
    /// How long this server has led, less the time for which it has stalled. Leases run on it.
    pub elapsed: Period,
    /// The wall-clock time.
    pub wall: Timestamp,
    pub(super) last_stall: Option<Stall>,
    pub(super) last_step: Option<ClockStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stall {
    pub(super) ended: Period,
    pub(super) length: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ClockStep {
    pub(super) at: Period,
    /// The most by which steps of the wall clock have made an earlier timestamp seem older.
    pub(super) gained: Period,
}

impl Time {
    /// The term and the elapsed time, in the form that the Raft log records.
    pub fn leader_time(self) -> LeaderTime {
        LeaderTime { term: self.term, elapsed: self.elapsed }
    }

    /// A request for `command`, stamped with this time. It is refused once another server leads.
    pub fn request(self, id: RequestId, command: Command) -> Request {
        let mut request = Request::new(id, self.wall, command).fenced(self.term);
        request.leader_time = Some(self.leader_time());
        request
    }

    /// The end of a lease of `length` that was renewed at `renewed`. A long stall of the leader
    /// also renews the lease, since its holder could not.
    pub fn lease_end(self, renewed: Period, length: Period) -> Period {
        self.last_stall.map_or(renewed, |stall| renewed.max(stall.ended)) + length
    }

    /// The time left until `end` on the leader's clock; `None` once `end` has been reached.
    pub fn until(self, end: Period) -> Option<Period> {
        (end > self.elapsed).then(|| end.saturating_sub(self.elapsed))
    }
}

/// Gives the [`Time`] of one term.
///
/// Call [`pulse`](Self::pulse) at each interval, from the code that answers heartbeats. When the
/// pulses stop the clock stops too, so that no lease expires because the leader itself stalled.
#[derive(Clone, Copy, Debug)]
pub struct LeaderClock {
    interval: Period,
    pulsed: Now,
    at_pulse: Time,
}

impl LeaderClock {
    /// The clock of a `term` that begins `now`, with a pulse at each `interval`.
    pub fn new(term: u64, now: Now, interval: Period) -> Self {
        let at_pulse =
            Time { term, elapsed: Period::ZERO, wall: now.wall, last_stall: None, last_step: None };
        Self { interval, pulsed: now, at_pulse }
    }

    /// Records that the leader is still running.
    pub fn pulse(&mut self, now: Now) {
        self.at_pulse = self.read(now);
        self.pulsed = now;
    }

    /// The time at `now`.
    pub fn read(&self, now: Now) -> Time {
        let gap = Period::from(now.instant.saturating_duration_since(self.pulsed.instant));
        let mut time = Time { wall: now.wall, ..self.at_pulse };
        time.elapsed = time.elapsed + gap.min(self.interval.saturating_mul(2));
        if gap > self.interval.saturating_mul(PULSES_IN_A_LONG_STALL) {
            time.last_stall = Some(Stall { ended: time.elapsed, length: gap });
        }
        let expected = self.pulsed.wall + gap;
        let ahead = now.wall - expected;
        let behind = expected - now.wall;
        if ahead.max(behind) >= LEAST_STEP {
            let gained = time.last_step.map_or(Period::ZERO, |step| step.gained) + ahead;
            time.last_step =
                Some(ClockStep { at: time.elapsed, gained: gained.saturating_sub(behind) });
        }
        time
    }
}
