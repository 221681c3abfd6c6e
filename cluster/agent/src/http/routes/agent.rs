//! This agent, and the servers that it knows.

use drover_rpc::{Member, MemberStatus, calls};
use http::StatusCode;
use serde_json::{Value, json};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb};
use crate::sockets::with_port;

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let view = match (api.verb, path) {
        (Verb::Get, ["status", "leader"]) => json!(api.call(calls::GetLeader::new()).await?),
        (Verb::Get, ["status", "peers"]) => json!(api.call(calls::ListPeers::new()).await?),
        (Verb::Get, ["regions"]) => json!(api.call(calls::ListRegions::new()).await?),
        (Verb::Get, ["agent", "self"]) => own(api).await?,
        (Verb::Get, ["agent", "health"]) => return health(api).await,
        (Verb::Get, ["agent", "members"]) => {
            let known = api.call(calls::ListMembers::new()).await?;
            let viewer = known
                .members
                .iter()
                .map(|member| &member.card)
                .find(|card| card.id == known.viewer)
                .cloned()
                .unwrap_or_default();
            json!({ "ServerName": viewer.name, "ServerRegion": viewer.region, "ServerDC": viewer.datacenter, "Members": known.members.iter().map(member).collect::<Value>() })
        }
        (Verb::Get, ["agent", "servers"]) => match &api.parts.server_list {
            Some(list) => json!(list.addresses()),
            None => json!(api.call(calls::ListPeers::new()).await?),
        },
        (Verb::Put, ["agent", "servers"]) => {
            let list = api
                .parts
                .server_list
                .as_ref()
                .ok_or_else(|| Refusal::invalid("this agent is a server itself"))?;
            list.replace(addresses(api, 4647)?).await;
            return Ok(Reply::empty());
        }
        (Verb::Put, ["agent", "join"]) => {
            let (addresses, mut errors) = (addresses(api, 4648)?, Vec::new());
            for address in &addresses {
                errors.extend(
                    api.call(calls::JoinServer::new(address.clone()))
                        .await
                        .err()
                        .map(|refusal| refusal.1),
                );
            }
            json!({ "num_joined": addresses.len() - errors.len(), "error": errors.join("; ") })
        }
        (Verb::Put, ["agent", "force-leave"]) => {
            let mut call = calls::ForceLeave::new(
                api.text("node")
                    .ok_or_else(|| Refusal::invalid("the request needs a `node`"))?
                    .to_owned(),
            );
            call.forget = api.flag("prune")?;
            return api.call(call).await.map(|()| Reply::empty());
        }
        _ => return Err(api.no_route()),
    };
    Ok(Reply::json(&view))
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
    let (card, (host, port)) =
        (&member.card, member.card.rpc_address.rsplit_once(':').unwrap_or_default());
    let status = match member.status {
        MemberStatus::Alive => "alive",
        MemberStatus::Left => "left",
        _ => "failed",
    };
    json!({
        "Name": member.full_name(), "Addr": member.address.ip(), "Port": member.address.port(), "Status": status,
        "Tags": {
            "role": "nomad", "id": card.id.to_string(), "region": card.region, "dc": card.datacenter, "build": card.version, "expect": card.expect.to_string(),
            "rpc_addr": host.trim_matches(['[', ']']), "port": port, "raft_vsn": "3",
        },
    })
}

async fn own(api: &Api) -> Result<Value, Refusal> {
    let (parts, config) = (&api.parts, &api.parts.config);
    let mut view = json!({
        "config": {
            "NodeName": config.name, "Region": config.region, "Datacenter": config.datacenter, "DataDir": config.data_dir,
            "Version": { "Version": env!("CARGO_PKG_VERSION") }, "ACL": { "Enabled": false }, "UI": { "Enabled": false },
            "Server": { "Enabled": parts.server.is_some() }, "Client": { "Enabled": parts.client.is_some() },
            "AdvertiseAddrs": { "HTTP": parts.http_address, "RPC": parts.server.as_ref().map(|server| server.rpc_address()), "Serf": parts.gossip_address },
        },
        "member": {},
        "stats": {},
    });
    if let Some(server) = &parts.server {
        let known = server.peer().call(calls::ListMembers::new()).await?;
        view["member"] = known
            .members
            .iter()
            .find(|member| member.card.id == known.viewer)
            .map_or(json!({}), member);
        view["stats"]["nomad"] =
            json!({ "server": "true", "leader": server.is_leader().to_string() });
        view["stats"]["raft"] =
            json!({ "applied_index": server.store().snapshot().index().to_string() });
    }
    if let Some(client) = &parts.client {
        view["stats"]["client"] = json!({ "node_id": client.id(), "known_servers": parts.server_list.as_ref().map(|list| list.addresses().join(",")).unwrap_or_default() });
    }
    Ok(view)
}

async fn health(api: &Api) -> Answered {
    let (mut view, mut is_well) = (json!({}), true);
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
        note("client", (!client.is_registered()).then(|| "it has yet to reach a server".into()));
    }
    Ok(Reply::json(&view).status(if is_well {
        StatusCode::OK
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }))
}
