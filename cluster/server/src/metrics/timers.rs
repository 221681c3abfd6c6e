//! Timing what the scheduler and the tables do, which read no clock themselves.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use drover_control::{PlanMeter, QueueDepths};
use drover_model::Period;
use drover_model::job::JobType;
use drover_rpc::{Metric, Reading};
use drover_state::raft::{Machine, MachineError, Position};
use drover_state::{Applied, ApplyError, State, Writer};

use crate::server::{Core, lock};

const RECENT_TIMES: usize = 256;

#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<(u64, f64, VecDeque<f64>)>);

impl Stopwatch {
    pub(crate) fn record(&self, started: Instant) {
        self.add(started.elapsed());
    }

    fn add(&self, time: Duration) {
        let (millis, (count, sum, recent)) = (time.as_secs_f64() * 1e3, &mut *lock(&self.0));
        (*count, *sum) = (*count + 1, *sum + millis);
        recent.truncate(RECENT_TIMES - 1);
        recent.push_front(millis);
    }

    pub(super) fn count(&self) -> u64 {
        lock(&self.0).0
    }

    pub(super) fn metric(&self, name: &str) -> Metric {
        let (count, sum, recent) = lock(&self.0).clone();
        let mut recent = Vec::from(recent);
        recent.sort_by(f64::total_cmp);
        Metric::new(name, &[], Reading::times(count, sum, recent))
    }
}

/// Times the scheduler's plans, and keeps the depths of its queue.
pub(crate) struct PlanTimer {
    core: Arc<Core>,
    started: Instant,
}

impl PlanTimer {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        Self { core, started: Instant::now() }
    }
}

impl PlanMeter for PlanTimer {
    fn begin(&mut self) {
        self.started = Instant::now();
    }

    fn end(&mut self, kind: JobType) {
        self.core.meters.planning(kind).record(self.started);
    }

    fn served(&mut self, waited: Period, took: Period) {
        let meters = &self.core.meters;
        meters.waiting.add(waited.as_duration());
        meters.processing.add(took.as_duration());
        meters.responding.add((waited + took).as_duration());
    }

    fn depths(&mut self, depths: QueueDepths) {
        *lock(&self.core.meters.depths) = depths;
    }
}

#[derive(Default)]
pub(crate) struct ApplyTimes {
    pub(super) entries: Stopwatch,
    /// Those that hold plans, which are checked as they are applied.
    pub(super) plans: Stopwatch,
}

/// The tables, with each entry timed.
pub(crate) struct TimedWriter(pub(crate) Writer, pub(crate) Arc<ApplyTimes>);

impl Machine for TimedWriter {
    type Output = Result<Applied, ApplyError>;
    type View = State;

    fn apply(&mut self, at: Position, entry: &[u8]) -> Result<Self::Output, MachineError> {
        let started = Instant::now();
        let outcome = Machine::apply(&mut self.0, at, entry)?;
        self.1.entries.record(started);
        if outcome.as_ref().is_ok_and(|applied| applied.plans > 0) {
            self.1.plans.record(started);
        }
        Ok(outcome)
    }

    fn skip(&mut self, at: Position) {
        Machine::skip(&mut self.0, at);
    }

    fn publish(&mut self) {
        Machine::publish(&mut self.0);
    }

    fn view(&self) -> State {
        Machine::view(&self.0)
    }

    fn restore(&mut self, at: Position, snapshot: &mut dyn Read) -> Result<(), MachineError> {
        Machine::restore(&mut self.0, at, snapshot)
    }
}
