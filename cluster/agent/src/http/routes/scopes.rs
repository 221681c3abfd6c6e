//! Namespaces and node pools.

use drover_model::{NamespaceRecord, NodePool};
use drover_rpc::{Answer, calls};
use serde_json::{Value, json};

use super::{job_reads, nodes};
use crate::http::body::Body;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb};
use crate::http::view::{to_value, with};

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let done = match (api.verb, path) {
        (Verb::Get, ["namespaces"]) => {
            let Answer { mut reply, meta, .. } = api.ask(calls::ListNamespaces::new()).await?;
            let next =
                Paging::of(api)?.cut_named(&mut reply, |found| found.name.as_str(), namespace)?;
            return Ok(next
                .on(Reply::json(&reply.iter().map(|found| namespace(found)).collect::<Value>()))
                .meta(meta));
        }
        (Verb::Get, ["namespace", name]) => {
            let Answer { reply, meta, .. } = api.ask(calls::ListNamespaces::new()).await?;
            return Ok(Reply::found(
                "Namespace",
                reply
                    .iter()
                    .find(|found| found.name.as_str() == *name)
                    .map(|found| namespace(found)),
            )
            .meta(meta));
        }
        (Verb::Put, ["namespace", name @ ..]) => {
            let (mut body, mut new) = (api.body().await?, NamespaceRecord::default());
            body.refuse(&[
                "Quota",
                "NodePoolConfiguration",
                "VaultConfiguration",
                "ConsulConfiguration",
            ])?;
            (new.name, new.description) =
                (agreed_name(&mut body, name)?.into(), body.take("Description")?);
            (new.capabilities, new.meta) = (body.optional("Capabilities")?, body.optional("Meta")?);
            api.call(calls::PutNamespace::new(new)).await?
        }
        (Verb::Delete, ["namespace", name]) => {
            api.call(calls::DeleteNamespace::new((*name).into())).await?
        }

        (Verb::Get, ["node", "pools"]) => {
            let Answer { mut reply, meta, .. } = api.ask(calls::ListNodePools::new()).await?;
            return Ok(Paging::of(api)?
                .cut_named(&mut reply, |pool| &pool.name, |pool| to_value(pool))?
                .on(Reply::json(&reply))
                .meta(meta));
        }
        (Verb::Get, ["node", "pool", name]) => {
            let Answer { reply, meta, .. } = api.ask(calls::ListNodePools::new()).await?;
            return Ok(Reply::found(
                "node pool",
                reply.iter().find(|pool| pool.name == *name).map(to_value),
            )
            .meta(meta));
        }
        (Verb::Get, ["node", "pool", name, "nodes"]) => return nodes::list(api, Some(name)).await,
        (Verb::Get, ["node", "pool", name, "jobs"]) => {
            return job_reads::list(api, Some(name)).await;
        }
        (Verb::Put, ["node", "pools" | "pool", name @ ..]) => {
            let (mut body, mut new) = (api.body().await?, NodePool::default());
            body.refuse(&["SchedulerConfiguration"])?;
            (new.name, new.description, new.meta) =
                (agreed_name(&mut body, name)?, body.take("Description")?, body.optional("Meta")?);
            api.call(calls::PutNodePool::new(new)).await?
        }
        (Verb::Delete, ["node", "pool", name]) => {
            api.call(calls::DeleteNodePool::new((*name).to_owned())).await?
        }
        _ => return Err(api.no_route()),
    };
    Ok(Reply::empty().index(done.index))
}

fn namespace(found: &NamespaceRecord) -> Value {
    with(found, json!({ "Quota": "" }))
}

fn agreed_name(body: &mut Body, in_path: &[&str]) -> Result<String, Refusal> {
    match (body.take::<String>("Name")?, in_path.join("/")) {
        (in_body, in_path) if in_body.is_empty() => Ok(in_path),
        (in_body, in_path) if in_path.is_empty() || in_path == in_body => Ok(in_body),
        (in_body, in_path) => {
            Err(Refusal::invalid(format!("the path names {in_path:?}, and the body {in_body:?}")))
        }
    }
}
