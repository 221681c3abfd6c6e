//! Orders of events that the simulation meets only in rare seeds.

use drover_model::job::{Disconnect, Group};
use drover_model::testing::{batch_job, service_job};
use drover_model::{ClientStatus, Drain, NodeStatus, Period};
use drover_state::command::{EvaluateJob, RegisterJob, SetDrain, StopJob};

use crate::alone::Alone;

fn drain_at_once(alone: &mut Alone) {
    let mut drain = Drain::default();
    drain.deadline = Some(Period::ZERO);
    alone.write(SetDrain::new(alone.allocs()[0].node_id, Some(drain)));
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
    let patient = |group: &mut Group| {
        let disconnect: &mut Disconnect = group.disconnect.get_or_insert_default();
        disconnect.lost_after = Period::from_secs(600);
        disconnect.replace = false;
    };
    alone.start(service_job("web").without_deployments().group(patient).build());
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
