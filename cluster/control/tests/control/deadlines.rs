//! Stored deadlines count the time in which a leader ran, whatever the date does.

use drover_model::job::{Disconnect, Group};
use drover_model::testing::{batch_job, node, service_job};
use drover_model::{ClientStatus, DeploymentStatus, Drain, NodeStatus, Period};
use drover_state::command::DrainNode;

use crate::alone::{Alone, DAY, HOUR, JUMPS};

/// `is_over` must turn true ten minutes after `begin`, with each kind of jump halfway.
fn takes_ten_minutes(begin: impl Fn() -> Alone, is_over: impl Fn(&Alone) -> bool) {
    for (name, jump) in JUMPS {
        let mut alone = begin();
        alone.run(300);
        jump(&mut alone);
        alone.run(290);
        assert!(!is_over(&alone), "it is early after {name}");
        alone.run(25);
        assert!(is_over(&alone), "it is late after {name}");
    }
}

const TEN_MINUTES: Period = Period::from_secs(600);

/// A job whose only allocation's node has just been missed.
fn cut_off(change: fn(&mut Disconnect)) -> Alone {
    let mut alone = Alone::with_nodes(2);
    let group = |group: &mut Group| change(group.disconnect.get_or_insert_default());
    alone.start(service_job("web").without_deployments().group(group).build());
    let silent = alone.allocs()[0].node_id;
    alone.alive.remove(&silent);
    while alone.state().node(silent).unwrap().status == NodeStatus::Ready {
        alone.run(1);
    }
    alone
}

#[test]
fn a_deployment_fails_at_its_progress_deadline() {
    let begin = || {
        let mut alone = Alone::with_nodes(1);
        alone.start(service_job("web").build());
        alone
    };
    takes_ten_minutes(begin, |alone| {
        alone.state().deployments(..).next().unwrap().status == DeploymentStatus::Failed
    });
}

#[test]
fn a_drain_is_forced_at_its_deadline() {
    let begin = || {
        let mut alone = Alone::with_nodes(1);
        alone.start(batch_job("long").build());
        let drain = Drain { deadline: Some(TEN_MINUTES), ..Drain::default() };
        alone.write(DrainNode::new(node(1).id, Some(drain)));
        alone
    };
    takes_ten_minutes(begin, |alone| alone.allocs()[0].is_terminal());
}

#[test]
fn a_failed_allocation_is_replaced_after_its_delay() {
    let begin = || {
        let mut alone = Alone::with_nodes(2);
        let slow = |group: &mut Group| group.reschedule.as_mut().unwrap().delay = TEN_MINUTES;
        alone.start(service_job("web").without_deployments().group(slow).build());
        alone.report(&alone.allocs()[0], ClientStatus::Failed);
        alone
    };
    takes_ten_minutes(begin, |alone| alone.allocs().len() == 2);
}

#[test]
fn an_allocation_is_lost_after_its_lost_after() {
    takes_ten_minutes(
        || cut_off(|disconnect| disconnect.lost_after = TEN_MINUTES),
        |alone| alone.allocs()[0].status == ClientStatus::Lost,
    );
}

#[test]
fn a_replacement_waits_out_stop_on_client_after() {
    takes_ten_minutes(
        || cut_off(|disconnect| disconnect.stop_on_client_after = Some(TEN_MINUTES)),
        |alone| alone.allocs().len() == 2,
    );
}

#[test]
fn a_clock_that_steps_forward_has_nothing_collected_early() {
    let mut alone = Alone::with_nodes(1);
    alone.start(batch_job("short").build());
    alone.report(&alone.allocs()[0], ClientStatus::Complete);
    alone.run(10);
    alone.step_clock(30 * DAY);
    alone.run(3 * HOUR);
    assert_eq!(alone.state().jobs(..).count(), 1);
    alone.run(HOUR + 600);
    assert_eq!(alone.state().jobs(..).count(), 0);
}

#[test]
fn a_service_that_runs_nothing_is_not_collected() {
    let mut alone = Alone::with_nodes(1);
    alone.start(service_job("web").count(0).build());
    alone.run(5 * HOUR);
    assert_eq!(alone.state().jobs(..).count(), 1);
}

#[test]
fn an_idle_cluster_writes_nothing() {
    let mut alone = Alone::with_nodes(1);
    alone.start(service_job("web").without_deployments().build());
    alone.run(10);
    let before = alone.state().index();
    alone.run(HOUR / 2);
    assert_eq!(alone.state().index(), before);
}
