//! Servers that are lost for good, the new ones that take their place, and gossip about both.

use std::collections::BTreeMap;

use drover_control::{KnownServer, Liveness, Membership, MembershipChange};
use drover_state::raft::ServerId;
use drover_state::raft::simulation::RequestNumber;

use super::faults::Remedy;
use super::servers::{Server, Servers};
use super::world::{World, trace};

impl Servers {
    /// What gossip and Raft tell `leader` about the others.
    pub(super) fn known_to(&self, leader: ServerId) -> BTreeMap<ServerId, KnownServer> {
        let members = self.group.status(leader).map(|status| status.members).unwrap_or_default();
        let known = |id: ServerId| {
            let membership = match members.get(&id) {
                Some(member) if member.voter => Membership::Voter,
                Some(_) => Membership::Learner,
                None => Membership::Outside,
            };
            let is_alive = self.group.is_running(id) && !self.group.is_stalled(id);
            let liveness = if is_alive { Liveness::Alive } else { Liveness::Failed };
            (id, KnownServer { address: id.to_string(), membership, liveness })
        };
        self.each.keys().copied().filter(|&id| id != leader).map(known).collect()
    }

    pub(super) fn change(
        &mut self,
        leader: ServerId,
        id: ServerId,
        to: &MembershipChange,
    ) -> RequestNumber {
        match to {
            MembershipChange::Add(_) => self.group.add_learner(leader, id),
            MembershipChange::Promote => self.group.promote(leader, id),
            MembershipChange::Remove => self.group.remove(leader, id),
        }
    }

    /// Whether the voters are exactly the servers that are left.
    pub(super) fn is_whole(&self, leader: ServerId) -> bool {
        let members = self.group.status(leader).unwrap().members;
        members.values().all(|member| member.voter) && members.keys().copied().eq(self.ids())
    }
}

impl World {
    /// Once in a run of three servers, since two losses could take the quorum.
    pub(super) fn lose_server(&mut self, id: ServerId) -> Option<Remedy> {
        let new = ServerId::new(4).filter(|_| self.servers.each.len() == 3)?;
        trace!(self.checker, "server {id} is lost for good");
        self.crash(id);
        self.servers.get(id).is_lost = true;
        self.servers.each.insert(new, Server::default());
        Some(Remedy::StartServer(new))
    }
}
