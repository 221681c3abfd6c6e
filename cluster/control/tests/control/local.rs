//! What a program that embeds the leader relies on.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_control::{Context, Controller, HeartbeatError, Leader, LocalLeader, Now, Step};
use drover_model::testing::{node, service_job};
use drover_model::{Change, NodeStatus, Secret};
use drover_state::command::{RegisterJob, RegisterNode, Tick};
use drover_state::{Applied, State, Writer};

fn with_a_node(now: Now) -> LocalLeader {
    let mut leader = Leader::builder().seed(1).build_local(Writer::new(), now);
    leader.write(RegisterNode::new(node(1), Secret::new("secret")), now).unwrap();
    leader
}

#[test]
fn a_silent_node_is_down_until_its_next_heartbeat() {
    let mut now = Now::read();
    let mut leader = with_a_node(now);
    let status = |leader: &LocalLeader| leader.state().node(node(1).id).unwrap().status;
    let ttl = leader.heartbeat(node(1).id, now).unwrap();
    let end = now.instant + ttl.as_duration() + Duration::from_secs(15);
    while now.instant < end {
        let wake = leader.run(now);
        now = Now { instant: wake, wall: now.wall + (wake - now.instant).into() };
    }
    assert_eq!(status(&leader), NodeStatus::Down);

    leader.heartbeat(node(1).id, now).unwrap();
    assert_eq!(status(&leader), NodeStatus::Ready);
    assert!(matches!(leader.heartbeat(node(2).id, now), Err(HeartbeatError::UnknownNode(_))));
}

#[test]
fn a_second_leader_with_the_same_seed_repeats_no_id() {
    let now = Now::read();
    let mut leader = with_a_node(now);
    for name in ["first", "second", "third"] {
        leader.write(RegisterJob::new(service_job(name).count(1).build()), now).unwrap();
        leader.run(now);
        let mut writer = Writer::new();
        writer.restore(State::clone(&leader.state()));
        leader = Leader::builder().seed(1).build_local(writer, now);
    }
    assert_eq!(leader.state().allocs().count(), 3);
}

struct Restless;

impl Controller for Restless {
    type Key = ();

    fn observe(&mut self, _: &State, _: &Change, due: &mut BTreeSet<()>) {
        due.insert(());
    }

    fn step(&mut self, (): &(), _: Context<'_>) -> Step {
        Step::write(Tick::default())
    }

    fn settle(&mut self, key: &(), _: &drover_control::Outcome, context: Context<'_>) -> Step {
        self.step(key, context)
    }
}

#[test]
fn a_controller_that_never_rests_does_not_keep_the_thread() {
    let now = Now::read();
    let mut leader = Leader::builder().controller(Restless).build_local(Writer::new(), now);
    assert_eq!(leader.run(now), now.instant);
    assert!(leader.state().index().0 > 100);
}

#[test]
fn an_outcome_from_an_earlier_term_settles_nothing() {
    let now = Now::read();
    let writer = Writer::new();
    let lead = |term| Leader::builder().controller(Restless).build(writer.store(), term, now);
    let (stale, _) = lead(1).poll(now);
    let mut leader = lead(2);
    assert_eq!(leader.poll(now).0.len(), stale.len());

    stale.into_iter().for_each(|(ticket, _)| leader.settle(ticket, Ok(Applied::default())));
    assert!(leader.poll(now).0.is_empty());
}
