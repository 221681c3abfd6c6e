//! Applying the scheduler's plans, unless the state has moved on since they were made.

mod affinity;
mod anti_affinity;
mod counts;
mod quota;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use drover_model::{
    AllocId, Allocation, Conflict, Deployment, DeploymentId, Dimension, EvalId, EvalStatus,
    Evaluation, Index, Instance, JobVersion, Ledger, Node, NodeId, NodeStatus, Plan, PlanTarget,
    QuotaExcess,
};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError, Rules};
use crate::State;
use crate::txn::Txn;

/// Applies plans for different jobs, in order. Each is applied or refused by itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ApplyPlans {
    plans: Vec<(Plan<Index>, Vec<EvalId>)>,
}

/// Why a plan changed nothing. Its job must be planned again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it all")]
pub enum PlanRefusal {
    #[error("its evaluation is no longer open")]
    EvalClosed,
    #[error("it is for index {planned} of the job, which now has index {current}")]
    JobChanged { planned: Index, current: Index },
    #[error("allocation {0} has changed")]
    AllocChanged(AllocId),
    #[error("it places version index {0} of the job, which is no longer kept")]
    VersionGone(Index),
    #[error("its job's deployment has changed status or been promoted")]
    DeploymentChanged,
    #[error("node {0} takes no new allocations")]
    NodeUnavailable(NodeId),
    #[error("node {0} lacks {1}")]
    NodeFull(NodeId, Dimension),
    #[error("port {1} is taken on node {0}")]
    PortTaken(NodeId, u16),
    #[error("core {1} is taken on node {0}")]
    CoreTaken(NodeId, u16),
    #[error("{1} is taken on node {0}")]
    InstanceTaken(NodeId, Instance),
    #[error("node {0} lacks {1}")]
    CountedTaken(NodeId, String),
    #[error("{1} cannot be used on node {0}")]
    InstanceUnusable(NodeId, Instance),
    #[error("neither node {0} nor its pool declares {1}")]
    Undeclared(NodeId, String),
    #[error("node pool {0:?} lacks {1}")]
    PoolFull(String, String),
    #[error("quota {0:?}: {1}")]
    QuotaExhausted(String, QuotaExcess),
    #[error("node {0} is too near to allocation {1}, by a `job_anti_affinity`")]
    AntiAffinity(NodeId, AllocId),
    #[error("job {1:?} does not run near node {0}, as a `job_affinity` demands")]
    Affinity(NodeId, String),
    #[error("group {0:?} waits for a dependency")]
    Held(String),
    #[error("node {0} is back in touch")]
    NodeReturned(NodeId),
}

/// The allocations whose resources a plan frees.
type Stopped<'a> = BTreeMap<AllocId, &'a Allocation>;

impl ApplyPlans {
    /// Adds `plan`. Its outcome also settles the `covered` evaluations of the same job.
    pub fn push(&mut self, plan: Plan, covered: Vec<EvalId>) {
        self.plans.push((plan.detached(), covered));
    }

    /// Whether there is no plan.
    pub fn is_empty(&self) -> bool {
        self.plans.is_empty()
    }
}

impl Apply for ApplyPlans {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        for (mut plan, covered) in self.plans {
            if txn.rules < Rules::V0_2 {
                std::iter::once(&mut plan.eval).chain(&mut plan.follow_ups).for_each(as_in_0_1);
            }
            let checked = check_fences(txn.state, txn.rules, &plan).and_then(|()| {
                let placements = std::mem::take(&mut plan.placements).into_iter();
                let placements: Vec<_> = placements
                    .map(|alloc| attach(txn.state, &plan.eval, alloc))
                    .collect::<Result<_, _>>()?;
                check_not_held(txn.state, &placements)?;
                check_not_finished(txn, &placements)?;
                check_room(txn, &plan, &placements).map(|()| placements)
            });
            match checked {
                Ok(placements) => write(txn, plan.with_placements(placements), &covered),
                Err(refusal) => applied.refused_plans.push((plan.eval.id, refusal)),
            }
        }
        Ok(())
    }
}

/// Drops what a replica of 0.1 would not keep, so that all hold the same.
fn as_in_0_1(eval: &mut Evaluation) {
    eval.changes.clear();
    eval.snapshot_index = Index(0);
    for failure in eval.failures.values_mut() {
        failure.asked = Default::default();
        failure.node_pool.clear();
        failure.advice = None;
    }
}

fn check_fences(state: &State, rules: Rules, plan: &Plan<Index>) -> Result<(), PlanRefusal> {
    if state.eval(plan.eval.id).is_none_or(|eval| eval.status.is_terminal()) {
        return Err(PlanRefusal::EvalClosed);
    }
    let current = state.job(&plan.eval.job).map_or(Index(0), |record| record.current.spec.index);
    if current != plan.job_index {
        return Err(PlanRefusal::JobChanged { planned: plan.job_index, current });
    }
    let stops = plan.stops.iter().map(|stop| (stop.id, stop.seen));
    for (id, seen) in stops.chain(plan.updates.iter().map(|update| (update.id, update.seen))) {
        if state.alloc(id).is_none_or(|alloc| alloc.desired_index != seen) {
            return Err(PlanRefusal::AllocChanged(id));
        }
    }
    if let Some((id, seen)) = plan.seen_deployment
        && let Some(now) = state.deployment(id)
        && (now.status != seen
            || (rules >= Rules::V0_2 && now.promotions() != plan.seen_promotions))
    {
        return Err(PlanRefusal::DeploymentChanged);
    }
    // A node that is back has already reported, and would leave its allocations unknown for good.
    for alloc in plan.disconnects.iter().filter_map(|disconnect| state.alloc(disconnect.id)) {
        if state.node(alloc.node_id).is_some_and(|node| node.status == NodeStatus::Ready) {
            return Err(PlanRefusal::NodeReturned(alloc.node_id));
        }
    }
    Ok(())
}

/// Gives a placement the version of its job that it names.
fn attach(
    state: &State,
    eval: &Evaluation,
    alloc: Allocation<Index>,
) -> Result<Allocation, PlanRefusal> {
    if state.alloc(alloc.id).is_some() {
        return Err(PlanRefusal::AllocChanged(alloc.id));
    }
    let kept = state
        .job(&eval.job)
        .into_iter()
        .flat_map(|record| record.versions())
        .map(|version| &version.spec);
    let of_previous = alloc
        .history()
        .previous
        .into_iter()
        .filter_map(|id| state.alloc(id))
        .map(|previous| &previous.spec);
    let spec: Option<Arc<JobVersion>> =
        kept.chain(of_previous).find(|spec| spec.index == alloc.spec).cloned();
    let spec = spec.ok_or(PlanRefusal::VersionGone(alloc.spec))?;
    Ok(alloc.with_spec(spec))
}

/// A restart may have had a group wait anew since its placements were planned.
fn check_not_held(state: &State, placements: &[Allocation]) -> Result<(), PlanRefusal> {
    let held =
        placements.iter().find(|it| drover_model::Snapshot::is_held(state, &it.spec, it.group()));
    held.map_or(Ok(()), |alloc| Err(PlanRefusal::Held(alloc.group().name.clone())))
}

/// The report that batch work is done may have come in since its replacement was planned.
fn check_not_finished(txn: &Txn<'_>, placements: &[Allocation]) -> Result<(), PlanRefusal> {
    for alloc in placements.iter().filter(|_| txn.rules >= Rules::V0_2) {
        let previous = alloc.history().previous.and_then(|id| txn.state.alloc(id));
        if let Some(previous) = previous.filter(|previous| repeats(alloc, previous)) {
            return Err(PlanRefusal::AllocChanged(previous.id));
        }
    }
    Ok(())
}

/// Whether `alloc` would do again what `earlier`, which it follows, has done.
pub(super) fn repeats(alloc: &Allocation, earlier: &Allocation) -> bool {
    alloc.spec.index == earlier.spec.index && earlier.has_finished_its_work()
}

/// The node as these rules see it. Those of 0.1 take a port on its own address alone.
fn as_seen_by(rules: Rules, node: &Node) -> Cow<'_, Node> {
    let mut node = Cow::Borrowed(node);
    if rules < Rules::V0_2 && node.maps_ports_on_all_addresses() {
        node.to_mut().attributes.remove(Node::MAPS_ON_ALL_ADDRESSES);
    }
    node
}

fn check_room(
    txn: &Txn<'_>,
    plan: &Plan<Index>,
    placements: &[Allocation],
) -> Result<(), PlanRefusal> {
    let state = &*txn.state;
    let mut ledgers: BTreeMap<NodeId, (Cow<'_, Node>, Ledger)> = BTreeMap::new();
    for id in placements.iter().map(|alloc| alloc.node_id) {
        if let Entry::Vacant(entry) = ledgers.entry(id) {
            let node = state.node(id).filter(|node| node.is_schedulable());
            let node = node.map(|node| as_seen_by(txn.rules, node));
            let claims = state.by_node.get(&id).map(|load| Ledger::clone(&load.claims));
            entry.insert((
                node.ok_or(PlanRefusal::NodeUnavailable(id))?,
                claims.unwrap_or_default(),
            ));
        }
    }
    let stopped = plan.stops.iter().filter_map(|stop| state.alloc(stop.id));
    let stopped: Stopped<'_> =
        stopped.filter(|alloc| alloc.holds_resources()).map(|alloc| (alloc.id, &**alloc)).collect();
    for alloc in stopped.values() {
        if let Some((_, ledger)) = ledgers.get_mut(&alloc.node_id) {
            ledger.release(alloc.id, alloc.demand());
        }
    }
    for alloc in placements {
        if let Some((node, ledger)) = ledgers.get_mut(&alloc.node_id) {
            ledger.check(node, alloc).map_err(|conflict| refusal(node.id, conflict))?;
            ledger.take(alloc);
        }
    }
    if txn.rules >= Rules::V0_2 {
        counts::check(state, &stopped, placements)?;
        anti_affinity::check(state, plan, &stopped, placements)?;
        affinity::check(state, placements)?;
    }
    quota::check(state, &stopped, placements)
}

fn refusal(node: NodeId, conflict: Conflict) -> PlanRefusal {
    match conflict {
        Conflict::Lacks(dimension) => PlanRefusal::NodeFull(node, dimension),
        Conflict::Taken(Instance::Port(port), _) => PlanRefusal::PortTaken(node, port.number),
        Conflict::Taken(Instance::Core(core), _) => PlanRefusal::CoreTaken(node, core),
        Conflict::Taken(instance, _) => PlanRefusal::InstanceTaken(node, instance),
        Conflict::LacksCounted(name) => PlanRefusal::CountedTaken(node, name.into()),
        Conflict::Unusable(instance) => PlanRefusal::InstanceUnusable(node, instance),
    }
}

fn write(txn: &mut Txn<'_>, plan: Plan, covered: &[EvalId]) {
    let spec = txn.state.job(&plan.eval.job).map(|record| Arc::clone(&record.current.spec));
    let Txn { now, rules, .. } = *txn;
    let (eval, follow_ups) = plan.apply_to(txn, spec.as_ref(), now, rules);
    settle_evals(txn, eval, covered);
    follow_ups.into_iter().for_each(|follow_up| txn.put_eval(follow_up));
}

impl PlanTarget for Txn<'_> {
    fn change_alloc(&mut self, id: AllocId, change: impl FnOnce(&mut Allocation)) {
        self.direct_alloc(id, change);
    }

    fn add_alloc(&mut self, mut alloc: Allocation) {
        alloc.create_index = self.index();
        alloc.desired_index = self.index();
        alloc.create_time = self.now;
        self.put_alloc(alloc);
    }

    fn change_deployment(&mut self, id: DeploymentId, change: impl FnOnce(&mut Deployment)) {
        if let Some(deployment) = self.deployment_mut(id) {
            change(deployment);
        }
    }

    fn add_deployment(&mut self, deployment: Deployment) {
        self.put_deployment(deployment);
    }
}

fn settle_evals(txn: &mut Txn<'_>, eval: Evaluation, covered: &[EvalId]) {
    if let Some(record) = txn.job_mut(&eval.job) {
        record.summary.iter_mut().for_each(|summary| summary.queued = 0);
    }
    for (group, queued) in &eval.queued {
        if let Some(summary) = txn.summary_mut(&eval.job, group) {
            summary.queued = *queued;
        }
    }
    if eval.status != EvalStatus::Pending {
        let others: Vec<_> =
            txn.state.open_evals(&eval.job).filter(|other| other.id != eval.id).cloned().collect();
        for other in others {
            let mut other = Evaluation::clone(&other);
            if other.status == EvalStatus::Blocked {
                // This plan has placed what that one waited for, or has its own that waits.
                other.status = EvalStatus::Canceled;
                other.description = format!("superseded by evaluation {}", eval.id);
            } else if covered.contains(&other.id) {
                other.status = EvalStatus::Complete;
                other.description = format!("planned together with evaluation {}", eval.id);
                other.failures = eval.failures.clone();
                other.queued = eval.queued.clone();
                other.deployment_id = eval.deployment_id;
                other.blocked = eval.blocked;
                other.changes = eval.changes.clone();
                other.snapshot_index = eval.snapshot_index;
            } else {
                continue;
            }
            txn.put_eval(other);
        }
    }
    txn.put_eval(eval);
}
