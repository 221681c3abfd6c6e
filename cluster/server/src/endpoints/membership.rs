//! Which servers there are, what operators do to them, and what they ask of each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_rpc::calls::{self, Membership, RaftPeer};
use drover_rpc::{CallError, Response};
use drover_state::raft::ServerId;
use futures_util::stream;

use crate::cluster::health::{self, peers};
use crate::cluster::{receive_messages, receive_snapshot};
use crate::leader::remove_if_safe;
use crate::log::{no_leader, unacknowledged};
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(watch_servers);
    endpoints.raw(|core, _: calls::GetLeader, _| async move {
        let address = core.log.leader().and_then(|leader| core.directory.address_of(leader));
        let mut response =
            Response::one(address.ok_or_else(|| no_leader("this server knows of none"))?);
        response.meta.index = core.store.snapshot().index();
        Ok(response)
    });
    endpoints.on(|core, _: calls::GetAutopilot, _| async move { Ok(health::autopilot(&core)) });
    endpoints.on(|core, _: calls::ListPeers, _| async move {
        Ok(peers(&core).into_iter().map(|(_, peer)| peer.address).collect())
    });
    endpoints.on(|core, _: calls::ListRaftPeers, _| async move {
        Ok(peers(&core).into_iter().map(|(_, peer)| peer).collect())
    });
    endpoints.on(|core, _: calls::ListRegions, _| async move {
        let members = core.directory.members();
        let regions: BTreeSet<&String> = members
            .iter()
            .filter(|member| member.is_alive())
            .map(|member| &member.card.region)
            .collect();
        Ok(regions.into_iter().cloned().collect())
    });
    endpoints.on(|core, _: calls::ListMembers, _| async move {
        let mut membership = Membership::default();
        (membership.viewer, membership.members) =
            (core.directory.id.get(), core.directory.members().to_vec());
        Ok(membership)
    });
    endpoints.on(|core, call: calls::JoinServer, _| async move {
        core.directory.gossip.join(&call.address).await
    });
    endpoints.on(|core, call: calls::ForceLeave, _| async move {
        core.directory.gossip.force_leave(&call.name, call.forget)
    });
    endpoints.on(|core, call: calls::RemovePeer, _| async move {
        remove_if_safe(&core, find(&core, &call.peer)?.0).await
    });
    endpoints.on(|core, call: calls::TransferLeadership, _| async move {
        let ((id, new), (_, old)) =
            (find(&core, &call.peer)?, find(&core, &core.directory.id.to_string())?);
        if id != core.directory.id {
            core.log.replica()?.transfer_leadership(Some(id)).await.map_err(unacknowledged)?;
        }
        Ok((old, new))
    });

    endpoints.on(|core, _: calls::WhichCluster, _| async move { Ok(core.forming.charter().await) });
    endpoints.on(|core, call: calls::Pledge, _| async move {
        Ok(core.forming.pledge(call.founder).await)
    });
    endpoints.on(crate::upkeep::answer_digest);
    endpoints.on(receive_messages);
    endpoints.on(receive_snapshot);
}

fn find(core: &Core, id_or_address: &str) -> Result<(ServerId, RaftPeer), CallError> {
    let mut found = peers(core);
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
    core: Arc<Core>,
    _: calls::WatchServers,
    _: Asked,
) -> Result<Response, CallError> {
    let (mut members, region) = (core.directory.gossip.members(), core.config.region.clone());
    members.mark_changed();
    Ok(Response::many(stream::unfold((members, region), |(mut members, region)| async move {
        members.changed().await.ok()?;
        let all = Arc::clone(&members.borrow_and_update());
        let alive = all.iter().filter(|member| member.is_alive() && member.card.region == region);
        let addresses: Vec<String> = alive.map(|member| member.card.rpc_address.clone()).collect();
        Some((Ok(addresses), (members, region)))
    })))
}
