//! Comparing what a job wants with what exists.

mod fence;
mod node_contact;
mod replicated;
mod reschedule;
mod rollout;
mod shrink;
mod system;
mod versions;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub use drover_model::GroupChanges;
use drover_model::job::JobType;
use drover_model::{
    Allocation, ClientStatus, DeploymentId, DesiredStatus, EvalId, Evaluation, Index, JobVersion,
    NodeStatus, Plan, Reschedule, Stop, StopReason, Timestamp, Trigger,
};
use rand::Rng;

pub(crate) use fence::Fenced;
use rollout::Rollout;

use crate::jobs::Rankings;
use crate::jobs::context::Context;
use crate::jobs::index::{NodeIndex, Slot};
use crate::jobs::policy::Policy;
use crate::jobs::snapshot::Records;

/// An allocation that is to be placed.
pub(crate) struct Need<'s> {
    pub(crate) spec: &'s Arc<JobVersion>,
    /// The position of its group in `spec`.
    pub(crate) position: u32,
    pub(crate) index: u32,
    /// The allocation that it replaces.
    pub(crate) previous: Option<&'s Arc<Allocation>>,
    /// Why `previous` stops, if it stops only once this allocation is placed.
    pub(crate) displaces: Option<StopReason>,
    pub(crate) reschedule: Option<Reschedule>,
    pub(crate) canary: bool,
    pub(crate) deployment_id: Option<DeploymentId>,
    /// The only node that will do.
    pub(crate) node: Option<Slot>,
    /// Those beyond the group's count, which stop if it finds no other room.
    pub(crate) spared: Option<Rc<[&'s Arc<Allocation>]>>,
}

impl<'s> Need<'s> {
    fn new(spec: &'s Arc<JobVersion>, position: u32, index: u32) -> Self {
        Self {
            spec,
            position,
            index,
            previous: None,
            displaces: None,
            reschedule: None,
            canary: false,
            deployment_id: None,
            node: None,
            spared: None,
        }
    }
}

/// A plan that lacks its placements.
pub(crate) struct Wanted<'s> {
    pub(crate) spec: Option<&'s Arc<JobVersion>>,
    pub(crate) allocs: Vec<&'s Arc<Allocation>>,
    pub(crate) plan: Plan,
    pub(crate) needs: Vec<Need<'s>>,
    /// The groups of a system job that no node suits.
    pub(crate) homeless: Vec<u32>,
    pub(crate) groups: BTreeMap<String, GroupChanges>,
    /// Whether the job is a launch that has had its turn, and so goes to no further node.
    is_over: bool,
}

/// One group of the newest version, and its allocations by index and then by age.
struct GroupAllocs<'s, 'a> {
    spec: &'s Arc<JobVersion>,
    position: u32,
    group: &'s drover_model::job::Group,
    allocs: &'a [&'s Arc<Allocation>],
}

pub(crate) struct Reconciler<'s, 'a> {
    pub(crate) snapshot: &'s dyn Records,
    pub(crate) index: &'a NodeIndex,
    pub(crate) rankings: &'a mut Rankings,
    pub(crate) policy: &'a Policy,
    pub(crate) context: &'a Context,
    pub(crate) eval: &'a Evaluation,
    /// How many allocations the plan may change in each way.
    pub(crate) slice: usize,
    pub(crate) now: Timestamp,
    pub(crate) rng: &'a mut dyn Rng,
    pub(crate) fenced: Fenced,
}

/// Each group's allocations, by index and then by age. Those that may be fenced also go to `guarded`.
///
/// It looks at each only once, since those of a large job are far more than a processor's cache holds.
fn by_group<'s>(
    allocs: &[&'s Arc<Allocation>],
    create_index: Option<Index>,
    guarded: &mut Vec<&'s Allocation>,
) -> BTreeMap<&'s str, Vec<&'s Arc<Allocation>>> {
    let mut groups: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for &alloc in allocs {
        guarded.extend(fence::is_guarded(alloc).then_some(&**alloc));
        // What a purged job of the same name has done does not count for this one.
        let is_own = create_index == Some(alloc.spec.create_index);
        if is_own || !alloc.status.is_terminal() {
            let order = (alloc.index, alloc.create_index, alloc.id);
            groups.entry(&alloc.group().name).or_default().push((order, alloc));
        }
    }
    let in_order = |(name, mut members): (_, Vec<_>)| {
        members.sort_unstable_by_key(|&(order, _)| order);
        (name, members.into_iter().map(|(_, alloc)| alloc).collect())
    };
    groups.into_iter().map(in_order).collect()
}

fn tally(plan: &Plan) -> [usize; 4] {
    [plan.stops.len(), plan.disconnects.len(), plan.reconnects.len(), plan.delays.len()]
}

impl<'s> Reconciler<'s, '_> {
    pub(crate) fn reconcile(mut self, spec: Option<&'s Arc<JobVersion>>) -> Wanted<'s> {
        let mut plan =
            Plan::new(self.eval.clone(), spec.map_or(Index(0), |spec| spec.index), self.now);
        plan.eval.failures.clear();
        plan.eval.queued.clear();
        let create_index = spec.map(|spec| spec.create_index);
        let spec = spec.filter(|spec| !spec.job.stop && !spec.job.is_template());
        let allocs = self.snapshot.job_allocs(&self.eval.job);
        let mut guarded = Vec::new();
        let mut by_group = by_group(&allocs, create_index, &mut guarded);
        let all = allocs.iter().map(|alloc| &***alloc);
        self.find_fenced(&guarded, all, spec.map(|spec| &**spec), &mut plan);

        let latest = self.snapshot.latest_deployment(&self.eval.job);
        let mut rollout = Rollout::begin(latest, spec, &mut plan, DeploymentId::random(self.rng));
        let mut wanted = Wanted {
            is_over: spec.is_some_and(|spec| self.is_over(spec, &allocs)),
            spec,
            allocs,
            plan,
            needs: Vec::new(),
            homeless: Vec::new(),
            groups: BTreeMap::new(),
        };
        if let Some(spec) = spec {
            for (group, position) in spec.job.groups.iter().zip(0..) {
                rollout.awaits_dependency = self.snapshot.is_held(spec, group);
                if rollout.awaits_dependency && spec.job.kind.is_batch() {
                    // What an earlier run has left of the group is stopped below.
                    continue;
                }
                let allocs = by_group.remove(group.name.as_str()).unwrap_or_default();
                let subject = GroupAllocs { spec, position, group, allocs: &allocs };
                let before = tally(&wanted.plan);
                let mut changes = if spec.job.kind.is_system() {
                    self.reconcile_system(&subject, &mut rollout, &mut wanted)
                } else {
                    self.reconcile_replicated(&subject, &mut rollout, &mut wanted)
                };
                let after = tally(&wanted.plan);
                [changes.stop, changes.disconnect, changes.reconnect, changes.reschedule_later] =
                    std::array::from_fn(|kind| (after[kind] - before[kind]) as u32);
                changes.stop = changes.stop.saturating_sub(changes.migrate);
                wanted.groups.insert(group.name.clone(), changes);
            }
            rollout.finish(spec, &mut wanted.plan);
        }

        let reason = if spec.is_some() { StopReason::NotNeeded } else { StopReason::JobStopped };
        for (name, allocs) in by_group {
            let stops = allocs.into_iter().filter_map(|alloc| {
                // What a sysbatch job has done before it was stopped does not count once it is back.
                if alloc.job().kind == JobType::SysBatch
                    && (alloc.desired, alloc.status) == (DesiredStatus::Run, ClientStatus::Complete)
                {
                    return Some(Stop::new(alloc, reason));
                }
                self.stop_for_good(alloc, reason)
            });
            let before = wanted.plan.stops.len();
            wanted.plan.stops.extend(stops);
            if let stop @ 1.. = (wanted.plan.stops.len() - before) as u32 {
                wanted.groups.entry(name.to_owned()).or_default().stop = stop;
            }
        }
        wanted
    }

    fn node_status(&self, alloc: &Allocation) -> NodeStatus {
        self.index.node_by_id(alloc.node_id).map_or(NodeStatus::Down, |node| node.status)
    }

    /// What is left to do about an allocation that is not wanted.
    fn stop_for_good(&self, alloc: &Allocation, reason: StopReason) -> Option<Stop> {
        let is_out_of_touch =
            matches!(self.node_status(alloc), NodeStatus::Down | NodeStatus::Disconnected);
        let is_fenced = self.fenced.stopping.contains(&alloc.id);
        if is_out_of_touch && !alloc.status.is_terminal() && !is_fenced {
            return Some(Stop::new(alloc, StopReason::Lost));
        }
        (!alloc.is_terminal()).then(|| Stop::new(alloc, reason))
    }

    /// An evaluation at `time`, which allocations that are due in the same second share.
    fn follow_up(&mut self, plan: &mut Plan, time: Timestamp, trigger: Trigger) -> EvalId {
        let is_alike = |eval: &&mut Evaluation| {
            eval.trigger == trigger
                && eval.wait_until.is_some_and(|at| at.as_secs() == time.as_secs())
        };
        if let Some(shared) = plan.follow_ups.iter_mut().find(is_alike) {
            shared.wait_until = shared.wait_until.max(Some(time));
            return shared.id;
        }
        let eval = Evaluation {
            id: EvalId::random(self.rng),
            job: self.eval.job.clone(),
            trigger,
            kind: self.eval.kind,
            priority: self.eval.priority,
            job_index: plan.job_index,
            wait_until: Some(time),
            previous: Some(self.eval.id),
            create_time: self.now,
            description: match trigger {
                Trigger::AllocFailure => "created for delayed rescheduling",
                _ => "created for delayed disconnect timeout",
            }
            .into(),
            ..Evaluation::default()
        };
        let id = eval.id;
        plan.follow_ups.push(eval);
        id
    }
}
