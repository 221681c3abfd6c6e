//! Namespaces and node pools.

use std::sync::Arc;

use drover_model::{NamespaceRecord, NodePool};
use drover_rpc::{Answer, calls};
use serde_json::{Value, json};

use super::indexed;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Reply};
use crate::http::request::{
    Api,
    Verb::{Delete, Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{to_value, with, with_hash};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/namespaces", |api| async move {
        let Answer { mut reply, meta, .. } = api.ask(calls::ListNamespaces::new()).await?;
        let next =
            Paging::of(&api)?.cut_named(&mut reply, |found| found.name.as_str(), namespace).await?;
        Ok(next
            .on(Reply::json(&reply.iter().map(|found| namespace(found)).collect::<Value>()))
            .meta(meta))
    });
    router.on(Get, "/v1/namespace/:name", |api| async move {
        let mut call = calls::ListNamespaces::new();
        call.name = Some(api.part("name").into());
        let Answer { reply, meta, .. } = api.ask(call).await?;
        Ok(Reply::found("Namespace", reply.first().map(|found| namespace(found))).meta(meta))
    });
    router.on(Put, "/v1/namespace", put_namespace);
    router.on(Put, "/v1/namespace/*name", put_namespace);
    router.on(Delete, "/v1/namespace/:name", |api| async move {
        api.call(calls::DeleteNamespace::new(api.part("name").into())).await.map(indexed)
    });
    router.on(Get, "/v1/node/pools", |api| async move {
        let Answer { mut reply, meta, .. } = api.ask(calls::ListNodePools::new()).await?;
        Ok(Paging::of(&api)?
            .cut_named(&mut reply, |found| &found.name, pool)
            .await?
            .on(Reply::json(&reply.iter().map(|found| pool(found)).collect::<Value>()))
            .meta(meta))
    });
    router.on(Get, "/v1/node/pool/:name", |api| async move {
        let mut call = calls::ListNodePools::new();
        call.name = Some(api.part("name").into());
        let Answer { reply, meta, .. } = api.ask(call).await?;
        Ok(Reply::found("node pool", reply.first().map(|found| pool(found))).meta(meta))
    });
    router.on(Put, "/v1/node/pools", put_pool);
    router.on(Put, "/v1/node/pool/*name", put_pool);
    router.on(Delete, "/v1/node/pool/:name", |api| async move {
        api.call(calls::DeleteNodePool::new(api.part("name").into())).await.map(indexed)
    });
}

async fn put_namespace(api: Arc<Api>) -> Answered {
    let (mut body, mut new) = (api.body().await?, NamespaceRecord::default());
    body.refuse(&["Quota", "NodePoolConfiguration", "VaultConfiguration", "ConsulConfiguration"])?;
    (new.name, new.description) =
        (body.agreed("Name", api.part("name"))?.into(), body.take("Description")?);
    (new.capabilities, new.meta) = (body.optional("Capabilities")?, body.optional("Meta")?);
    api.call(calls::PutNamespace::new(new)).await.map(indexed)
}

async fn put_pool(api: Arc<Api>) -> Answered {
    let (mut body, mut new) = (api.body().await?, NodePool::default());
    body.refuse(&["SchedulerConfiguration"])?;
    (new.name, new.description, new.meta) =
        (body.agreed("Name", api.part("name"))?, body.take("Description")?, body.optional("Meta")?);
    api.call(calls::PutNodePool::new(new)).await.map(indexed)
}

fn namespace(found: &NamespaceRecord) -> Value {
    let absent = json!({
        "Quota": "", "NodePoolConfiguration": null, "VaultConfiguration": null,
        "ConsulConfiguration": null,
    });
    with(with_hash(to_value(found)), absent)
}

pub(super) fn pool(found: &NodePool) -> Value {
    let is_built_in = [NodePool::ALL, NodePool::DEFAULT].contains(&found.name.as_str());
    let view = match is_built_in {
        true => with(found, json!({ "Hash": null })),
        false => with_hash(to_value(found)),
    };
    with(view, json!({ "SchedulerConfiguration": null, "NodeIdentityTTL": 0 }))
}
