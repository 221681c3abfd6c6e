//! A state to schedule against without a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{
    AllocId, Allocation, Change, Delta, Deployment, DeploymentId, EvalId, EvalStatus, Evaluation,
    Index, Job, JobKey, JobVersion, Namespace, NamespaceRecord, Node, NodeId, NodePool, Plan,
    PlanTarget, QuotaSpec, QuotaUsage, Rules, Timestamp, Trigger,
};
use rand::Rng;
use rustc_hash::FxHashMap;

use crate::{Scheduler, Snapshot};

/// Nodes, jobs and allocations in memory, for simulations and tests. It trusts the plans it gets.
///
/// It keeps no track of `dependency` blocks, so a group that has one is never placed.
#[derive(Debug, Default)]
pub struct MemoryState {
    index: u64,
    /// The time of the last plan.
    time: Timestamp,
    nodes: BTreeMap<NodeId, Arc<Node>>,
    pools: BTreeMap<String, Arc<NodePool>>,
    namespaces: BTreeMap<Namespace, Arc<NamespaceRecord>>,
    quotas: BTreeMap<String, Arc<QuotaSpec>>,
    jobs: FxHashMap<JobKey, Entry>,
    allocs: FxHashMap<AllocId, Arc<Allocation>>,
    changes: Vec<Change>,
    /// How many of its changes have been of nodes and allocations.
    revision: u64,
}

#[derive(Debug, Default)]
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
        self.revision += 1;
        let node = Arc::new(node);
        self.changes
            .push(Change::Node(Delta::put(self.nodes.insert(node.id, Arc::clone(&node)), node)));
    }

    /// Adds or replaces a node pool. Only one with `custom_resources` needs to be there.
    pub fn put_node_pool(&mut self, pool: NodePool) {
        let pool = Arc::new(pool);
        let before = self.pools.insert(pool.name.clone(), Arc::clone(&pool));
        self.changes.push(Change::NodePool(Delta::put(before, pool)));
    }

    /// Adds or replaces a quota. Its usage is counted anew for each plan that it limits.
    pub fn put_quota(&mut self, quota: QuotaSpec) {
        let quota = Arc::new(quota);
        let before = self.quotas.insert(quota.name.clone(), Arc::clone(&quota));
        self.changes.push(Change::Quota(Delta::put(before, quota)));
    }

    /// Adds or replaces a namespace. Only one with a `quota` needs to be there.
    pub fn put_namespace(&mut self, namespace: NamespaceRecord) {
        let namespace = Arc::new(namespace);
        let before = self.namespaces.insert(namespace.name.clone(), Arc::clone(&namespace));
        self.changes.push(Change::Namespace(Delta::put(before, namespace)));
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
        eval.job_index = index;
        eval.create_index = index;
        let held = &mut self.jobs.entry(job.key()).or_default().spec;
        if held.as_ref().is_none_or(|held| held.job != job) {
            let version = held.as_ref().map_or(0, |held| held.version + 1);
            let create_index = held.as_ref().map_or(index, |held| held.create_index);
            let submit_time = Timestamp::default();
            *held = Some(Arc::new(JobVersion { job, version, index, create_index, submit_time }));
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
        let delta = Delta::put(Some(before), Arc::clone(held));
        self.record(delta);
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
            self.take_changes().iter().for_each(|change| scheduler.observe(change));
            let plan = scheduler.plan(self, &eval, now, rng);
            // Only an earlier plan that the caller still holds keeps a plan from getting anywhere.
            let is_stuck = plan.changed_allocs() == 0;
            eval = self.apply(plan);
            if eval.status != EvalStatus::Pending || is_stuck {
                return eval;
            }
        }
    }

    /// Makes the changes of `plan`, and returns its evaluation.
    pub fn apply(&mut self, plan: Plan) -> Evaluation {
        let job = plan.eval.job.clone();
        let spec = self.job(&job).cloned();
        self.time = plan.time;
        let index = self.next_index();
        let now = self.time;
        let mut target = Target { state: self, job, index };
        plan.apply_to(&mut target, spec.as_ref(), now, Rules::LATEST).0
    }

    /// Tells the allocation's deployment and the scheduler of `delta`.
    fn record(&mut self, delta: Delta<Allocation>) {
        let before = delta.before().map(Arc::as_ref);
        let alloc = delta.latest();
        if alloc.deployment_id.is_some() && Deployment::is_affected(before, alloc) {
            let now = self.time;
            self.change_deployment(&alloc.job().key(), |deployment| {
                deployment.follow(before, alloc, now, Rules::LATEST);
            });
        }
        self.revision += 1;
        self.changes.push(Change::Alloc(delta));
    }
}

/// The records of the job whose plan is being applied as the write `index`.
struct Target<'a> {
    state: &'a mut MemoryState,
    job: JobKey,
    index: Index,
}

impl PlanTarget for Target<'_> {
    fn change_alloc(&mut self, id: AllocId, change: impl FnOnce(&mut Allocation)) {
        self.state.change_alloc(id, change);
    }

    fn add_alloc(&mut self, mut alloc: Allocation) {
        alloc.create_index = self.index;
        alloc.modify_index = self.index;
        alloc.modify_time = self.state.time;
        let alloc = Arc::new(alloc);
        self.state.jobs.entry(self.job.clone()).or_default().allocs.push(alloc.id);
        self.state.allocs.insert(alloc.id, Arc::clone(&alloc));
        self.state.record(Delta::Added(alloc));
    }

    fn change_deployment(&mut self, id: DeploymentId, change: impl FnOnce(&mut Deployment)) {
        if self.state.latest_deployment(&self.job).is_some_and(|latest| latest.id == id) {
            self.state.change_deployment(&self.job, change);
        }
    }

    fn add_deployment(&mut self, deployment: Deployment) {
        let entry = self.state.jobs.entry(self.job.clone()).or_default();
        entry.deployment = Some(Arc::new(deployment));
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

    fn node_pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        self.pools.values()
    }

    fn namespaces(&self) -> impl Iterator<Item = &Arc<NamespaceRecord>> {
        self.namespaces.values()
    }

    fn quota_of(&self, namespace: &Namespace) -> Option<&Arc<QuotaSpec>> {
        self.quotas.get(&self.namespaces.get(namespace)?.quota)
    }

    fn quota_usage(&self, name: &str) -> QuotaUsage {
        let mut usage = QuotaUsage::default();
        for alloc in self.live_allocs() {
            if self.quota_of(&alloc.job().namespace).is_some_and(|quota| quota.name == name) {
                usage += &QuotaUsage::of_group(alloc.group());
            }
        }
        usage
    }

    fn revision(&self) -> Option<u64> {
        Some(self.revision)
    }
}
