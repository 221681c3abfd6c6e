//! Which allocations a group gives up when its count falls, and when.

use drover_model::job::Volume;
use drover_model::testing::{JobBuilder, batch_job, service_job};
use drover_model::{ClientStatus, DeploymentStatus, Health, HostVolume, NodeStatus};

use crate::world::{World, key};

fn release(name: &str, count: u32, canary: u32) -> JobBuilder {
    service_job("web")
        .count(count)
        .env("RELEASE", name)
        .group(|group| group.update.get_or_insert_default().canary = canary)
}

fn running(nodes: u32, job: JobBuilder) -> World {
    let mut world = World::of(nodes);
    world.run(job);
    world.start("web");
    world
}

/// The index and the version of each allocation.
fn indexes(world: &World) -> Vec<(u32, u64)> {
    world.live("web").iter().map(|alloc| (alloc.index, alloc.spec.version)).collect()
}

fn condemn(world: &mut World, position: usize) {
    let (alloc, health) = (world.live("web")[position].id, Health::new(false, world.now));
    world.state.change_alloc(alloc, |alloc| alloc.health = Some(health));
}

#[test]
fn the_failed_go_first_then_the_unhealthy_then_the_highest_indexes() {
    for (count, left) in [(4, vec![0, 2, 3, 4]), (3, vec![2, 3, 4]), (2, vec![2, 3])] {
        let mut world = running(2, release("old", 5, 0));
        let before = world.live("web");
        condemn(&mut world, 0);
        world.end(&before[1], ClientStatus::Failed);
        world.run(release("old", count, 0));
        let ids = Vec::from_iter(world.live("web").iter().map(|alloc| alloc.id));
        assert_eq!(ids, Vec::from_iter(left.into_iter().map(|index| before[index].id)));
        assert_eq!(world.evaluate("web").changed_allocs(), 0);
    }
}

#[test]
fn one_that_outlasts_its_index_is_replaced_under_it_and_growth_fills_the_gap() {
    let mut world = running(1, release("old", 2, 0));
    world.end(&world.live("web")[0], ClientStatus::Failed);
    world.run(release("old", 1, 0));
    let kept = world.live("web")[0].id;

    world.change_node(2, |_| {});
    world.change_node(1, |node| node.status = NodeStatus::Down);
    let next = world.evaluate("web").placements.remove(0);
    assert_eq!((indexes(&world), next.history().previous), (vec![(1, 1)], Some(kept)));

    world.run(release("old", 3, 0));
    assert_eq!(indexes(&world), [(0, 2), (1, 2), (2, 2)]);
}

#[test]
fn batch_work_and_per_alloc_volumes_keep_their_indexes() {
    let mut volume = Volume::default();
    volume.source = "disk".into();
    volume.per_alloc = true;
    let with_volume =
        service_job("web").group(|group| drop(group.volumes.insert("data".into(), volume.clone())));
    for job in [batch_job("web"), with_volume] {
        let mut world = World::of(1);
        world.change_node(1, |node| {
            node.host_volumes =
                ["disk[0]", "disk[1]"].map(|name| (name.into(), HostVolume::default())).into();
        });
        world.run(job.clone().count(2));
        world.start("web");
        world.end(&world.live("web")[0], ClientStatus::Failed);
        world.run(job.count(1));
        assert_eq!(indexes(&world), [(0, 1)]);
    }
}

#[test]
fn nothing_goes_before_the_canaries_are_promoted() {
    let mut world = running(2, release("old", 3, 0));
    world.run(release("new", 1, 1));
    world.start("web");
    world.evaluate("web");
    assert_eq!(indexes(&world), [(0, 0), (0, 1), (1, 0), (2, 0)]);

    world.state.change_alloc(world.live("web")[1].id, |alloc| alloc.canary = false);
    world.state.change_deployment(&key("web"), |deployment| deployment.groups[0].promoted = true);
    world.evaluate("web");
    assert_eq!(indexes(&world), [(0, 1)]);
}

#[test]
fn the_surplus_outlasts_a_rolling_update_that_fails_and_goes_after_one_that_succeeds() {
    for (status, after) in [
        (DeploymentStatus::Failed, vec![(0, 1), (1, 0), (2, 0)]),
        (DeploymentStatus::Successful, vec![(0, 1)]),
    ] {
        let mut world = running(2, release("old", 3, 0));
        world.run(release("new", 1, 0));
        assert_eq!(indexes(&world), [(0, 1), (1, 0), (2, 0)]);
        world.state.change_deployment(&key("web"), |deployment| deployment.status = status);
        world.evaluate("web");
        assert_eq!(indexes(&world), after);
    }
}

#[test]
fn the_surplus_gives_way_only_as_far_as_that_makes_room() {
    for (memory, after) in
        [(4000, vec![(0, 1), (1, 0), (2, 0)]), (9000, vec![(0, 0), (1, 0), (2, 0), (3, 0)])]
    {
        let mut world = running(1, release("old", 4, 0).resources(100, 2000));
        world.run(release("old", 1, 0).resources(100, memory));
        assert_eq!(indexes(&world), after);
    }
}

#[test]
fn going_back_with_a_lower_count_drops_the_version_that_was_on_trial() {
    let mut world = running(2, release("old", 3, 0));
    let before = world.live("web");
    world.run(release("new", 3, 0));
    world.run(release("old", 2, 0));
    assert!(world.live("web").iter().map(|it| it.id).eq(before[1..].iter().map(|it| it.id)));
}

#[test]
fn scaling_down_in_the_middle_of_a_bad_rollout_spares_the_old_version() {
    let mut world = running(2, release("old", 3, 0));
    world.run(release("new", 3, 0));
    condemn(&mut world, 0);
    let bad = world.live("web")[0].id;
    world.run(release("new", 2, 0));
    assert_eq!(indexes(&world), [(0, 2), (1, 0), (2, 0)]);
    assert_ne!(world.live("web")[0].id, bad);
}

#[test]
fn canaries_take_the_lowest_indexes_also_of_what_has_failed_or_is_new() {
    let mut world = running(2, release("old", 2, 0));
    world.end(&world.live("web")[0], ClientStatus::Failed);
    world.run(release("new", 4, 3));
    assert_eq!(indexes(&world), [(0, 1), (1, 0), (1, 1), (2, 1)]);
}
