//! What holds after every step of any history.

use std::collections::HashSet;

use drover_model::job::{Constraint, JobType, Operator};
use drover_model::testing::{self, JobBuilder};
use drover_model::{
    Allocation, Capacity, ClientStatus, Job, Node, NodeStatus, Period, Plan, StopReason,
};
use drover_scheduler::{Scheduler, Snapshot};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::world::{World, key};

const JOBS: [(&str, JobType); 4] = [
    ("a", JobType::Service),
    ("b", JobType::Service),
    ("c", JobType::Batch),
    ("d", JobType::System),
];

#[derive(Clone, Debug)]
enum Step {
    Register {
        job: usize,
        count: u32,
        memory: u32,
        port: Option<u16>,
        rack: Option<u8>,
        is_distinct: bool,
        parallel: u32,
        stop: bool,
    },
    Node {
        number: u32,
        rack: u8,
        status: NodeStatus,
    },
    Start(usize),
    End(usize, ClientStatus),
    Wait,
}

fn step() -> impl Strategy<Value = Step> {
    let port = proptest::option::of(prop_oneof![Just(0u16), Just(80), Just(20_001)]);
    let shape = (
        0..4usize,
        0..7u32,
        1..8u32,
        port,
        proptest::option::of(0..2u8),
        any::<bool>(),
        0..3u32,
        0..10u8,
    );
    let status = prop_oneof![3 => Just(NodeStatus::Ready), 1 => Just(NodeStatus::Down)];
    prop_oneof![
        4 => shape.prop_map(|(job, count, memory, port, rack, is_distinct, parallel, stop)| {
            Step::Register { job, count, memory: memory * 600, port, rack, is_distinct, parallel, stop: stop == 0 }
        }),
        3 => (1..7u32, 0..2u8, status).prop_map(|(number, rack, status)| Step::Node { number, rack, status }),
        3 => (0..4usize).prop_map(Step::Start),
        2 => (0..4usize, prop_oneof![Just(ClientStatus::Failed), Just(ClientStatus::Complete)]).prop_map(|(job, status)| Step::End(job, status)),
        1 => Just(Step::Wait),
    ]
}

fn take(world: &mut World, step: &Step) {
    match *step {
        Step::Register { job, count, memory, port, rack, is_distinct, parallel, stop } => {
            let (name, kind) = JOBS[job];
            let mut job: JobBuilder = testing::job(name, kind)
                .count(if kind.is_system() { 1 } else { count })
                .resources(100, memory);
            job = port.into_iter().fold(job, |job, port| job.static_port("http", port));
            let job = job
                .group(|group| {
                    group.update.iter_mut().for_each(|update| update.max_parallel = parallel)
                })
                .with(|job| {
                    job.constraints.extend(rack.map(|rack| {
                        Constraint::new("${meta.rack}", Operator::Equal, rack.to_string())
                    }));
                    job.constraints.extend(
                        is_distinct.then(|| Constraint::new("", Operator::DistinctHosts, "true")),
                    );
                    job.stop = stop;
                    job.priority = if kind.is_system() { 80 } else { 50 };
                });
            world.state.register(job.build());
        }
        Step::Node { number, rack, status } => world.change_node(number, |node| {
            node.status = status;
            node.dynamic_ports = 20_000..=20_003;
            node.meta = [("rack".into(), rack.to_string())].into();
        }),
        Step::Start(job) => world.start(JOBS[job].0),
        Step::End(job, status) => {
            world.live(JOBS[job].0).first().into_iter().for_each(|alloc| world.end(alloc, status))
        }
        Step::Wait => world.now = world.now + Period::from_secs(3600),
    }
}

fn meets_constraints(job: &Job, node: &Node) -> bool {
    job.constraints
        .iter()
        .filter(|rule| rule.operator == Operator::Equal)
        .all(|rule| node.meta["rack"] == rule.value)
}

/// Whether one more of the job fits on the node, worked out the slow way.
fn would_fit(world: &World, job: &Job, node: &Node) -> bool {
    let there: Vec<_> =
        world.state.live_allocs().filter(|alloc| alloc.node_id == node.id).collect();
    let used: Capacity = there.iter().map(|alloc| alloc.demand()).sum();
    let is_free =
        |number| !there.iter().flat_map(|alloc| &alloc.ports).any(|port| port.value == number);
    let is_distinct = job.kind.is_system()
        || job.constraints.iter().any(|rule| rule.operator == Operator::DistinctHosts);
    node.is_schedulable()
        && meets_constraints(job, node)
        && node.allocatable().short_of(used + job.groups[0].demand()).is_none()
        && !(is_distinct && there.iter().any(|alloc| alloc.job().id == job.id))
        && job.groups[0].ports().all(|(_, port)| {
            if port.value == 0 {
                node.dynamic_ports.clone().any(is_free)
            } else {
                is_free(port.value)
            }
        })
}

fn check(world: &World, plan: &Plan) {
    for node in world.state.nodes() {
        let there = || world.state.live_allocs().filter(|alloc| alloc.node_id == node.id);
        assert_eq!(node.allocatable().short_of(there().map(|alloc| alloc.demand()).sum()), None);
        let mut ports = HashSet::new();
        assert!(
            there().flat_map(|alloc| &alloc.ports).all(|port| ports.insert(port.value)),
            "a port is given twice"
        );
        for alloc in plan.placements.iter().filter(|alloc| alloc.node_id == node.id) {
            assert!(node.is_schedulable() && meets_constraints(alloc.job(), node));
        }
    }
    let job = &world.state.job(&plan.eval.job).unwrap().job;
    let live = world.live(job.id.as_str());
    if !job.kind.is_system() {
        assert!(
            live.windows(2).all(|pair| pair[0].index < pair[1].index),
            "an index is held twice"
        );
        let count = if job.stop { 0 } else { job.groups[0].count };
        // Beyond the count, only an earlier version runs, while the newest is on trial.
        let is_spared = |alloc: &Allocation| {
            count > 0 && alloc.spec.index != plan.job_index && job.groups[0].rollout().is_some()
        };
        assert!(live.iter().skip(count as usize).all(|alloc| is_spared(alloc)));
        assert!(!job.kind.is_batch() || live.iter().all(|alloc| alloc.index < count));
    }
    let is_taken_down = |id| !world.state.alloc(id).unwrap().status.is_terminal();
    let replaced = plan
        .stops
        .iter()
        .filter(|stop| stop.reason == StopReason::Updated && is_taken_down(stop.id))
        .count();
    if let Some(update) = job.groups[0].rollout().filter(|_| replaced > 0) {
        let is_on_trial = |alloc: &&std::sync::Arc<drover_model::Allocation>| {
            alloc.eval_id != plan.eval.id
                && alloc.deployment_id == plan.eval.deployment_id
                && alloc.health.is_none()
        };
        assert!(replaced + live.iter().filter(is_on_trial).count() <= update.max_parallel as usize);
    }
}

fn settle(world: &mut World, name: &str) {
    for _ in 0..10 {
        world.catch_up();
        let eval = world.eval(name);
        let plan = world.scheduler.plan(
            &world.state,
            &eval,
            world.now,
            &mut StdRng::seed_from_u64(eval.id.as_u128() as u64),
        );
        let rebuilt = Scheduler::new().plan(
            &world.state,
            &eval,
            world.now,
            &mut StdRng::seed_from_u64(eval.id.as_u128() as u64),
        );
        assert_eq!(plan, rebuilt, "a kept index and a new one, with the same seed");
        world.state.apply(plan.clone());
        check(world, &plan);
        if plan.changed_allocs() == 0 {
            let job = &world.state.job(&key(name)).unwrap().job;
            let is_refused = plan.eval.failures.values().any(|failure| failure.unplaced > 0);
            assert!(
                !is_refused || !world.state.nodes().any(|node| would_fit(world, job, node)),
                "{:?}",
                plan.eval.failures
            );
            return;
        }
    }
    panic!("{name} never settles");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn plans_are_sound_complete_and_repeatable(steps in proptest::collection::vec(step(), 1..40)) {
        let mut world = World::of(0);
        for step in &steps {
            take(&mut world, step);
            for (name, _) in JOBS {
                if world.state.job(&key(name)).is_some() {
                    settle(&mut world, name);
                }
            }
        }
    }
}
