//! A service as Consul has it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use drover_model::ServiceInstance;
use serde::{Deserialize, Serialize};

use crate::{is_default, or_empty};

/// Services by their ids.
pub type Services = BTreeMap<String, Service>;

/// The tagged addresses that Consul derives from a service's own.
const DERIVED: [&str; 4] = ["lan_ipv4", "wan_ipv4", "lan_ipv6", "wan_ipv6"];
/// The prefix of the tagged addresses that Consul's servers add.
const RESERVED: &str = "consul-";
/// The prefix of the tagged addresses that Consul's servers also overwrite.
const VIRTUAL: &str = "consul-virtual";

/// Consul accepts any number as a port. One such service must not make the whole list unreadable.
fn or_zero<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    i64::deserialize(deserializer).map(|port| port.try_into().unwrap_or(0))
}

/// One instance of a service. It is written as Consul takes it and read as Consul lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
#[non_exhaustive]
pub struct Service {
    /// The instance's id, unique on its agent.
    #[serde(rename = "ID")]
    pub id: String,
    /// The service's name, which discovery looks up.
    #[serde(rename(deserialize = "Service"))]
    pub name: String,
    /// Its kind; empty for an ordinary service.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// Its address; empty for the agent's.
    pub address: String,
    /// Its port; 0 for none.
    #[serde(deserialize_with = "or_zero")]
    pub port: u16,
    /// Its tags.
    #[serde(deserialize_with = "or_empty")]
    pub tags: Vec<String>,
    /// Whether others may change its tags.
    pub enable_tag_override: bool,
    /// Its metadata.
    #[serde(deserialize_with = "or_empty")]
    pub meta: BTreeMap<String, String>,
    /// More addresses, by name.
    #[serde(deserialize_with = "or_empty")]
    pub tagged_addresses: BTreeMap<String, Endpoint>,
    /// Its weights in DNS.
    #[serde(deserialize_with = "or_empty")]
    pub weights: Weights,
    /// Its namespace; empty for the default one.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::namespace")]
    pub namespace: String,
    /// Whether the service is Connect-native.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub connect: Native,
    /// The settings of a sidecar or a gateway, in Consul's form.
    #[serde(skip_serializing_if = "is_default")]
    pub proxy: serde_json::Value,
    /// The ACL token to register the service with, in place of the client's token.
    #[serde(skip)]
    pub token: Option<drover_model::Secret>,
}

/// A service's Connect-native setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Native {
    /// Whether the service joins the mesh directly, without a sidecar.
    pub native: bool,
}

/// An address and a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Endpoint {
    /// The address.
    pub address: String,
    /// The port.
    #[serde(deserialize_with = "or_zero")]
    pub port: u16,
}

/// A service's weights in DNS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Weights {
    /// The weight while the service's checks pass.
    pub passing: u32,
    /// The weight while a check has the status `warning`.
    pub warning: u32,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

impl From<&ServiceInstance> for Service {
    fn from(instance: &ServiceInstance) -> Self {
        let block = &instance.service;
        let tagged = block.tagged_addresses.iter();
        Self {
            id: instance.id.clone(),
            name: block.name.clone(),
            kind: block.kind.clone(),
            namespace: crate::own_namespace(&block.namespace).to_owned(),
            connect: Native {
                native: block.connect.as_ref().is_some_and(|connect| connect.native),
            },
            proxy: serde_json::Value::Null,
            token: instance.token.clone(),
            address: instance.address.clone(),
            port: instance.port,
            tags: block.tags.clone(),
            enable_tag_override: block.enable_tag_override,
            meta: block.meta.clone(),
            tagged_addresses: tagged
                .map(|(name, text)| (name.clone(), Endpoint::parse(text, instance.port)))
                .collect(),
            weights: block.weights.as_ref().map_or_else(Weights::default, |weights| Weights {
                passing: weights.passing,
                warning: weights.warning,
            }),
        }
    }
}

impl Service {
    /// Whether it has the tagged addresses of `wanted`, and beyond them only those that Consul adds.
    pub(crate) fn has_addresses_of(&self, wanted: &Self) -> bool {
        let own = &self.tagged_addresses;
        let wanted = &wanted.tagged_addresses;
        let is_added = |name: &str| DERIVED.contains(&name) || name.starts_with(RESERVED);
        own.keys().all(|name| wanted.contains_key(name) || is_added(name))
            && wanted
                .iter()
                .all(|(name, at)| own.get(name) == Some(at) || name.starts_with(VIRTUAL))
    }

    pub(crate) fn derive_addresses(&mut self) {
        let Ok(address) = self.address.parse::<IpAddr>() else { return };
        for name in if address.is_ipv4() { &DERIVED[..2] } else { &DERIVED[2..] } {
            let own = Endpoint { address: self.address.clone(), port: self.port };
            self.tagged_addresses.entry((*name).to_owned()).or_insert(own);
        }
    }
}

impl Endpoint {
    /// Reads `HOST` or `HOST:PORT`.
    fn parse(text: &str, usual_port: u16) -> Self {
        let split = text.rsplit_once(':').filter(|_| text.parse::<IpAddr>().is_err());
        let split = split.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = split.unwrap_or((text, usual_port));
        Self { address: host.trim_matches(['[', ']']).to_owned(), port }
    }
}
