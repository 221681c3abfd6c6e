//! What only a node can do or tell: signals, restarts, checks, usage and metadata.

use drover_model::{AllocId, NodeId};
use drover_rpc::calls::{self, CheckReport, NodeMeta};
use serde_json::{Value, json};

use crate::http::reply::{Refusal, Reply};
use crate::http::request::id;
use crate::http::request::{
    Api,
    Verb::{Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{map, usage, without_nulls};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/client/stats", |api| async move {
        Ok(Reply::json(&usage::of_machine(&api.call(calls::HostUsage::new(node(&api)?)).await?)))
    });
    router.on(Get, "/v1/client/metadata", |api| async move {
        Ok(meta(&api.call(calls::ReadNodeMeta::new(node(&api)?)).await?))
    });
    router.on(Put, "/v1/client/metadata", |api| async move {
        let mut body = api.body().await?;
        let node = named(body.optional("NodeID")?)
            .map_or_else(|| node(&api), |named| id("node", &named))?;
        Ok(meta(&api.call(calls::ApplyNodeMeta::new(node, body.take("Meta")?)).await?))
    });
    for verb in [Get, Put] {
        router.on(verb, "/v1/client/gc", |api| async move {
            api.call(calls::CollectOnNode::new(node(&api)?)).await.map(|()| Reply::empty())
        });
        router.on(verb, "/v1/client/allocation/:alloc/gc", |api| async move {
            api.call(calls::CollectAlloc::new(api.id("alloc")?)).await.map(done)
        });
    }
    router.on(Get, "/v1/client/allocation/:alloc/stats", |api| async move {
        Ok(Reply::json(&usage::of_tasks(
            &api.call(calls::AllocUsage::new(api.id("alloc")?)).await?,
        )))
    });
    for pattern in ["/v1/allocation/:alloc/checks", "/v1/client/allocation/:alloc/checks"] {
        router.on(Get, pattern, |api| async move {
            Ok(Reply::json(&checks(&api, api.id("alloc")?).await?))
        });
    }
    router.on(Put, "/v1/client/allocation/:alloc/signal", |api| async move {
        let mut body = api.body().await?;
        let call = calls::SignalAlloc {
            alloc: api.id("alloc")?,
            signal: named(body.optional("Signal")?).unwrap_or_else(|| "SIGKILL".into()),
            task: named(body.optional("Task")?),
        };
        api.call(call).await.map(done)
    });
    router.on(Put, "/v1/client/allocation/:alloc/restart", |api| async move {
        let mut body = api.body().await?;
        let call = calls::RestartAlloc {
            alloc: api.id("alloc")?,
            task: named(body.optional("TaskName")?),
            all_tasks: body.take("AllTasks")?,
        };
        api.call(call).await.map(done)
    });
}

fn named(name: Option<String>) -> Option<String> {
    name.filter(|name| !name.is_empty())
}

fn done((): ()) -> Reply {
    Reply::json(&json!({ "Index": 0 }))
}

fn meta(meta: &NodeMeta) -> Reply {
    Reply::json(
        &json!({ "Meta": meta.effective, "Static": meta.configured, "Dynamic": meta.applied }),
    )
}

fn node(api: &Api) -> Result<NodeId, Refusal> {
    let own = api.parts.client.as_ref().map(drover_client::Client::id);
    api.parse("node_id")?.or(own).ok_or_else(|| {
        Refusal::invalid("this agent is not a client, so the request needs a `node_id`")
    })
}

async fn checks(api: &Api, alloc: AllocId) -> Result<Value, Refusal> {
    let reports = api.call(calls::AllocChecks::new(alloc)).await?;
    let name =
        api.look_up(calls::GetAlloc::new(alloc)).await?.set.0.first().map(|found| found.name());
    let view = |CheckReport { check, service, task, readiness_only, result, .. }: &CheckReport| {
        json!({
            "ID": result.id, "Check": check, "Service": service, "Task": task, "Group": name,
            "Mode": if *readiness_only { "readiness" } else { "healthiness" },
            "Status": result.status, "StatusCode": result.status_code.unwrap_or(0),
            "Output": result.output, "Timestamp": result.time.as_secs(),
        })
    };
    Ok(map(reports.iter().map(|report| (&report.result.id, without_nulls(view(report))))))
}
