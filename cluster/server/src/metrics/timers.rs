//! Timing the scheduler, which reads no clock itself.

use std::sync::Arc;
use std::time::Instant;

use drover_control::{PlanMeter, QueueDepths};
use drover_model::Period;
use drover_model::job::JobType;
use metrics::{Histogram, counter, histogram};

use super::Meters;
use crate::server::lock;

/// The time from the scheduler submitting a plan until it is applied.
pub(crate) const SUBMITTING: &str = "nomad.nomad.plan.submit";
/// The time from a write being applied until the scheduler sees it.
pub(crate) const CATCHING_UP: &str = "nomad.nomad.worker.wait_for_index";
const WAITING: &str = "nomad.nomad.broker.wait_time";
const PROCESSING: &str = "nomad.nomad.broker.process_time";
const RESPONDING: &str = "nomad.nomad.broker.response_time";

fn planning(kind: JobType) -> Histogram {
    histogram!(format!("nomad.nomad.worker.invoke_scheduler.{kind}"))
}

/// Makes each series show before its first value, so that a dashboard finds it on every server.
pub(crate) fn register() {
    let of_log = ["nomad.raft.commitTime", "nomad.raft.fsm.apply", "nomad.nomad.plan.evaluate"];
    for name in [SUBMITTING, CATCHING_UP, WAITING, PROCESSING, RESPONDING].into_iter().chain(of_log)
    {
        let _registered = histogram!(name);
    }
    let _registered =
        [JobType::Service, JobType::Batch, JobType::System, JobType::SysBatch].map(planning);
    counter!("nomad.raft.apply").increment(0);
}

/// Times the scheduler's plans, and keeps the depths of its queue.
pub(crate) struct PlanTimer {
    meters: Arc<Meters>,
    started: Instant,
}

impl PlanTimer {
    pub(crate) fn new(meters: Arc<Meters>) -> Self {
        Self { meters, started: Instant::now() }
    }
}

impl PlanMeter for PlanTimer {
    fn begin(&mut self) {
        self.started = Instant::now();
    }

    fn end(&mut self, kind: JobType) {
        planning(kind).record(self.started.elapsed());
    }

    fn served(&mut self, waited: Period, took: Period) {
        histogram!(WAITING).record(waited.as_duration());
        histogram!(PROCESSING).record(took.as_duration());
        histogram!(RESPONDING).record((waited + took).as_duration());
    }

    fn depths(&mut self, depths: QueueDepths) {
        *lock(&self.meters.depths) = depths;
    }
}
