//! A group to be placed, and a candidate node for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use drover_model::job::{Affinity, Constraint, Group};
use drover_model::{
    Capacity, DeviceId, Dimension, HostPort, Instance, Job, JobId, JobVersion, Node,
    SchedulerConfig, Share,
};

use super::Packed;
use crate::Key;
use crate::core::packing::Mix;
use crate::core::{Collocated, Site};
use crate::jobs::context::{Context, Mentions};
use crate::jobs::index::{Load, Offer, Resident};

/// What is to be placed: an allocation of one group.
#[derive(Clone, Debug)]
pub struct Ask<'a> {
    pub(crate) spec: &'a Arc<JobVersion>,
    pub(crate) position: u32,
    pub(crate) index: u32,
    group: &'a Group,
    context: &'a Context,
    demand: Capacity,
    cores: u32,
    ports: usize,
    has_devices: bool,
    custom: Vec<(&'a str, u64)>,
    pub(crate) mentions: Mentions,
}

impl<'a> Ask<'a> {
    pub(crate) fn new(
        spec: &'a Arc<JobVersion>,
        position: u32,
        index: u32,
        context: &'a Context,
    ) -> Option<Self> {
        let group = spec.job.groups.get(position as usize)?;
        let cores = group.tasks.iter().map(|task| u32::from(task.resources.cores)).sum();
        let demand = group.demand();
        let ports = group.ports().count();
        let has_devices = group.devices().next().is_some();
        let custom = group.custom_demand();
        let mentions = context.hard_rules.about(&spec.job);
        Some(Self {
            spec,
            position,
            index,
            group,
            context,
            demand,
            cores,
            ports,
            has_devices,
            custom,
            mentions,
        })
    }

    /// The job.
    pub fn job(&self) -> &'a Job {
        &self.spec.job
    }

    /// The group.
    pub fn group(&self) -> &'a Group {
        self.group
    }

    /// The scheduler's settings.
    pub fn config(&self) -> &'a SchedulerConfig {
        &self.context.config
    }

    /// The allocation's index if the group has a `per_alloc` volume; otherwise `None`.
    pub fn index(&self) -> Option<u32> {
        self.group.volumes.values().any(|volume| volume.per_alloc).then_some(self.index)
    }

    /// What it takes from any node, without its whole cores.
    pub fn demand(&self) -> Capacity {
        self.demand
    }

    /// How many whole cores it takes.
    pub fn cores(&self) -> u32 {
        self.cores
    }

    /// How many ports it takes.
    pub fn port_count(&self) -> usize {
        self.ports
    }

    /// Whether any of its tasks asks for a device.
    pub fn has_devices(&self) -> bool {
        self.has_devices
    }

    /// What it takes of each counted resource, by name.
    pub fn custom(&self) -> &[(&'a str, u64)] {
        &self.custom
    }

    /// The node pools that count the resource `name`, each with how much it has in all.
    pub fn pools_with(&self, name: &str) -> impl Iterator<Item = (&'a str, u32)> {
        let pools = self.context.pools.iter();
        pools.filter_map(move |(id, pool)| Some((id.as_str(), *pool.custom_resources.get(name)?)))
    }

    pub(super) fn pool_counts(
        &self,
        pool: &str,
    ) -> impl Iterator<Item = (&'a String, &'a u32)> + use<'a> {
        self.context.pools.get(pool).into_iter().flat_map(|pool| &pool.custom_resources)
    }

    pub(super) fn mix(&self) -> &'a Mix<Packed> {
        &self.context.mix
    }

    /// The jobs whose allocations may have a hard anti-affinity against its own, by the rule's
    /// `attribute`. If there is none, no resident needs to be asked.
    pub fn shunned_by(&self) -> &BTreeMap<String, BTreeSet<JobId>> {
        &self.mentions.shunned_by
    }

    /// The job's version, for a rule that must keep it.
    pub fn version(&self) -> &'a Arc<JobVersion> {
        self.spec
    }

    /// The constraints of the job, the group and its tasks.
    pub fn constraints(&self) -> impl Iterator<Item = &'a Constraint> + use<'a> {
        let of_tasks = self.group.tasks.iter().flat_map(|task| &task.constraints);
        self.job().constraints.iter().chain(&self.group.constraints).chain(of_tasks)
    }

    /// The affinities of the job, the group and its tasks.
    pub fn affinities(&self) -> impl Iterator<Item = &'a Affinity> + use<'a> {
        let of_tasks = self.group.tasks.iter().flat_map(|task| &task.affinities);
        self.job().affinities.iter().chain(&self.group.affinities).chain(of_tasks)
    }
}

impl Key {
    /// Adds which group of which version of a job it is, so that no other shares its ranking.
    pub fn add_identity(&mut self, ask: &Ask<'_>) {
        // Not its id and index, which a version that is only planned or edited may share.
        self.add_address(ask.spec);
        self.add((ask.position, ask.index()));
    }
}

/// A node that an allocation might go on, with what is there already or is planned to be.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    ask: &'a Ask<'a>,
    offer: &'a Offer,
    load: &'a Load,
    collocated: Collocated,
    /// Set as soon as anything is asked about what is on the node.
    probe: Option<&'a AtomicBool>,
}

impl<'a> Candidate<'a> {
    pub(crate) fn at(ask: &'a Ask<'a>, site: &Site<'a, Offer, Load>) -> Self {
        Self { ask, offer: site.node, load: site.load, collocated: site.collocated, probe: None }
    }

    /// The node with nothing on it.
    pub(crate) fn bare(ask: &'a Ask<'a>, offer: &'a Offer, probe: Option<&'a AtomicBool>) -> Self {
        static EMPTY: LazyLock<Load> = LazyLock::new(Load::default);
        Self { ask, offer, load: &EMPTY, collocated: Collocated::default(), probe }
    }

    #[inline]
    fn usage(&self) -> &Self {
        if let Some(probe) = self.probe {
            probe.store(true, Ordering::Relaxed);
        }
        self
    }

    /// What is to be placed.
    pub fn ask(&self) -> &'a Ask<'a> {
        self.ask
    }

    /// The node.
    pub fn node(&self) -> &'a Node {
        &self.offer.record
    }

    /// What the allocation would take from this node, its whole cores included.
    pub fn demand(&self) -> Capacity {
        match self.ask.cores {
            0 => self.ask.demand,
            cores => self.ask.demand + Capacity::new(u64::from(cores) * self.core_mhz(), 0, 0),
        }
    }

    /// The processor time that one whole core stands for.
    pub fn core_mhz(&self) -> u64 {
        self.node().capacity.cpu_mhz / u64::from(self.node().cores.max(1))
    }

    /// What allocations may take of the node in all.
    pub fn allocatable(&self) -> Capacity {
        self.offer.allocatable
    }

    /// Whether the node has no devices, and neither it nor any pool counts anything.
    pub(super) fn has_only_amounts(&self) -> bool {
        !self.offer.has_devices && !self.offer.has_counts && self.ask.context.pools.is_empty()
    }

    /// Whether the node has any device.
    pub fn has_devices(&self) -> bool {
        self.offer.has_devices
    }

    /// What the node has left.
    pub fn free(&self) -> Capacity {
        self.offer.allocatable - self.usage().load.claims().used()
    }

    /// The first amount of which the node has too little left for the allocation.
    pub fn lacks(&self) -> Option<Dimension> {
        self.usage().load.claims().lacks(self.offer.allocatable, self.demand())
    }

    /// Whether `instance` is neither reserved by the node nor held by an allocation.
    pub fn is_free(&self, instance: &Instance) -> bool {
        !self.node().reserves(instance)
            && self.usage().load.claims().holder(self.node(), instance).is_none()
    }

    /// How much of the device no allocation holds, whether or not it is healthy.
    pub fn free_share(&self, device: &DeviceId) -> Share {
        self.usage().load.claims().free_share(device)
    }

    /// How much the node has left of the counted resource `name`; `None` if it does not count that.
    pub fn free_count(&self, name: &str) -> Option<u64> {
        let all = u64::from(*self.node().custom_resources.get(name)?);
        Some(all.saturating_sub(self.usage().load.claims().counted(name)))
    }

    /// The numbers of the cores that no allocation has to itself.
    pub fn free_cores(&self) -> impl Iterator<Item = u16> + use<'a> {
        let candidate = *self;
        (0..self.node().cores).filter(move |&core| candidate.is_free(&Instance::Core(core)))
    }

    /// The allocations on the node, in no particular order.
    pub fn residents(&self) -> &'a [Resident] {
        self.usage().load.residents()
    }

    /// The allocation that keeps the new one from having this port.
    pub fn port_holder(&self, address: IpAddr, port: u16) -> Option<&'a Resident> {
        let port = Instance::Port(HostPort::of(self.ask.group, address, port));
        let holder = self.usage().load.claims().holder(self.node(), &port)?;
        self.residents().iter().find(|resident| resident.id() == holder)
    }

    /// A lower bound on the number of free dynamic ports on each of the node's addresses.
    pub fn spare_ports(&self) -> usize {
        self.offer.dynamic_ports.saturating_sub(self.usage().load.claims().count_ports_and_cores())
    }

    /// How many allocations of the same group are on the node.
    pub fn siblings(&self) -> u32 {
        self.usage().collocated.of_group
    }

    /// How many allocations of any group of the same job are on the node.
    pub fn job_siblings(&self) -> u32 {
        self.usage().collocated.of_job
    }

    /// Whether the allocation replaces one that failed on this node.
    pub fn has_failed_here(&self) -> bool {
        self.usage().collocated.has_failed
    }
}
