//! An agent that exists only in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{AgentInfo, ConsulAgent, ConsulError};
use crate::connect::SIDECAR_KIND;
use crate::{Check, CheckState, Checks, Endpoint, Found, Op, Service, Services};

/// Stands in for Consul in tests. Its clones are the same agent.
///
/// Like Consul it adds tagged addresses and refuses metadata whose key begins with `consul-`. It
/// runs no check: [`set_status`](Self::set_status) gives the results. The default behaves as Consul
/// 1.8 does, and [`recent`](Self::recent) as 1.15 and later do.
#[derive(Clone, Debug, Default)]
pub struct MemoryConsul(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    held: Found,
    is_recent: bool,
    discards_output: bool,
    /// The central settings for upstreams, by their names.
    upstream_defaults: BTreeMap<String, Value>,
    away: bool,
    calls: usize,
    writes: usize,
}

impl MemoryConsul {
    /// Creates an agent like Consul 1.15 and later, where each service in the mesh gets a virtual
    /// address that is listed among its tagged addresses.
    pub fn recent() -> Self {
        Self(Arc::new(Mutex::new(State { is_recent: true, ..State::default() })))
    }

    /// Makes the agent discard the output of checks, as Consul's `discard_check_output` does.
    pub fn discard_check_output(&self) {
        self.state().discards_output = true;
    }

    /// Merges `config` into the upstream `name` of the sidecars that are registered from now on. A
    /// sidecar that lacks that upstream gets it, as where proxies are transparent by default.
    pub fn set_upstream_defaults(&self, name: &str, config: Value) {
        self.state().upstream_defaults.insert(name.to_owned(), config);
    }

    /// The tagged addresses that a gateway's Envoy is told to listen on.
    pub fn bound_tagged_addresses(&self, service_id: &str) -> BTreeMap<String, Endpoint> {
        let state = self.state();
        let gateway = state.held.services.get(service_id);
        gateway
            .filter(|one| one.proxy["Config"]["envoy_gateway_bind_tagged_addresses"] == true)
            .map(|one| one.tagged_addresses.clone())
            .unwrap_or_default()
    }

    /// Simulates an outage: every call fails while `away` is true.
    pub fn set_away(&self, away: bool) {
        self.state().away = away;
    }

    /// Gives a check, if it exists, the status `passing`, `warning` or `critical`.
    pub fn set_status(&self, check_id: &str, status: &str) {
        if let Some(check) = self.state().held.checks.get_mut(check_id) {
            check.status = status.to_owned();
            check.output = format!("set to {status}");
        }
    }

    /// The number of calls so far, including those that failed.
    pub fn calls(&self) -> usize {
        self.state().calls
    }

    /// The number of writes accepted so far.
    pub fn writes(&self) -> usize {
        self.state().writes
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self) -> Result<MutexGuard<'_, State>, ConsulError> {
        let mut state = self.state();
        state.calls += 1;
        if state.away {
            return Err(ConsulError::unreachable("memory", "it is away"));
        }
        Ok(state)
    }
}

impl State {
    /// `service` as the agent lists it.
    fn completed(&self, mut service: Service) -> Service {
        service.derive_addresses();
        let is_sidecar = service.kind == SIDECAR_KIND;
        let virtual_address = match service.kind.as_str() {
            "terminating-gateway" => Some("consul-virtual:linked"),
            _ => (is_sidecar || service.connect.native).then_some("consul-virtual"),
        };
        if let Some(name) = virtual_address.filter(|_| self.is_recent) {
            let endpoint = Endpoint { address: "240.0.0.1".into(), port: service.port };
            service.tagged_addresses.insert(name.into(), endpoint);
        }
        for (name, config) in self.upstream_defaults.iter().filter(|_| is_sidecar) {
            let mut upstreams = service.proxy["Upstreams"].as_array().cloned().unwrap_or_default();
            match upstreams.iter_mut().find(|upstream| upstream["DestinationName"] == **name) {
                Some(own) => merge(&mut own["Config"], config),
                // Consul knows it as `CentrallyConfigured`, but the agent's API leaves that out.
                None => upstreams.push(json!({ "DestinationName": name, "Config": config })),
            }
            service.proxy["Upstreams"] = upstreams.into();
        }
        service
    }
}

/// Consul takes a zero for a setting that is missing, and keeps `mesh_gateway` elsewhere.
fn merge(own: &mut Value, central: &Value) {
    for (key, value) in central.as_object().into_iter().flatten() {
        if [Value::Null, json!(0), json!(false), json!("")].contains(&own[key]) {
            own[key] = value.clone();
        }
    }
    own.as_object_mut().map(|fields| fields.remove("mesh_gateway"));
}

#[async_trait]
impl ConsulAgent for MemoryConsul {
    async fn describe(&self) -> Result<AgentInfo, ConsulError> {
        let version = if self.reach()?.is_recent { "1.22.0" } else { "1.8.7" }.into();
        Ok(AgentInfo { version, datacenter: "dc1".into(), ..AgentInfo::default() })
    }

    async fn services(&self) -> Result<Services, ConsulError> {
        Ok(self.reach()?.held.services.clone())
    }

    async fn checks(&self) -> Result<Checks, ConsulError> {
        let state = self.reach()?;
        let mut checks = state.held.checks.clone();
        if state.discards_output {
            checks.values_mut().for_each(|check| check.output.clear());
        }
        Ok(checks)
    }

    async fn report(&self, result: &drover_model::CheckResult) -> Result<(), ConsulError> {
        let mut state = self.reach()?;
        let unknown = || {
            ConsulError::refused(
                format!("update check {}", result.id),
                500,
                "there is no such check",
            )
        };
        let check = state.held.checks.get_mut(&result.id).ok_or_else(unknown)?;
        check.status = crate::check::word(result.status).into();
        check.output = result.output.clone();
        Ok(())
    }

    async fn apply(&self, op: &Op) -> Result<(), ConsulError> {
        let mut state = self.reach()?;
        let Found { services, checks } = &mut state.held;
        let refuse = |status, answer: &str| Err(ConsulError::refused(op, status, answer));
        let entry = |check: &Check| {
            let service_id = op.service_id().into();
            let status = check.first_status().into();
            (check.id().to_owned(), CheckState { service_id, status, output: String::new() })
        };
        match op {
            Op::Register { service, .. }
                if service.meta.keys().any(|k| k.starts_with("consul-")) =>
            {
                return refuse(400, "metadata keys that begin with consul- are reserved");
            }
            Op::Register { service, checks: own } => {
                checks.extend(own.iter().map(entry));
                let service = state.completed((**service).clone());
                state.held.services.insert(service.id.clone(), service);
            }
            Op::Deregister { service_id } => {
                services.remove(service_id);
                checks.retain(|_, check| check.service_id != *service_id);
            }
            Op::RegisterCheck { service_id, .. } if !services.contains_key(service_id) => {
                return refuse(500, "there is no such service");
            }
            Op::RegisterCheck { check, .. } => {
                let (id, new) = entry(check);
                checks.entry(id).or_insert(new).service_id = op.service_id().into();
            }
            Op::DeregisterCheck { check_id, .. } => drop(checks.remove(check_id)),
        }
        state.writes += 1;
        Ok(())
    }
}
