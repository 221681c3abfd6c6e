//! A task's environment variables, and the `${...}` references that resolve against them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use drover_model::job::{Labels, Task};
use drover_model::{Allocation, AssignedPort, NetworkStatus, Node};
use serde_json::Value;

/// The agent's variables that only describe its account and its machine.
const PUBLIC: [&str; 9] =
    ["HOME", "HOSTNAME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];

/// The `NOMAD_` variables in whose names Nomad leaves a port's label as it is.
const ALSO_AS_WRITTEN: [&str; 3] = ["ALLOC_", "HOST_ADDR_", "HOST_IP_"];

/// The variables of a task or of its group, and the node that they run on.
#[derive(Clone)]
pub struct Environment {
    variables: Labels,
    /// The names of those that are the agent's.
    inherited: BTreeSet<String>,
    node: Arc<Node>,
    region: String,
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("names", &self.variables.keys()).finish_non_exhaustive()
    }
}

impl Environment {
    /// The `NOMAD_*` variables of `task`, or with `None` those of the group, on top of `inherited`.
    pub(crate) fn new(
        alloc: &Allocation,
        task: Option<&Task>,
        node: Arc<Node>,
        inherited: Labels,
    ) -> Self {
        let job = alloc.job();
        let group = alloc.group();
        let mut env = Self {
            inherited: inherited.keys().cloned().collect(),
            variables: inherited,
            node,
            region: job.region.clone(),
        };
        env.set("NOMAD_ALLOC_ID", alloc.id);
        env.set("NOMAD_SHORT_ALLOC_ID", alloc.id.short());
        env.set("NOMAD_ALLOC_NAME", alloc.name());
        env.set("NOMAD_ALLOC_INDEX", alloc.index);
        env.set("NOMAD_GROUP_NAME", &group.name);
        env.set("NOMAD_JOB_ID", &job.id);
        env.set("NOMAD_JOB_NAME", &job.name);
        env.set("NOMAD_NAMESPACE", &job.namespace);
        env.set("NOMAD_REGION", &job.region);
        env.set("NOMAD_DC", env.node.datacenter.clone());
        if !job.parent_id.as_str().is_empty() {
            env.set("NOMAD_JOB_PARENT_ID", &job.parent_id);
        }
        for port in &alloc.ports {
            env.set_port(port, task);
        }
        if let Some(Task { name, resources, .. }) = task {
            env.set("NOMAD_TASK_NAME", name);
            if resources.cores > 0 {
                env.set(
                    "NOMAD_CPU_CORES",
                    alloc.cores_of(name).map(|core| core.to_string()).collect::<Vec<_>>().join(","),
                );
            }
            let of_cores = alloc.cores.as_ref().map_or(0, |cores| {
                cores.cpu_mhz * u64::from(resources.cores) / cores.ids.len().max(1) as u64
            });
            env.set("NOMAD_CPU_LIMIT", u64::from(resources.cpu_mhz) + of_cores);
            env.set("NOMAD_MEMORY_LIMIT", resources.memory_mb);
            if alloc.oversubscribed && resources.memory_max_mb > 0 {
                env.set("NOMAD_MEMORY_MAX_LIMIT", resources.memory_max_mb);
            }
        }
        let proxies = group.services.iter().filter_map(|service| {
            service.connect.as_ref()?.sidecar_service.as_ref()?.proxy.as_ref()
        });
        for upstream in proxies.flat_map(|proxy| &proxy.upstreams) {
            let address = if upstream.local_bind_address.is_empty() {
                "127.0.0.1"
            } else {
                &upstream.local_bind_address
            };
            for name in
                [upstream.destination_name.clone(), upstream.destination_name.replace('-', "_")]
            {
                env.set(format!("NOMAD_UPSTREAM_IP_{name}"), address);
                env.set(format!("NOMAD_UPSTREAM_PORT_{name}"), upstream.local_bind_port);
                env.set(
                    format!("NOMAD_UPSTREAM_ADDR_{name}"),
                    format!("{address}:{}", upstream.local_bind_port),
                );
            }
        }
        let own_meta = task.into_iter().flat_map(|task| &task.meta);
        for (key, value) in job.meta.iter().chain(&group.meta).chain(own_meta) {
            let key = env.interpolate(key);
            let value = env.interpolate(value);
            env.set(format!("NOMAD_META_{}", key.to_uppercase()), &value);
            env.set(format!("NOMAD_META_{key}"), value);
        }
        env
    }

    fn set_port(&mut self, port: &AssignedPort, task: Option<&Task>) {
        let label = match port.task.as_deref() {
            Some(owner) if task.is_none_or(|task| task.name != owner.as_str()) => {
                format!("{owner}_{}", port.label)
            }
            _ => port.label.to_string(),
        };
        let version = if port.address.is_ipv4() { "IPv4" } else { "IPv6" };
        for kind in ["IP", "HOST_IP", version] {
            self.set(format!("NOMAD_{kind}_{label}"), port.address);
        }
        for kind in ["ADDR", "HOST_ADDR"] {
            self.set(format!("NOMAD_{kind}_{label}"), SocketAddr::new(port.address, port.value));
        }
        for kind in ["PORT", "ALLOC_PORT"] {
            self.set(format!("NOMAD_{kind}_{label}"), port.inner());
        }
        self.set(format!("NOMAD_HOST_PORT_{label}"), port.value);
    }

    /// Names each port as it is reached within the allocation's own network.
    pub(crate) fn set_network(&mut self, alloc: &Allocation, network: &NetworkStatus) {
        for (port, address) in alloc.ports.iter().zip(network.address.iter().cycle()) {
            self.set(format!("NOMAD_ALLOC_INTERFACE_{}", port.label), &network.interface);
            self.set(format!("NOMAD_ALLOC_IP_{}", port.label), address);
            self.set(
                format!("NOMAD_ALLOC_ADDR_{}", port.label),
                SocketAddr::new(*address, port.inner()),
            );
        }
    }

    /// Names the folders as the task sees them.
    pub(crate) fn set_dirs(&mut self, shared: &Path, local: &Path, secrets: &Path) {
        self.set("NOMAD_ALLOC_DIR", shared.display());
        self.set("NOMAD_TASK_DIR", local.display());
        self.set("NOMAD_SECRETS_DIR", secrets.display());
    }

    /// Adds an `env` block, whose values may refer to what is set so far.
    pub(crate) fn declare(&mut self, declared: &Labels) {
        let resolved = self.interpolate_labels(declared);
        resolved.into_iter().for_each(|(name, value)| self.set(name, value));
    }

    pub(crate) fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        let name = name.into();
        self.inherited.remove(&name);
        self.variables.insert(name, value.to_string());
    }

    /// Without what the task has only inherited from the agent, for what others get to see.
    pub(crate) fn without_inherited(mut self) -> Self {
        let inherited = std::mem::take(&mut self.inherited);
        self.variables
            .retain(|name, _| !inherited.contains(name) || PUBLIC.contains(&name.as_str()));
        self
    }

    /// The variables for a process. In the names that begin with `NOMAD_`, what a shell could not
    /// take becomes `_`. The job's own stay as they are written.
    pub fn variables(&self) -> Labels {
        let unusable = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.';
        let mut variables = Labels::new();
        for (name, value) in &self.variables {
            let rest = name.strip_prefix("NOMAD_");
            if rest.is_some() {
                variables.insert(name.replace(unusable, "_"), value.clone());
            }
            if rest.is_none_or(|rest| ALSO_AS_WRITTEN.iter().any(|kind| rest.starts_with(kind))) {
                variables.insert(name.replace(['=', '\0'], "_"), value.clone());
            }
        }
        variables
    }

    /// The value of a reference without its `${}`: a variable, `attr.*`, `meta.*` or `node.*`.
    pub fn lookup(&self, reference: &str) -> Option<Cow<'_, str>> {
        let quoted = reference.strip_prefix("env[\"").and_then(|rest| rest.strip_suffix("\"]"));
        let name = quoted.or_else(|| reference.strip_prefix("env.")).unwrap_or(reference);
        // A process sees `NOMAD_PORT_a-b` as `NOMAD_PORT_a_b`, and a job may write either.
        let as_seen = || {
            self.variables
                .iter()
                .find(|(known, _)| {
                    name.starts_with("NOMAD_")
                        && known.contains('-')
                        && known.replace('-', "_") == name
                })
                .map(|(_, value)| value)
        };
        let variable = self.variables.get(name).or_else(as_seen).map(Cow::from);
        let region = || (name == "node.region").then(|| Cow::from(&self.region));
        variable.or_else(|| self.node.lookup(name)).or_else(region)
    }

    /// Replaces each known reference. Others stay as they are, for a shell to expand, and `$${`
    /// stands for `${`.
    pub fn interpolate(&self, text: &str) -> String {
        let mut done = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            done.push_str(before);
            rest = after;
            if before.ends_with('$') {
                done.push('{');
            } else if let Some((reference, tail)) = after.split_once('}')
                && let Some(value) = self.lookup(reference.trim())
            {
                // The node's choice of an image for Envoy names the version that a hook has found.
                match self
                    .variables
                    .get("NOMAD_envoy_version")
                    .filter(|_| reference.starts_with("meta.connect."))
                {
                    Some(version) => {
                        done.push_str(&value.replace("${NOMAD_envoy_version}", version))
                    }
                    None => done.push_str(&value),
                }
                rest = tail;
            } else {
                done.push_str("${");
            }
        }
        done + rest
    }

    /// Interpolates keys and values.
    pub fn interpolate_labels(&self, labels: &Labels) -> Labels {
        labels.iter().map(|(key, value)| (self.interpolate(key), self.interpolate(value))).collect()
    }

    /// Interpolates every string in `value`, at any depth.
    pub fn interpolate_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.interpolate(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.interpolate_json(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.interpolate_json(item)),
            _ => {}
        }
    }
}
