//! A state, its scheduler and a clock.

use std::sync::Arc;

use drover_model::job::Device;
use drover_model::testing::{self, JobBuilder};
use drover_model::{
    Allocation, ClientStatus, DeviceGroup, Evaluation, Explanation, Health, JobKey, Node, NodePool,
    Plan, Timestamp, Trigger,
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

/// A request for `amount` GPUs: a share of one if it is below 1.
pub(crate) fn gpus(amount: f64) -> Device {
    let mut device = Device::new("gpu");
    device.count = amount.ceil() as u64;
    device.share = Some(amount).filter(|&share| share < 1.0);
    device
}

pub(crate) fn needing(job: &str, devices: &[Device]) -> JobBuilder {
    testing::service_job(job).task(|task| task.resources.devices = devices.to_vec())
}

pub(crate) fn licensed(job: &str, count: u32) -> JobBuilder {
    testing::service_job(job)
        .task(|task| task.resources.custom = [("licence".into(), count)].into())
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

    /// Plans the jobs that the scheduler has woken, until it wakes none, and returns their ids.
    pub(crate) fn wake(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            self.catch_up();
            let woken = self.scheduler.unblocked();
            if woken.is_empty() {
                return all;
            }
            for job in woken {
                self.evaluate(job.id.as_str());
                all.push(job.id.to_string());
            }
            assert!(all.len() < 1000, "jobs keep waking each other");
        }
    }

    pub(crate) fn explain(&mut self, job: &str) -> Explanation {
        self.catch_up();
        self.scheduler.explain(&self.state, &key(job), self.now, &mut self.rng).unwrap()
    }

    pub(crate) fn stop(&mut self, job: &str) {
        let mut job = self.state.job(&key(job)).unwrap().job.clone();
        job.stop = true;
        let eval = self.state.register(job);
        self.state.run(&mut self.scheduler, eval, self.now, &mut self.rng);
    }

    /// Gives the node `count` GPUs of `model`, with the ids `MODEL-0` and so on.
    pub(crate) fn plug(&mut self, number: u32, model: &str, count: u32) {
        self.change_node(number, |node| {
            let ids = (0..count).map(|at| format!("{model}-{at}"));
            node.devices.push(DeviceGroup::new("acme", "gpu", model, ids));
            node.attributes.insert(Node::FEATURES.into(), "CustomResources,Devices".into());
        });
    }

    /// Has the node count `count` licences, or else leave that to its pool.
    pub(crate) fn license(&mut self, number: u32, count: Option<u32>) {
        self.change_node(number, |node| {
            node.custom_resources =
                count.map(|count| ("licence".into(), count)).into_iter().collect();
            node.attributes.insert(Node::FEATURES.into(), "CustomResources,Devices".into());
        });
    }

    pub(crate) fn license_pool(&mut self, name: &str, count: u32) {
        let custom_resources = [("licence".into(), count)].into();
        self.state.put_node_pool(NodePool {
            name: name.into(),
            custom_resources,
            ..NodePool::default()
        });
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
