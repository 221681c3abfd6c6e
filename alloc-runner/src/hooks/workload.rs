//! From `service` blocks to what a registry is told.

use std::collections::BTreeMap;

use drover_model::job::{AddressMode, Check, CheckType, Opaque, Provider, Service};
use drover_model::{Allocation, AssignedPort, CheckInstance, JobKey, ServiceInstance, Workload};

use crate::{AllocContext, Environment, HookError};

/// Resolves the services of `task`, or with `None` of the group, to one workload for each provider.
pub fn workloads(
    context: &AllocContext,
    task: Option<&str>,
) -> Result<BTreeMap<Provider, Workload>, HookError> {
    let alloc = context.alloc();
    let mut workloads = BTreeMap::new();
    let services = services(&alloc, task);
    if services.is_empty() {
        return Ok(workloads);
    }
    let env = task.map_or_else(|| context.environment(), |task| context.task(task).environment());
    let env = env.without_inherited();
    let resolver = Resolver { context, alloc: &alloc, task, env };
    for service in services {
        let workload = workloads.entry(service.provider).or_insert_with(|| Workload {
            id: workload_id(&alloc, task),
            alloc_id: Some(alloc.id),
            job: JobKey::new(alloc.job().namespace.clone(), alloc.job().id.clone()),
            alloc_name: alloc.name(),
            task: task.map(str::to_owned),
            ..Workload::default()
        });
        let instance = resolver.service(service, &workload.id);
        let named = |problem| HookError::fatal(format!("service {:?}: {problem}", service.name));
        workload.services.push(instance.map_err(named)?);
    }
    Ok(workloads)
}

pub(super) fn services<'a>(alloc: &'a Allocation, task: Option<&str>) -> &'a [Service] {
    match task {
        Some(name) => alloc.group().task(name).map_or(&[], |task| &task.services),
        None => &alloc.group().services,
    }
}

pub(super) fn workload_id(alloc: &Allocation, task: Option<&str>) -> String {
    match task {
        Some(task) => format!("{}-{task}", alloc.id),
        None => format!("{}-group-{}", alloc.id, alloc.group().name),
    }
}

struct Resolver<'a> {
    context: &'a AllocContext,
    alloc: &'a Allocation,
    task: Option<&'a str>,
    env: Environment,
}

impl Resolver<'_> {
    fn service(&self, written: &Service, workload: &str) -> Result<ServiceInstance, String> {
        let mut service = written.clone();
        if self.alloc.canary && !service.canary_tags.is_empty() {
            service.tags.clone_from(&service.canary_tags);
        }
        if self.alloc.canary && !service.canary_meta.is_empty() {
            service.meta.clone_from(&service.canary_meta);
        }
        self.resolve([&mut service.name, &mut service.port, &mut service.address]);
        self.resolve(service.tags.iter_mut().chain(service.tagged_addresses.values_mut()));
        service.meta = self.env.interpolate_labels(&service.meta);

        service.namespace =
            self.alloc.job().consul_namespace_of(self.alloc.group(), self.task).to_owned();

        let mut instance = ServiceInstance::default();
        if let Some(connect) = &mut service.connect {
            let mut json = serde_json::json!((&connect.sidecar_service, &connect.gateway));
            self.env.interpolate_json(&mut json);
            (connect.sidecar_service, connect.gateway) =
                serde_json::from_value(json).map_err(|error| error.to_string())?;
            instance.ports = self.alloc.ports.to_vec();
            if let Some(sidecar) = &mut connect.sidecar_service {
                self.tag_statistics(&mut sidecar.proxy.get_or_insert_default().config);
            }
        }
        instance.id = format!("_nomad-task-{workload}-{}-{}", service.name, service.port);
        (instance.address, instance.port) = self.endpoint(&service.port, service.address_mode)?;
        let sidecar = service.connect.as_ref().and_then(|connect| connect.sidecar_service.as_ref());
        let is_of_host = matches!(service.address_mode, AddressMode::Auto | AddressMode::Host);
        if !service.address.is_empty() {
            instance.address.clone_from(&service.address);
        } else if let Some(sidecar) = sidecar.filter(|_| is_of_host && service.port.is_empty()) {
            instance.address = self.endpoint(&sidecar.port, AddressMode::Host)?.0;
        } else if is_of_host
            && service.provider == Provider::Consul
            && self.port(&service.port).is_none()
        {
            // A number belongs to no host network, so the Consul agent's own address counts.
            instance.address.clear();
        }
        for check in std::mem::take(&mut service.checks) {
            instance.checks.push(self.check(check, &service, &instance.id)?);
        }
        instance.service = service;
        Ok(instance)
    }

    fn check(&self, mut check: Check, of: &Service, id: &str) -> Result<CheckInstance, String> {
        let Check { name, port, protocol, path, method, body, command, args, header, .. } =
            &mut check;
        self.resolve([name, port, protocol, path, method, body, command]);
        self.resolve(args.iter_mut().chain(header.values_mut().flatten()));
        self.resolve([&mut check.grpc_service, &mut check.tls_server_name]);

        let mut instance = CheckInstance::default();
        let label = if check.port.is_empty() { &of.port } else { &check.port };
        let mode = check.address_mode.unwrap_or(AddressMode::Host);
        let label = if check.kind == Some(CheckType::Script) { "" } else { label };
        (instance.address, instance.port) = self.endpoint(label, mode)?;
        if check.address_mode.is_none() && !of.address.is_empty() {
            instance.address.clone_from(&of.address);
        }
        // The compact form leaves out empty fields, so that ids outlast the addition of one.
        let mut settings = Vec::new();
        drover_model::cbor::encode(&(id, &check), &mut settings)
            .map_err(|error| error.to_string())?;
        instance.id = format!("_nomad-check-{:032x}", fnv1a(&settings));
        instance.check = check;
        Ok(instance)
    }

    /// Has Envoy label its metrics with the allocation. The job's own tags come first, and win.
    fn tag_statistics(&self, config: &mut Opaque) {
        let tags = config.entry("envoy_stats_tags".into()).or_insert(serde_json::json!([]));
        let Some(tags) = tags.as_array_mut() else { return };
        for (name, value) in [
            ("nomad.alloc_id=", self.alloc.id.to_string()),
            ("nomad.group=", self.alloc.group().name.clone()),
            ("nomad.job=", self.alloc.job().id.to_string()),
            ("nomad.namespace=", self.alloc.job().namespace.to_string()),
        ] {
            if !tags.iter().filter_map(|tag| tag.as_str()).any(|tag| tag.starts_with(name)) {
                tags.push(format!("{name}{value}").into());
            }
        }
    }

    fn port(&self, label: &str) -> Option<&AssignedPort> {
        self.alloc.ports.iter().find(|port| {
            let owner = port.task.as_deref().map(|task| task.as_str());
            port.label == label && (owner.is_none() || owner == self.task)
        })
    }

    fn resolve<'t>(&self, texts: impl IntoIterator<Item = &'t mut String>) {
        texts.into_iter().for_each(|text| *text = self.env.interpolate(text));
    }

    fn endpoint(&self, label: &str, mode: AddressMode) -> Result<(String, u16), String> {
        let inner = match mode {
            AddressMode::Auto | AddressMode::Host => None,
            AddressMode::Driver => {
                Some(self.task.and_then(|task| self.context.task(task).address()))
            }
            AddressMode::AllocIpv6 => {
                Some(self.context.report().network.and_then(|network| network.address_v6))
            }
            AddressMode::Alloc => Some(self.context.address()),
        };
        let missing = || format!("`address_mode = \"{mode}\"` finds no address in a host network");
        let inner = inner.map(|address| address.ok_or_else(missing)).transpose()?;
        let (address, port) = match (self.port(label), inner) {
            (Some(port), None) => (Some(port.address), port.value),
            (Some(port), Some(_)) => (inner, port.inner()),
            (None, _) if label.is_empty() => (inner, 0),
            (None, _) => (
                inner.or_else(|| self.context.node().networks.first().map(|host| host.address)),
                label.parse().map_err(|_| format!("the group has no port {label:?}"))?,
            ),
        };
        Ok((address.map(|address| address.to_string()).unwrap_or_default(), port))
    }
}

/// A hash that stays the same from one release to the next, as the standard library's need not.
fn fnv1a(bytes: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62272e_07bb0142_62b82175_6295c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}
