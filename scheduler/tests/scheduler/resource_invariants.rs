//! What holds for devices, counts and rules between jobs after any history, when only woken jobs are planned again.

use drover_model::job::JobAffinity;
use drover_model::testing::service_job;
use drover_model::{Allocation, Ledger, Node, NodeId};
use drover_scheduler::{Scheduler, Snapshot};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::world::{World, gpus, key};

const JOBS: [&str; 4] = ["a", "b", "c", "d"];
const POOL_LICENCES: u32 = 5;

#[derive(Clone, Debug)]
enum Step {
    Run { job: usize, count: u32, gpu: Option<f64>, licences: u32, rules: Vec<(bool, usize, bool)> },
    Stop(usize),
    Node { number: u32, rack: Option<u8>, gpus: u32, licences: Option<u32> },
}

fn step() -> impl Strategy<Value = Step> {
    use proptest::option::of;
    let gpu = of(prop_oneof![Just(0.25), Just(0.6), Just(1.0), Just(2.0)]);
    let rules =
        proptest::collection::vec((proptest::bool::weighted(0.7), 0..4usize, any::<bool>()), 0..2);
    prop_oneof![
        4 => (0..4usize, 1..4u32, gpu, 0..3u32, rules).prop_map(|(job, count, gpu, licences, rules)| Step::Run { job, count, gpu, licences, rules }),
        1 => (0..4usize).prop_map(Step::Stop),
        3 => (1..6u32, of(0..2u8), 0..3u32, of(0..4u32)).prop_map(|(number, rack, gpus, licences)| Step::Node { number, rack, gpus, licences }),
    ]
}

fn take(world: &mut World, step: &Step) {
    match *step {
        Step::Run { job, count, gpu, licences, ref rules } => {
            let job = service_job(JOBS[job]).count(count).without_deployments().task(|task| {
                task.resources.devices.extend(gpu.map(gpus));
                task.resources.custom.extend((licences > 0).then(|| ("licence".into(), licences)));
            });
            world.run(job.group(|group| {
                for &(is_anti, target, by_rack) in rules {
                    let mut rule = JobAffinity::new(JOBS[target]);
                    rule.attribute = if by_rack { "${meta.rack}" } else { "" }.into();
                    if is_anti {
                        &mut group.job_anti_affinities
                    } else {
                        &mut group.job_affinities
                    }
                    .push(rule);
                }
            }));
        }
        Step::Stop(job) if world.state.job(&key(JOBS[job])).is_some() => world.stop(JOBS[job]),
        Step::Node { number, rack, gpus, licences }
            if node(world, drover_model::testing::node(number).id).is_none() =>
        {
            world.plug(number, "t4", gpus);
            world.license(number, licences);
            world.change_node(number, |node| {
                node.meta.extend(rack.map(|it| ("rack".into(), it.to_string())))
            });
        }
        Step::Stop(_) | Step::Node { .. } => {}
    }
}

fn node(world: &World, id: NodeId) -> Option<&Node> {
    world.state.nodes().find(|node| node.id == id).map(|node| &**node)
}

fn check(world: &World) {
    let live: Vec<&Allocation> = world.state.live_allocs().map(|alloc| &**alloc).collect();
    for node in world.state.nodes() {
        let mut ledger = Ledger::default();
        for alloc in live.iter().filter(|alloc| alloc.node_id == node.id) {
            assert_eq!(alloc.devices.len(), alloc.group().devices().count());
            assert_eq!(ledger.check(node, alloc), Ok(()));
            ledger.take(alloc);
        }
    }
    let licences: u64 = live.iter().map(|alloc| alloc.group().custom_demand_of("licence")).sum();
    assert!(licences <= POOL_LICENCES.into());
    for (this, that) in live.iter().flat_map(|this| live.iter().map(move |that| (this, that))) {
        for rule in
            this.group().shuns(this.job(), that.job(), that.group()).filter(|_| this.id != that.id)
        {
            let [here, there] =
                [this, that].map(|it| rule.domain(node(world, it.node_id).unwrap()));
            let is_near = this.node_id == that.node_id || (here.is_some() && here == there);
            assert!(!is_near, "{} is near {}", this.name(), that.name());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_overbooked_and_nothing_waits_that_would_fit(steps in proptest::collection::vec(step(), 1..30)) {
        let mut world = World::of(0);
        world.license_pool("default", POOL_LICENCES);
        for step in &steps {
            take(&mut world, step);
            world.wake();
            check(&world);
            for job in JOBS {
                if world.state.job(&key(job)).is_some() {
                    let eval = world.eval(job);
                    let plan = Scheduler::new().plan(&world.state, &eval, world.now, &mut world.rng);
                    prop_assert_eq!(plan.placements.len(), 0, "{} was not woken", job);
                }
            }
        }
    }
}
