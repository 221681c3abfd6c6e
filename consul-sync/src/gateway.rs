//! A `gateway` as Consul takes it: a service, and a configuration entry.

use drover_model::ServiceInstance;
use drover_model::job::{Gateway, Service};
use serde_json::{Value, json};

use crate::connect::{inner_port, port, pruned};

/// `ingress`, `terminating` or `mesh`.
pub fn gateway_kind(gateway: &Gateway) -> &'static str {
    match (&gateway.ingress, &gateway.terminating) {
        (Some(_), _) => "ingress",
        (_, Some(_)) => "terminating",
        _ => "mesh",
    }
}

/// The Consul configuration entry of an ingress or terminating gateway; otherwise `None`.
pub fn config_entry(service: &Service) -> Option<Value> {
    let gateway = service.connect.as_ref()?.gateway.as_ref()?;
    // The blocks have Consul's own names for their fields.
    let mut entry = gateway
        .ingress
        .as_ref()
        .map(|ingress| json!(ingress))
        .or(gateway.terminating.as_ref().map(|links| json!(links)))?;
    entry["Kind"] = format!("{}-gateway", gateway_kind(gateway)).into();
    entry["Name"] = service.name.as_str().into();
    Some(pruned(entry))
}

/// A bind address without a port gets the port labelled with its name, or else the service's.
pub(crate) fn proxy(instance: &ServiceInstance, gateway: &Gateway) -> Value {
    let block = gateway.proxy.clone().unwrap_or_default();
    let addresses = block.bind_addresses.iter().map(|(key, bind)| {
        let number = if bind.port > 0 {
            bind.port
        } else {
            port(instance, &bind.name).map_or(inner_port(instance), |port| port.inner())
        };
        (key.as_str(), json!({ "Address": bind.address, "Port": number }))
    });
    let mut config = pruned(json!({
        "connect_timeout_ms": block.connect_timeout.as_nanos() / 1_000_000,
        "envoy_gateway_bind_tagged_addresses": block.bind_tagged_addresses,
        "envoy_gateway_no_default_bind": block.no_default_bind,
        "envoy_gateway_bind_addresses": addresses.collect::<Value>(),
        "envoy_dns_discovery_type": block.dns_discovery_type,
    }));
    block.config.into_iter().for_each(|(name, value)| config[name] = value);
    json!({ "Config": config })
}
