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
use crate::cluster::RaftGroup;
use crate::log::unacknowledged;

impl RaftGroup {
    pub(super) async fn autopilot_config(&self) -> AutopilotConfig {
        let config = &self.config;
        let founders =
            self.forming.cluster_info().await.map_or(0, |cluster_info| cluster_info.founders.len());
        AutopilotConfig {
            stabilization_time: config.stabilization_time,
            cleanup_dead_servers: config.cleanup_dead_servers,
            min_voters: founders.max(config.bootstrap_expect.max(config.min_voters).into()),
        }
    }
}

pub(super) async fn watch(term: Term, worker: Worker, autopilot: Arc<Mutex<Agenda<Autopilot>>>) {
    let group = &term.leader.group;
    let mut gossip = group.directory.gossip.members();
    let mut status = group.log.status().await;
    while let Ok(time) = term.time() {
        let servers = group.known_servers();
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

impl RaftGroup {
    fn known_servers(&self) -> BTreeMap<ServerId, KnownServer> {
        let alive = self.directory.others_in(&self.config.region).into_iter().filter_map(|card| {
            let membership = Membership::Outside;
            let liveness = Liveness::Alive;
            Some((
                ServerId::new(card.id)?,
                KnownServer { address: card.rpc_address, membership, liveness },
            ))
        });
        let mut servers: BTreeMap<ServerId, KnownServer> = alive.collect();
        for (&id, member) in self.log.members().iter().filter(|(id, _)| **id != self.directory.id) {
            let liveness = match self.directory.member(id).map(|member| member.status) {
                Some(MemberStatus::Alive) => Liveness::Alive,
                Some(MemberStatus::Left) => Liveness::Left,
                Some(_) => Liveness::Failed,
                None => Liveness::Unknown,
            };
            let membership = if member.voter { Membership::Voter } else { Membership::Learner };
            servers
                .insert(id, KnownServer { address: member.address.clone(), membership, liveness });
        }
        servers
    }

    pub(super) async fn change(
        &self,
        id: ServerId,
        change: MembershipChange,
    ) -> Result<(), CommitError> {
        let replica = self.log.replica().map_err(CommitError::Failed)?;
        let changed = match change {
            MembershipChange::Add(address) => {
                self.check_cluster(id).await?;
                replica.add_learner(id, &address).await.map_err(unacknowledged)
            }
            MembershipChange::Promote => replica.promote(id).await.map_err(unacknowledged),
            MembershipChange::Remove => self.remove_if_safe(id).await,
        };
        changed.map_err(CommitError::Failed)
    }

    /// Refuses a server that has founded or joined another cluster.
    async fn check_cluster(&self, id: ServerId) -> Result<(), CommitError> {
        let asked = async { self.directory.connect_to(id).await?.call(WhichCluster::new()).await };
        let theirs = asked.await.map_err(CommitError::Failed)?;
        let ours = self.forming.cluster_info().await;
        if theirs.zip(ours).is_some_and(|(theirs, ours)| theirs.id != ours.id) {
            let name = self.directory.member(id).map_or_else(|| id.to_string(), |it| it.card.name);
            return Err(CommitError::Refused(CallError::invalid(format!(
                "{name} belongs to another cluster than this server. Find out which cluster has your jobs; a server joins it only with an empty data folder"
            ))));
        }
        Ok(())
    }

    /// Takes a server out of the group if a quorum of the rest is alive.
    pub(crate) async fn remove_if_safe(&self, leaving: ServerId) -> Result<(), CallError> {
        let members = self.log.members();
        let voters = || {
            members.iter().filter(|(id, member)| member.voter && **id != leaving).map(|(id, _)| *id)
        };
        let is_alive = |id: &ServerId| {
            *id == self.directory.id
                || self.directory.member(*id).is_some_and(|member| member.is_alive())
        };
        let alive = voters().filter(is_alive).count();
        let all = voters().count();
        if alive * 2 <= all {
            return Err(CallError::invalid(format!(
                "only {alive} of the other {all} voters are alive, which is no quorum"
            )));
        }
        self.log.replica()?.remove(leaving).await.map_err(unacknowledged)
    }
}
