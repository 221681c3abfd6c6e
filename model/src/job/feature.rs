//! What a job needs of the program on its node, so that it reaches no node that would ignore it.

use std::fmt;

use super::{CheckType, Consul, Group, Provider, Service, Task, VolumeType};
use crate::{FieldPath, Node};

macro_rules! features {
    ($($name:ident = $text:literal,)+) => {
        /// Something that a job can ask for and that takes a hook, a driver or a registry on its node.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Feature { $(#[doc = $text] $name,)+ }

        impl Feature {
            /// All that this release knows.
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            /// The word for it in a node's attribute [`Node::FEATURES`].
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)+ }
            }
        }

        impl fmt::Display for Feature {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $text,)+ })
            }
        }
    };
}

features! {
    Actions = "`action`",
    Artifacts = "`artifact`",
    BidirectionalMounts = "`propagation_mode = \"bidirectional\"`",
    CheckRestart = "`check_restart`",
    Connect = "`connect`",
    ConsulScopes = "a Consul `cluster` or `partition`",
    Csi = "`csi_plugin` or a CSI volume",
    CustomResources = "`custom` resources",
    Devices = "`device`",
    Identities = "`identity`",
    MigratingDisks = "an `ephemeral_disk` with `migrate`",
    NativeTlsChecks = "an https check with `provider = \"nomad\"`",
    NetworkSettings = "a network's `dns`, `hostname` or `cni`",
    Numa = "`numa`",
    OwnNetworks = "a network `mode` other than \"host\"",
    Schedules = "`schedule`",
    ScriptChecks = "a script check",
    Secrets = "`secret`",
    Templates = "`template`",
    TransparentProxies = "`transparent_proxy`",
    Vault = "`vault`",
    VolumeMounts = "`volume_mount`",
}

/// What is assumed of a node that does not list its features, as those of 0.1 do not. Never add to it.
const UNLISTED: &str = "Actions,Artifacts,BidirectionalMounts,CheckRestart,Connect,ConsulScopes,Csi,\
    Identities,MigratingDisks,NativeTlsChecks,NetworkSettings,\
    OwnNetworks,Schedules,ScriptChecks,Secrets,Templates,TransparentProxies,Vault,\
    VolumeMounts";

impl Node {
    /// The attribute that lists the names of its [`Feature`]s, with commas between them.
    pub const FEATURES: &str = "drover.features";

    /// Whether it can run what uses `feature`.
    pub fn has_feature(&self, feature: Feature) -> bool {
        let listed = self.attributes.get(Self::FEATURES).map_or(UNLISTED, String::as_str);
        listed.split(',').any(|name| name == feature.name())
    }
}

impl Group {
    /// The features that it uses, each with its place below `at`, which is the group's own.
    pub fn features(&self, at: &FieldPath) -> Vec<(Feature, FieldPath)> {
        let mut uses = Uses::default();
        uses.group(self, at);
        each(&self.tasks, at, "Tasks").for_each(|(task, at)| uses.task(task, &at));
        uses.0
    }
}

/// The features that a job uses, each with its place.
#[derive(Default)]
struct Uses(Vec<(Feature, FieldPath)>);

impl Uses {
    fn note(&mut self, used: bool, feature: Feature, block: &FieldPath, field: &str) {
        self.0.extend(used.then(|| (feature, block.field(field))));
    }

    fn group(&mut self, group: &Group, at: &FieldPath) {
        let disk = &group.ephemeral_disk;
        let scoped = group.consul.as_ref().is_some_and(is_elsewhere);
        self.note(disk.migrate, Feature::MigratingDisks, at, "EphemeralDisk");
        self.note(
            group.volumes.values().any(|volume| volume.kind != VolumeType::Host),
            Feature::Csi,
            at,
            "Volumes",
        );
        self.note(scoped, Feature::ConsulScopes, at, "Consul");
        for (network, at) in each(&group.networks, at, "Networks") {
            self.note(!network.is_host(), Feature::OwnNetworks, &at, "Mode");
            self.note(network.dns.is_some(), Feature::NetworkSettings, &at, "DNS");
            self.note(network.cni.is_some(), Feature::NetworkSettings, &at, "CNI");
            self.note(!network.hostname.is_empty(), Feature::NetworkSettings, &at, "Hostname");
        }
        self.services(&group.services, at);
    }

    fn task(&mut self, task: &Task, at: &FieldPath) {
        let scoped = task.consul.as_ref().is_some_and(is_elsewhere);
        let shown = task.identity.as_ref().is_some_and(|identity| identity.env || identity.file);
        for (used, feature, field) in [
            (!task.actions.is_empty(), Feature::Actions, "Actions"),
            (!task.artifacts.is_empty(), Feature::Artifacts, "Artifacts"),
            (scoped, Feature::ConsulScopes, "Consul"),
            (task.csi_plugin.is_some(), Feature::Csi, "CSIPluginConfig"),
            (shown, Feature::Identities, "Identity"),
            (!task.identities.is_empty(), Feature::Identities, "Identities"),
            (task.schedule.is_some(), Feature::Schedules, "Schedule"),
            (!task.secrets.is_empty(), Feature::Secrets, "Secrets"),
            (!task.templates.is_empty(), Feature::Templates, "Templates"),
            (
                task.volume_mounts.iter().any(|mount| mount.propagation_mode == "bidirectional"),
                Feature::BidirectionalMounts,
                "VolumeMounts",
            ),
            (task.vault.is_some(), Feature::Vault, "Vault"),
            (!task.volume_mounts.is_empty(), Feature::VolumeMounts, "VolumeMounts"),
        ] {
            self.note(used, feature, at, field);
        }
        self.services(&task.services, at);

        let resources = &task.resources;
        let at = at.field("Resources");
        let pinned = resources.numa.as_ref().is_some_and(|numa| numa.affinity != "none");
        self.note(pinned, Feature::Numa, &at, "NUMA");
        self.note(!resources.devices.is_empty(), Feature::Devices, &at, "Devices");
        self.note(!resources.custom.is_empty(), Feature::CustomResources, &at, "Custom");
        for (network, at) in each(&resources.networks, &at, "Networks") {
            self.note(!network.is_host(), Feature::OwnNetworks, &at, "Mode");
        }
    }

    fn services(&mut self, services: &[Service], at: &FieldPath) {
        for (service, at) in each(services, at, "Services") {
            let elsewhere = !matches!(service.cluster.as_str(), "" | "default");
            self.note(elsewhere, Feature::ConsulScopes, &at, "Cluster");
            self.note(service.connect.is_some(), Feature::Connect, &at, "Connect");
            let proxy = service
                .connect
                .as_ref()
                .and_then(|connect| connect.sidecar_service.as_ref()?.proxy.as_ref());
            self.note(
                proxy.is_some_and(|proxy| proxy.transparent_proxy.is_some()),
                Feature::TransparentProxies,
                &at,
                "Connect",
            );
            self.note(service.identity.is_some(), Feature::Identities, &at, "Identity");
            for (check, at) in each(&service.checks, &at, "Checks") {
                let restarts = check.check_restart.as_ref().is_some_and(|rule| rule.limit > 0);
                let secure = service.provider == Provider::Native && check.protocol == "https";
                self.note(restarts, Feature::CheckRestart, &at, "CheckRestart");
                self.note(secure, Feature::NativeTlsChecks, &at, "Protocol");
                self.note(check.expose, Feature::Connect, &at, "Expose");
                self.note(
                    check.kind == Some(CheckType::Script),
                    Feature::ScriptChecks,
                    &at,
                    "Type",
                );
            }
        }
    }
}

fn each<'a, T>(
    items: &'a [T],
    block: &FieldPath,
    field: &str,
) -> impl Iterator<Item = (&'a T, FieldPath)> + use<'a, T> {
    let list = block.field(field);
    items.iter().enumerate().map(move |(position, item)| (item, list.item(position)))
}

fn is_elsewhere(consul: &Consul) -> bool {
    !matches!(consul.cluster.as_str(), "" | "default") || !consul.partition.is_empty()
}
