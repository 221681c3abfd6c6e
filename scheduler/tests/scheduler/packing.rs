//! What the default score keeps from being stranded.

use std::collections::HashSet;

use drover_model::testing::service_job;
use drover_model::{Algorithm, Capacity, SchedulerConfig};

use crate::world::{World, gpus, needing};

fn resize(world: &mut World, number: u32, cpu_mhz: u64, memory_mb: u64) {
    world.change_node(number, |node| node.capacity = Capacity::new(cpu_mhz, memory_mb, 1 << 20));
}

fn on(node: u32, job: drover_model::testing::JobBuilder) -> drover_model::testing::JobBuilder {
    let name = format!("node-{node}");
    let rule = drover_model::job::Constraint::new("${node.unique.name}", Default::default(), name);
    job.with(|job| job.constraints.push(rule))
}

#[test]
fn work_without_gpus_keeps_off_idle_ones_before_any_job_has_asked_for_them() {
    for with_gpus in [1, 2] {
        let mut world = World::of(2);
        world.plug(with_gpus, "t4", 2);
        world.run(on(with_gpus, service_job("first").resources(1000, 1000)));
        world.run(service_job("plain").resources(1000, 1000));
        assert_eq!(world.nodes("plain"), [3 - with_gpus]);
    }
}

#[test]
fn a_gpu_is_not_left_without_processor_time() {
    let mut world = World::of(2);
    world.plug(1, "t4", 2);
    world.plug(2, "t4", 2);
    resize(&mut world, 2, 16_000, 32_768);
    // It would fill node 1 best, and leave its other GPU with nothing.
    world.run(needing("hungry", &[gpus(1.0)]).resources(4000, 8192));
    world.run(needing("usual", &[gpus(1.0)]).resources(2000, 4096).count(3));
    assert_eq!([world.nodes("hungry"), world.nodes("usual")], [vec![2], vec![1, 1, 2]]);
}

#[test]
fn copies_keep_apart_on_a_node_with_gpus_only_while_that_strands_none() {
    let mut world = World::of(3);
    (1..=3).for_each(|node| resize(&mut world, node, 8000, 16_384));
    world.plug(3, "t4", 2);
    world.run(needing("first", &[gpus(1.0)]).resources(2000, 300));
    world.run(service_job("web").resources(2500, 300).count(3));
    world.run(service_job("api").resources(2500, 300).count(3));
    world.run(needing("second", &[gpus(1.0)]).resources(2000, 300));
    assert_eq!([world.nodes("web"), world.nodes("second")], [vec![1, 2, 3], vec![3]]);
}

#[test]
fn a_share_goes_where_it_leaves_a_part_that_the_usual_work_can_use() {
    let mut world = World::of(3);
    (1..=3).for_each(|node| world.plug(node, "t4", if node == 3 { 8 } else { 1 }));
    world.run(on(3, needing("usual", &[gpus(0.5)]).count(16)));
    world.run(on(1, needing("a", &[gpus(0.5)])));
    world.run(on(2, needing("b", &[gpus(0.3)])));
    world.run(needing("small", &[gpus(0.2)]));
    // The tighter fit on node 1 would leave 0.3.
    assert_eq!(world.nodes("small"), [2]);
}

#[test]
fn memory_is_not_left_without_processor_time() {
    let mut world = World::of(3);
    world.run(on(3, service_job("usual").resources(400, 800).count(10)));
    world.run(on(1, service_job("computing").resources(2800, 2000)));
    world.run(on(2, service_job("caching").resources(400, 4000)));
    world.run(service_job("more").resources(1200, 100));
    assert_eq!(world.nodes("more"), [2]);
}

#[test]
fn one_allocation_opens_a_small_node_and_a_large_group_a_large_one() {
    let mut world = World::of(0);
    (1..=40)
        .for_each(|node| resize(&mut world, node, 4000 << (node % 2 * 3), 8192 << (node % 2 * 3)));
    world.run(service_job("single").resources(1000, 2048));
    assert_eq!(world.nodes("single")[0] % 2, 0);
    world.run(service_job("many").resources(500, 1024).count(1000));
    let used = HashSet::<u32>::from_iter(world.nodes("many"));
    assert!(used.len() <= 21, "{} nodes", used.len());
}

#[test]
fn jobs_of_opposite_shapes_share_their_nodes() {
    let mut world = World::of(0);
    (1..=200).for_each(|node| resize(&mut world, node, 16_000, 32_000));
    for job in 0..20 {
        let (cpu, memory) = [(100, 1000), (500, 200)][job % 2];
        world.run(service_job(&job.to_string()).resources(cpu, memory).count(200));
    }
    let used = HashSet::<_>::from_iter(world.state.live_allocs().map(|alloc| alloc.node_id));
    // 75 would hold it all, and with one shape to a node it takes 125. The first jobs have no mix to go by.
    assert!(used.len() <= 90, "{} nodes", used.len());
}

#[test]
fn the_spread_algorithm_takes_the_emptiest_node_whatever_it_strands() {
    let mut world = World::of(2);
    world
        .scheduler
        .set_config(SchedulerConfig { algorithm: Algorithm::Spread, ..Default::default() });
    world.plug(2, "t4", 2);
    world.run(on(1, service_job("first")));
    world.run(service_job("second").resources(3000, 6000));
    assert_eq!(world.nodes("second"), [2]);
}
