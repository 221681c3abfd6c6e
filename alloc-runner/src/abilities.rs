//! What nodes can run, so that a job which asks for more is refused by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use drover_model::job::{CheckType, Group, Job, Opaque, Provider, Service, Task, VolumeType};
use drover_model::{Diagnostic, FieldPath, Lint};

use crate::{DriverError, RawExec};

type ConfigRule = fn(&Opaque) -> Result<(), DriverError>;

macro_rules! features {
    ($($name:ident = $text:literal,)+) => {
        /// Something that a job can ask for and that takes a hook, a driver or a registry beyond
        /// those of this crate.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Feature { $(#[doc = $text] $name,)+ }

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

/// A [`Lint`] that refuses the drivers and [`Feature`]s which nodes lack, and a wrong `config`.
///
/// The default knows `raw_exec` and no feature. Whoever adds a driver or a hook says so here.
///
/// ```
/// use drover_alloc_runner::Abilities;
/// use drover_model::{Lint, testing};
///
/// let job = testing::service_job("shop").task(|task| task.driver = "wasm".into()).build();
/// assert_eq!(Abilities::default().check(&job).len(), 1);
/// assert_eq!(Abilities::default().driver("wasm", |_config| Ok(())).check(&job), []);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Abilities {
    drivers: BTreeMap<String, ConfigRule>,
    features: BTreeSet<Feature>,
}

impl Default for Abilities {
    fn default() -> Self {
        Self { drivers: BTreeMap::new(), features: BTreeSet::new() }
            .driver("raw_exec", RawExec::validate)
    }
}

impl Abilities {
    /// Accepts the tasks of the driver `name` whose `config` passes `validate`.
    pub fn driver(mut self, name: &str, validate: ConfigRule) -> Self {
        self.drivers.insert(name.to_owned(), validate);
        self
    }

    /// Accepts the jobs that use `feature`.
    pub fn feature(mut self, feature: Feature) -> Self {
        self.features.insert(feature);
        self
    }

    fn check_driver(&self, task: &Task, at: &FieldPath) -> Option<Diagnostic> {
        if let Some(validate) = self.drivers.get(&task.driver) {
            let error = validate(&task.config).err()?;
            let at = match &error {
                DriverError::Setting { at: within, .. } => at.field("Config").join(within),
                _ => at.field("Config"),
            };
            return Some(Diagnostic::error(error.to_string()).at(at));
        }
        let known: Vec<_> = self.drivers.keys().map(String::as_str).collect();
        // The model has already asked for a driver that is missing.
        (!task.driver.is_empty()).then(|| {
            Diagnostic::warning(format!(
                "driver {:?} is not built in, so the task waits for a node that has it",
                task.driver
            ))
            .help(format!("use one of: {}", known.join(", ")))
            .suggest(&task.driver, known)
            .at(at.field("Driver"))
        })
    }
}

impl Abilities {
    /// An error for each [`Feature`] that the job uses and nodes lack. Such a job must not run.
    #[doc(hidden)] // For the agent, which treats the two kinds apart.
    pub fn lacking(&self, job: &Job) -> Vec<Diagnostic> {
        let (root, mut uses) = (FieldPath::root(), Uses::default());
        for (group, at) in each(&job.groups, &root, "TaskGroups") {
            uses.group(group, &at);
            each(&group.tasks, &at, "Tasks").for_each(|(task, at)| uses.task(task, &at));
        }
        let lacking = uses.0.into_iter().filter(|(feature, _)| !self.features.contains(feature));
        lacking
            .map(|(what, at)| Diagnostic::error(format!("{what} is not supported")).at(at))
            .collect()
    }

    /// An error for each wrong `config`, and a warning for each driver that is not known here.
    #[doc(hidden)] // For the agent, which treats the two kinds apart.
    pub fn driver_problems(&self, job: &Job) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (group, at) in each(&job.groups, &FieldPath::root(), "TaskGroups") {
            for (task, at) in each(&group.tasks, &at, "Tasks") {
                found.extend(self.check_driver(task, &at));
                if task.driver == "raw_exec"
                    && let Err(error) = RawExec::check_dns(group, task)
                {
                    found.push(Diagnostic::error(error.to_string()).at(at.field("Driver")));
                }
            }
        }
        found
    }
}

impl Lint for Abilities {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        [self.driver_problems(job), self.lacking(job)].concat()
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

        let (resources, at) = (&task.resources, at.field("Resources"));
        let pinned = resources.numa.as_ref().is_some_and(|numa| numa.affinity != "none");
        self.note(pinned, Feature::Numa, &at, "NUMA");
        self.note(!resources.devices.is_empty(), Feature::Devices, &at, "Devices");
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

fn is_elsewhere(consul: &drover_model::job::Consul) -> bool {
    !matches!(consul.cluster.as_str(), "" | "default") || !consul.partition.is_empty()
}
