//! What is stranded in a pool, and how many more nodes it needs.

use drover_model::job::JobType;
use drover_model::testing::{self, service_job};
use drover_model::{Capacity, PoolExplanation};

use crate::world::{World, gpus, key, licensed, needing};

fn explain(world: &mut World, waiting: &[&str]) -> PoolExplanation {
    world.catch_up();
    let waiting = Vec::from_iter(waiting.iter().map(|job| key(job)));
    world.scheduler.explain_pool(&world.state, "default", &waiting, world.now, &mut world.rng)
}

#[test]
fn it_names_slivers_and_devices_without_processor_time() {
    let mut world = World::of(3);
    world.plug(1, "t4", 2);
    world.run(needing("hog", &[gpus(0.7)]).resources(3500, 1000));
    world.plug(2, "t4", 1);
    world.run(needing("slim", &[gpus(0.6)]).resources(1000, 1000).count(3));
    world.change_node(3, |node| node.pool = "other".into());

    assert_eq!(
        explain(&mut world, &["slim"]).to_string(),
        "\
node pool \"default\": 2 nodes take work
  cpu: 3500 of 8000 MHz free, 3500 stranded
  memory: 14384 of 16384 MiB free, 14384 stranded
  disk: 204200 of 204800 MiB free, 204200 stranded
  acme/gpu/t4: 1.7 of 3 free, 1.7 stranded
2 allocations wait
  job \"slim\", group \"web\": 2
2 more nodes like node-2 (4000 MHz, 8192 MiB, 1 acme/gpu/t4, in dc1) would place all.
1 more node like node-1 (4000 MHz, 8192 MiB, 2 acme/gpu/t4, in dc1) would place all.
"
    );
}

#[test]
fn room_that_some_group_can_use_is_not_stranded() {
    // Nor is a node that is idle since no group is for it.
    let mut world = World::of(2);
    world.plug(1, "t4", 2);
    world.run(needing("job", &[gpus(0.7)]));
    let said = explain(&mut world, &[]);
    let stranded = Vec::from_iter(said.resources.iter().map(|it| it.stranded));
    assert_eq!(stranded, [0.0, 0.0, 0.0, 0.3]);
    assert!(said.to_string().ends_with("Nothing waits.\n"));
}

#[test]
fn the_advised_number_of_nodes_places_all_and_one_fewer_does_not() {
    let mut world = World::of(1);
    world.run(testing::job("agent", JobType::System).resources(100, 2000));
    world.run(service_job("large").resources(100, 4000).count(7));
    world.run(service_job("wide").resources(3000, 100).count(4));
    let advice = explain(&mut world, &["large", "wide"]).advice.remove(0);
    assert_eq!((advice.add, advice.unplaced, world.live("large").len()), (6, 0, 1));

    for number in 2..=advice.add + 1 {
        assert!(world.live("large").len() < 7);
        world.change_node(number, |_| ());
        world.evaluate("agent");
        world.wake();
    }
    assert_eq!([world.live("large").len(), world.live("wide").len()], [7, 4]);
}

#[test]
fn it_says_what_no_node_helps() {
    let mut world = World::of(2);
    (1..=2).for_each(|node| world.license(node, None));
    world.change_node(2, |node| node.capacity = Capacity::new(4000, 32_768, 100_000));
    world.license_pool("default", 1);
    world.run(licensed("solver", 1).count(2));
    world.run(service_job("huge").resources(100, 20_000).count(2));
    let said = explain(&mut world, &["solver", "huge"]).to_string();
    for line in [
        "  licence of node pool \"default\": 0 of 1 free\n",
        "More nodes like node-1 (4000 MHz, 8192 MiB, in dc1) would not help.",
        "1 more node like node-2 (4000 MHz, 32768 MiB, in dc1) would place 1.",
    ] {
        assert!(said.contains(line), "{said}");
    }
}
