//! What becomes of allocations when jobs and nodes change.

use drover_model::job::{Disconnect, JobType, Reconcile};
use drover_model::testing::{JobBuilder, batch_job, job, service_job};
use drover_model::{ClientStatus, DeploymentStatus, NodeStatus, Period, StopReason};
use drover_scheduler::Snapshot;

use crate::world::{World, key};

fn release(name: &str, count: u32, canary: u32) -> JobBuilder {
    service_job("web")
        .count(count)
        .env("RELEASE", name)
        .group(|group| group.update.get_or_insert_default().canary = canary)
}

#[test]
fn in_place_update_keeps_the_allocation_and_its_ports() {
    let mut world = World::of(2);
    world.run(service_job("web").dynamic_port("http"));
    let before = world.live("web").remove(0);
    world.run(service_job("web").dynamic_port("http").count(2));
    let after = world.live("web").remove(0);
    assert_eq!((after.id, &after.ports, after.spec.version), (before.id, &before.ports, 1));
}

#[test]
fn rolling_update_waits_for_health() {
    let mut world = World::of(2);
    world.run(release("old", 3, 0));
    world.start("web");
    world.run(release("new", 3, 0));
    for versions in [[1, 0, 0], [1, 1, 0], [1, 1, 1]] {
        assert_eq!(world.evaluate("web").changed_allocs(), 0);
        assert_eq!(world.versions("web"), versions);
        world.start("web");
        world.evaluate("web");
    }
}

#[test]
fn update_without_room_leaves_the_old_allocation() {
    let mut world = World::of(1);
    world.run(service_job("web"));
    assert_eq!(world.run(service_job("web").resources(100, 9000)).failures.len(), 1);
    assert_eq!(world.versions("web"), [0]);
}

#[test]
fn canary_runs_beside_the_old_version_and_takes_its_index_once_promoted() {
    let mut world = World::of(2);
    world.run(release("old", 2, 0));
    world.start("web");
    world.run(release("new", 2, 1));
    world.start("web");
    world.evaluate("web");
    assert_eq!(world.versions("web"), [0, 1, 0]);

    let canary = world.live("web")[1].id;
    world.state.change_alloc(canary, |alloc| alloc.canary = false);
    world.state.change_deployment(&key("web"), |deployment| deployment.groups[0].promoted = true);
    world.evaluate("web");
    assert_eq!((world.versions("web"), world.live("web")[0].id), (vec![1, 1], canary));
}

#[test]
fn failed_deployment_stops_its_canary_and_replaces_losses_with_the_old_version() {
    let mut world = World::of(2);
    world.run(release("old", 2, 0));
    world.start("web");
    world.run(release("new", 2, 1));
    world
        .state
        .change_deployment(&key("web"), |deployment| deployment.status = DeploymentStatus::Failed);
    world.change_node(1, |node| node.status = NodeStatus::Down);
    world.evaluate("web");
    assert_eq!((world.versions("web"), world.nodes("web")), (vec![0, 0], vec![2, 2]));
}

#[test]
fn failures_are_replaced_elsewhere_after_growing_delays() {
    let mut world = World::of(3);
    world.run(service_job("web").without_deployments());
    for seconds in [30, 60] {
        let failed = world.live("web").remove(0);
        world.end(&failed, ClientStatus::Failed);
        let due = world.now + Period::from_secs(seconds);
        assert_eq!(world.evaluate("web").follow_ups[0].wait_until, Some(due));
        assert!(world.evaluate("web").follow_ups.is_empty());
        world.now = due;
        let next = world.evaluate("web").placements.remove(0);
        assert_eq!(next.history().previous, Some(failed.id));
        assert!(next.history().reschedules.iter().all(|earlier| earlier.node_id != next.node_id));
    }
}

#[test]
fn finished_batch_work_runs_again_only_for_a_new_version() {
    let mut world = World::of(1);
    world.run(batch_job("sum"));
    world.end(&world.live("sum")[0], ClientStatus::Complete);
    world.run(batch_job("sum"));
    assert!(world.live("sum").is_empty());
    world.run(batch_job("sum").env("AGAIN", "yes"));
    assert_eq!(world.versions("sum"), [1]);
}

#[test]
fn disconnected_allocation_has_a_stand_in_until_it_is_back_or_given_up() {
    for comes_back in [true, false] {
        let mut world = World::of(1);
        let mut disconnect = Disconnect::default();
        disconnect.lost_after = Period::from_secs(60);
        disconnect.reconcile = Reconcile::KeepOriginal;
        world.run(
            service_job("web")
                .without_deployments()
                .group(|group| group.disconnect = Some(disconnect.clone())),
        );
        world.start("web");
        let original = world.live("web")[0].id;
        world.change_node(2, |_| {});
        world.change_node(1, |node| node.status = NodeStatus::Disconnected);
        world.evaluate("web");
        assert_eq!(world.nodes("web"), [1, 2]);
        assert_eq!(world.evaluate("web").changed_allocs(), 0);

        if comes_back {
            world.change_node(1, |node| node.status = NodeStatus::Ready);
            world.state.change_alloc(original, |alloc| alloc.status = ClientStatus::Running);
        }
        world.now = world.now + Period::from_secs(60);
        let reason = world.evaluate("web").stops[0].reason;
        let expected = if comes_back {
            (StopReason::Reconnected, vec![1])
        } else {
            (StopReason::Lost, vec![2])
        };
        assert_eq!((reason, world.nodes("web")), expected);
    }
}

#[test]
fn lost_allocation_is_replaced_only_once_its_node_must_have_stopped_it() {
    let mut world = World::of(1);
    world.run(
        service_job("web")
            .group(|group| group.stop_after_client_disconnect = Some(Period::from_secs(60))),
    );
    let (now, due) = (world.now, world.now + Period::from_secs(60));
    world.change_node(2, |_| {});
    world.change_node(1, |node| {
        node.status = NodeStatus::Down;
        node.status_time = now;
    });
    assert_eq!(world.evaluate("web").follow_ups[0].wait_until, Some(due));
    assert_eq!(world.evaluate("web").changed_allocs(), 0);
    world.now = due;
    world.evaluate("web");
    assert_eq!(world.nodes("web"), [2]);
}

#[test]
fn batch_work_that_a_drain_cuts_off_does_not_run_again() {
    let mut world = World::of(2);
    world.run(batch_job("long"));
    world.state.change_alloc(world.live("long")[0].id, |alloc| alloc.history_mut().migrate = true);
    assert_eq!([(); 2].map(|()| world.evaluate("long").changed_allocs()), [1, 0]);
    assert!(world.live("long").is_empty());
}

#[test]
fn system_job_follows_the_nodes_both_ways() {
    let mut world = World::of(2);
    world.run(job("agent", JobType::System).with(|job| job.datacenters = vec!["dc1".into()]));
    world.change_node(3, |_| {});
    world.change_node(1, |node| node.datacenter = "far".into());
    world.evaluate("agent");
    assert_eq!(world.nodes("agent"), [2, 3]);
    assert_eq!(world.state.latest_deployment(&key("agent")).unwrap().groups[0].desired_total, 2);
}

#[test]
fn stopping_a_job_stops_all_and_cancels_its_deployment() {
    let mut world = World::of(2);
    world.run(service_job("web").count(3));
    world.run(service_job("web").count(3).with(|job| job.stop = true));
    assert!(world.live("web").is_empty());
    assert_eq!(
        world.state.latest_deployment(&key("web")).unwrap().status,
        DeploymentStatus::Cancelled
    );
}
