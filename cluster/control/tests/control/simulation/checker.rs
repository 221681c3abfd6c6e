//! The promises that must hold at every step. It sees the log, and what really runs on the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drover_model::StopReason::{JobStopped, NotNeeded, Reconnected};
use drover_model::job::Disconnect;
use drover_model::{
    AllocId, Allocation, Change, ClientStatus, Delta, Deployment, DeploymentId, DeploymentStatus,
    DesiredStatus, EvalStatus, Index, JobRecord, JobStatus, Node, NodeId, NodeStatus, Period,
    Secret, VariableLock,
};
use drover_state::{State, Topic, Update};

use super::dependencies::Evidence;
use super::jobs;
use super::limits::Limits;
use super::node::ModelNode;
use super::quotas::QuotaWatch;
use super::resources::{asks, equipment};
use super::servers::HEARTBEATS;
use super::world::trace;

/// For this long after its trouble has ended, a node may still be missed for it.
const AFTERMATH: Duration = Duration::from_secs(25);

/// A version of a job, a group, and the index or, for a system job, the node of one of its copies.
type Work = (Index, u32, u32, Option<NodeId>);

#[derive(Default)]
pub(super) struct Checker {
    pub(super) now: Duration,
    pub(super) is_tracing: bool,
    /// The nodes that cannot be heard just now, and what they lack.
    pub(super) away: BTreeSet<(NodeId, &'static str)>,
    /// The ids of the jobs that an operator has purged at some time.
    pub(super) purged: BTreeSet<&'static str>,
    pub(super) limits: Limits,
    quota: QuotaWatch,
    evidence: Evidence,
    seen: Index,
    troubled: BTreeMap<NodeId, Duration>,
    /// When the servers' network was last faulty; the end of time while it is.
    network_faulty: Option<Duration>,
    heard: BTreeMap<NodeId, Duration>,
    /// When a leader last began to lead, or ended a stall.
    leader_woke: Duration,
    /// Every allocation that was ever placed.
    known: BTreeMap<AllocId, Known>,
    /// Those that the servers hold back.
    waiting: BTreeSet<AllocId>,
    finished: BTreeMap<Work, (AllocId, Index)>,
    /// The versions of children that have run to their end, and when.
    dead_children: BTreeMap<Index, Index>,
    deployments: BTreeMap<DeploymentId, Duration>,
    lock: Option<(Secret, Duration)>,
}

#[derive(Default)]
struct Known {
    is_told_to_stop: bool,
    /// Whether its job or an operator has done with it, so that nothing need wait for its end.
    is_unwanted: bool,
    /// Whether its node was missed while it had not ended.
    was_missed: bool,
    was_drained: bool,
    /// What its job last said of a lost node, which that node may not have heard.
    policy: Disconnect,
    /// The longest `stop_on_client_after` that its node may have heard of.
    longest_fence: Option<Period>,
    /// Whether an operator has made the cluster forget it, by purging its node or by a restore.
    is_abandoned: bool,
    /// The last index at which it was a canary.
    canary_until: Index,
    has_started: bool,
}

fn work_of(alloc: &Allocation) -> Work {
    (
        alloc.spec.index,
        alloc.group_position,
        alloc.index,
        alloc.job().kind.is_system().then_some(alloc.node_id),
    )
}

impl Checker {
    pub(super) fn new(is_tracing: bool) -> Self {
        Self { is_tracing, ..Self::default() }
    }

    pub(super) fn troubles(&mut self, node: NodeId) {
        self.troubled.insert(node, self.now);
    }

    pub(super) fn network_is_sound(&mut self, is_sound: bool) {
        self.network_faulty = Some(if is_sound { self.now } else { Duration::MAX });
    }

    pub(super) fn is_heard(&mut self, node: NodeId) {
        self.heard.insert(node, self.now);
    }

    pub(super) fn leader_wakes(&mut self, after: Duration) {
        self.leader_woke = self.leader_woke.max(self.now + after);
    }

    pub(super) fn lock_is_renewed(&mut self, lock: &VariableLock) {
        self.lock = Some((lock.id.clone(), self.now + lock.ttl.as_duration()));
    }

    /// The log is that of new servers from now on.
    pub(super) fn begins_anew(&mut self) {
        self.seen = Index(0);
    }

    /// Takes in the writes that no other replica has applied before.
    pub(super) fn observe(&mut self, update: &Update) {
        let seen = self.seen;
        for (index, changes) in update.writes().filter(|(index, _)| *index > seen) {
            self.seen = index;
            changes.iter().for_each(|change| self.take_in(&update.state, index, change));
        }
        if self.seen > seen {
            update.state.check().unwrap();
            self.quota.observe(&update.state, seen);
            self.no_wait_ends_unheard(&update.state, seen);
        }
    }

    /// Other news would mostly hide a lost wake-up, so it is looked for at each write after `since`.
    fn no_wait_ends_unheard(&mut self, state: &State, since: Index) {
        let waits = state.nodes(..).flat_map(|node| state.slot_waits(node.id));
        let waited = std::mem::replace(&mut self.waiting, waits.map(|wait| wait.alloc).collect());
        for alloc in waited.difference(&self.waiting).filter_map(|&id| state.alloc(id)) {
            let is_woken = state.index_of(&Topic::NodeWork(alloc.node_id)) > since;
            let is_due =
                alloc.status == ClientStatus::Pending && state.node(alloc.node_id).is_some();
            assert!(is_woken || !is_due, "{} may start, and its node is not told", alloc.id);
        }
    }

    fn take_in(&mut self, state: &State, index: Index, change: &Change) {
        match change {
            Change::Alloc(delta) => delta.after().into_iter().for_each(|it| self.alloc(it, index)),
            Change::Node(delta) => self.node(state, delta),
            Change::Job(delta) => self.job(state, delta, index),
            Change::Deployment(delta) => self.deployment(delta),
            Change::Eval(Delta::Added(eval)) => {
                trace!(self, "#{index} evaluation of {} for {}", eval.job, eval.trigger);
                // A launch that waits for room to make up for an evicted allocation is under way again.
                let allocs =
                    state.job_allocs(&eval.job).filter(|_| eval.status == EvalStatus::Blocked);
                for alloc in allocs.filter(|alloc| alloc.desired == DesiredStatus::Evict) {
                    self.dead_children.remove(&alloc.spec.index);
                }
            }
            Change::Variable(delta) if delta.latest().lock.is_none() => {
                let freed = delta.before().and_then(|before| before.lock.as_ref());
                if let Some(((id, until), freed)) = self.lock.as_ref().zip(freed) {
                    assert!(*id != freed.id || *until <= self.now, "a lock is freed early");
                }
            }
            Change::Reset if state.rewound_at() == index => self.restored(state),
            Change::NodePool(delta) => {
                trace!(
                    self,
                    "pool {} has {:?}",
                    delta.latest().name,
                    delta.latest().custom_resources
                );
            }
            _ => {}
        }
        self.limits.take_in(change);
        self.evidence.take_in(change);
    }

    fn alloc(&mut self, alloc: &Arc<Allocation>, index: Index) {
        let history = alloc.history();
        trace!(
            self,
            "#{index} {} {} on node-{} v{} {}/{} canary {} health {:?} previous {:?} {:?}",
            alloc.name(),
            alloc.id.short(),
            alloc.node_id.as_u128() >> 96,
            alloc.spec.version,
            alloc.desired,
            alloc.status,
            alloc.canary,
            alloc.health.map(|health| health.healthy),
            history.previous.map(|id| id.short()),
            history.stop_reason,
        );
        let known = self.known.entry(alloc.id).or_default();
        known.is_told_to_stop |= alloc.is_terminal();
        let is_dropped = matches!(history.stop_reason, Some(JobStopped | NotNeeded | Reconnected));
        known.is_unwanted |= is_dropped || history.replace_now;
        known.was_drained |= history.migrate;
        known.policy = alloc.group().on_disconnect();
        known.longest_fence = known.longest_fence.max(known.policy.stop_on_client_after);
        if alloc.canary {
            known.canary_until = Index(u64::MAX);
        } else {
            known.canary_until = known.canary_until.min(index);
        }
        if jobs::is_steady(alloc.job()) && alloc.desired != DesiredStatus::Run {
            let has_cause = known.was_missed || known.was_drained || known.is_abandoned;
            assert!(has_cause, "{} is stopped for no cause", alloc.id);
        }
        // A launch that makes up for a lost allocation is under way again, on new nodes too.
        if alloc.create_index == index && history.previous.is_some() {
            self.dead_children.remove(&alloc.spec.index);
        }
        let is_done = alloc.desired == DesiredStatus::Run && alloc.status == ClientStatus::Complete;
        if history.replace_now {
            self.finished.retain(|_, (id, _)| *id != alloc.id);
        } else if is_done && alloc.job().kind.is_batch() {
            self.finished.entry(work_of(alloc)).or_insert((alloc.id, index));
        }
    }

    fn node(&mut self, state: &State, delta: &Delta<Node>) {
        let node = delta.latest();
        let drain = node.drain.is_some();
        trace!(
            self,
            "{} is {} {}, drain {drain}, {}",
            node.name,
            node.status,
            node.eligibility,
            equipment(node)
        );
        let is_purged = delta.after().is_none();
        let is_missed = node.status != NodeStatus::Ready;
        for alloc in state.node_allocs(node.id) {
            let known = self.known.entry(alloc.id).or_default();
            known.was_missed |= is_missed;
            known.is_abandoned |= is_purged;
        }
        let was_ready = delta.before().is_some_and(|before| before.status == NodeStatus::Ready);
        if was_ready && is_missed && state.node(node.id).is_some() {
            let is_recent = |time: Duration| self.now.saturating_sub(time) <= AFTERMATH;
            let has_cause = self.away.iter().any(|(id, _)| *id == node.id)
                || self.troubled.get(&node.id).copied().is_none_or(is_recent)
                || self.heard.get(&node.id) < self.troubled.get(&node.id)
                || self.network_faulty.is_some_and(is_recent);
            assert!(has_cause, "{} is blamed, though it has had no trouble", node.name);
        }
    }

    fn job(&mut self, state: &State, delta: &Delta<JobRecord>, index: Index) {
        let record = delta.latest();
        let job = record.job();
        if delta.before().is_none_or(|it| it.current.spec.index != record.current.spec.index) {
            trace!(self, "{} v{} asks for {}", job.id, record.current.spec.version, asks(job));
        }
        if delta.before().is_none_or(|it| it.dependencies != record.dependencies) {
            for it in &record.dependencies {
                trace!(
                    self,
                    "#{index} {} {:?} on {it}: {} {}", job.id, it.group, it.phase, it.cause
                );
            }
        }
        if delta.after().is_none() {
            let has_ended = job.stop || (job.kind.is_batch() && !job.is_template());
            assert!(has_ended || self.purged.contains(job.id.as_str()), "job {} is gone", job.id);
        }
        let is_gone = job.stop || delta.after().is_none();
        let count = |name: &str| job.group(name).filter(|_| !is_gone).map_or(0, |it| it.count);
        for alloc in state.job_allocs(&job.key()).filter(|it| it.index >= count(&it.group().name)) {
            self.known.entry(alloc.id).or_default().is_unwanted = true;
        }
        if record.status == JobStatus::Dead && !job.parent_id.as_str().is_empty() {
            self.dead_children.entry(record.current.spec.index).or_insert(index);
        }
    }

    fn deployment(&mut self, delta: &Delta<Deployment>) {
        let Deployment { id, job, job_version, status, description, .. } = &**delta.latest();
        trace!(self, "deployment of {job} v{job_version} is {status}: {description}");
        let age = self.now - *self.deployments.entry(*id).or_insert(self.now);
        let was_running = delta.before().is_some_and(|it| it.status == DeploymentStatus::Running);
        if was_running && description.starts_with("Failed due to progress deadline") {
            let slack = Duration::from_secs(2);
            assert!(age + slack >= jobs::PROGRESS_DEADLINE.as_duration(), "{job} has failed early");
        }
    }

    /// What has happened since the backup is undone, and may happen again.
    fn restored(&mut self, state: &State) {
        trace!(self, "the backup is restored");
        for (&id, known) in &mut self.known {
            let kept = state.alloc(id);
            // The cluster cannot wait out a time that it has forgotten.
            let fence =
                |alloc: &Arc<Allocation>| alloc.group().on_disconnect().stop_on_client_after;
            known.is_abandoned |= kept.is_none_or(|alloc| fence(alloc) < known.longest_fence);
            known.has_started = false;
            if kept.is_some_and(|alloc| alloc.canary) {
                known.canary_until = Index(u64::MAX);
            }
            // Its node may have stopped it since, by an order that the cluster has now forgotten.
            known.was_drained |= known.is_told_to_stop;
        }
        self.limits.restored(state);
        self.finished.clear();
        self.dead_children.clear();
        self.lock = None;
        self.leader_wakes(Duration::ZERO);
    }

    pub(super) fn no_silent_node_is_ready(&self, state: &State) {
        let patience = HEARTBEATS.failover_ttl.as_duration() + AFTERMATH;
        let since = self.leader_woke.max(self.network_faulty.unwrap_or_default());
        for node in state.nodes(..).filter(|node| node.status == NodeStatus::Ready) {
            let silent = self
                .now
                .saturating_sub(self.heard.get(&node.id).map_or(self.now, |&at| at.max(since)));
            assert!(silent <= patience, "{} is still ready after {silent:?}", node.name);
        }
    }

    pub(super) fn is_removed_while_running(&self, alloc: &Allocation) {
        let known = &self.known[&alloc.id];
        assert!(known.is_told_to_stop || known.is_abandoned, "{} ends without an order", alloc.id);
    }

    pub(super) fn starts(&mut self, alloc: &Allocation, node: &Node, nodes: &[ModelNode]) {
        trace!(self, "{} starts {} {}", node.name, alloc.name(), alloc.id.short());
        let known = self.known.get_mut(&alloc.id).unwrap();
        assert!(!std::mem::replace(&mut known.has_started, true), "{} starts twice", alloc.id);
        if !known.is_abandoned {
            let finished = self.finished.get(&work_of(alloc)).map(|(_, index)| index);
            // A launch whose allocation was lost is dead until that node is back.
            let is_first = |_: &&Index| alloc.history().previous.is_none();
            let launch = self.dead_children.get(&alloc.spec.index).filter(is_first);
            for &index in finished.into_iter().chain(launch) {
                assert!(alloc.create_index <= index, "{} runs finished work again", alloc.id);
            }
        }
        let live = nodes.iter().flat_map(|node| node.runs.values()).filter(|run| run.is_live());
        let live: Vec<&Allocation> = live.map(|run| &*run.alloc).collect();
        for other in live.iter().filter(|other| is_same_slot(alloc, other)) {
            assert!(self.may_overlap(alloc, other), "{} starts while {} runs", alloc.id, other.id);
        }
        self.limits.starts(alloc, node, &live);
        let neighbours = live.into_iter().filter(|other| other.node_id == node.id);
        check_claims(node, &Vec::from_iter(neighbours.chain([alloc])));
    }

    fn may_overlap(&self, one: &Allocation, other: &Allocation) -> bool {
        let excuses = |alloc: &Allocation, beside: &Allocation| {
            let known = &self.known[&alloc.id];
            let allows = |policy: &Disconnect| {
                policy.stop_on_client_after.is_none() && (policy.replace || known.is_unwanted)
            };
            let is_replaceable = allows(&known.policy) || allows(&alloc.group().on_disconnect());
            known.is_abandoned
                || known.canary_until >= alloc.create_index.max(beside.create_index)
                || (known.was_missed && is_replaceable && alloc.node_id != beside.node_id)
        };
        excuses(one, other) || excuses(other, one)
    }
}

fn is_same_slot(one: &Allocation, other: &Allocation) -> bool {
    one.job().id == other.job().id
        && one.group().name == other.group().name
        && one.index == other.index
        && (!one.job().kind.is_system() || one.node_id == other.node_id)
}

/// Counted here anew, so that a fault of the ledger cannot hide itself.
fn check_claims(node: &Node, allocs: &[&Allocation]) {
    let tasks = allocs.iter().flat_map(|alloc| &alloc.group().tasks);
    let memory: u64 = tasks.map(|task| u64::from(task.resources.memory_mb)).sum();
    assert!(memory <= node.capacity.memory_mb, "{} has given out {memory} MB", node.name);
    let ports = allocs.iter().flat_map(|alloc| &alloc.ports).map(|port| ("port", port.value));
    let cores = allocs.iter().flat_map(|alloc| &alloc.cores).flat_map(|cores| &cores.ids);
    let mut held = BTreeSet::new();
    for claim in ports.chain(cores.map(|&core| ("core", core))) {
        assert!(held.insert(claim), "{claim:?} is held twice on {}", node.name);
    }
}
