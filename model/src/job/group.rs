//! Tasks that are placed together.

use std::collections::BTreeMap;
use std::ops::Add;

use super::check::Check;
use super::*;
use crate::block::{job_block, words};
use crate::{Capacity, Period};

job_block! {
    /// Tasks that share a node, a network and a folder. Each copy of a group is an allocation.
    pub struct Group {
        /// Names it within its job.
        name "Name": String,
        /// How many allocations of it run.
        count "Count": u32 = 1,
        /// What each allocation runs.
        tasks "Tasks": Vec<Task>,
        /// What it waits for before it starts.
        dependencies "Dependencies" if set: Vec<Dependency>,
        /// Rules for its nodes.
        constraints "Constraints": Vec<Constraint>,
        /// Preferences for its nodes.
        affinities "Affinities": Vec<Affinity>,
        /// The jobs that it must or would rather run beside.
        job_affinities "JobAffinities" if set: Vec<JobAffinity>,
        /// The jobs that it must or would rather keep away from.
        job_anti_affinities "JobAntiAffinities" if set: Vec<JobAffinity>,
        /// How its allocations are spread out.
        spreads "Spreads": Vec<Spread>,
        /// Its network and ports.
        networks "Networks": Vec<Network>,
        /// The services that it offers as a whole.
        services "Services": Vec<Service>,
        /// The volumes that its tasks may mount, by name.
        volumes "Volumes": BTreeMap<String, Volume>,
        /// Its allocations' folder.
        ephemeral_disk "EphemeralDisk": EphemeralDisk = EphemeralDisk::default(),
        /// The group's restart policy, which its tasks inherit.
        restart "RestartPolicy": RestartPolicy = RestartPolicy::default(),
        /// When a failed allocation is replaced. System jobs have none.
        reschedule "ReschedulePolicy": Option<ReschedulePolicy>,
        /// How a new version is rolled out. See [`Group::rollout`].
        update "Update": Option<Update>,
        /// How it leaves a draining node. Only service jobs have one.
        migrate "Migrate": Option<Migrate>,
        /// What becomes of it when its node is out of touch.
        disconnect "Disconnect": Option<Disconnect>,
        /// The older spelling of [`Disconnect::stop_on_client_after`].
        stop_after_client_disconnect "StopAfterClientDisconnect": Option<Period>,
        /// The older spelling of [`Disconnect::lost_after`].
        max_client_disconnect "MaxClientDisconnect": Option<Period>,
        /// The older spelling of the opposite of [`Disconnect::replace`].
        prevent_reschedule_on_lost "PreventRescheduleOnLost": bool,
        /// The delay between deregistering its services and stopping its tasks.
        shutdown_delay "ShutdownDelay": Option<Period>,
        /// The bounds of its count.
        scaling "Scaling": Option<Scaling>,
        /// The Consul that its services and templates use.
        consul "Consul": Option<Consul>,
        /// User-defined metadata, which overrides the job's.
        meta "Meta": Labels,
    }
}

job_block! {
    /// The folder of an allocation.
    pub struct EphemeralDisk {
        /// The room that scheduling sets aside for it, in MiB.
        size_mb "SizeMB": u32 = 300,
        /// Whether a replacement prefers the same node and takes over the data.
        sticky "Sticky": bool,
        /// Whether the data follows a replacement to another node.
        migrate "Migrate": bool,
    }
}

impl EphemeralDisk {
    /// Whether a replacement takes over the data, at least on the same node.
    pub fn is_carried_over(&self) -> bool {
        self.sticky || self.migrate
    }
}

words! {
    /// Whether the original allocation or its replacement is kept when a node reconnects.
    pub enum Reconcile {
        /// The one whose placement scored higher.
        BestScore = "best_score",
        /// The original, on the node that reconnected.
        KeepOriginal = "keep_original",
        /// The replacement.
        KeepReplacement = "keep_replacement",
        /// The one that has run for longer.
        LongestRunning = "longest_running",
    }
}

job_block! {
    /// What becomes of an allocation whose node is out of touch.
    pub struct Disconnect {
        /// How long it counts as unknown before it counts as lost.
        lost_after "LostAfter": Period,
        /// Whether a replacement is placed while the node is disconnected.
        replace "Replace": bool = true,
        /// Which allocation is kept when the node reconnects.
        reconcile "Reconcile": Reconcile = Reconcile::BestScore,
        /// How long the node lets it run without hearing from a server.
        stop_on_client_after "StopOnClientAfter": Option<Period>,
    }
}

impl Group {
    /// The task called `name`.
    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// Its `update` block, if new versions go through a deployment.
    pub fn rollout(&self) -> Option<&Update> {
        self.update.as_ref().filter(|update| update.max_parallel > 0)
    }

    /// Its `disconnect` block, or what the older spellings and the defaults amount to.
    pub fn on_disconnect(&self) -> Disconnect {
        self.disconnect.clone().unwrap_or_else(|| Disconnect {
            lost_after: self.max_client_disconnect.unwrap_or_default(),
            replace: !self.prevent_reschedule_on_lost,
            stop_on_client_after: self.stop_after_client_disconnect,
            ..Disconnect::default()
        })
    }

    /// The ports of its own networks and then of its tasks', with the task that asks for each.
    pub fn ports(&self) -> impl Iterator<Item = (Option<&Task>, &Port)> {
        let shared = self.networks.iter().flat_map(Network::ports).map(|port| (None, port));
        shared.chain(self.tasks.iter().flat_map(|task| {
            task.resources
                .networks
                .iter()
                .flat_map(Network::ports)
                .map(move |port| (Some(task), port))
        }))
    }

    /// Its own services and then its tasks'.
    pub fn all_services(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().chain(self.tasks.iter().flat_map(|task| &task.services))
    }

    /// What one allocation takes from a node, without any whole cores that it reserves.
    ///
    /// Tasks that never run at the same time share their room: those before the main tasks, the
    /// main tasks, and those after them.
    pub fn demand(&self) -> Capacity {
        let of_task = |Resources { cpu_mhz, memory_mb, secrets_mb, .. }: &Resources| {
            Capacity::new((*cpu_mhz).into(), u64::from(*memory_mb) + u64::from(*secrets_mb), 0)
        };
        self.peak(of_task, Capacity::max) + Capacity::new(0, 0, self.ephemeral_disk.size_mb.into())
    }

    /// What one allocation takes of each counted resource, by name. Its tasks share as in [`Self::demand`].
    pub fn custom_demand(&self) -> Vec<(&str, u64)> {
        let all = self.tasks.iter().flat_map(|task| &task.resources.custom);
        let mut names = Vec::from_iter(all.filter(|(_, count)| **count > 0).map(|(name, _)| name));
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(|name| (name.as_str(), self.custom_demand_of(name))).collect()
    }

    /// Like [`Self::custom_demand`], for the one resource `name`.
    pub fn custom_demand_of(&self, name: &str) -> u64 {
        self.peak(|task| task.custom.get(name).copied().unwrap_or(0).into(), u64::max)
    }

    /// Its tasks' `device` blocks, each with its task.
    pub fn devices(&self) -> impl Iterator<Item = (&Task, &Device)> {
        self.tasks.iter().flat_map(|task| task.resources.devices.iter().map(move |it| (task, it)))
    }

    /// The most of an amount that its tasks take at one time.
    pub(crate) fn peak<T: Copy + Default + Add<Output = T>>(
        &self,
        amount: impl Fn(&Resources) -> T,
        max: impl Fn(T, T) -> T,
    ) -> T {
        let [mut before, mut main, mut after, mut sidecars] = [T::default(); 4];
        for task in &self.tasks {
            let stage = match task.lifecycle.as_ref().map(|cycle| (cycle.hook, cycle.sidecar)) {
                Some((LifecycleHook::Prestart, true)) => &mut sidecars,
                Some((LifecycleHook::Prestart, false)) => &mut before,
                Some((LifecycleHook::Poststop, _)) => &mut after,
                Some((LifecycleHook::Poststart, _)) | None => &mut main,
            };
            *stage = *stage + amount(&task.resources);
        }
        max(max(before, main), after) + sidecars
    }

    pub(super) fn fill_defaults(&mut self, job: &str) {
        self.scaling.iter_mut().for_each(|scaling| scaling.target.clear());
        for (name, volume) in &mut self.volumes {
            volume.name.clone_from(name);
        }
        for service in &mut self.services {
            service.fill_defaults(job, &self.name, None);
        }
        for task in &mut self.tasks {
            task.fill_defaults(job, &self.name);
        }
    }

    pub(super) fn check(&self, kind: JobType, check: &mut Check<'_>) {
        check.require("Name", !self.name.is_empty(), "the group needs a name");
        check.require("Name", !self.name.contains('\0'), "a group's name cannot hold a null");
        // A gateway is given its task when the job is admitted.
        let has_gateway = self.services.iter().any(|service| {
            service.connect.as_ref().is_some_and(|connect| connect.gateway.is_some())
        });
        check.require(
            "Tasks",
            has_gateway || !self.tasks.is_empty(),
            "the group needs at least one task",
        );
        let one_a_node = !kind.is_system() || self.count <= 1;
        check.require("Count", one_a_node, "`count` cannot be more than 1 in a system job");
        let leaders = self.tasks.iter().filter(|task| task.leader).count();
        check.require("Tasks", leaders <= 1, "only one task of a group can be its `leader`");
        let disk = self.ephemeral_disk.size_mb;
        check.field("EphemeralDisk").require(
            "SizeMB",
            disk >= 10,
            "the disk's `size` must be at least 10",
        );
        check_placement_rules(kind, &self.constraints, &self.affinities, &self.spreads, check);
        check_job_affinities(self, kind, check);
        self.restart.check(&mut check.field("RestartPolicy"));
        check.some("ReschedulePolicy", self.reschedule.as_ref(), ReschedulePolicy::check);
        check.some("Update", self.update.as_ref(), |update, check| update.check(kind, check));
        check.some("Migrate", self.migrate.as_ref(), Migrate::check);
        check.some("Scaling", self.scaling.as_ref(), |scaling, check| {
            scaling.check(self.count, check)
        });
        check_ports(self, check);
        check.each("Services", &self.services, Service::check);
        check.distinct("Tasks", "task", self.tasks.iter().map(|task| task.name.as_str()));
        check.each("Tasks", &self.tasks, |task, check| task.check(self, check));
    }
}
