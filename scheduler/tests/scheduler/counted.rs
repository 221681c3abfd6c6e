//! Counted resources of nodes and of pools.

use drover_model::job::{Lifecycle, LifecycleHook};

use crate::world::{World, licensed};

#[test]
fn a_nodes_count_runs_out_and_comes_back() {
    let mut world = World::of(2);
    world.license(1, Some(3));
    world.license(2, None);
    world.run(licensed("solver", 2));
    world.run(licensed("mesher", 2));
    let said = world.explain("mesher").to_string();
    for part in
        ["1 fails missing custom resource licence", "licence 2 wanted, 1 free", "licence = 1."]
    {
        assert!(said.contains(part), "{said}");
    }
    world.stop("solver");
    assert_eq!((world.wake(), world.nodes("mesher")), (vec!["mesher".into()], vec![1]));
}

#[test]
fn tasks_that_run_one_after_another_share_a_count() {
    let mut world = World::of(1);
    world.license(1, Some(2));
    world.run(licensed("job", 2).group(|group| {
        let mut first = group.tasks[0].clone();
        first.name = "first".into();
        first.lifecycle.get_or_insert_with(Lifecycle::default).hook = LifecycleHook::Prestart;
        group.tasks.push(first);
    }));
    assert_eq!(world.nodes("job"), [1]);
}

#[test]
fn a_pools_count_holds_over_all_its_nodes_and_wakes_work_that_is_bound_elsewhere() {
    let mut world = World::of(3);
    (1..=3).for_each(|node| world.license(node, None));
    world.change_node(3, |node| node.datacenter = "far".into());
    world.license_pool("default", 5);
    world.run(licensed("near", 2).count(3).with(|job| job.datacenters = vec!["dc1".into()]));
    world.run(licensed("far", 2).with(|job| job.datacenters = vec!["far".into()]));
    assert_eq!([world.live("near").len(), world.live("far").len()], [2, 0]);
    let said = world.explain("far").to_string();
    assert!(said.contains("licence of node pool \"default\": 2 wanted, 1 of 5 free"), "{said}");

    world.stop("near");
    world.wake();
    assert_eq!(world.nodes("far"), [3]);
}

#[test]
fn a_node_and_its_pool_each_set_a_limit_and_raising_the_pools_wakes_what_waits() {
    let mut world = World::of(2);
    (1..=2).for_each(|node| world.license(node, Some(2)));
    world.license_pool("default", 3);
    world.run(licensed("job", 1).count(6));
    assert_eq!(world.live("job").len(), 3);
    world.license_pool("default", 10);
    world.wake();
    assert_eq!(world.nodes("job"), [1, 1, 2, 2]);
}

#[test]
fn an_update_takes_over_the_licences_of_what_it_replaces() {
    let mut world = World::of(2);
    (1..=2).for_each(|node| world.license(node, None));
    world.license_pool("default", 4);
    world.run(licensed("job", 2).count(2).without_deployments());
    world.run(licensed("job", 2).count(2).without_deployments().env("NEW", "1"));
    assert_eq!(world.versions("job"), [1, 1]);
}
