//! A state to schedule against without a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{
    AllocId, Allocation, Change, Delta, Deployment, EvalId, EvalStatus, Evaluation, Index, Job,
    JobKey, JobVersion, Node, NodeId, Plan, Timestamp, Trigger,
};
use rand::Rng;
use rustc_hash::FxHashMap;

use crate::{Scheduler, Snapshot};

/// Nodes, jobs and allocations in memory, for simulations and tests. It trusts the plans it gets.
#[derive(Default)]
pub struct MemoryState {
    index: u64,
    nodes: BTreeMap<NodeId, Arc<Node>>,
    jobs: FxHashMap<JobKey, Entry>,
    allocs: FxHashMap<AllocId, Arc<Allocation>>,
    changes: Vec<Change>,
}

#[derive(Default)]
struct Entry {
    spec: Option<Arc<JobVersion>>,
    allocs: Vec<AllocId>,
    deployment: Option<Arc<Deployment>>,
}

impl MemoryState {
    /// An empty state.
    pub fn new() -> Self {
        Self::default()
    }

    fn next_index(&mut self) -> Index {
        self.index += 1;
        Index(self.index)
    }

    /// Adds or replaces a node.
    pub fn put_node(&mut self, mut node: Node) {
        node.modify_index = self.next_index();
        let node = Arc::new(node);
        self.changes
            .push(Change::Node(Delta::put(self.nodes.insert(node.id, Arc::clone(&node)), node)));
    }

    /// Makes `job` its key's newest version, and returns an evaluation of it.
    pub fn register(&mut self, job: Job) -> Evaluation {
        let index = self.next_index();
        let mut eval = Evaluation::new(
            EvalId::from_u128(index.0.into()),
            &job,
            Trigger::JobRegister,
            Timestamp::default(),
        );
        (eval.job_index, eval.create_index) = (index, index);
        let held = &mut self.jobs.entry(job.key()).or_default().spec;
        if held.as_ref().is_none_or(|held| held.job != job) {
            let mut spec = JobVersion::default();
            (spec.version, spec.create_index) =
                held.as_ref().map_or((0, index), |held| (held.version + 1, held.create_index));
            (spec.job, spec.index) = (job, index);
            *held = Some(Arc::new(spec));
        }
        eval
    }

    /// Changes an allocation, as its node or an operator would.
    pub fn change_alloc(&mut self, id: AllocId, change: impl FnOnce(&mut Allocation)) {
        let index = self.next_index();
        let Some(held) = self.allocs.get_mut(&id) else { return };
        let before = Arc::clone(held);
        let alloc = Arc::make_mut(held);
        change(alloc);
        alloc.modify_index = index;
        self.changes.push(Change::Alloc(Delta::put(Some(before), Arc::clone(held))));
    }

    /// Changes a job's latest deployment, as its watcher or an operator would.
    pub fn change_deployment(&mut self, job: &JobKey, change: impl FnOnce(&mut Deployment)) {
        if let Some(deployment) = self.jobs.get_mut(job).and_then(|entry| entry.deployment.as_mut())
        {
            change(Arc::make_mut(deployment));
        }
    }

    /// The allocations that run or are about to, in no particular order.
    pub fn live_allocs(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocs.values().filter(|alloc| !alloc.is_terminal())
    }

    /// The changes since the last call, for [`Scheduler::observe`].
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Plans `eval` to its end, applies the plans, and returns it with its outcome.
    pub fn run(
        &mut self,
        scheduler: &mut Scheduler,
        mut eval: Evaluation,
        now: Timestamp,
        rng: &mut impl Rng,
    ) -> Evaluation {
        loop {
            self.changes.drain(..).for_each(|change| scheduler.observe(&change));
            let plan = scheduler.plan(self, &eval, now, rng);
            eval = self.apply(plan);
            if eval.status != EvalStatus::Pending {
                return eval;
            }
        }
    }

    /// Makes the changes of `plan`, and returns its evaluation.
    pub fn apply(&mut self, plan: Plan) -> Evaluation {
        let (index, job) = (self.next_index(), &plan.eval.job);
        for update in plan.deployment_updates {
            self.change_deployment(job, |held| {
                (held.status, held.description) = (update.status, update.description)
            });
        }
        for (name, total) in &plan.desired_totals {
            self.change_deployment(job, |held| {
                held.groups
                    .iter_mut()
                    .filter(|it| it.group == *name)
                    .for_each(|it| it.desired_total = *total)
            });
        }
        plan.stops.iter().for_each(|stop| self.change_alloc(stop.id, |alloc| stop.apply(alloc)));
        if let Some(spec) = self.job(job).cloned() {
            plan.updates.iter().for_each(|update| {
                self.change_alloc(update.id, |alloc| update.apply(alloc, &spec, plan.eval.id))
            });
        }
        plan.delays
            .iter()
            .for_each(|delay| self.change_alloc(delay.id, |alloc| delay.apply(alloc)));
        plan.disconnects.iter().for_each(|delay| {
            self.change_alloc(delay.id, |alloc| delay.apply_disconnect(alloc, plan.time))
        });
        plan.reconnects.iter().for_each(|&id| self.change_alloc(id, Allocation::reconnect));

        let entry = self.jobs.entry(job.clone()).or_default();
        entry.deployment = plan.deployment.map(Arc::new).or(entry.deployment.take());
        entry.allocs.extend(plan.placements.iter().map(|alloc| alloc.id));
        for mut alloc in plan.placements {
            if let Some(previous) = alloc.history().previous {
                self.change_alloc(previous, |previous| {
                    previous.history_mut().next = Some(alloc.id)
                });
            }
            (alloc.create_index, alloc.modify_index, alloc.modify_time) = (index, index, plan.time);
            let alloc = Arc::new(alloc);
            self.allocs.insert(alloc.id, Arc::clone(&alloc));
            self.changes.push(Change::Alloc(Delta::Added(alloc)));
        }
        plan.eval
    }
}

impl Snapshot for MemoryState {
    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    fn allocs(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocs.values()
    }

    fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.allocs.get(&id)
    }

    fn job(&self, key: &JobKey) -> Option<&Arc<JobVersion>> {
        self.jobs.get(key)?.spec.as_ref()
    }

    fn job_allocs(&self, key: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> {
        self.jobs
            .get(key)
            .into_iter()
            .flat_map(|entry| &entry.allocs)
            .filter_map(|id| self.allocs.get(id))
    }

    fn latest_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        self.jobs.get(key)?.deployment.as_ref()
    }
}
