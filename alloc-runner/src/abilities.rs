//! What nodes can run, so that a job which asks for more is refused by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use drover_model::job::{CheckType, Group, Job, Opaque, Provider, Service, Task};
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
    CheckRestart = "`check_restart`",
    Connect = "`connect`",
    ConsulScopes = "a Consul `cluster`, `namespace` or `partition`",
    Cores = "`cores` or `numa`",
    CsiPlugins = "`csi_plugin`",
    Devices = "`device`",
    DispatchPayloads = "`dispatch_payload`",
    Identities = "`identity`",
    NativeTlsChecks = "an https check with `provider = \"nomad\"`",
    NetworkSettings = "a network's `dns`, `hostname` or `cni`",
    OwnNetworks = "a network `mode` other than \"host\"",
    Schedules = "`schedule`",
    ScriptChecks = "a script check",
    Secrets = "`secret`",
    SecretsSize = "a size for `secrets`",
    StickyDisks = "an `ephemeral_disk` with `sticky` or `migrate`",
    StopOnDisconnect = "`stop_on_client_after`",
    Templates = "`template`",
    Vault = "`vault`",
    Volumes = "`volume` or `volume_mount`",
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
            return Some(Diagnostic::error(error.to_string()).at(at.field("Config")));
        }
        let known: Vec<_> = self.drivers.keys().map(String::as_str).collect();
        // The model has already asked for a driver that is missing.
        (!task.driver.is_empty()).then(|| {
            Diagnostic::error(format!("driver {:?} is not supported", task.driver))
                .help(format!("use one of: {}", known.join(", ")))
                .suggest(&task.driver, known)
                .at(at.field("Driver"))
        })
    }
}

impl Lint for Abilities {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        let (root, mut uses, mut problems) = (FieldPath::root(), Uses::default(), Vec::new());
        let scoped = !job.consul_namespace.is_empty();
        uses.note(scoped, Feature::ConsulScopes, &root, "ConsulNamespace");
        for (group, at) in each(&job.groups, &root, "TaskGroups") {
            uses.group(group, &at);
            for (task, at) in each(&group.tasks, &at, "Tasks") {
                uses.task(task, &at);
                problems.extend(self.check_driver(task, &at));
            }
        }
        let lacking = uses.0.into_iter().filter(|(feature, _)| !self.features.contains(feature));
        problems.extend(
            lacking.map(|(what, at)| Diagnostic::error(format!("{what} is not supported")).at(at)),
        );
        problems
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
        let stops = group.disconnect.as_ref().and_then(|rules| rules.stop_on_client_after);
        let stopped_before = group.stop_after_client_disconnect.is_some();
        let scoped = group.consul.as_ref().is_some_and(|consul| *consul != Default::default());
        self.note(disk.sticky || disk.migrate, Feature::StickyDisks, at, "EphemeralDisk");
        self.note(!group.volumes.is_empty(), Feature::Volumes, at, "Volumes");
        self.note(stops.is_some(), Feature::StopOnDisconnect, at, "Disconnect");
        self.note(stopped_before, Feature::StopOnDisconnect, at, "StopAfterClientDisconnect");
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
        let scoped = task.consul.as_ref().is_some_and(|consul| *consul != Default::default());
        let shown = task.identity.as_ref().is_some_and(|identity| identity.env || identity.file);
        for (used, feature, field) in [
            (!task.actions.is_empty(), Feature::Actions, "Actions"),
            (!task.artifacts.is_empty(), Feature::Artifacts, "Artifacts"),
            (scoped, Feature::ConsulScopes, "Consul"),
            (task.csi_plugin.is_some(), Feature::CsiPlugins, "CSIPluginConfig"),
            (task.dispatch_payload.is_some(), Feature::DispatchPayloads, "DispatchPayload"),
            (shown, Feature::Identities, "Identity"),
            (!task.identities.is_empty(), Feature::Identities, "Identities"),
            (task.schedule.is_some(), Feature::Schedules, "Schedule"),
            (!task.secrets.is_empty(), Feature::Secrets, "Secrets"),
            (!task.templates.is_empty(), Feature::Templates, "Templates"),
            (task.vault.is_some(), Feature::Vault, "Vault"),
            (!task.volume_mounts.is_empty(), Feature::Volumes, "VolumeMounts"),
        ] {
            self.note(used, feature, at, field);
        }
        self.services(&task.services, at);

        let (resources, at) = (&task.resources, at.field("Resources"));
        let pinned = resources.numa.as_ref().is_some_and(|numa| numa.affinity != "none");
        self.note(resources.cores > 0, Feature::Cores, &at, "Cores");
        self.note(pinned, Feature::Cores, &at, "NUMA");
        self.note(!resources.devices.is_empty(), Feature::Devices, &at, "Devices");
        self.note(resources.secrets_mb > 0, Feature::SecretsSize, &at, "SecretsMB");
        for (network, at) in each(&resources.networks, &at, "Networks") {
            self.note(!network.is_host(), Feature::OwnNetworks, &at, "Mode");
        }
    }

    fn services(&mut self, services: &[Service], at: &FieldPath) {
        for (service, at) in each(services, at, "Services") {
            let elsewhere = !matches!(service.cluster.as_str(), "" | "default");
            self.note(elsewhere, Feature::ConsulScopes, &at, "Cluster");
            self.note(service.connect.is_some(), Feature::Connect, &at, "Connect");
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
