//! A `sidecar_service` as Consul takes it, and comparing the settings of proxies.

use drover_model::job::{CheckType, Proxy, SidecarService};
use drover_model::{AssignedPort, CheckInstance, Period, ServiceInstance};
use serde_json::{Value, json};

use crate::{Check, Registration, Service};

pub(crate) const SIDECAR_KIND: &str = "connect-proxy";

pub(crate) fn port<'a>(
    instance: &'a ServiceInstance,
    label: &str,
) -> Result<&'a AssignedPort, String> {
    instance
        .ports
        .iter()
        .find(|port| port.label == label)
        .ok_or_else(|| format!("there is no port {label:?}"))
}

/// The port that the service listens on within its own network.
pub(crate) fn inner_port(instance: &ServiceInstance) -> u16 {
    port(instance, &instance.service.port).map_or(instance.port, AssignedPort::inner)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null() || other == "" || other == false,
    }
}

/// Older agents refuse a field that they do not know, even an empty one. A `Config` is the user's own.
pub(crate) fn pruned(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = pruned(item.take())),
        Value::Object(fields) => fields.retain(|name, field| {
            if name != "Config" {
                *field = pruned(field.take());
            }
            !is_empty(field)
        }),
        _ => {}
    }
    value
}

/// Whether `found` has all of `wanted`. Consul adds defaults, and what its central settings say.
pub(crate) fn covers(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        // The merge takes these for unset, and moves an upstream's `mesh_gateway` out of its `Config`.
        _ if is_empty(wanted) || wanted.as_f64() == Some(0.0) => true,
        (Value::Object(found), Value::Object(wanted)) => wanted.iter().all(|(name, field)| {
            name == "mesh_gateway" || covers(found.get(name).unwrap_or(&Value::Null), field)
        }),
        (Value::Array(found), Value::Array(wanted)) => {
            let own = || found.iter().filter(|item| !is_central_upstream(item));
            // A merge with the central settings may reorder upstreams.
            own().count() == wanted.len()
                && wanted.iter().all(|item| own().any(|known| covers(known, item)))
        }
        (Value::Number(found), Value::Number(wanted)) => found.as_f64() == wanted.as_f64(),
        _ => found == wanted,
    }
}

/// The API does not mark central upstreams, but only they can lack an address to listen on.
fn is_central_upstream(item: &Value) -> bool {
    item["DestinationName"].is_string()
        && item["LocalBindPort"].as_u64().unwrap_or(0) == 0
        && is_empty(&item["LocalBindSocketPath"])
}

fn proxy(instance: &ServiceInstance, block: &Proxy, own_port: u16) -> Result<Value, String> {
    let or =
        |text: &str, otherwise: &str| if text.is_empty() { otherwise } else { text }.to_owned();
    let upstreams = block.upstreams.iter().map(|upstream| {
        json!({
            "DestinationType": or(&upstream.destination_type, "service"),
            "DestinationName": upstream.destination_name,
            "DestinationNamespace": upstream.destination_namespace,
            "DestinationPartition": upstream.destination_partition,
            "DestinationPeer": upstream.destination_peer, "Datacenter": upstream.datacenter,
            "LocalBindAddress": upstream.local_bind_address,
            "LocalBindPort": Some(upstream.local_bind_port).filter(|port| *port > 0),
            "LocalBindSocketPath": upstream.local_bind_socket_path,
            "LocalBindSocketMode": upstream.local_bind_socket_mode,
            "MeshGateway": { "Mode": upstream.mesh_gateway.as_ref().map(|gateway| &gateway.mode) },
            "Config": upstream.config,
        })
    });
    let paths = block
        .expose
        .iter()
        .chain(&block.expose_config)
        .flat_map(|expose| expose.paths.iter().chain(&expose.path))
        .map(|path| {
            Ok(json!({
                "Path": path.path, "Protocol": or(&path.protocol, "http"),
                "LocalPathPort": path.local_path_port,
                "ListenerPort": port(instance, &path.listener_port)?.inner(),
            }))
        });
    let mut config = block.config.clone();
    config.entry("bind_address".into()).or_insert("0.0.0.0".into());
    config.entry("bind_port".into()).or_insert(own_port.into());
    Ok(pruned(json!({
        "DestinationServiceName": instance.service.name, "DestinationServiceID": instance.id,
        "LocalServiceAddress": or(&block.local_service_address, "127.0.0.1"),
        "LocalServicePort": ([block.local_service_port, inner_port(instance)].into_iter().find(|port| *port > 0)),
        "Upstreams": upstreams.collect::<Value>(),
        "Expose": { "Paths": paths.collect::<Result<Value, String>>()? }, "Config": config,
    })))
}

/// Builds the sidecar as a separate service, with the id and name that Consul would give it.
pub(crate) fn sidecar(
    instance: &ServiceInstance,
    block: &SidecarService,
    parent: &Service,
) -> Result<Registration, String> {
    let own = port(
        instance,
        &if block.port.is_empty() {
            format!("{SIDECAR_KIND}-{}", parent.name)
        } else {
            block.port.clone()
        },
    )?;
    let service = Service {
        id: format!("{}-sidecar-proxy", parent.id),
        name: format!("{}-sidecar-proxy", parent.name),
        kind: SIDECAR_KIND.into(),
        address: own.address.to_string(),
        port: own.value,
        tags: if block.tags.is_empty() { &parent.tags } else { &block.tags }.clone(),
        meta: if block.meta.is_empty() { &parent.meta } else { &block.meta }.clone(),
        proxy: proxy(instance, &block.proxy.clone().unwrap_or_default(), own.inner())?,
        namespace: parent.namespace.clone(),
        token: parent.token.clone(),
        ..Service::default()
    };
    let mut checks = vec![Check::alias(format!("{}:alias", service.id), &parent.id)];
    if !block.disable_default_tcp_check {
        let mut open = CheckInstance {
            id: format!("{}:{}:{}", service.id, own.address, own.value),
            address: own.address.to_string(),
            port: own.value,
            ..CheckInstance::default()
        };
        open.check.name = "Connect Sidecar Listening".into();
        open.check.kind = Some(CheckType::Tcp);
        open.check.interval = Period::from_secs(10);
        open.check.timeout = Period::from_secs(10);
        checks.push(Check::new(open)?);
    }
    Ok(Registration { service, checks })
}
