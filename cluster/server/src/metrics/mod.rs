//! What a server counts and times. What the state shows is read only when it is asked for.

mod timers;

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use drover_control::QueueDepths;
use drover_model::job::JobType;
use drover_model::{EvalStatus, JobStatus};
use drover_rpc::{Metric, Reading};
use drover_state::State;

pub(crate) use self::timers::{ApplyTimes, PlanTimer, Stopwatch, TimedWriter};
use crate::cluster::health;
use crate::pipeline::Label;
use crate::server::{Core, lock};

/// Callers beyond this many series are counted together, as `other`.
const CALLER_SERIES: usize = 4096;
/// Groups beyond this many have no summary.
const SUMMARISED_GROUPS: usize = 2048;

type Calls = (&'static str, &'static str, Option<Label>);

#[derive(Default)]
pub(crate) struct Meters {
    /// By endpoint, kind and caller.
    calls: Mutex<HashMap<Calls, u64>>,
    planning: [Stopwatch; 4],
    /// From a plan's leaving the scheduler to its being applied.
    pub(crate) submitting: Stopwatch,
    /// From a job's being queued to its turn, from then until its plan is applied, and both together.
    waiting: Stopwatch,
    processing: Stopwatch,
    responding: Stopwatch,
    /// From a write's being applied to the scheduler's seeing it.
    pub(crate) catching_up: Stopwatch,
    /// The leader's queue.
    depths: Mutex<QueueDepths>,
}

const JOB_TYPES: [JobType; 4] =
    [JobType::Service, JobType::Batch, JobType::System, JobType::SysBatch];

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
    let (calls, reads) = lock(&meters.calls).iter().fold((0, 0), |(calls, reads), (key, count)| {
        (calls + count, reads + if key.1 == "write" { 0 } else { *count })
    });
    let counter = |name: &str, count| Metric::new(name, &[], Reading::Counter(count));
    let (log, progress) = (&core.log, core.log.progress());
    all.extend([
        counter("nomad.nomad.rpc.request", calls),
        counter("nomad.nomad.rpc.query", reads),
        counter("nomad.raft.apply", log.commit_time.count()),
        log.commit_time.metric("nomad.raft.commitTime"),
        log.apply_times.entries.metric("nomad.raft.fsm.apply"),
        log.apply_times.plans.metric("nomad.nomad.plan.evaluate"),
        meters.submitting.metric("nomad.nomad.plan.submit"),
        meters.waiting.metric("nomad.nomad.broker.wait_time"),
        meters.processing.metric("nomad.nomad.broker.process_time"),
        meters.responding.metric("nomad.nomad.broker.response_time"),
        meters.catching_up.metric("nomad.nomad.worker.wait_for_index"),
        gauge("nomad.raft.appliedIndex", state.index().0 as usize),
        gauge("nomad.raft.lastIndex", progress.last.index as usize),
        gauge("nomad.state.snapshotIndex", progress.snapshot.index as usize),
        gauge("nomad.raft.peers", log.members().len()),
    ]);
    if core.leading.borrow().is_some() {
        let QueueDepths { ready, in_flight, entries, .. } = *lock(&meters.depths);
        let autopilot = health::autopilot(core);
        all.extend([
            gauge("nomad.nomad.autopilot.healthy", autopilot.are_all_healthy().into()),
            gauge("nomad.nomad.autopilot.failure_tolerance", autopilot.failure_tolerance()),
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
