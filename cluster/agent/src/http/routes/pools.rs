//! What a node pool has, and what it lacks.

use drover_rpc::Answer;
use drover_rpc::calls::{ExplainPool, GetPoolUsage, PoolUsage, Supply};
use serde_json::{Value, json};

use crate::http::reply::Reply;
use crate::http::request::Verb::Get;
use crate::http::router::Router;
use crate::http::view::{map, with};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/node/pool/:name/usage", |api| async move {
        let Answer { reply, meta, .. } =
            api.ask(GetPoolUsage::new(api.part("name").into())).await?;
        Ok(Reply::found("node pool", reply.as_ref().map(usage)).meta(meta))
    });
    router.on(Get, "/v1/node/pool/:name/explain", |api| async move {
        let explanation = api.call(ExplainPool::new(api.part("name").into())).await?;
        Ok(Reply::json(&with(&explanation, json!({ "Text": explanation.to_string() }))))
    });
}

fn usage(PoolUsage { devices, node_resources, pool_resources }: &PoolUsage) -> Value {
    let by_name = |all: &[Supply]| {
        map(all.iter().map(|it| (&it.name, json!({ "Total": it.total, "Used": it.used }))))
    };
    json!({
        "Devices": by_name(devices), "NodeResources": by_name(node_resources),
        "PoolResources": by_name(pool_resources),
    })
}
