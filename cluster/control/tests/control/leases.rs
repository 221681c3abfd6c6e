//! Heartbeats and locks run on the leader's own clock.

use drover_model::testing::node;
use drover_model::{NodeStatus, Period, RootKey, Sealed, Secret, VariableKey, VariableLock};
use drover_state::command::{ChangeKeyring, ChangeVariable, VariableStep};

use crate::alone::{Alone, DAY, HOUR};

#[test]
fn a_step_of_the_clock_neither_hides_a_dead_node_nor_blames_a_live_one() {
    for step in [-DAY, DAY] {
        let mut alone = Alone::with_nodes(2);
        alone.alive.remove(&node(1).id);
        alone.step_clock(step);
        alone.run(19);
        assert_eq!(alone.status(1), NodeStatus::Ready);
        alone.run(2);
        assert_eq!([alone.status(1), alone.status(2)], [NodeStatus::Down, NodeStatus::Ready]);
    }
}

#[test]
fn a_leader_that_has_stalled_gives_each_node_its_whole_time_again() {
    for (stall, patience) in [(6, 20), (60, 60), (HOUR, 300)] {
        let mut alone = Alone::with_nodes(1);
        alone.alive.clear();
        alone.run(15);
        alone.stall(stall);
        alone.run(patience - 1);
        assert_eq!(alone.status(1), NodeStatus::Ready, "after a stall of {stall} s");
        alone.run(2);
        assert_eq!(alone.status(1), NodeStatus::Down, "after a stall of {stall} s");
    }
}

#[test]
fn short_stalls_hide_no_dead_node() {
    let mut alone = Alone::with_nodes(1);
    alone.alive.clear();
    for _ in 0..10 {
        alone.stall(3);
        alone.run(1);
    }
    assert_eq!(alone.status(1), NodeStatus::Down);
}

#[test]
fn a_node_gets_no_lease_while_it_is_being_marked_down() {
    let mut alone = Alone::with_nodes(1);
    alone.alive.clear();
    alone.run(19);
    alone.stall(1);
    let now = alone.now();
    let (verdicts, _) = alone.leader().poll(now);
    assert_eq!(verdicts.len(), 1);
    assert!(alone.leader().renew_node(node(1).id, now).is_err());
}

struct Held {
    alone: Alone,
    key: VariableKey,
    lock: VariableLock,
}

impl Held {
    /// For a minute, with a delay of 15 s.
    fn new() -> Self {
        let mut alone = Alone::with_nodes(0);
        let key = VariableKey::new("default", "lock");
        let lock =
            VariableLock::new(Secret::new("id"), Period::from_secs(60), Period::from_secs(15));
        alone.write(ChangeKeyring::Add(RootKey::default()));
        let acquire = VariableStep::Acquire(Sealed::default(), lock.clone());
        alone.write(ChangeVariable::new(key.clone(), acquire));
        alone.run(0);
        Self { alone, key, lock }
    }

    fn renew(&mut self) -> bool {
        let now = self.alone.now();
        self.alone.leader().renew_lock(&self.key, &self.lock, now)
    }

    fn is_locked(&self) -> bool {
        self.alone.state().variable(&self.key).unwrap().lock.is_some()
    }
}

#[test]
fn a_lock_lasts_for_its_ttl_and_its_delay_whatever_the_date() {
    for step in [-DAY, 0, DAY] {
        let mut held = Held::new();
        held.alone.run(50);
        assert!(held.renew());
        held.alone.step_clock(step);
        held.alone.run(74);
        assert!(held.is_locked() && !held.renew());
        held.alone.run(2);
        assert!(!held.is_locked());
    }
}

#[test]
fn a_lock_outlasts_a_stall_of_the_leader_and_an_election() {
    let mut held = Held::new();
    held.alone.run(50);
    held.alone.stall(HOUR);
    held.alone.run(50);
    held.alone.elect(0);
    held.alone.run(50);
    assert!(held.is_locked() && held.renew());
}
