//! Picking the ports, cores and other instances that an allocation gets.

use std::net::IpAddr;

use drover_model::job::{Port, Task};
use drover_model::{
    Allocation, AssignedDevice, AssignedInstance, AssignedPort, DeviceGroup, DeviceId,
    DeviceInstance, HostPort, Instance, NamedInstance, ReservedCores, Share, Shortfall,
};
use rand::Rng;
use smallvec::SmallVec;

use crate::{Ask, Candidate, Filter, Key, Rejection};

/// Picks the instances that an allocation gets on its node, as part of the plan.
///
/// What it picks is held until the allocation has ended: the state refuses a plan that gives it out
/// again, and the node starts no other holder. Nodes on which it fails are ruled out.
///
/// ```
/// # use drover_scheduler::{Assigner, Assignment, Candidate, Rejection, Scheduler};
/// /// Gives each task one of the licences that its node lists in `meta.licences`.
/// struct Licences;
/// impl Assigner for Licences {
///     fn assign(&self, candidate: &Candidate<'_>, picks: &mut Assignment<'_>) -> Result<(), Rejection> {
///         let licences = candidate.node().meta.get("licences");
///         for task in &candidate.ask().group().tasks {
///             let mut names = licences.iter().flat_map(|licences| licences.split(','));
///             if !names.any(|name| picks.take_named(Some(task), "licence", name)) {
///                 return Err(Rejection::exhausted("licences"));
///             }
///         }
///         Ok(())
///     }
/// }
/// let builder = Scheduler::builder().assigner("licences", Licences);
/// ```
pub trait Assigner: Send + Sync {
    /// Takes what the allocation needs. Whether that works may depend on nothing but the [`Candidate`].
    fn assign(
        &self,
        candidate: &Candidate<'_>,
        picks: &mut Assignment<'_>,
    ) -> Result<(), Rejection>;

    /// Whether `assign` would succeed. It is called for many nodes, so a faster override may help.
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        self.assign(candidate, &mut Assignment::trial(candidate))
    }

    /// Adds to `key` all that the assigner reads of `ask`. See [`Filter::key`].
    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add_identity(ask);
    }

    /// What the node lacks, with amounts. See [`Filter::shortfalls`].
    fn shortfalls(&self, _candidate: &Candidate<'_>) -> Vec<Shortfall> {
        Vec::new()
    }
}

/// Rules out the nodes on which an assigner fails.
pub(crate) struct AssignerFilter<A>(pub(crate) std::sync::Arc<A>);

impl<A: Assigner> Filter for AssignerFilter<A> {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        self.0.check(candidate)
    }

    fn depends_on_usage(&self) -> bool {
        true
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        self.0.key(ask, key);
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        self.0.shortfalls(candidate)
    }
}

/// The instances picked for one allocation. Only free instances can be taken.
pub struct Assignment<'a> {
    candidate: &'a Candidate<'a>,
    rng: Option<&'a mut dyn Rng>,
    ports: SmallVec<[AssignedPort; 1]>,
    /// Each with the position of its task in the group.
    cores: Vec<(usize, u16)>,
    devices: Vec<AssignedDevice>,
    named: Vec<AssignedInstance>,
}

impl std::fmt::Debug for Assignment<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { ports, cores, devices, named, .. } = self;
        f.debug_tuple("Assignment").field(ports).field(cores).field(devices).field(named).finish()
    }
}

impl<'a> Assignment<'a> {
    /// A dry-run assignment, which only tests whether the instances are available.
    pub fn trial(candidate: &'a Candidate<'a>) -> Self {
        let (ports, cores, devices, named) = Default::default();
        Self { candidate, rng: None, ports, cores, devices, named }
    }

    pub(crate) fn new(candidate: &'a Candidate<'a>, rng: &'a mut dyn Rng) -> Self {
        let ports = SmallVec::with_capacity(candidate.ask().port_count());
        Self { rng: Some(rng), ports, ..Self::trial(candidate) }
    }

    /// A number to choose among free instances with. In a trial it is 0.
    pub fn random(&mut self) -> u32 {
        self.rng.as_mut().map_or(0, |rng| rng.next_u32())
    }

    /// Gives `port`, as `task` or else the group asks for it, this number, if that is free.
    ///
    /// Take ports in the order of [`Group::ports`](drover_model::job::Group::ports).
    #[must_use]
    pub fn take_port(
        &mut self,
        task: Option<&Task>,
        port: &Port,
        address: IpAddr,
        number: u16,
    ) -> bool {
        let wanted = HostPort::of(self.candidate.ask().group(), address, number);
        let collides = |own: &AssignedPort| {
            let held = HostPort { address: own.address, number: own.value, ..wanted };
            !own.shared && held.collides(wanted, self.candidate.node())
        };
        let is_free = (port.ignore_collision && port.value != 0)
            || (self.candidate.is_free(&Instance::Port(wanted))
                && !self.ports.iter().any(collides));
        if is_free {
            self.ports.push(AssignedPort::new(task, port, address, number));
        }
        is_free
    }

    /// Gives `task` this core, if that is free. A task must get as many as it asks for.
    #[must_use]
    pub fn take_core(&mut self, task: &Task, core: u16) -> bool {
        let is_free = self.candidate.is_free(&Instance::Core(core))
            && self.cores.iter().all(|&(_, own)| own != core);
        let tasks = &self.candidate.ask().group().tasks;
        let position = tasks.iter().position(|own| own.name == task.name).filter(|_| is_free);
        self.cores.extend(position.map(|position| (position, core)));
        position.is_some()
    }

    /// Gives `task` this `share` of each of `instances`, of the node's `group`, if all have that free.
    ///
    /// Call it once for each of the task's `device` blocks, in their order.
    #[must_use]
    pub fn take_devices(
        &mut self,
        task: &Task,
        group: &DeviceGroup,
        instances: &[&DeviceInstance],
        share: Share,
    ) -> bool {
        let ids = Vec::from_iter(instances.iter().map(|instance| group.id_of(instance)));
        let is_free = |(position, id): (usize, &DeviceId)| {
            let own = self.devices.iter().filter(|own| own.device_ids().any(|held| held == *id));
            let share = own.fold(share, |sum, own| sum + own.share);
            !ids[..position].contains(id)
                && share <= Share::WHOLE
                && self.candidate.is_free(&Instance::Device(id.clone(), share))
        };
        let is_free = ids.iter().enumerate().all(is_free);
        if is_free {
            self.devices.push(AssignedDevice {
                task: task.name.as_str().into(),
                vendor: group.vendor.clone(),
                kind: group.kind.clone(),
                model: group.model.clone(),
                ids: ids.into_iter().map(|device| device.id).collect(),
                share,
            });
        }
        is_free
    }

    /// Gives `task`, or else the whole group, the instance `name` of `kind`, if that is free.
    #[must_use]
    pub fn take_named(&mut self, task: Option<&Task>, kind: &str, name: &str) -> bool {
        let instance = NamedInstance { kind: kind.into(), name: name.into() };
        let is_free = self.named.iter().all(|own| own.instance != instance)
            && self.candidate.is_free(&Instance::Named(instance.clone()));
        if is_free {
            let task = task.map(|task| task.name.as_str().into());
            self.named.push(AssignedInstance { task, instance });
        }
        is_free
    }

    /// Hands the picks over. `None` if a task has more or fewer cores than it asks for.
    pub(crate) fn give_to(mut self, alloc: &mut Allocation) -> Option<()> {
        let ask = self.candidate.ask();
        if ask.cores() > 0 || !self.cores.is_empty() {
            self.cores.sort_unstable();
            let wanted = (ask.group().tasks.iter().enumerate())
                .flat_map(|(at, task)| std::iter::repeat_n(at, task.resources.cores.into()));
            wanted.eq(self.cores.iter().map(|&(position, _)| position)).then_some(())?;
            let cores = ReservedCores {
                ids: self.cores.iter().map(|&(_, core)| core).collect(),
                cpu_mhz: u64::from(ask.cores()) * self.candidate.core_mhz(),
            };
            alloc.cores = Some(Box::new(cores));
        }
        alloc.ports = self.ports;
        alloc.devices = self.devices.into();
        alloc.named = self.named.into();
        Some(())
    }
}
