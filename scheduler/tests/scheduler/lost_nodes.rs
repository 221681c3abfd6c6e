//! A job's terms for a lost node hold whatever else happens to the job meanwhile.

use drover_model::testing::{JobBuilder, service_job};
use drover_model::{AllocId, ClientStatus, Index, NodeStatus, Period, TaskPhase, TaskState};
use drover_scheduler::Snapshot;

use crate::world::World;

fn fenced() -> JobBuilder {
    service_job("web")
        .group(|group| group.stop_after_client_disconnect = Some(Period::from_secs(60)))
}

/// Runs `job` on node 1, and adds node 2.
fn running(job: JobBuilder) -> (World, AllocId) {
    let mut world = World::of(1);
    world.run(job);
    world.start("web");
    world.change_node(2, |_| {});
    let id = world.live("web")[0].id;
    (world, id)
}

fn drain(world: &mut World, alloc: AllocId) {
    world.change_node(1, |node| node.drain = Some(Box::default()));
    world.state.change_alloc(alloc, |alloc| alloc.history_mut().migrate = true);
    world.evaluate("web");
}

fn cut_off(world: &mut World, status: NodeStatus) {
    let now = world.now;
    world.change_node(1, |node| {
        node.status = status;
        node.status_time = now;
    });
}

#[test]
fn a_stopping_allocation_is_not_given_up_before_its_node_must_have_stopped_it() {
    let (mut world, old) = running(fenced());
    drain(&mut world, old);
    cut_off(&mut world, NodeStatus::Down);
    let due = world.now + Period::from_secs(60);
    assert_eq!(world.evaluate("web").follow_ups[0].wait_until, Some(due));
    assert_eq!(world.evaluate("web").changed_allocs(), 0);
    assert!(world.state.alloc(old).unwrap().is_stopping());
    world.now = due;
    world.evaluate("web");
    assert_eq!(world.state.alloc(old).unwrap().status, ClientStatus::Lost);
}

#[test]
fn a_stopping_allocation_that_must_not_be_replaced_is_given_up_only_by_an_operator() {
    let job = service_job("web").group(|group| group.prevent_reschedule_on_lost = true);
    let (mut world, old) = running(job);
    drain(&mut world, old);
    cut_off(&mut world, NodeStatus::Down);
    world.evaluate("web");
    assert_eq!(world.evaluate("web").changed_allocs(), 0);
    assert_eq!(world.state.alloc(old).unwrap().status, ClientStatus::Unknown);
    world.state.change_alloc(old, |alloc| alloc.history_mut().replace_now = true);
    world.evaluate("web");
    assert_eq!(world.state.alloc(old).unwrap().status, ClientStatus::Lost);
}

#[test]
fn a_job_that_is_purged_and_run_again_waits_for_the_lost_node_too() {
    for status in [NodeStatus::Down, NodeStatus::Disconnected] {
        let (mut world, old) = running(fenced());
        cut_off(&mut world, status);
        world.evaluate("web");
        // What a purge leaves is an allocation of a job that was created at another index.
        world.state.change_alloc(old, |alloc| {
            std::sync::Arc::make_mut(&mut alloc.spec).create_index = Index(0)
        });
        world.evaluate("web");
        assert!(world.live("web").is_empty());
        world.now = world.now + Period::from_secs(60);
        world.evaluate("web");
        assert_eq!(world.nodes("web"), [2]);
    }
}

#[test]
fn a_node_that_comes_back_must_say_that_the_lost_allocation_has_ended() {
    let (mut world, old) = running(fenced());
    let report = |world: &mut World, phase| {
        let mut task = TaskState::new("main");
        task.phase = phase;
        world.state.change_alloc(old, |alloc| alloc.tasks = [task].into());
    };
    report(&mut world, TaskPhase::Running);
    cut_off(&mut world, NodeStatus::Down);
    world.evaluate("web");
    world.change_node(1, |node| node.status = NodeStatus::Ready);
    world.now = world.now + Period::from_secs(600);
    let plan = world.evaluate("web");
    assert_eq!((plan.placements.len(), plan.follow_ups.len()), (0, 1));
    report(&mut world, TaskPhase::Dead);
    assert_eq!(world.evaluate("web").placements.len(), 1);
}
