//! What a job is told that it would fit with.

use drover_model::job::{Constraint, Operator};
use drover_model::testing::{JobBuilder, service_job};
use drover_model::{Capacity, Job};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::world::{World, gpus};

fn advice(world: &mut World, job: &str) -> Option<String> {
    world.explain(job).groups.into_values().next()?.advice
}

#[test]
fn advice_counts_every_copy() {
    let mut world = World::of(1);
    world.run(service_job("roomy").resources(100, 900_000).count(2));
    assert_eq!(advice(&mut world, "roomy").unwrap(), "memory = 4096");
}

#[test]
fn advice_counts_on_the_copies_that_run_to_shrink_too() {
    let mut world = World::of(2);
    let job = service_job("job").resources(1900, 128).count(5).build();
    roll_out(&mut world, job.clone());
    let advice = advice(&mut world, "job").unwrap();
    assert_eq!(advice, "cpu = 1333");
    roll_out(&mut world, follow(job, &advice));
    assert_eq!(world.versions("job"), [1; 5]);
}

#[test]
fn advice_covers_what_only_a_later_copy_would_lack() {
    let mut world = World::of(1);
    world.run(service_job("job").resources(3000, 9000).static_port("http", 80).count(2));
    let expected = "cpu = 2000 and memory = 4096 and no static port";
    assert_eq!(advice(&mut world, "job").unwrap(), expected);
}

#[test]
fn advice_names_the_task_where_there_are_several() {
    let mut world = World::of(1);
    world.run(service_job("job").resources(100, 1000).group(|group| {
        group.tasks.push(group.tasks[0].clone());
        group.tasks[1].name = "db".into();
        group.tasks[1].resources.memory_mb = 9000;
    }));
    assert_eq!(advice(&mut world, "job").unwrap(), "memory = 7192 in task \"db\"");
}

#[test]
fn there_is_none_where_asking_for_less_does_not_help() {
    let mut world = World::of(1);
    let distinct = Constraint::new("", Operator::DistinctHosts, "true");
    let job = service_job("job").resources(100, 9000).count(2);
    world.run(job.with(|job| job.constraints.push(distinct)));
    assert_eq!(advice(&mut world, "job"), None);
}

/// Changes the job as an operator would who reads `advice`.
fn follow(mut job: Job, advice: &str) -> Job {
    let group = &mut job.groups[0];
    for step in advice.split(" and ") {
        let resources = &mut group.tasks[0].resources;
        match step.split(' ').collect::<Vec<_>>()[..] {
            ["cpu", "=", value] => resources.cpu_mhz = value.parse().unwrap(),
            ["memory", "=", value] => resources.memory_mb = value.parse().unwrap(),
            ["licence", "=", value] => {
                resources.custom.insert("licence".into(), value.parse().unwrap());
            }
            ["count", "=", value, ..] => resources.devices[0].count = value.parse().unwrap(),
            ["share", "=", value, ..] => resources.devices[0].share = value.parse().ok(),
            ["no", "static", "port"] => {
                let network = &mut group.networks[0];
                network.dynamic_ports = std::mem::take(&mut network.static_ports);
                network.dynamic_ports[0].value = 0;
            }
            _ => panic!("{advice}"),
        }
    }
    job
}

fn job() -> impl Strategy<Value = JobBuilder> {
    let gpu = proptest::option::of(prop_oneof![Just(0.3), Just(0.7), Just(1.0), Just(3.0)]);
    let extras =
        (gpu, 0..4u32, proptest::bool::weighted(0.2), 0..3u32, proptest::bool::weighted(0.2));
    (1..6u32, 100..5000u32, 100..9000u32, extras).prop_map(|(count, cpu, memory, extras)| {
        let (gpu, licences, has_port, parallel, is_distinct) = extras;
        let mut job = service_job("job").count(count).resources(cpu, memory).task(|task| {
            task.resources.devices.extend(gpu.map(gpus));
            task.resources.custom.extend((licences > 0).then(|| ("licence".into(), licences)));
        });
        if has_port {
            job = job.static_port("http", 80);
        }
        job.group(|group| {
            group.update.iter_mut().for_each(|update| update.max_parallel = parallel);
            group
                .constraints
                .extend(is_distinct.then(|| Constraint::new("", Operator::DistinctHosts, "true")));
        })
    })
}

/// Lets the job's deployment run its course.
fn roll_out(world: &mut World, job: Job) {
    let eval = world.state.register(job);
    world.state.run(&mut world.scheduler, eval, world.now, &mut world.rng);
    for _ in 0..12 {
        world.start("job");
        world.evaluate("job");
    }
}

#[test]
fn a_job_that_follows_its_advice_has_every_copy_placed() {
    let config = ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let nodes = proptest::collection::vec((2000..8000u64, 4000..16_000u64, 0..5u32), 1..4);
    let advised = std::cell::Cell::new(0);
    proptest!(config, |(nodes in nodes, other in job(), earlier in proptest::option::of(job()), wanted in job())| {
        let mut world = World::of(0);
        for (&(cpu, memory, gpus), number) in nodes.iter().zip(1..) {
            world.plug(number, "t4", gpus);
            world.change_node(number, |node| node.capacity = Capacity::new(cpu, memory, 100_000));
        }
        world.license_pool("default", 8);
        world.run(other.count(1).with(|job| job.id = "other".into()));
        earlier.into_iter().for_each(|job| roll_out(&mut world, job.build()));
        let wanted = wanted.build();
        roll_out(&mut world, wanted.clone());
        if let Some(advice) = advice(&mut world, "job") {
            let job = follow(wanted, &advice);
            roll_out(&mut world, job.clone());
            let live = world.live("job");
            let current = live.iter().filter(|it| it.group().tasks == job.groups[0].tasks).count();
            prop_assert_eq!(current as u32, job.groups[0].count, "{}", advice);
            advised.set(advised.get() + 1);
        }
    });
    assert!(advised.get() > 25, "only {} cases had advice", advised.get());
}
