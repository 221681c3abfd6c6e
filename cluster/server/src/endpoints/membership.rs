//! Which servers there are, what operators do to them, and what they ask of each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_rpc::calls::{self, Membership, RaftPeer};
use drover_rpc::{CallError, Response};
use drover_state::Store;
use drover_state::raft::ServerId;
use futures_util::stream;

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::cluster::Forming;
use crate::cluster::Founder;
use crate::cluster::RaftGroup;
use crate::log::Log;
use crate::log::{no_leader, unacknowledged};
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

uses! {
    struct Servers {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        directory: Arc<Directory>,
        forming: Arc<Forming>,
        group: RaftGroup,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(Servers::watch_servers);
    endpoints.raw(|parts: Servers, _: calls::GetLeader, _| async move {
        let address = parts.log.leader().and_then(|leader| parts.directory.address_of(leader));
        let mut response =
            Response::one(address.ok_or_else(|| no_leader("this server knows of none"))?);
        response.meta.index = parts.store.snapshot().index();
        Ok(response)
    });
    endpoints
        .on(|parts: Servers, _: calls::GetAutopilot, _| async move { Ok(parts.group.autopilot()) });
    endpoints.on(|parts: Servers, _: calls::ListPeers, _| async move {
        Ok(parts.group.peers().into_iter().map(|(_, peer)| peer.address).collect())
    });
    endpoints.on(|parts: Servers, _: calls::ListRaftPeers, _| async move {
        Ok(parts.group.peers().into_iter().map(|(_, peer)| peer).collect())
    });
    endpoints.on(|parts: Servers, _: calls::ListRegions, _| async move {
        let members = parts.directory.members();
        let regions: BTreeSet<&String> = members
            .iter()
            .filter(|member| member.is_alive())
            .map(|member| &member.card.region)
            .collect();
        Ok(regions.into_iter().cloned().collect())
    });
    endpoints.on(|parts: Servers, _: calls::ListMembers, _| async move {
        Ok(Membership {
            viewer: parts.directory.id.get(),
            members: parts.directory.members().to_vec(),
        })
    });
    endpoints.on(|parts: Servers, call: calls::JoinServer, _| async move {
        parts.directory.gossip.join(&call.address).await
    });
    endpoints.on(|parts: Servers, call: calls::ForceLeave, _| async move {
        parts.directory.gossip.force_leave(&call.name, call.forget)
    });
    endpoints.on(|parts: Servers, call: calls::RemovePeer, _| async move {
        parts.group.remove_if_safe(parts.find(&call.peer)?.0).await
    });
    endpoints.on(|parts: Servers, call: calls::TransferLeadership, _| async move {
        let (id, new) = parts.find(&call.peer)?;
        let (_, old) = parts.find(&parts.directory.id.to_string())?;
        if id != parts.directory.id {
            parts.log.replica()?.transfer_leadership(Some(id)).await.map_err(unacknowledged)?;
        }
        Ok((old, new))
    });

    endpoints.on(|parts: Servers, _: calls::WhichCluster, _| async move {
        Ok(parts.forming.cluster_info().await)
    });
    endpoints.on(|parts: Servers, call: calls::VoteForFounder, _| async move {
        Ok(parts.forming.vote_for(call.founder).await)
    });
    endpoints.on(crate::upkeep::Replicas::answer_digest);
    endpoints.on(Founder::receive_messages);
    endpoints.on(Founder::receive_snapshot);
}

impl Servers {
    fn find(&self, id_or_address: &str) -> Result<(ServerId, RaftPeer), CallError> {
        let mut found = self.group.peers();
        found.retain(|(_, peer)| peer.id == id_or_address || peer.address == id_or_address);
        match found.pop() {
            None => Err(CallError::not_found(format!(
                "no server of the Raft group has the id or address {id_or_address:?}"
            ))),
            Some(only) if found.is_empty() => Ok(only),
            Some(_) => Err(CallError::invalid(format!(
                "several servers have had the address {id_or_address}; name one by its id"
            ))),
        }
    }

    async fn watch_servers(
        self,
        _: calls::WatchServers,
        _: CallContext,
    ) -> Result<Response, CallError> {
        let mut members = self.directory.gossip.members();
        let region = self.config.region.clone();
        members.mark_changed();
        Ok(Response::many(stream::unfold((members, region), |(mut members, region)| async move {
            members.changed().await.ok()?;
            let all = Arc::clone(&members.borrow_and_update());
            let alive =
                all.iter().filter(|member| member.is_alive() && member.card.region == region);
            let addresses: Vec<String> =
                alive.map(|member| member.card.rpc_address.clone()).collect();
            Some((Ok(addresses), (members, region)))
        })))
    }
}
