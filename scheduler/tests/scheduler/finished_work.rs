//! Batch work that has finished never runs again.

use drover_model::job::{Disconnect, JobType};
use drover_model::testing::{JobBuilder, batch_job, job};
use drover_model::{
    AllocId, ClientStatus, NodeStatus, Period, Stop, StopReason, TaskEvent, TaskEventKind,
    TaskPhase, TaskState,
};

use crate::world::World;

fn launch() -> JobBuilder {
    job("sweep", JobType::SysBatch).with(|job| job.parent_id = "parent".into())
}

fn complete_all(world: &mut World, job: &str) {
    world.live(job).iter().for_each(|alloc| world.end(alloc, ClientStatus::Complete));
}

/// Has the node say that the task has exited with success, by itself or when it was asked to.
fn exit(world: &mut World, alloc: AllocId, was_asked: bool) {
    let mut task = TaskState::new("main");
    task.phase = TaskPhase::Dead;
    let asked = was_asked.then(|| TaskEventKind::killing(Period::ZERO, ""));
    let exit = TaskEventKind::terminated(0, 0, false, "");
    for kind in [TaskEventKind::Started].into_iter().chain(asked).chain([exit]) {
        task.record(TaskEvent::new(world.now, kind));
    }
    world.state.change_alloc(alloc, |alloc| {
        alloc.tasks = [task].into();
        if !alloc.status.is_terminal() {
            alloc.status = ClientStatus::Complete;
        }
    });
}

#[test]
fn a_launch_goes_to_new_nodes_only_until_it_has_ended() {
    let mut world = World::of(1);
    world.run(launch());
    world.change_node(2, |_| {});
    world.evaluate("sweep");
    assert_eq!(world.nodes("sweep"), [1, 2]);
    complete_all(&mut world, "sweep");
    world.change_node(3, |_| {});
    assert_eq!(world.evaluate("sweep").changed_allocs(), 0);
}

#[test]
fn a_launch_still_runs_where_it_has_waited_for_room() {
    let mut world = World::of(2);
    world.change_node(2, |node| node.capacity.memory_mb = 1);
    let eval = world.state.register(launch().build());
    let mut plan = world.scheduler.plan(&world.state, &eval, world.now, &mut world.rng);
    let blocked = plan.follow_ups.remove(0);
    world.state.apply(plan);
    complete_all(&mut world, "sweep");
    world.change_node(2, |node| node.capacity.memory_mb = 1000);
    world.state.run(&mut world.scheduler, blocked, world.now, &mut world.rng);
    assert_eq!(world.nodes("sweep"), [2]);
}

#[test]
fn work_that_is_evicted_or_lost_runs_again_only_if_it_was_cut_short() {
    for kind in [JobType::Batch, JobType::SysBatch] {
        for reason in [StopReason::Preempted(AllocId::MAX), StopReason::Lost] {
            for was_asked in [false, true] {
                let mut world = World::of(1);
                world.run(job("sum", kind));
                let old = world.live("sum").remove(0);
                world.state.change_alloc(old.id, |alloc| Stop::new(&old, reason).apply(alloc));
                exit(&mut world, old.id, was_asked);
                let placed = world.evaluate("sum").placements.len();
                assert_eq!(placed, usize::from(was_asked), "{kind}, {reason}");
            }
        }
    }
}

#[test]
fn a_stand_in_is_not_replaced_once_the_original_has_finished() {
    let mut disconnect = Disconnect::default();
    disconnect.lost_after = Period::from_secs(600);
    let mut world = World::of(1);
    world.run(batch_job("sum").group(|group| group.disconnect = Some(disconnect.clone())));
    world.start("sum");
    let original = world.live("sum")[0].id;
    world.change_node(2, |_| {});
    world.change_node(1, |node| node.status = NodeStatus::Disconnected);
    assert_eq!(world.evaluate("sum").placements.len(), 1);
    world.change_node(1, |node| node.status = NodeStatus::Ready);
    exit(&mut world, original, false);
    world.change_node(2, |node| node.status = NodeStatus::Down);
    assert!(world.evaluate("sum").placements.is_empty());
}

#[test]
fn sysbatch_work_that_a_drain_cuts_off_does_not_run_again() {
    let mut world = World::of(1);
    world.run(job("sweep", JobType::SysBatch));
    world.state.change_alloc(world.live("sweep")[0].id, |alloc| alloc.history_mut().migrate = true);
    assert_eq!([(); 2].map(|()| world.evaluate("sweep").changed_allocs()), [1, 0]);
    assert!(world.live("sweep").is_empty());
}
