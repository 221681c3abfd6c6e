//! Which of an agent's services are ours.

use drover_model::{RegistryError, ServiceInstance};

use crate::connect::sidecar;
use crate::{Check, Endpoint, Registration, Service, gateway};

/// Names a service's owner. Tags and metadata are the user's, and reach routers and templates.
const MARK: &str = "drover_owner";
/// A digest of a proxy's settings. Consul adds to those, so only this shows that one has been taken out.
const PROXY_MARK: &str = "drover_proxy";
const SOURCE: &str = "external-source";

/// One of the programs that register services in an agent.
///
/// Its services and checks have ids that begin with its prefix. It marks each service with its name,
/// so several owners can share a prefix. The mark `drover_owner` is a tagged address, or for a
/// sidecar or a gateway a setting of its proxy. A service with the prefix that names neither an
/// owner nor an `external-source` is a stray, which any of them removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    name: String,
    prefix: String,
    source: Option<String>,
}

impl Owner {
    /// Creates an owner of the ids that begin with `prefix`. Keep `name` the same across restarts.
    pub fn new(name: impl Into<String>, prefix: impl Into<String>) -> Self {
        Self { name: name.into(), prefix: prefix.into(), source: None }
    }

    /// Sets `external-source` in each service's metadata, which Consul's web page shows.
    #[must_use]
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Translates `instance` for Consul, with its sidecar if it has one, and marks them as this owner's.
    pub fn registrations(
        &self,
        instance: &ServiceInstance,
    ) -> Result<Vec<Registration>, RegistryError> {
        let service = &instance.service.name;
        let refusal = |reason| RegistryError::Unsupported { service: service.clone(), reason };
        let mut ids = instance.checks.iter().map(|check| &check.id).chain([&instance.id]);
        if let Some(id) = ids.find(|id| id.is_empty() || !id.starts_with(&self.prefix)) {
            return Err(refusal(format!("the id {id:?} must begin with {:?}", self.prefix)));
        }
        let checks = instance.checks.iter().cloned().map(Check::new);
        let checks = checks.collect::<Result<_, _>>().map_err(refusal)?;
        let mut service = Service::from(instance);
        let connect = instance.service.connect.as_deref();
        if let Some(block) = connect.and_then(|connect| connect.gateway.as_ref()) {
            service.kind = format!("{}-gateway", gateway::gateway_kind(block));
            service.proxy = gateway::proxy(instance, block);
        }
        let sidecar = connect
            .and_then(|connect| connect.sidecar_service.as_ref())
            .map(|block| sidecar(instance, block, &service));
        let mut all: Vec<Registration> = [Registration { service, checks }]
            .into_iter()
            .chain(sidecar.transpose().map_err(refusal)?)
            .collect();
        for Registration { service, .. } in &mut all {
            self.mark(service);
            if let Some(source) = &self.source {
                service.meta.entry(SOURCE.into()).or_insert_with(|| source.clone());
            }
        }
        Ok(all)
    }

    fn mark(&self, service: &mut Service) {
        if service.proxy.is_null() && !service.kind.ends_with("-gateway") {
            let mark = Endpoint { address: self.name.clone(), port: 0 };
            service.tagged_addresses.insert(MARK.into(), mark);
            return;
        }
        // A gateway can be told to listen on each of its tagged addresses.
        let digest = crc32fast::hash(service.proxy.to_string().as_bytes());
        let config = &mut service.proxy["Config"];
        config[MARK] = self.name.as_str().into();
        config[PROXY_MARK] = format!("{digest:08x}").into();
    }

    /// Whether `found` is this owner's service, or a stray that it may remove.
    pub fn owns(&self, found: &Service) -> bool {
        match marked_owner(found) {
            Some(name) => name == self.name,
            // With no prefix, every service of the agent would be a stray.
            None => {
                !self.prefix.is_empty()
                    && found.id.starts_with(&self.prefix)
                    && !found.meta.contains_key(SOURCE)
            }
        }
    }

    /// The other owner that `found` names.
    pub(crate) fn rival<'a>(&self, found: &'a Service) -> Option<&'a str> {
        marked_owner(found).filter(|name| *name != self.name)
    }

    /// Whether it may remove this check from one of its services. An operator's checks stay, such
    /// as the one that puts a service in maintenance.
    pub(crate) fn owns_check(&self, id: &str) -> bool {
        id.starts_with(&self.prefix) && !id.starts_with("_service_maintenance:")
    }
}

fn marked_owner(service: &Service) -> Option<&str> {
    let tagged = service.tagged_addresses.get(MARK).map(|mark| mark.address.as_str());
    tagged.or_else(|| service.proxy["Config"][MARK].as_str())
}
