//! The catalogue of native services.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{Namespace, ServiceRegistration};
use drover_rpc::Answer;
use drover_rpc::calls::ListServices;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::http::paging::Paging;
use crate::http::reply::{Refusal, Reply};
use crate::http::request::Verb::Get;
use crate::http::router::Router;

type Instances = Vec<Arc<ServiceRegistration>>;

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/services", |api| async move {
        let Answer { reply, meta, .. } = api.ask(ListServices::new(api.namespaces())).await?;
        Ok(Reply::json(&names(&reply)).meta(meta))
    });
    router.on(Get, "/v1/service/:name", |api| async move {
        let call = ListServices {
            name: Some(api.part("name").to_owned()),
            ..ListServices::new(api.namespaces())
        };
        let mut answer = api.ask(call).await?;
        let next =
            Paging::of(&api)?.cut_named(&mut answer.reply, |instance| &instance.id, view).await?;
        api.text("choose").map_or(Ok(()), |choice| choose(&mut answer.reply, choice))?;
        Ok(next.on(list(answer)))
    });
    router.on(Get, "/v1/allocation/:alloc/services", |api| async move {
        let call = ListServices { alloc: Some(api.id("alloc")?), ..ListServices::new(None) };
        Ok(list(api.ask(call).await?))
    });
}

pub(super) fn view(instance: &ServiceRegistration) -> Value {
    json!({
        "ID": instance.id, "ServiceName": instance.name, "Namespace": instance.job.namespace,
        "JobID": instance.job.id, "AllocID": instance.alloc_id,
        "NodeID": instance.node_id, "Datacenter": instance.datacenter, "Tags": instance.tags,
        "Address": instance.address, "Port": instance.port,
        "CreateIndex": instance.create_index, "ModifyIndex": instance.modify_index,
    })
}

pub(super) fn list(answer: Answer<Instances>) -> Reply {
    Reply::list(answer.reply, |instance, out| serde_json::to_writer(out, &view(instance)))
        .meta(answer.meta)
}

fn names(instances: &Instances) -> Value {
    let mut all: BTreeMap<&Namespace, BTreeMap<&str, BTreeSet<&String>>> = BTreeMap::new();
    for instance in instances {
        all.entry(&instance.job.namespace)
            .or_default()
            .entry(&instance.name)
            .or_default()
            .extend(&instance.tags);
    }
    let services = |services: BTreeMap<&str, _>| {
        services
            .into_iter()
            .map(|(name, tags)| json!({ "ServiceName": name, "Tags": tags }))
            .collect::<Value>()
    };
    all.into_iter()
        .map(|(namespace, named)| json!({ "Namespace": namespace, "Services": services(named) }))
        .collect()
}

/// Keeps `COUNT` of `COUNT|KEY`: the same ones for the same key, as long as they are there.
fn choose(instances: &mut Instances, choice: &str) -> Result<(), Refusal> {
    let parts = choice.split_once('|').and_then(|(count, key)| Some((count.parse().ok()?, key)));
    let (count, key) = parts.ok_or_else(|| Refusal::invalid("`choose` must be COUNT|KEY"))?;
    instances.sort_by_cached_key(|instance| {
        Sha256::new().chain_update(key).chain_update(&instance.id).finalize().to_vec()
    });
    instances.truncate(count);
    Ok(())
}
