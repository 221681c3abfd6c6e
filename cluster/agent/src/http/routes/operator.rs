//! The Raft group, snapshots, the scheduler's settings and housekeeping.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::{Index, SchedulerConfig};
use drover_rpc::calls::{self, RaftPeer};
use drover_rpc::{Answer, Body, CallError, Member};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Delete, Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{Date, with, with_meta};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/operator/raft/configuration", |api| async move {
        let Answer { reply, meta, .. } = api.ask(calls::ListRaftPeers::new()).await?;
        Ok(Reply::json(&json!({
            "Index": meta.index, "Servers": reply.iter().map(raft_peer).collect::<Value>(),
        }))
        .meta(meta))
    });
    router.on(Delete, "/v1/operator/raft/peer", |api| async move {
        api.call(calls::RemovePeer::new(named_peer(&api)?)).await.map(|()| Reply::empty())
    });
    router.on(Put, "/v1/operator/raft/transfer-leadership", |api| async move {
        let (old, new) = api.call(calls::TransferLeadership::new(named_peer(&api)?)).await?;
        Ok(Reply::json(&json!({
            "From": raft_peer(&old), "To": raft_peer(&new), "Noop": old.id == new.id, "Err": null,
        })))
    });
    router.on(Get, "/v1/operator/autopilot/configuration", |api| async move {
        let Answer { reply, meta, .. } = api.ask(calls::GetAutopilot::new()).await?;
        let settings = json!({
            "CleanupDeadServers": reply.cleanup_dead_servers, "MinQuorum": reply.min_voters,
            "ServerStabilizationTime": reply.stabilization_time.to_string(),
            "LastContactThreshold": reply.last_contact_threshold.to_string(),
            "MaxTrailingLogs": reply.max_trailing_logs, "EnableRedundancyZones": false,
            "DisableUpgradeMigration": false, "EnableCustomUpgrades": false,
            "CreateIndex": 0, "ModifyIndex": 0,
        });
        Ok(Reply::json(&settings).meta(meta))
    });
    router.on(Get, "/v1/operator/autopilot/health", health);
    router.on(Get, "/v1/operator/scheduler/configuration", |api| async move {
        let Answer { reply, meta, .. } = api.ask(calls::GetSchedulerConfig::new()).await?;
        Ok(Reply::json(&with_meta(json!({ "SchedulerConfig": reply }), meta)).meta(meta))
    });
    router.on(Put, "/v1/operator/scheduler/configuration", configure);
    router.on(Get, "/v1/operator/snapshot", save);
    router.on(Put, "/v1/operator/snapshot", |api| async move {
        let pieces =
            api.take_body()?.into_data_stream().map_ok(Vec::from).map_err(CallError::invalid);
        let call = calls::RestoreSnapshot { allow_missing_key: api.flag("allow_missing_key")? };
        let response = api.send(call, Some(pieces.boxed())).await?;
        Ok(Reply::empty().index(response.into_answer::<calls::RestoreSnapshot>()?.reply))
    });
    router.on(Put, "/v1/system/gc", |api| async move {
        api.call(calls::CollectGarbage::new()).await.map(|()| Reply::empty())
    });
    router.on(Put, "/v1/system/reconcile/summaries", |api| async move {
        Ok(Reply::empty().index(api.call(calls::ReconcileSummaries::new()).await?.index))
    });
}

fn named_peer(api: &Api) -> Result<String, Refusal> {
    api.text("id")
        .or(api.text("address"))
        .map(str::to_owned)
        .ok_or_else(|| Refusal::invalid("the request needs an `id` or an `address`"))
}

/// As on Nomad, 429 says that a server is not healthy.
async fn health(api: Arc<Api>) -> Answered {
    let autopilot = api.call(calls::GetAutopilot::new()).await?;
    let view = |(peer, member): &(RaftPeer, Option<Member>)| {
        let health = autopilot.health.get(&peer.id).cloned().unwrap_or_default();
        let is_alive = member.as_ref().is_some_and(Member::is_alive);
        let more = json!({
            "Name": peer.name, "Healthy": autopilot.is_healthy(&peer.id),
            "DivergedAtIndex": autopilot.diverged.get(&peer.id).map_or(0, |index| index.0),
            "SerfStatus": if is_alive { "alive" } else { "failed" },
            "Version": member.as_ref().map(|member| &member.card.version),
            "LastContact": health.silence.map_or("-1ns".to_owned(), |time| time.to_string()),
            "LastIndex": health.last_index, "LastTerm": health.last_term,
            "StableSince": Date(health.stable_since),
        });
        with(raft_peer(peer), more)
    };
    let peers = || autopilot.servers.iter().map(|(peer, _)| peer);
    let is_healthy = autopilot.are_all_healthy();
    let reply = Reply::json(&json!({
        "Healthy": is_healthy, "FailureTolerance": autopilot.failure_tolerance(),
        "Servers": autopilot.servers.iter().map(view).collect::<Value>(),
        "Voters": peers().filter(|peer| peer.is_voter).map(|peer| &peer.id).collect::<Vec<_>>(),
        "Leader": peers().find(|peer| peer.is_leader).map(|peer| &peer.id),
    }));
    Ok(reply.status(if is_healthy { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }))
}

fn raft_peer(peer: &RaftPeer) -> Value {
    let name = peer.name.as_deref().unwrap_or("(unknown)");
    json!({
        "ID": peer.id, "Node": name, "Address": peer.address, "Leader": peer.is_leader,
        "Voter": peer.is_voter, "RaftProtocol": "3",
    })
}

async fn configure(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let mut config = SchedulerConfig::default();
    let algorithm = body
        .optional::<String>("SchedulerAlgorithm")?
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| config.algorithm.to_string());
    config.algorithm = serde_json::from_value(algorithm.into())
        .map_err(|error| Refusal::invalid(format!("`SchedulerAlgorithm` is wrong: {error}")))?;
    config.memory_oversubscription = body.take("MemoryOversubscriptionEnabled")?;
    config.reject_job_registration = body.take("RejectJobRegistration")?;
    config.pause_eval_broker = body.take("PauseEvalBroker")?;
    let mut given = body.part("PreemptionConfig");
    let preemption = &mut config.preemption;
    preemption.system = given.take("SystemSchedulerEnabled")?;
    preemption.sysbatch = given.take("SysBatchSchedulerEnabled")?;
    preemption.batch = given.take("BatchSchedulerEnabled")?;
    preemption.service = given.take("ServiceSchedulerEnabled")?;
    let call = calls::SetSchedulerConfig { config, expected_index: api.parse("cas")?.map(Index) };
    let index = api.call(call).await?.map(|done| done.index);
    Ok(Reply::json(&json!({ "Updated": index.is_some(), "Index": index.unwrap_or_default() }))
        .index(index.unwrap_or_default()))
}

/// Nomad's clients want the checksum ahead of the file, so it is gathered first.
async fn save(api: Arc<Api>) -> Answered {
    let call = calls::SaveSnapshot { redact: api.flag("redact")? };
    let response = api.send(call, None).await?;
    let Body::Many(chunks) = response.body else {
        return Err(CallError::internal("the snapshot did not come as a stream").into());
    };
    let pieces: Vec<Vec<u8>> = chunks
        .map(|chunk| Ok::<_, CallError>(chunk?.into_value::<calls::Chunk>()?.data))
        .try_collect()
        .await?;
    let digest =
        BASE64_STANDARD.encode(pieces.iter().fold(Sha256::new(), Digest::chain_update).finalize());
    let reply = Reply::stream(
        "application/octet-stream",
        stream::iter(pieces).map(|piece| Ok(piece.into())),
    );
    Ok(reply.header("digest", format!("sha-256={digest}")).meta(response.meta))
}
