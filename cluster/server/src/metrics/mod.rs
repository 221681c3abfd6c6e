//! What a server counts and times. What the state shows is read only when it is asked for.

mod pools;
mod quotas;
mod timers;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::Mutex;

use drover_control::QueueDepths;
use drover_model::{EvalStatus, JobStatus};
use drover_rpc::{Metric, Reading};
use drover_state::State;
use drover_state::Store;

pub(crate) use self::timers::{CATCHING_UP, PlanTimer, SUBMITTING, register};
use crate::ServerConfig;
use crate::cluster::RaftGroup;
use crate::leader::Leadership;
use crate::log::Log;
use crate::parts::uses;
use crate::pipeline::Label;
use crate::server::lock;
use crate::upkeep::Upkeep;

/// Callers beyond this many series are counted together, as `other`.
const CALLER_SERIES: usize = 4096;
/// Groups beyond this many have no summary.
const SUMMARISED_GROUPS: usize = 2048;

type Calls = (&'static str, &'static str, Option<Label>);

#[derive(Default)]
pub(crate) struct Meters {
    /// By endpoint, kind and caller.
    calls: Mutex<HashMap<Calls, u64>>,
    /// The leader's queue.
    depths: Mutex<QueueDepths>,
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
        let mut calls = lock(&self.calls);
        let mut series = (endpoint, kind, caller);
        if calls.len() >= CALLER_SERIES && !calls.contains_key(&series) {
            series.2 = Some(Label::Other);
        }
        *calls.entry(series).or_default() += 1;
    }
}

fn gauge(name: &str, value: usize) -> Metric {
    Metric::new(name, &[], Reading::Gauge(value as f64))
}

uses! {
    /// Reads a server's metrics.
    pub(crate) struct Gauges {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        meters: Arc<Meters>,
        upkeep: Arc<Upkeep>,
        leading: Leadership,
        group: RaftGroup,
    }
}

impl Gauges {
    pub(crate) fn all(&self) -> Vec<Metric> {
        let meters = &self.meters;
        let state = self.store.snapshot();
        let count = |((endpoint, kind, caller), count): (&Calls, &u64)| {
            Metric::new(
                format!("nomad.nomad.rpc.{endpoint}.{kind}"),
                &Vec::from_iter(caller.map(|caller| ("identity", caller.to_string()))),
                Reading::Counter(*count),
            )
        };
        let mut all: Vec<Metric> = lock(&meters.calls).iter().map(count).collect();
        let (calls, reads) =
            lock(&meters.calls).iter().fold((0, 0), |(calls, reads), (key, count)| {
                (calls + count, reads + if key.1 == "write" { 0 } else { *count })
            });
        let counter = |name: &str, count| Metric::new(name, &[], Reading::Counter(count));
        let log = &self.log;
        let progress = self.log.progress();
        all.extend([
            counter("nomad.nomad.rpc.request", calls),
            counter("nomad.nomad.rpc.query", reads),
            gauge("nomad.raft.appliedIndex", state.index().0 as usize),
            gauge("nomad.raft.lastIndex", progress.last.index as usize),
            gauge("nomad.state.snapshotIndex", progress.snapshot.index as usize),
            gauge("nomad.raft.peers", log.members().len()),
        ]);
        if self.leading.borrow().is_some() {
            let QueueDepths { ready, in_flight, entries, .. } = *lock(&meters.depths);
            let autopilot = self.group.autopilot();
            all.extend([
                gauge("nomad.nomad.autopilot.healthy", autopilot.are_all_healthy().into()),
                gauge("nomad.nomad.autopilot.failure_tolerance", autopilot.failure_tolerance()),
                gauge("nomad.nomad.broker.total_ready", ready),
                gauge("nomad.nomad.broker.total_unacked", in_flight),
                gauge("nomad.nomad.plan.queue_depth", entries),
                gauge("nomad.raft.divergedPeers", lock(&self.upkeep.diverged).len()),
            ]);
            all.extend(of_state(&state));
            all.extend(pools::gauges(&state));
            all.extend(quotas::gauges(&state, &self.config.region));
        }
        all
    }
}

fn of_state(state: &State) -> Vec<Metric> {
    let mut blocked = 0;
    let mut waiting = 0;
    let mut pending = 0;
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
