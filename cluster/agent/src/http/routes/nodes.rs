//! Nodes, as the servers know them.

use drover_model::{Drain, NodeId, Period};
use drover_rpc::Answer;
use drover_rpc::calls::{self, Allocs, Written};
use serde_json::{Value, json};

use super::written;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb, id};
use crate::http::view::{alloc, node, with};

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    match (api.verb, path) {
        (Verb::Get, ["nodes"]) => list(api, None).await,
        (Verb::Get, ["node", wanted]) => {
            let Answer { reply, meta, .. } =
                api.ask(calls::GetNode::new(id("node", wanted)?)).await?;
            Ok(Reply::found("node", reply.map(|found| node::full(&found, api.parts.config.https)))
                .meta(meta))
        }
        (Verb::Get, ["node", wanted, "allocations"]) => {
            let Answer { reply: Allocs { set, node_names, .. }, meta, .. } =
                api.ask(calls::NodeAllocs::new(id("node", wanted)?)).await?;
            Ok(Reply::list(set.0, move |found, out| {
                serde_json::to_writer(out, &alloc::full(found, &node_names))
            })
            .meta(meta))
        }
        (Verb::Put, ["node", wanted, action]) => {
            let done = change(api, id("node", wanted)?, action).await?;
            Ok(written(&done, json!({ "EvalIDs": done.evals, "NodeModifyIndex": done.index })))
        }
        _ => Err(api.no_route()),
    }
}

pub(super) async fn list(api: &Api, pool: Option<&str>) -> Answered {
    let (paging, with_resources, with_os) =
        (Paging::of(api)?, api.flag("resources")?, api.flag("os")?);
    let mut call = calls::ListNodes::new(paging.listing.clone());
    call.pool = pool.map(str::to_owned);
    let Answer { mut reply, meta, .. } = api.ask(call).await?;
    let next = paging.cut(&mut reply, |found| node::full(found, api.parts.config.https))?;
    let reply = Reply::list(reply, move |found, out| {
        let stub = with(
            node::stub(found),
            if with_resources { node::resources(found) } else { Value::Null },
        );
        serde_json::to_writer(
            out,
            &with(
                stub,
                if with_os {
                    json!({ "Attributes": { "os.name": found.attributes.get("os.name") } })
                } else {
                    Value::Null
                },
            ),
        )
    });
    Ok(next.on(reply).meta(meta))
}

async fn change(api: &Api, node: NodeId, action: &str) -> Result<Written, Refusal> {
    let mut body = api.body().await?;
    match action {
        "evaluate" => api.call(calls::EvaluateNode::new(node)).await,
        "purge" => api.call(calls::PurgeNode::new(node)).await,
        "eligibility" => {
            api.call(calls::SetEligibility::new(node, body.required("Eligibility")?)).await
        }
        "drain" => {
            let (mut spec, mut drain) = (body.part("DrainSpec"), Drain::default());
            let is_wanted = !spec.0.is_null();
            // Nomad's 0 is no deadline, and less than that is one that has passed.
            drain.deadline = spec
                .optional::<i64>("Deadline")?
                .filter(|&nanos| nanos != 0)
                .map(|nanos| Period::from_nanos(nanos.max(0) as u64));
            drain.ignore_system_jobs = spec.take("IgnoreSystemJobs")?;
            let mut call = calls::DrainNode::new(node, is_wanted.then_some(drain));
            (call.mark_eligible, call.meta) = (body.take("MarkEligible")?, body.take("Meta")?);
            api.call(call).await
        }
        _ => Err(api.no_route()),
    }
}
