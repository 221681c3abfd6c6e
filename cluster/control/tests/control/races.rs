//! Orders of events that the simulation meets only in rare seeds.

use drover_model::job::Group;
use drover_model::testing::{self, JobBuilder, batch_job, service_job};
use drover_model::{ClientStatus, Drain, Job, NodeStatus, Period, Secret};
use drover_state::command::{
    DrainNode, EvaluateJob, RegisterJob, RegisterNode, StopAlloc, StopJob,
};

use crate::alone::{Alone, HOUR};

fn drain_at_once(alone: &mut Alone) {
    let drain = Drain { deadline: Some(Period::ZERO), ..Drain::default() };
    alone.write(DrainNode::new(alone.allocs()[0].node_id, Some(drain)));
    alone.run(1);
}

#[test]
fn a_job_counts_the_allocation_that_it_takes_over_from_a_purged_namesake() {
    let mut alone = Alone::with_nodes(1);
    let job = service_job("web").without_deployments().build();
    alone.start(job.clone());
    let mut purge = StopJob::new(job.key());
    purge.purge = true;
    alone.write(purge);
    alone.write(RegisterJob::new(job.clone()));
    alone.run(1);
    assert_eq!(alone.allocs().len(), 1);
    assert_eq!(alone.state().job(&job.key()).unwrap().summary[0].running, 1);
}

#[test]
fn batch_work_that_fails_as_a_drain_cuts_it_off_does_not_run_again() {
    let mut alone = Alone::with_nodes(2);
    let job = batch_job("long").build();
    alone.start(job.clone());
    drain_at_once(&mut alone);
    alone.report(&alone.allocs()[0], ClientStatus::Failed);
    alone.write(EvaluateJob::new(job.key()));
    alone.run(60);
    assert_eq!(alone.allocs().len(), 1);
}

#[test]
fn a_replacement_goes_on_waiting_while_its_node_is_out_of_touch() {
    let mut alone = Alone::with_nodes(2);
    alone.start(irreplaceable("web").build());
    drain_at_once(&mut alone);
    let node = alone.allocs()[1].node_id;
    alone.alive.remove(&node);
    alone.run(30);
    assert_eq!(alone.state().node(node).unwrap().status, NodeStatus::Disconnected);
    assert_eq!(alone.state().slot_waits(node).len(), 1);
}

#[test]
fn an_update_that_needs_its_own_room_and_more_goes_on_once_the_rest_comes_free() {
    let mut alone = Alone::with_nodes(1);
    let sized = |id, memory| service_job(id).resources(100, memory).without_deployments().build();
    alone.start(sized("web", 4000));
    alone.start(sized("other", 4000));
    alone.start(sized("web", 6000));
    assert_eq!(alone.allocs().len(), 2);
    alone.write(StopJob::new(sized("other", 4000).key()));
    alone.run(1);
    assert_eq!(alone.allocs().len(), 3);
}

fn fenced(seconds: u64) -> Job {
    let fence = |group: &mut Group| {
        group.disconnect.get_or_insert_default().stop_on_client_after =
            Some(Period::from_secs(seconds));
    };
    service_job("single").without_deployments().group(fence).build()
}

fn irreplaceable(id: &str) -> JobBuilder {
    service_job(id).without_deployments().group(|group| {
        let disconnect = group.disconnect.get_or_insert_default();
        disconnect.lost_after = Period::from_secs(600);
        disconnect.replace = false;
    })
}

/// Updates the job in place, and lets the node of its allocation fall silent for a minute.
fn update_unheard(alone: &mut Alone, job: Job) {
    alone.write(RegisterJob::new(job));
    alone.run(1);
    alone.alive.remove(&alone.allocs()[0].node_id);
    alone.run(60);
}

#[test]
fn a_longer_stop_on_client_after_holds_for_a_node_that_has_not_heard_of_the_shorter() {
    let mut alone = Alone::with_nodes(2);
    alone.start(fenced(300));
    alone.write(RegisterJob::new(fenced(200)));
    alone.run(1);
    update_unheard(&mut alone, fenced(5));
    alone.run(200);
    assert_eq!(alone.allocs().len(), 1);
    alone.run(100);
    assert_eq!(alone.allocs().len(), 2);
}

#[test]
fn a_shorter_stop_on_client_after_holds_once_the_node_has_heard_of_it() {
    let mut alone = Alone::with_nodes(2);
    alone.start(fenced(300));
    alone.start(fenced(5));
    alone.alive.remove(&alone.allocs()[0].node_id);
    alone.run(30);
    assert_eq!(alone.allocs().len(), 2);
}

#[test]
fn replace_false_holds_for_a_node_that_has_not_heard_of_stop_on_client_after() {
    let mut alone = Alone::with_nodes(2);
    alone.start(irreplaceable("single").build());
    update_unheard(&mut alone, fenced(5));
    assert_eq!(alone.allocs().len(), 1);
}

#[test]
fn a_drain_does_not_give_up_a_copy_that_is_never_to_be_replaced() {
    let mut alone = Alone::with_nodes(2);
    alone.start(irreplaceable("single").build());
    let old = alone.allocs()[0].clone();
    alone.alive.remove(&old.node_id);
    alone.run(30);
    drain_at_once(&mut alone);
    alone.run(HOUR);
    let node = alone.allocs()[1].node_id;
    assert_eq!(alone.state().slot_waits(node).len(), 1);
    alone.write(StopAlloc::new(old.id));
    alone.run(1);
    assert_eq!((alone.state().slot_waits(node).len(), alone.allocs().len()), (0, 2));
}

#[test]
fn replace_false_holds_for_a_replacement_that_finds_room_only_later() {
    let mut alone = Alone::with_nodes(1);
    alone.start(irreplaceable("single").build());
    drain_at_once(&mut alone);
    alone.alive.clear();
    alone.run(30);
    let second = testing::node(2);
    alone.alive.insert(second.id);
    alone.write(RegisterNode::new(second.clone(), Secret::new("secret")));
    alone.run(1);
    assert_eq!(alone.state().slot_waits(second.id).len(), 1);
}
