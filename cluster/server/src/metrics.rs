//! What a server counts and times. What the state shows is read only when it is asked for.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use drover_control::{PlanMeter, QueueDepths};
use drover_model::job::JobType;
use drover_model::{EvalStatus, JobStatus};
use drover_rpc::{Metric, Reading};
use drover_state::State;

use crate::pipeline::Label;
use crate::server::{Core, lock};

/// Callers beyond this many series are counted together, as `other`.
const CALLER_SERIES: usize = 4096;
/// Groups beyond this many have no summary.
const SUMMARISED_GROUPS: usize = 2048;
const RECENT_TIMES: usize = 256;

type Calls = (&'static str, &'static str, Option<Label>);

#[derive(Default)]
pub(crate) struct Meters {
    /// By endpoint, kind and caller.
    calls: Mutex<HashMap<Calls, u64>>,
    planning: [Stopwatch; 4],
    /// From a plan's leaving the scheduler to its being applied.
    pub(crate) submitting: Stopwatch,
    /// The leader's queue.
    depths: Mutex<QueueDepths>,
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

    fn depths(&mut self, depths: QueueDepths) {
        *lock(&self.core.meters.depths) = depths;
    }
}

const JOB_TYPES: [JobType; 4] =
    [JobType::Service, JobType::Batch, JobType::System, JobType::SysBatch];

#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<(u64, f64, VecDeque<f64>)>);

impl Stopwatch {
    pub(crate) fn record(&self, started: Instant) {
        let (millis, (count, sum, recent)) =
            (started.elapsed().as_secs_f64() * 1e3, &mut *lock(&self.0));
        (*count, *sum) = (*count + 1, *sum + millis);
        recent.truncate(RECENT_TIMES - 1);
        recent.push_front(millis);
    }

    fn metric(&self, name: &str) -> Metric {
        let (count, sum, recent) = lock(&self.0).clone();
        let mut recent = Vec::from(recent);
        recent.sort_by(f64::total_cmp);
        Metric::new(name, &[], Reading::times(count, sum, recent))
    }
}

impl Meters {
    pub(crate) fn count(&self, call: &'static str, is_write: bool, caller: Option<Label>) {
        let (family, action) = call.split_once('.').unwrap_or((call, ""));
        let endpoint = match family {
            "events" => "event",
            "fs" => "file_system",
            "pool" => "node_pool",
            "service" => "service_registration",
            "gossip" | "raft" | "scheduler" | "snapshot" => "operator",
            same => same,
        };
        let is_list =
            action.ends_with("list") || matches!(action, "allocs" | "evals" | "deployments");
        let kind = if is_write {
            "write"
        } else if is_list {
            "list"
        } else {
            "read"
        };
        let (mut calls, mut series) = (lock(&self.calls), (endpoint, kind, caller));
        if calls.len() >= CALLER_SERIES && !calls.contains_key(&series) {
            series.2 = Some(Label::Other);
        }
        *calls.entry(series).or_default() += 1;
    }

    fn planning(&self, kind: JobType) -> &Stopwatch {
        &self.planning[JOB_TYPES.iter().position(|known| *known == kind).unwrap_or(0)]
    }
}

fn gauge(name: &str, value: usize) -> Metric {
    Metric::new(name, &[], Reading::Gauge(value as f64))
}

pub(crate) fn all(core: &Core) -> Vec<Metric> {
    let (meters, state) = (&core.meters, core.store.snapshot());
    let count = |((endpoint, kind, caller), count): (&Calls, &u64)| {
        Metric::new(
            format!("nomad.nomad.rpc.{endpoint}.{kind}"),
            &Vec::from_iter(caller.map(|caller| ("identity", caller.to_string()))),
            Reading::Counter(*count),
        )
    };
    let mut all: Vec<Metric> = lock(&meters.calls).iter().map(count).collect();
    all.extend(JOB_TYPES.map(|kind| {
        meters.planning(kind).metric(&format!("nomad.nomad.worker.invoke_scheduler.{kind}"))
    }));
    all.extend([
        Metric::new(
            "nomad.nomad.rpc.request",
            &[],
            Reading::Counter(lock(&meters.calls).values().sum()),
        ),
        core.log.commit_time.metric("nomad.raft.commitTime"),
        meters.submitting.metric("nomad.nomad.plan.submit"),
        gauge("nomad.raft.appliedIndex", state.index().0 as usize),
        gauge("nomad.raft.peers", core.log.members().len()),
    ]);
    if core.leading.borrow().is_some() {
        let QueueDepths { ready, in_flight, entries, .. } = *lock(&meters.depths);
        all.extend([
            gauge("nomad.nomad.broker.total_ready", ready),
            gauge("nomad.nomad.broker.total_unacked", in_flight),
            gauge("nomad.nomad.plan.queue_depth", entries),
            gauge("nomad.raft.divergedPeers", lock(&core.upkeep.diverged).len()),
        ]);
        all.extend(of_state(&state));
    }
    all
}

fn of_state(state: &State) -> Vec<Metric> {
    let (mut blocked, mut waiting, mut pending) = (0, 0, 0);
    for eval in state.evals(..) {
        match (eval.status, eval.wait_until) {
            (EvalStatus::Blocked, _) => blocked += 1,
            (EvalStatus::Pending, Some(_)) => waiting += 1,
            (EvalStatus::Pending, None) => pending += 1,
            _ => {}
        }
    }
    let mut statuses = BTreeMap::from(
        [JobStatus::Pending, JobStatus::Running, JobStatus::Dead].map(|status| (status, 0)),
    );
    state.jobs(..).for_each(|record| *statuses.entry(record.status).or_default() += 1);
    let mut all = vec![
        gauge("nomad.nomad.blocked_evals.total_blocked", blocked),
        gauge("nomad.nomad.broker.total_waiting", waiting),
        gauge("nomad.nomad.broker.total_pending", pending),
        gauge(
            "nomad.nomad.heartbeat.active",
            state.nodes(..).filter(|node| node.status == drover_model::NodeStatus::Ready).count(),
        ),
    ];
    all.extend(
        statuses
            .into_iter()
            .map(|(status, count)| gauge(&format!("nomad.nomad.job_status.{status}"), count)),
    );
    let groups = state
        .jobs(..)
        .flat_map(|record| record.summary.iter().map(move |group| (record.job(), group)));
    for (job, of) in groups.take(SUMMARISED_GROUPS) {
        let labels = [
            ("job", job.id.to_string()),
            ("task_group", of.group.clone()),
            ("namespace", job.namespace.to_string()),
        ];
        let counts = [
            ("queued", of.queued),
            ("starting", of.starting),
            ("running", of.running),
            ("complete", of.complete),
            ("failed", of.failed),
            ("lost", of.lost),
            ("unknown", of.unknown),
        ];
        all.extend(counts.map(|(status, count)| {
            Metric::new(
                format!("nomad.nomad.job_summary.{status}"),
                &labels,
                Reading::Gauge(count.into()),
            )
        }));
    }
    all
}
