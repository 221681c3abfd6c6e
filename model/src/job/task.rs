//! One thing that a driver runs.

use super::check::Check;
use super::*;
use crate::Period;
use crate::block::{job_block, words};

job_block! {
    /// A process, a container or whatever else a driver runs.
    pub struct Task {
        /// Names it within its group.
        name "Name": String,
        /// The driver that runs it.
        driver "Driver": String,
        /// The driver's settings.
        config "Config": Opaque,
        /// The user that it runs as; empty for the driver's choice.
        user "User": String,
        /// Its own environment variables.
        env "Env": Labels,
        /// User-defined metadata, which overrides the group's.
        meta "Meta": Labels,
        /// What it takes from the node.
        resources "Resources": Resources = Resources::default(),
        /// Rules for its nodes.
        constraints "Constraints": Vec<Constraint>,
        /// Preferences for its nodes.
        affinities "Affinities": Vec<Affinity>,
        /// The services that it offers while it runs.
        services "Services": Vec<Service>,
        /// When it is started again on the same node.
        restart "RestartPolicy": RestartPolicy = RestartPolicy::default(),
        /// When it runs, if it is not a main task.
        lifecycle "Lifecycle": Option<Lifecycle>,
        /// Whether its end stops the other tasks.
        leader "Leader": bool,
        /// The signal that asks it to stop; empty for the driver's choice.
        kill_signal "KillSignal": String,
        /// How long it may take to stop before it is killed.
        kill_timeout "KillTimeout": Period = Period::from_secs(5),
        /// The delay between deregistering its services and sending the kill signal.
        shutdown_delay "ShutdownDelay": Period,
        /// How its output is kept.
        logs "LogConfig": LogConfig = LogConfig::default(),
        /// What is downloaded before it starts.
        artifacts "Artifacts": Vec<Artifact>,
        /// The files that are rendered for it.
        templates "Templates": Vec<Template>,
        /// The group's volumes that it sees.
        volume_mounts "VolumeMounts": Vec<VolumeMount>,
        /// Where the payload of a dispatch is written.
        dispatch_payload "DispatchPayload": Option<DispatchPayload>,
        /// The Vault token that it gets.
        vault "Vault": Option<Vault>,
        /// The Consul that its services and templates use.
        consul "Consul": Option<Consul>,
        /// How its default workload identity is exposed to it.
        identity "Identity": Option<Identity>,
        /// Its additional workload identities, for other systems.
        identities "Identities": Vec<Identity>,
        /// The secrets that are fetched for it.
        secrets "Secrets": Vec<TaskSecret>,
        /// Commands that an operator may run in it by name.
        actions "Actions": Vec<Action>,
        /// The bounds of its resources, for an autoscaler.
        scaling_policies "ScalingPolicies": Vec<Scaling>,
        /// Its settings as a CSI plugin, if it is one.
        csi_plugin "CSIPluginConfig": Option<CsiPlugin>,
        /// The hours in which it runs.
        schedule "Schedule": Option<Schedule>,
        /// Its part in the service mesh, such as `connect-proxy:web`.
        kind "Kind": String,
    }
}

words! {
    /// When a task runs, relative to the main tasks.
    pub enum LifecycleHook {
        /// Before the main tasks start.
        Prestart = "prestart",
        /// Once the main tasks have started.
        Poststart = "poststart",
        /// After the main tasks have ended.
        Poststop = "poststop",
    }
}

job_block! {
    /// Makes a task a helper of the main tasks.
    pub struct Lifecycle {
        /// When it starts.
        hook "Hook": LifecycleHook = LifecycleHook::Prestart,
        /// Whether it runs for as long as the main tasks do.
        sidecar "Sidecar": bool,
    }
}

job_block! {
    /// How a task's output is kept.
    pub struct LogConfig {
        /// How many files are kept of each stream.
        max_files "MaxFiles": u32 = 10,
        /// The size of each, in MiB.
        max_file_size_mb "MaxFileSizeMB": u32 = 10,
        /// Whether the output is dropped.
        disabled "Disabled": bool,
    }
}

job_block! {
    /// A command that an operator may run in a task.
    pub struct Action {
        /// The action's name.
        name "Name": String,
        /// The program.
        command "Command": String,
        /// Its arguments.
        args "Args": Vec<String>,
    }
}

job_block! {
    /// The hours in which a task runs.
    pub struct Schedule {
        /// When the task starts and stops.
        cron "Cron": Option<ScheduleCron>,
    }
}

job_block! {
    /// The start and end of a task's hours.
    pub struct ScheduleCron {
        /// A cron expression.
        start "Start": String,
        /// A minute and an hour.
        end "End": String,
        /// The zone that both are in.
        timezone "Timezone": String,
    }
}

impl Task {
    pub(super) fn fill_defaults(&mut self, job: &str, group: &str) {
        self.resources.fill_defaults();
        self.identity = self.identity.take().and_then(Identity::shortened);
        self.scaling_policies.iter_mut().for_each(|scaling| scaling.target.clear());
        for service in &mut self.services {
            service.fill_defaults(job, group, Some(&self.name));
        }
        self.artifacts.iter_mut().for_each(Artifact::fill_defaults);
        self.templates.iter_mut().for_each(Template::fill_defaults);
    }

    pub(super) fn check(&self, group: &Group, check: &mut Check<'_>) {
        // The name becomes a folder beside `alloc`.
        let name = self.name.as_str();
        check.require("Name", !name.is_empty(), "the task needs a name");
        check.require(
            "Name",
            !name.contains(['/', '\\', '\0']),
            "a task's name cannot hold a slash or a null",
        );
        if matches!(name, "alloc" | "." | "..") {
            check.field("Name").error(format!("a task cannot be called {name:?}"));
        }
        check.require("Driver", !self.driver.is_empty(), "the task needs a `driver`");
        self.resources.check(&mut check.field("Resources"));
        self.logs.check(group.ephemeral_disk.size_mb, &mut check.field("LogConfig"));
        if self.restart != group.restart {
            // Nomad runs a task whatever its own `restart` block says.
            let before = check.found.len();
            self.restart.check(&mut check.field("RestartPolicy"));
            check.found[before..]
                .iter_mut()
                .for_each(|found| found.severity = crate::Severity::Warning);
        }
        check.each("Constraints", &self.constraints, Constraint::check);
        check.each("Affinities", &self.affinities, Affinity::check);
        check.each("Services", &self.services, Service::check);
        check.each("Artifacts", &self.artifacts, Artifact::check);
        check.each("Identities", &self.identities, Identity::check);
        self.identity.iter().for_each(|identity| identity.check(&mut check.field("Identity")));
        check.each("Templates", &self.templates, Template::check);
        check.each("VolumeMounts", &self.volume_mounts, |mount, check| mount.check(group, check));
    }
}

impl LogConfig {
    fn check(&self, disk_mb: u32, check: &mut Check<'_>) {
        check.require("MaxFiles", self.max_files >= 1, "`max_files` must be at least 1");
        check.require(
            "MaxFileSizeMB",
            self.max_file_size_mb >= 1,
            "`max_file_size` must be at least 1",
        );
        let total_mb = u64::from(self.max_files) * u64::from(self.max_file_size_mb);
        if !self.disabled && total_mb >= u64::from(disk_mb) {
            check.error(format!(
                "the logs ({total_mb} MB) must take less than the group's disk ({disk_mb} MB)"
            ));
        }
    }
}
