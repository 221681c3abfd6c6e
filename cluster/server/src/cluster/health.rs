//! Who is in the Raft group, and how each of them is.

use drover_model::{Period, Timestamp};
use drover_rpc::Member;
use drover_rpc::calls::{Autopilot, RaftPeer, ServerHealth};
use drover_state::raft::{LogProgress, ServerId};

use crate::server::{Core, lock};

pub(crate) fn peers(core: &Core) -> Vec<(ServerId, RaftPeer)> {
    let (members, leader) = (core.log.members(), core.log.leader());
    let describe = |(&id, member): (&ServerId, &drover_state::raft::Member)| {
        let mut peer = RaftPeer::default();
        (peer.id, peer.name) =
            (id.to_string(), core.directory.member(id).as_ref().map(Member::full_name));
        peer.address = core.directory.address_of(id).unwrap_or_else(|| member.address.clone());
        (peer.is_leader, peer.is_voter) = (leader == Some(id), member.voter);
        (id, peer)
    };
    members.iter().map(describe).collect()
}

/// Only a leader knows enough for this.
pub(crate) fn autopilot(core: &Core) -> Autopilot {
    let (config, progress) = (&core.config, core.log.progress());
    let mut autopilot = Autopilot::default();
    autopilot.cleanup_dead_servers = config.cleanup_dead_servers;
    autopilot.stabilization_time = config.stabilization_time;
    autopilot.min_voters = config.min_voters;
    autopilot.last_contact_threshold = config.last_contact_threshold;
    autopilot.max_trailing_logs = config.max_trailing_logs;
    let diverged = lock(&core.upkeep.diverged).clone();
    for (id, peer) in peers(core) {
        let (member, mut health) = (core.directory.member(id), in_the_log(core, id, &progress));
        health.is_healthy &=
            member.as_ref().is_some_and(Member::is_alive) && !diverged.contains_key(&id);
        autopilot.health.insert(peer.id.clone(), health);
        autopilot.servers.push((peer, member));
    }
    autopilot.diverged = diverged.iter().map(|(id, index)| (id.to_string(), *index)).collect();
    autopilot
}

fn in_the_log(core: &Core, id: ServerId, progress: &LogProgress) -> ServerHealth {
    let mut health = ServerHealth::default();
    let mut since = core.log.opened;
    let mut last = progress.last;
    if id == core.directory.id {
        (health.is_healthy, health.silence) = (true, Some(Period::ZERO));
    } else if let Some(contact) = progress.peers.get(&id) {
        let silence = Period::from(contact.heard.elapsed());
        let is_in_touch = silence <= core.config.last_contact_threshold;
        let lacking = progress.last.index.saturating_sub(contact.last.index);
        health.is_healthy = is_in_touch && lacking <= core.config.max_trailing_logs;
        health.silence = Some(silence);
        since = if is_in_touch { contact.steady_since } else { contact.heard };
        last = contact.last;
    } else {
        last = Default::default();
    }
    (health.last_index, health.last_term) = (last.index, last.term);
    health.stable_since = Timestamp::now() - Period::from(since.elapsed());
    health
}
