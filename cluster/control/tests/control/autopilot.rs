//! Who joins the Raft group, who gets a vote, and who is removed.

use std::collections::BTreeMap;

use drover_control::Liveness::{Alive, Failed, Left, Unknown};
use drover_control::Membership::{Learner, Outside, Voter};
use drover_control::MembershipChange::{Add, Promote, Remove};
use drover_control::{
    Agenda, AnyAgenda, Autopilot, AutopilotConfig, KnownServer, Liveness, Membership,
    MembershipChange, Proposal, ProposalError,
};
use drover_model::Period;
use drover_state::Applied;
use drover_state::raft::ServerId;

use crate::alone::Alone;

/// The changes of the first minute, each with its second. Servers are numbered from 2.
fn changes(
    servers: &[(Membership, Liveness)],
    unreachable: Option<u64>,
) -> Vec<(i64, u64, MembershipChange)> {
    let stabilization_time = Period::from_secs(10);
    let config = AutopilotConfig { stabilization_time, cleanup_dead_servers: true, min_voters: 3 };
    let (mut clock, mut agenda) = (Alone::with_nodes(0), Agenda::new(Autopilot::new(config)));
    let known = servers.iter().zip(2..).map(|(&(membership, liveness), id)| {
        (ServerId::new(id).unwrap(), KnownServer { address: id.to_string(), membership, liveness })
    });
    agenda.controller().0.see(BTreeMap::from_iter(known), clock.time());
    agenda.wake(());
    let mut made = Vec::new();
    for second in 0..60 {
        loop {
            let mut proposals = Vec::new();
            agenda.poll(clock.time(), &mut proposals);
            let Some((proposal_id, Proposal::Membership(id, change))) = proposals.pop() else {
                break;
            };
            if unreachable == Some(id.get()) {
                agenda.settle(proposal_id, Err(ProposalError::Failed("unreachable".into())));
            } else {
                made.push((second, id.get(), change));
                agenda.settle(proposal_id, Ok(Applied::default()));
            }
        }
        clock.run(1);
    }
    made
}

#[test]
fn a_new_server_gets_a_vote_once_it_has_lasted_even_beside_one_that_cannot_be_added() {
    let made = changes(&[(Outside, Alive), (Outside, Alive)], Some(2));
    assert_eq!(made, [(0, 3, Add("3".into())), (10, 3, Promote)]);
}

#[test]
fn failed_servers_are_removed_only_while_enough_voters_remain() {
    assert_eq!(changes(&[(Voter, Alive), (Voter, Failed)], None), []);
    let made = changes(&[(Voter, Alive), (Voter, Failed), (Voter, Failed)], None);
    assert_eq!(made, [(0, 3, Remove)]);
    let made = changes(&[(Voter, Alive), (Voter, Failed), (Learner, Alive)], None);
    assert_eq!(made, [(10, 4, Promote), (10, 3, Remove)]);
}

#[test]
fn one_that_has_left_is_removed_at_once_and_one_unheard_of_after_a_while() {
    let made = changes(&[(Voter, Alive), (Voter, Left), (Learner, Unknown)], None);
    assert_eq!(made, [(0, 3, Remove), (30, 4, Remove)]);
}
