//! Nodes, as the servers know them.

use std::sync::Arc;

use drover_model::{Drain, Period};
use drover_rpc::Answer;
use drover_rpc::Call;
use drover_rpc::calls::{self, Written};
use serde_json::{Value, json};

use super::written;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Reply};
use crate::http::request::{
    Api,
    Verb::{Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{alloc, node, with, without_nulls};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/nodes", |api| async move { list(&api, None).await });
    router.on(Get, "/v1/node/pool/:pool/nodes", |api| async move {
        list(&api, Some(api.part("pool"))).await
    });
    router.on(Get, "/v1/node/:node", |api| async move {
        let Answer { reply, meta, .. } = api.ask(calls::GetNode::new(api.id("node")?)).await?;
        Ok(Reply::found("node", reply.map(|found| node::full(&found, api.parts.config.https)))
            .meta(meta))
    });
    router.on(Get, "/v1/node/:node/allocations", |api| async move {
        let Answer { mut reply, meta, .. } =
            api.ask(calls::NodeAllocs::new(api.id("node")?)).await?;
        Ok(Reply::list(std::mem::take(&mut reply.set.0), move |found, out| {
            serde_json::to_writer(out, &without_nulls(alloc::full(found, &reply)))
        })
        .meta(meta))
    });
    router.on(Put, "/v1/node/:node/evaluate", |api| async move {
        done(&api, calls::EvaluateNode::new(api.id("node")?)).await
    });
    router.on(Put, "/v1/node/:node/purge", |api| async move {
        done(&api, calls::PurgeNode::new(api.id("node")?)).await
    });
    router.on(Put, "/v1/node/:node/eligibility", |api| async move {
        done(
            &api,
            calls::SetEligibility::new(api.id("node")?, api.body().await?.required("Eligibility")?),
        )
        .await
    });
    router.on(Put, "/v1/node/:node/drain", drain);
}

async fn list(api: &Api, pool: Option<&str>) -> Answered {
    let paging = Paging::of(api)?;
    let with_resources = api.flag("resources")?;
    let with_os = api.flag("os")?;
    let call = |listing| calls::ListNodes { listing, pool: pool.map(str::to_owned) };
    let (Answer { reply, meta, .. }, next) =
        paging.fetch(call, |all| all, |found, _| node::full(found, api.parts.config.https)).await?;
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

async fn done(api: &Api, call: impl Call<Reply = Written>) -> Answered {
    let done = api.call(call).await?;
    Ok(written(&done, json!({ "EvalIDs": done.evals, "NodeModifyIndex": done.index })))
}

async fn drain(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let mut spec = body.part("DrainSpec");
    let mut drain = Drain::default();
    let is_wanted = !spec.0.is_null();
    // Nomad's 0 is no deadline, and less than that is one that has passed.
    drain.deadline = spec
        .optional::<i64>("Deadline")?
        .filter(|&nanos| nanos != 0)
        .map(|nanos| Period::from_nanos(nanos.max(0) as u64));
    drain.ignore_system_jobs = spec.take("IgnoreSystemJobs")?;
    let call = calls::DrainNode {
        node: api.id("node")?,
        drain: is_wanted.then_some(drain),
        mark_eligible: body.take("MarkEligible")?,
        meta: body.take("Meta")?,
    };
    done(&api, call).await
}
