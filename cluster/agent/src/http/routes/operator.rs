//! The Raft group, snapshots, the scheduler's settings and housekeeping.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::{Index, SchedulerConfig};
use drover_rpc::calls::{self, RaftPeer};
use drover_rpc::{Answer, Body, CallError, Request};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb};

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let peer = || {
        api.text("id")
            .or(api.text("address"))
            .map(str::to_owned)
            .ok_or_else(|| Refusal::invalid("the request needs an `id` or an `address`"))
    };
    match (api.verb, path) {
        (Verb::Get, ["operator", "raft", "configuration"]) => {
            let Answer { reply, meta, .. } = api.ask(calls::ListRaftPeers::new()).await?;
            Ok(Reply::json(&json!({ "Index": meta.index, "Servers": reply.iter().map(raft_peer).collect::<Value>() })).meta(meta))
        }
        (Verb::Delete, ["operator", "raft", "peer"]) => {
            api.call(calls::RemovePeer::new(peer()?)).await.map(|()| Reply::empty())
        }
        (Verb::Put, ["operator", "raft", "transfer-leadership"]) => {
            let (old, new) = api.call(calls::TransferLeadership::new(peer()?)).await?;
            Ok(Reply::json(
                &json!({ "From": raft_peer(&old), "To": raft_peer(&new), "Noop": old.id == new.id, "Err": null }),
            ))
        }
        (Verb::Get, ["operator", "scheduler", "configuration"]) => {
            let Answer { reply, meta, .. } = api.ask(calls::GetSchedulerConfig::new()).await?;
            Ok(Reply::json(&json!({ "SchedulerConfig": reply, "Index": meta.index, "KnownLeader": meta.known_leader })).meta(meta))
        }
        (Verb::Put, ["operator", "scheduler", "configuration"]) => configure(api).await,
        (Verb::Get, ["operator", "snapshot"]) => save(api).await,
        (Verb::Put, ["operator", "snapshot"]) => {
            let pieces =
                api.take_body()?.into_data_stream().map_ok(Vec::from).map_err(CallError::invalid);
            let request = Request::new(calls::RestoreSnapshot::new(), api.options.clone())
                .with_upload(Some(pieces.boxed()));
            Ok(Reply::empty().index(
                api.parts
                    .servers
                    .send(request)
                    .await?
                    .into_answer::<calls::RestoreSnapshot>()?
                    .reply,
            ))
        }
        (Verb::Put, ["system", "gc"]) => {
            api.call(calls::CollectGarbage::new()).await.map(|()| Reply::empty())
        }
        (Verb::Put, ["system", "reconcile", "summaries"]) => {
            Ok(Reply::empty().index(api.call(calls::ReconcileSummaries::new()).await?.index))
        }
        (_, ["operator", family @ ("autopilot" | "keyring" | "license" | "utilization"), ..]) => {
            Err(Refusal::unsupported(&format!("/v1/operator/{family}")))
        }
        _ => Err(api.no_route()),
    }
}

fn raft_peer(peer: &RaftPeer) -> Value {
    let name = peer.name.as_deref().unwrap_or("(unknown)");
    json!({ "ID": peer.id, "Node": name, "Address": peer.address, "Leader": peer.is_leader, "Voter": peer.is_voter, "RaftProtocol": "3" })
}

async fn configure(api: &Api) -> Answered {
    let (mut body, mut config) = (api.body().await?, SchedulerConfig::default());
    let algorithm = body
        .optional::<String>("SchedulerAlgorithm")?
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| config.algorithm.to_string());
    config.algorithm = serde_json::from_value(algorithm.into())
        .map_err(|error| Refusal::invalid(format!("`SchedulerAlgorithm` is wrong: {error}")))?;
    (config.memory_oversubscription, config.reject_job_registration) =
        (body.take("MemoryOversubscriptionEnabled")?, body.take("RejectJobRegistration")?);
    config.pause_eval_broker = body.take("PauseEvalBroker")?;
    let (mut given, preemption) = (body.part("PreemptionConfig"), &mut config.preemption);
    (preemption.system, preemption.sysbatch) =
        (given.take("SystemSchedulerEnabled")?, given.take("SysBatchSchedulerEnabled")?);
    (preemption.batch, preemption.service) =
        (given.take("BatchSchedulerEnabled")?, given.take("ServiceSchedulerEnabled")?);
    let mut call = calls::SetSchedulerConfig::new(config);
    call.expected_index = api.parse("cas")?.map(Index);
    let index = api.call(call).await?.map(|done| done.index);
    Ok(Reply::json(&json!({ "Updated": index.is_some(), "Index": index.unwrap_or_default() }))
        .index(index.unwrap_or_default()))
}

/// Nomad's clients want the checksum ahead of the file, so it is gathered first.
async fn save(api: &Api) -> Answered {
    let response = api
        .parts
        .servers
        .send(Request::new(calls::SaveSnapshot::new(), api.options.clone()))
        .await?;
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
