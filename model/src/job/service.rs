//! What a group or a task offers to others by name.

use super::check::Check as Checker;
use super::{Check, CheckRestart, Connect, Identity, Labels, OnUpdate};
use crate::block::{job_block, words};

/// The most bytes of a name that holds references. Once they are resolved it may have 63.
const LONGEST_PATTERN: usize = 255;

words! {
    /// Where a service is registered.
    pub enum Provider {
        /// In the node's Consul agent.
        Consul = "consul",
        /// In the cluster's own state.
        Native = "nomad",
    }
}

words! {
    /// Whose address a service or a check uses.
    pub enum AddressMode {
        /// The driver's if it asks for that, and otherwise the node's.
        Auto = "auto",
        /// The node's.
        Host = "host",
        /// The address that the driver gave the task.
        Driver = "driver",
        /// The address inside the allocation's network.
        Alloc = "alloc",
        /// The IPv6 address inside the allocation's network.
        AllocIpv6 = "alloc_ipv6",
    }
}

job_block! {
    /// A service that is registered for discovery.
    pub struct Service {
        /// The service's name; by default `JOB-GROUP` or `JOB-GROUP-TASK`.
        name "Name": String,
        /// Where it is registered.
        provider "Provider": Provider = Provider::Consul,
        /// A port's label, or a number.
        port "PortLabel": String,
        /// An address to announce in place of the one that `address_mode` picks.
        address "Address": String,
        /// Whose address is announced.
        address_mode "AddressMode": AddressMode = AddressMode::Auto,
        /// Its tags.
        tags "Tags": Vec<String>,
        /// Its tags while it is a canary, if they differ.
        canary_tags "CanaryTags": Vec<String>,
        /// Whether others may change its tags in Consul.
        enable_tag_override "EnableTagOverride": bool,
        /// Its metadata in Consul.
        meta "Meta": Labels,
        /// Its metadata while it is a canary, if that differs.
        canary_meta "CanaryMeta": Labels,
        /// More addresses, by name.
        tagged_addresses "TaggedAddresses": Labels,
        /// Its weights in Consul's DNS.
        weights "Weights": Option<Weights>,
        /// How its health is tested.
        checks "Checks": Vec<Check>,
        /// The service's `check_restart`, which its checks inherit.
        check_restart "CheckRestart": Option<CheckRestart>,
        /// The `on_update` that its checks have inherited.
        on_update "OnUpdate": OnUpdate = OnUpdate::RequireHealthy,
        /// Its part in the service mesh.
        connect "Connect": Option<Box<Connect>>,
        /// The task that a group's service belongs to.
        task "TaskName": String,
        /// The workload identity that it uses with Consul.
        identity "Identity": Option<Box<Identity>>,
        /// The Consul cluster that it is registered in.
        cluster "Cluster": String = "default".into(),
        /// The namespace that it is registered in.
        namespace "Namespace": String,
        /// Its kind in Consul, such as `api-gateway`.
        kind "Kind": String,
    }
}

job_block! {
    /// A service's weights in Consul's DNS.
    pub struct Weights {
        /// The weight while the service's checks pass.
        passing "Passing": u32 = 1,
        /// The weight while a check warns.
        warning "Warning": u32 = 1,
    }
}

job_block! {
    /// The Consul that a group or a task uses.
    pub struct Consul {
        /// The cluster, by its name in the agent's configuration.
        cluster "Cluster": String = "default".into(),
        /// The namespace.
        namespace "Namespace": String,
        /// The admin partition.
        partition "Partition": String,
    }
}

/// The start of `text`, up to the first character that ends at or after `bytes`.
fn clipped(text: &str, bytes: usize) -> &str {
    &text[..text.ceil_char_boundary(bytes)]
}

impl Service {
    pub(super) fn fill_defaults(&mut self, job: &str, group: &str, task: Option<&str>) {
        if self.name.is_empty() {
            self.name = "${BASE}".to_owned();
        }
        if self.name.contains("${") {
            // What is longer makes no valid name, and would be copied into every service.
            let job = clipped(job, 64);
            let group = clipped(group, 64);
            let task = task.map(|task| clipped(task, 64));
            let base = task
                .map_or_else(|| format!("{job}-{group}"), |task| format!("{job}-{group}-{task}"));
            let names = [
                ("${BASE}", &*base),
                ("${JOB}", job),
                ("${TASKGROUP}", group),
                ("${TASK}", task.unwrap_or("group")),
            ];
            for (reference, value) in names {
                if self.name.len() <= LONGEST_PATTERN {
                    self.name = self.name.replace(reference, value);
                }
            }
        }
        if let Some(weights) = &mut self.weights {
            weights.passing = weights.passing.max(1);
            weights.warning = weights.warning.max(1);
        }
        let sidecar = self.connect.as_mut().and_then(|connect| connect.sidecar_service.as_mut());
        let proxy = sidecar.and_then(|sidecar| sidecar.proxy.as_mut());
        for upstream in proxy.into_iter().flat_map(|proxy| &mut proxy.upstreams) {
            upstream.mesh_gateway.take_if(|gateway| *gateway == Default::default());
        }
        let check_restart = self.check_restart.take();
        for check in &mut self.checks {
            check.fill_defaults(
                clipped(&self.name, LONGEST_PATTERN),
                self.on_update,
                check_restart.as_ref(),
            );
        }
    }

    pub(super) fn check(&self, check: &mut Checker<'_>) {
        // A name with references is known only on the node.
        let is_label = self.name.len() <= 63
            && self
                .name
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || character == '-')
            && !self.name.starts_with('-')
            && !self.name.ends_with('-');
        let is_pattern = self.name.contains("${") && self.name.len() <= LONGEST_PATTERN;
        if !is_label && !is_pattern {
            check.field("Name").error(format!(
                "service name {:?} must be at most 63 letters, digits and inner dashes",
                clipped(&self.name, LONGEST_PATTERN)
            ));
        }
        let meshed = self.provider == Provider::Consul || self.connect.is_none();
        check.require("Connect", meshed, "`connect` needs `provider = \"consul\"`");
        check.each("Checks", &self.checks, |own, check| own.check(self, check));
    }
}

impl super::Job {
    /// The Consul namespace of `group`, or of its `task`; empty for the default one.
    pub fn consul_namespace_of<'a>(
        &'a self,
        group: &'a super::Group,
        task: Option<&str>,
    ) -> &'a str {
        let blocks =
            [task.and_then(|name| group.task(name)?.consul.as_ref()), group.consul.as_ref()];
        let named = blocks
            .into_iter()
            .flatten()
            .map(|consul| consul.namespace.as_str())
            .find(|name| !name.is_empty());
        Some(named.unwrap_or(&self.consul_namespace))
            .filter(|name| *name != "default")
            .unwrap_or_default()
    }
}
