//! A state, its scheduler and a clock.

use std::sync::Arc;

use drover_model::testing::{self, JobBuilder};
use drover_model::{
    Allocation, ClientStatus, Evaluation, Health, JobKey, Node, Plan, Timestamp, Trigger,
};
use drover_scheduler::{MemoryState, Scheduler, Snapshot};
use rand::SeedableRng;
use rand::rngs::StdRng;

pub(crate) struct World {
    pub(crate) state: MemoryState,
    pub(crate) scheduler: Scheduler,
    pub(crate) now: Timestamp,
    pub(crate) rng: StdRng,
}

pub(crate) fn key(job: &str) -> JobKey {
    JobKey::new("default", job)
}

impl World {
    pub(crate) fn of(nodes: u32) -> Self {
        let mut state = MemoryState::new();
        (1..=nodes).for_each(|number| state.put_node(testing::node(number)));
        Self {
            state,
            scheduler: Scheduler::new(),
            now: Timestamp::from_nanos(1),
            rng: StdRng::seed_from_u64(7),
        }
    }

    pub(crate) fn change_node(&mut self, number: u32, change: impl FnOnce(&mut Node)) {
        let held = self.state.nodes().find(|node| node.id == testing::node(number).id);
        let mut node = held.map_or(testing::node(number), |node| Node::clone(node));
        change(&mut node);
        self.state.put_node(node);
    }

    pub(crate) fn run(&mut self, job: JobBuilder) -> Evaluation {
        let eval = self.state.register(job.build());
        self.state.run(&mut self.scheduler, eval, self.now, &mut self.rng)
    }

    pub(crate) fn catch_up(&mut self) {
        self.state.take_changes().iter().for_each(|change| self.scheduler.observe(change));
    }

    pub(crate) fn eval(&mut self, job: &str) -> Evaluation {
        let id = drover_model::EvalId::random(&mut self.rng);
        Evaluation::new(id, &self.state.job(&key(job)).unwrap().job, Trigger::NodeUpdate, self.now)
    }

    /// Plans the job once, and applies the plan.
    pub(crate) fn evaluate(&mut self, job: &str) -> Plan {
        self.catch_up();
        let eval = self.eval(job);
        let plan = self.scheduler.plan(&self.state, &eval, self.now, &mut self.rng);
        self.state.apply(plan.clone());
        plan
    }

    pub(crate) fn live(&self, job: &str) -> Vec<Arc<Allocation>> {
        let mut live: Vec<_> = self
            .state
            .job_allocs(&key(job))
            .filter(|alloc| !alloc.is_terminal())
            .cloned()
            .collect();
        live.sort_by_key(|alloc| (alloc.index, alloc.spec.version, alloc.node_id));
        live
    }

    /// The numbers of the nodes that the job is on.
    pub(crate) fn nodes(&self, job: &str) -> Vec<u32> {
        let mut nodes: Vec<_> =
            self.live(job).iter().map(|alloc| (alloc.node_id.as_u128() >> 96) as u32).collect();
        nodes.sort_unstable();
        nodes
    }

    pub(crate) fn versions(&self, job: &str) -> Vec<u64> {
        self.live(job).iter().map(|alloc| alloc.spec.version).collect()
    }

    /// Has all of the job's allocations run and prove healthy.
    pub(crate) fn start(&mut self, job: &str) {
        let health = Some(Health::new(true, self.now));
        for alloc in self.live(job) {
            self.state.change_alloc(alloc.id, |alloc| {
                alloc.status = ClientStatus::Running;
                alloc.health = health;
            });
        }
    }

    pub(crate) fn end(&mut self, alloc: &Allocation, status: ClientStatus) {
        let now = self.now;
        self.state.change_alloc(alloc.id, |alloc| {
            alloc.status = status;
            alloc.modify_time = now;
        });
    }
}
