//! This agent, and the servers that it knows.

use std::sync::Arc;

use drover_model::Period;
use drover_rpc::{Member, MemberStatus, Permission, calls};
use drover_state::raft::{LogProgress, Role, Status};
use http::StatusCode;
use serde_json::{Value, json};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{Date, map, with};
use crate::sockets::with_port;

pub(super) fn add(router: &mut Router) {
    router
        .on(Get, "/v1/status/leader", |api| async move {
            Ok(Reply::json(&api.call(calls::GetLeader::new()).await?))
        })
        .public();
    router
        .on(Get, "/v1/status/peers", |api| async move {
            Ok(Reply::json(&api.call(calls::ListPeers::new()).await?))
        })
        .public();
    router
        .on(Get, "/v1/regions", |api| async move {
            Ok(Reply::json(&api.call(calls::ListRegions::new()).await?))
        })
        .public();
    router.on(Get, "/v1/agent/health", health).public();
    router.on(Get, "/v1/agent/self", |api| async move {
        api.require(Permission::READ_AGENTS).await.map(|()| Reply::json(&own(&api)))
    });
    router.on(Get, "/v1/agent/members", |api| async move {
        let known = api.call(calls::ListMembers::new()).await?;
        let viewer = known
            .members
            .iter()
            .map(|member| &member.card)
            .find(|card| card.id == known.viewer)
            .cloned()
            .unwrap_or_default();
        Ok(Reply::json(&json!({
            "ServerName": viewer.name, "ServerRegion": viewer.region, "ServerDC": viewer.datacenter,
            "Members": known.members.iter().map(member).collect::<Value>(),
        })))
    });
    router.on(Get, "/v1/agent/servers", |api| async move {
        api.require(Permission::READ_AGENTS).await?;
        Ok(Reply::json(&match &api.parts.server_list {
            Some(list) => list.addresses(),
            None => api.call(calls::ListPeers::new()).await?,
        }))
    });
    router.on(Put, "/v1/agent/servers", |api| async move {
        api.require(Permission::WRITE_AGENTS).await?;
        let list = api
            .parts
            .server_list
            .as_ref()
            .ok_or_else(|| Refusal::invalid("this agent is a server itself"))?;
        list.replace(addresses(&api, 4647)?).await;
        Ok(Reply::empty())
    });
    router.on(Put, "/v1/agent/join", |api| async move {
        let addresses = addresses(&api, 4648)?;
        let mut errors = Vec::new();
        for address in &addresses {
            match api.call(calls::JoinServer::new(address.clone())).await {
                Err(denied @ Refusal(StatusCode::FORBIDDEN, _)) => return Err(denied),
                outcome => errors.extend(outcome.err().map(|refusal| refusal.1)),
            }
        }
        Ok(Reply::json(
            &json!({ "num_joined": addresses.len() - errors.len(), "error": errors.join("; ") }),
        ))
    });
    router.on(Put, "/v1/agent/force-leave", |api| async move {
        let call = calls::ForceLeave {
            name: api
                .text("node")
                .ok_or_else(|| Refusal::invalid("the request needs a `node`"))?
                .to_owned(),
            forget: api.flag("prune")?,
        };
        api.call(call).await.map(|()| Reply::empty())
    });
}

fn addresses(api: &Api, usual_port: u16) -> Result<Vec<String>, Refusal> {
    let addresses: Vec<String> =
        api.all("address").map(|address| with_port(address, usual_port)).collect();
    if addresses.is_empty() {
        Err(Refusal::invalid("the request needs an `address`"))
    } else {
        Ok(addresses)
    }
}

fn member(member: &Member) -> Value {
    let card = &member.card;
    let (host, port) = member.card.rpc_address.rsplit_once(':').unwrap_or_default();
    let status = match member.status {
        MemberStatus::Alive => "alive",
        MemberStatus::Left => "left",
        MemberStatus::Failed => "failed",
    };
    json!({
        "Name": member.full_name(), "Addr": member.address.ip(), "Port": member.address.port(),
        "Status": status, "ProtocolMin": 0, "ProtocolMax": 0, "ProtocolCur": 0,
        "DelegateMin": 0, "DelegateMax": 0, "DelegateCur": 0,
        "Tags": {
            "role": "nomad", "id": card.id.to_string(), "region": card.region,
            "dc": card.datacenter, "build": card.version, "expect": card.expect.to_string(),
            "rpc_addr": host.trim_matches(['[', ']']), "port": port, "raft_vsn": "3",
        },
    })
}

fn own(api: &Api) -> Value {
    let parts = &api.parts;
    let config = &api.parts.config;
    let mut view = json!({
        "config": {
            "NodeName": config.name, "Region": config.region, "Datacenter": config.datacenter,
            "DataDir": config.data_dir,
            "Version": { "Version": env!("CARGO_PKG_VERSION") }, "ACL": { "Enabled": config.acl },
            "UI": { "Enabled": config.ui.is_some() },
            "Server": { "Enabled": parts.server.is_some() },
            "Client": { "Enabled": parts.client.is_some() },
            "AdvertiseAddrs": {
                "HTTP": parts.http_address,
                "RPC": parts.server.as_ref().map(|server| server.rpc_address()),
                "Serf": parts.gossip_address,
            },
        },
        "member": {},
        "stats": {},
    });
    if let Some(server) = &parts.server {
        view["member"] = server.member().as_ref().map_or(json!({}), member);
        let raft = server.raft();
        let leader = raft.as_ref().and_then(|(status, _)| status.members.get(&status.leader?));
        view["stats"]["nomad"] = json!({
            "server": "true", "leader": server.is_leader().to_string(),
            "leader_addr": leader.map_or("", |leader| &leader.address),
        });
        view["stats"]["raft"] = raft.as_ref().map_or(json!({}), raft_stats);
    }
    if let Some(issued) = parts.certificates.current() {
        view["stats"]["certificate"] =
            json!({ "issued": Date(issued.issued), "expires": Date(issued.expires()) });
    }
    if let Some(client) = &parts.client {
        view["stats"]["client"] = json!({
            "node_id": client.id(),
            "known_servers": parts.server_list.as_ref().map(|list| list.addresses().join(",")).unwrap_or_default(),
        });
    }
    view
}

fn raft_stats((status, log): &(Status, LogProgress)) -> Value {
    let members = status.members.iter().map(|(id, member)| {
        let suffrage = if member.voter { "Voter" } else { "Nonvoter" };
        format!("{{Suffrage:{suffrage} ID:{id} Address:{}}}", member.address)
    });
    let last_contact = match status.leader.and_then(|leader| log.peers.get(&leader)) {
        _ if status.role == Role::Leader => "0".to_owned(),
        Some(contact) => Period::from(contact.heard.elapsed()).to_string(),
        None => "never".to_owned(),
    };
    let voters = status.members.values().filter(|member| member.voter).count() as u64;
    let numbers = [
        ("term", status.term),
        ("last_log_index", log.last.index),
        ("last_log_term", log.last.term),
        ("commit_index", log.committed),
        ("applied_index", log.applied),
        ("fsm_pending", log.committed.saturating_sub(log.applied)),
        ("last_snapshot_index", log.snapshot.index),
        ("last_snapshot_term", log.snapshot.term),
        ("num_peers", voters.saturating_sub(1)),
        ("protocol_version", 3),
    ];
    let more = json!({
        "state": format!("{:?}", status.role), "last_contact": last_contact,
        "latest_configuration": format!("[{}]", members.collect::<Vec<_>>().join(" ")),
    });
    with(map(numbers.map(|(name, number)| (name, number.to_string()))), more)
}

async fn health(api: Arc<Api>) -> Answered {
    let mut view = json!({});
    let mut is_well = true;
    let is_asked =
        |kind: &str| api.text("type").is_none() || api.all("type").any(|asked| asked == kind);
    let mut note = |kind: &str, problem: Option<String>| {
        is_well &= problem.is_none();
        view[kind] =
            json!({ "ok": problem.is_none(), "message": problem.as_deref().unwrap_or("ok") });
    };
    if let Some(server) = api.parts.server.as_ref().filter(|_| is_asked("server")) {
        note(
            "server",
            server.peer().call(calls::GetLeader::new()).await.err().map(|error| error.to_string()),
        );
    }
    if let Some(client) = api.parts.client.as_ref().filter(|_| is_asked("client")) {
        let is_new = || (!client.is_registered()).then(|| "it has yet to reach a server".into());
        let refusal = client.refusal();
        note("client", refusal.clone().or_else(is_new));
        if refusal.is_some() {
            view["client"]["other_cluster"] = true.into();
        }
    }
    Ok(Reply::json(&view).status(if is_well {
        StatusCode::OK
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }))
}
