//! When ticks would change nothing, so that they can be left out.
//!
//! To leave them out is always safe, since it is how a server with a slow clock behaves. A mistake
//! here could only keep the group from making progress.

use super::Group;
use super::process::Process;
use crate::raft::{Machine, Role, ServerId};

impl<M: Machine> Group<M> {
    /// Whether no timeout and no heartbeat would change anything until the next request or fault.
    ///
    /// Each server that the leader can reach has committed the whole log, or else nobody can be
    /// elected. A sync or a machine may still be at work.
    pub fn is_at_rest(&self) -> bool {
        let mut live = self.running.iter().filter(|(_, process)| process.stalled_until.is_none());
        live.all(|(&id, process)| match (process.status.role, process.status.leader) {
            _ if !process.asked.is_empty() => false,
            (Role::Leader, _) => self.leads_at_rest(id, process),
            // Only a voter times out.
            _ if process.status.members.get(&id).is_none_or(|member| !member.voter) => true,
            (_, Some(_)) => self.hears_leader(id),
            // A server that hears from a leader grants no vote.
            (_, None) => !self.reaches_quorum(id, process, |other| !self.hears_leader(other)),
        })
    }

    fn leads_at_rest(&self, id: ServerId, leader: &Process<M>) -> bool {
        let is_level = |&other: &ServerId| {
            self.linked(id, other).is_none_or(|follower| {
                (follower.status.leader, follower.status.term) == (Some(id), leader.status.term)
                    && leader.node.has_brought_level(other, &follower.node)
            })
        };
        self.reaches_quorum(id, leader, |_| true) && leader.status.members.keys().all(is_level)
    }

    fn hears_leader(&self, id: ServerId) -> bool {
        let Some(own) = self.live(id).map(|process| &process.status) else { return false };
        let leader = own.leader.filter(|leader| !self.cuts.contains(&(*leader, id)));
        leader.and_then(|leader| self.live(leader)).is_some_and(|Process { status, .. }| {
            (status.role, status.term) == (Role::Leader, own.term)
                && status.members.contains_key(&id)
        })
    }

    fn reaches_quorum(
        &self,
        id: ServerId,
        process: &Process<M>,
        counts: impl Fn(ServerId) -> bool,
    ) -> bool {
        let voters = || process.status.members.iter().filter(|(_, member)| member.voter);
        let reached =
            voters().filter(|&(&other, _)| self.linked(id, other).is_some() && counts(other));
        reached.count() > voters().count() / 2
    }

    /// `other`, if it is live and the two can hear each other.
    fn linked(&self, id: ServerId, other: ServerId) -> Option<&Process<M>> {
        let is_cut = self.cuts.contains(&(id, other)) || self.cuts.contains(&(other, id));
        self.live(other).filter(|_| id == other || !is_cut)
    }

    fn live(&self, id: ServerId) -> Option<&Process<M>> {
        self.running.get(&id).filter(|process| process.stalled_until.is_none())
    }
}
