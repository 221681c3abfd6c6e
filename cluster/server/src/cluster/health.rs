//! The members of the Raft group and their health.

use drover_model::{Period, Timestamp};
use drover_rpc::Member;
use drover_rpc::calls::{Autopilot, RaftPeer, ServerHealth};
use drover_state::raft::{LogProgress, ServerId};
use std::sync::Arc;

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::cluster::Forming;
use crate::log::Log;
use crate::parts::uses;
use crate::server::lock;
use crate::upkeep::Upkeep;

uses! {
    /// Reports the health of the Raft group's members, and changes its membership.
    pub(crate) struct RaftGroup {
        config: Arc<ServerConfig>,
        log: Arc<Log>,
        directory: Arc<Directory>,
        forming: Arc<Forming>,
        upkeep: Arc<Upkeep>,
    }
}

impl RaftGroup {
    pub(crate) fn peers(&self) -> Vec<(ServerId, RaftPeer)> {
        let members = self.log.members();
        let leader = self.log.leader();
        let describe = |(&id, member): (&ServerId, &drover_state::raft::Member)| {
            let peer = RaftPeer {
                id: id.to_string(),
                name: self.directory.member(id).as_ref().map(Member::full_name),
                address: self.directory.address_of(id).unwrap_or_else(|| member.address.clone()),
                is_leader: leader == Some(id),
                is_voter: member.voter,
            };
            (id, peer)
        };
        members.iter().map(describe).collect()
    }

    /// Only a leader knows enough for this.
    pub(crate) fn autopilot(&self) -> Autopilot {
        let config = &self.config;
        let progress = self.log.progress();
        let mut autopilot = Autopilot {
            cleanup_dead_servers: config.cleanup_dead_servers,
            stabilization_time: config.stabilization_time,
            min_voters: config.min_voters,
            last_contact_threshold: config.last_contact_threshold,
            max_trailing_logs: config.max_trailing_logs,
            ..Autopilot::default()
        };
        let diverged = lock(&self.upkeep.diverged).clone();
        for (id, peer) in self.peers() {
            let member = self.directory.member(id);
            let mut health = self.in_the_log(id, &progress);
            health.is_healthy &=
                member.as_ref().is_some_and(Member::is_alive) && !diverged.contains_key(&id);
            autopilot.health.insert(peer.id.clone(), health);
            autopilot.servers.push((peer, member));
        }
        autopilot.diverged = diverged.iter().map(|(id, index)| (id.to_string(), *index)).collect();
        autopilot
    }

    fn in_the_log(&self, id: ServerId, progress: &LogProgress) -> ServerHealth {
        let mut health = ServerHealth::default();
        let mut since = self.log.opened;
        let mut last = progress.last;
        if id == self.directory.id {
            health.is_healthy = true;
            health.silence = Some(Period::ZERO);
        } else if let Some(contact) = progress.peers.get(&id) {
            let silence = Period::from(contact.heard.elapsed());
            let is_in_touch = silence <= self.config.last_contact_threshold;
            let lacking = progress.last.index.saturating_sub(contact.last.index);
            health.is_healthy = is_in_touch && lacking <= self.config.max_trailing_logs;
            health.silence = Some(silence);
            since = if is_in_touch { contact.steady_since } else { contact.heard };
            last = contact.last;
        } else {
            last = Default::default();
        }
        health.last_index = last.index;
        health.last_term = last.term;
        health.stable_since = Timestamp::now() - Period::from(since.elapsed());
        health
    }
}
