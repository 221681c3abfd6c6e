//! A scheduler with nodes of mixed sizes and no cluster around it, and the check of what it has done.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_model::job::Constraint;
use drover_model::testing::{self, JobBuilder};
use drover_model::{Capacity, EvalStatus, Evaluation, Node, NodeId, Timestamp};
use drover_scheduler::{MemoryState, Scheduler, Snapshot};
use rand::RngExt;

use crate::trial::{Trial, timed};

pub(super) const RACKS: u32 = 20;

pub(super) struct World {
    pub(super) state: MemoryState,
    pub(super) scheduler: Scheduler,
    /// Spent in the scheduler: planning, and taking in what was committed.
    pub(super) scheduling: Duration,
    /// Spent in the state, applying the plans.
    pub(super) applying: Duration,
}

/// A job in one of twenty shapes, with a constraint and a port.
pub(super) fn job(number: u32, count: u32) -> JobBuilder {
    let shape = number % 20;
    let mut linux = Constraint::default();
    linux.attribute = "${attr.kernel.name}".into();
    linux.value = "linux".into();
    let job = testing::service_job(&format!("job-{number}")).count(count).dynamic_port("http");
    job.resources(100 + shape % 5 * 100, 256 + shape / 5 * 256)
        .with(|job| job.constraints.push(linux))
}

impl World {
    /// 10,000 nodes from 8 to 64 GHz, of which one in twenty fails the jobs' constraint.
    pub(super) fn new(trial: &mut Trial<'_>) -> Self {
        let mut state = MemoryState::new();
        for number in 0..trial.size(10_000, 200) {
            let mut node = testing::node(number);
            let size = 1 << trial.rng.random_range(0..4);
            node.id = NodeId::random(&mut trial.rng);
            node.capacity = Capacity::new(8000 * size, 16_384 * size, 1 << 20);
            node.meta.insert("rack".into(), format!("r{}", number % RACKS));
            if trial.rng.random_ratio(1, 20) {
                node.attributes.insert("kernel.name".into(), "windows".into());
            }
            state.put_node(node);
        }
        Self {
            state,
            scheduler: trial.scheduler.build(),
            scheduling: Duration::ZERO,
            applying: Duration::ZERO,
        }
    }

    /// Plans `eval` to its end, and fails if anything finds no place.
    pub(super) fn place(&mut self, trial: &mut Trial<'_>, eval: Evaluation) -> Result<()> {
        let done = self.plan(trial, eval);
        ensure!(
            done.failures.is_empty(),
            "job {} was not placed: {}",
            done.job,
            drover_model::Explanation::new(done.failures)
        );
        Ok(())
    }

    pub(super) fn plan(&mut self, trial: &mut Trial<'_>, mut eval: Evaluation) -> Evaluation {
        while eval.status == EvalStatus::Pending {
            self.observe();
            let (plan, planning) = timed(|| {
                self.scheduler.plan(&self.state, &eval, Timestamp::default(), &mut trial.rng)
            });
            let applying;
            (eval, applying) = timed(|| self.state.apply(plan));
            self.scheduling += planning;
            self.applying += applying;
        }
        self.observe();
        eval
    }

    fn observe(&mut self) {
        let changes = self.state.take_changes();
        self.scheduling +=
            timed(|| changes.iter().for_each(|change| self.scheduler.observe(change))).1;
    }

    /// Checks that there are `expected` live allocations, each where it may be. Gives what each node holds.
    pub(super) fn check(&self, expected: u32) -> Result<Vec<(&Node, Capacity)>> {
        let nodes: HashMap<NodeId, &Node> =
            self.state.nodes().map(|node| (node.id, &**node)).collect();
        let mut used = HashMap::<NodeId, Capacity>::new();
        let mut ports = HashSet::new();
        let mut names = HashSet::new();
        for alloc in self.state.live_allocs() {
            let node = nodes.get(&alloc.node_id).context("an allocation is on no node")?;
            ensure!(
                node.is_schedulable() && node.attributes["kernel.name"] == "linux",
                "{} may not be on {}",
                alloc.name(),
                node.name
            );
            ensure!(
                alloc.ports.len() == 1 && ports.insert((node.id, alloc.ports[0].value)),
                "{} has no port of its own",
                alloc.name()
            );
            ensure!(
                names.insert((alloc.spec.create_index, alloc.index)),
                "{} is there twice",
                alloc.name()
            );
            *used.entry(node.id).or_default() += alloc.demand();
            ensure!(
                node.allocatable().short_of(used[&node.id]).is_none(),
                "{} is overfull",
                node.name
            );
        }
        ensure!(
            names.len() == expected as usize,
            "there are {} allocations, not {expected}",
            names.len()
        );
        Ok(used.into_iter().map(|(id, used)| (nodes[&id], used)).collect())
    }
}
