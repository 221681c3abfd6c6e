//! Quotas as Nomad's JSON has them, and their usage.

use std::sync::Arc;

use drover_model::{
    QuotaDevice, QuotaDimension, QuotaLimit, QuotaResources, QuotaSpec, QuotaStorage, QuotaUsage,
};
use drover_rpc::Answer;
use drover_rpc::calls::{ListQuotaUsages, QuotaStatus};
use serde_json::{Value, json};

use crate::http::body::Body;
use crate::http::paging::Paging;
use crate::http::reply::{Refusal, Reply};
use crate::http::request::Verb::Get;
use crate::http::router::Router;
use crate::http::view::{map, to_value, with, with_hash};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/quota-usages", |api| async move {
        let Answer { reply, meta, .. } = api.ask(ListQuotaUsages::new()).await?;
        let mut all = Vec::from_iter(reply.into_iter().map(Arc::new));
        let next = Paging::of(&api)?.cut_named(&mut all, name, usage).await?;
        Ok(next.on(Reply::json(&all.iter().map(|it| usage(it)).collect::<Value>())).meta(meta))
    });
    router.on(Get, "/v1/quota/usage/:name", |api| async move {
        let name = Some(api.part("name").into());
        let Answer { reply, meta, .. } = api.ask(ListQuotaUsages { name }).await?;
        Ok(Reply::found("Quota", reply.first().map(usage)).meta(meta))
    });
}

fn name(status: &QuotaStatus) -> &str {
    &status.spec.name
}

pub(super) fn view(quota: &QuotaSpec) -> Value {
    let limits: Value = quota.limits.iter().map(|limit| with_hash(to_value(limit))).collect();
    with_hash(with(quota, json!({ "Limits": limits })))
}

/// Nomad's clients find a limit's usage under the limit's hash.
fn usage(QuotaStatus { spec, region, used, .. }: &QuotaStatus) -> Value {
    let of_limit = spec.limit_in(region).map(|limit| {
        let hash = with_hash(to_value(limit))["Hash"].take();
        let key = hash.as_str().unwrap_or_default().to_owned();
        let amounts = amounts(&limit.resources, used);
        (key, json!({ "Region": region, "RegionLimit": amounts, "Hash": hash }))
    });
    json!({
        "Name": spec.name, "Used": map(of_limit),
        "CreateIndex": spec.create_index, "ModifyIndex": spec.modify_index,
    })
}

/// Nomad's clients read whole numbers, so parts are rounded up.
fn amounts(allowed: &QuotaResources, used: &QuotaUsage) -> Value {
    use QuotaDimension::{Cores, Cpu, Custom, Device, Memory, MemoryMax, Variables};
    let exact = |dimension: QuotaDimension| dimension.in_units(used.get(&dimension));
    let whole = |dimension| exact(dimension).ceil() as u64;
    let device = |QuotaDevice { name, .. }: &QuotaDevice| {
        let it = Device(name.clone());
        json!({ "Name": name, "Count": whole(it.clone()), "Amount": exact(it) })
    };
    json!({
        "CPU": whole(Cpu), "Cores": whole(Cores),
        "MemoryMB": whole(Memory), "MemoryMaxMB": whole(MemoryMax),
        "Devices": allowed.devices.iter().map(device).collect::<Value>(),
        "Custom": map(allowed.custom.keys().map(|name| (name, whole(Custom(name.clone()))))),
        "Storage": { "VariablesMB": whole(Variables) },
    })
}

/// Any other limit is refused, so that none seems to hold that does not.
pub(super) fn read(name: String, mut body: Body) -> Result<QuotaSpec, Refusal> {
    let description = body.take("Description")?;
    let limits = body.each("Limits")?.into_iter().map(read_limit).collect::<Result<_, _>>()?;
    Ok(QuotaSpec { name, description, limits, ..QuotaSpec::default() })
}

fn read_limit(mut limit: Body) -> Result<QuotaLimit, Refusal> {
    let mut given = limit.part("RegionLimit");
    let mut storage = given.part("Storage");
    let variables_mb = match (storage.take("VariablesMB")?, limit.take("VariablesLimit")?) {
        (0, only) | (only, 0) => only,
        (new, old) if new == old => new,
        _ => return Err(Refusal::invalid("set `VariablesMB` or `VariablesLimit`, not both")),
    };
    // A file's `host_volumes` comes as text, since it may have a unit.
    let mut volumes = Body(json!({ "HostVolumesMB": storage.part("HostVolumesMB").0 }));
    if volumes.0["HostVolumesMB"] != "0" {
        volumes.refuse(&["HostVolumesMB"])?;
    }
    let resources = QuotaResources {
        cpu_mhz: given.take("CPU")?,
        cores: given.take("Cores")?,
        memory_mb: given.take("MemoryMB")?,
        memory_max_mb: given.take("MemoryMaxMB")?,
        devices: given.each("Devices")?.into_iter().map(read_device).collect::<Result<_, _>>()?,
        custom: given.take("Custom")?,
        storage: QuotaStorage { variables_mb },
    };
    let region = limit.take("Region")?;
    limit.part("Hash");
    [storage, given, limit].into_iter().try_for_each(Body::refuse_rest)?;
    Ok(QuotaLimit { region, resources })
}

fn read_device(mut body: Body) -> Result<QuotaDevice, Refusal> {
    let device = QuotaDevice { name: body.required("Name")?, count: body.required("Count")? };
    body.refuse_rest().map(|()| device)
}
