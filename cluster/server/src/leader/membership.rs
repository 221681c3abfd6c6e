//! Telling the autopilot who is there, and making the changes that it wants.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use drover_control::{
    Agenda, Autopilot, AutopilotConfig, KnownServer, Liveness, Membership, MembershipChange,
};
use drover_rpc::calls::WhichCluster;
use drover_rpc::{CallError, MemberStatus};
use drover_state::raft::ServerId;

use super::Term;
use super::worker::Worker;
use crate::admission::CommitError;
use crate::log::unacknowledged;
use crate::server::Core;

pub(super) async fn autopilot_config(core: &Core) -> AutopilotConfig {
    let config = &core.config;
    let founders = core.forming.charter().await.map_or(0, |charter| charter.founders.len());
    AutopilotConfig {
        stabilization_time: config.stabilization_time,
        cleanup_dead_servers: config.cleanup_dead_servers,
        min_voters: founders.max(config.bootstrap_expect.max(config.min_voters).into()),
    }
}

pub(super) async fn watch(term: Term, worker: Worker, autopilot: Arc<Mutex<Agenda<Autopilot>>>) {
    let core = &term.core;
    let (mut gossip, mut status) = (core.directory.gossip.members(), core.log.status().await);
    while let Ok(time) = term.time() {
        let servers = known_servers(core);
        worker.run(&autopilot, move |agenda| {
            agenda.controller().0.see(servers, time);
            agenda.wake(());
        });
        tokio::select! {
            Ok(()) = gossip.changed() => {}
            Ok(()) = status.changed() => {}
            else => return,
        }
    }
}

fn known_servers(core: &Core) -> BTreeMap<ServerId, KnownServer> {
    let alive = core.directory.others_in(&core.config.region).into_iter().filter_map(|card| {
        let (membership, liveness) = (Membership::Outside, Liveness::Alive);
        Some((
            ServerId::new(card.id)?,
            KnownServer { address: card.rpc_address, membership, liveness },
        ))
    });
    let mut servers: BTreeMap<ServerId, KnownServer> = alive.collect();
    for (&id, member) in core.log.members().iter().filter(|(id, _)| **id != core.directory.id) {
        let liveness = match core.directory.member(id).map(|member| member.status) {
            Some(MemberStatus::Alive) => Liveness::Alive,
            Some(MemberStatus::Left) => Liveness::Left,
            Some(_) => Liveness::Failed,
            None => Liveness::Unknown,
        };
        let membership = if member.voter { Membership::Voter } else { Membership::Learner };
        servers.insert(id, KnownServer { address: member.address.clone(), membership, liveness });
    }
    servers
}

pub(super) async fn change(
    core: &Core,
    id: ServerId,
    change: MembershipChange,
) -> Result<(), CommitError> {
    let replica = core.log.replica().map_err(CommitError::Failed)?;
    let changed = match change {
        MembershipChange::Add(address) => {
            check_cluster(core, id).await?;
            replica.add_learner(id, &address).await.map_err(unacknowledged)
        }
        MembershipChange::Promote => replica.promote(id).await.map_err(unacknowledged),
        MembershipChange::Remove => remove_if_safe(core, id).await,
    };
    changed.map_err(CommitError::Failed)
}

/// Refuses a server that has founded or joined another cluster.
async fn check_cluster(core: &Core, id: ServerId) -> Result<(), CommitError> {
    let asked = async { core.directory.connect_to(id).await?.call(WhichCluster::new()).await };
    let theirs = asked.await.map_err(CommitError::Failed)?;
    let ours = core.forming.charter().await;
    if theirs.zip(ours).is_some_and(|(theirs, ours)| theirs.id != ours.id) {
        let name = core.directory.member(id).map_or_else(|| id.to_string(), |it| it.card.name);
        return Err(CommitError::Refused(CallError::invalid(format!(
            "{name} belongs to another cluster than this server. Find out which cluster has your jobs; a server joins it only with an empty data folder"
        ))));
    }
    Ok(())
}

/// Takes a server out of the group if a quorum of the rest is alive.
pub(crate) async fn remove_if_safe(core: &Core, leaving: ServerId) -> Result<(), CallError> {
    let members = core.log.members();
    let voters =
        || members.iter().filter(|(id, member)| member.voter && **id != leaving).map(|(id, _)| *id);
    let is_alive = |id: &ServerId| {
        *id == core.directory.id
            || core.directory.member(*id).is_some_and(|member| member.is_alive())
    };
    let (alive, all) = (voters().filter(is_alive).count(), voters().count());
    if alive * 2 <= all {
        return Err(CallError::invalid(format!(
            "only {alive} of the other {all} voters are alive, which is no quorum"
        )));
    }
    core.log.replica()?.remove(leaving).await.map_err(unacknowledged)
}
