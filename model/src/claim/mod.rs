//! What an allocation holds on its node, and when it may start to use it.

mod ledger;
mod start;

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub use ledger::{Conflict, Ledger, ReleasedClaims};
pub use start::{LocalAllocs, SlotWait, Wait};

use crate::job::{Group, Network};
use crate::{Allocation, AssignedDevice, Capacity, DeviceId, HostNetwork, Node, Share};

/// One thing that an allocation holds. [`Allocation::claims`] lists them, and a [`Ledger`] checks them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim<'a> {
    /// The task that it is for; `None` if the group's tasks share it.
    pub task: Option<&'a str>,
    /// What is held.
    pub resource: Resource,
}

/// What a node has to give out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Processor time, memory and disk. The tasks of a group share these, since one that has ended
    /// leaves its room to the next.
    Amounts(Capacity),
    /// So much of a counted resource, by its name. The tasks of a group share it as they do amounts.
    Counted(SmolStr, u64),
    /// Something that only one allocation can have.
    Instance(Instance),
}

/// An exclusive resource of a node, which only one allocation can hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instance {
    /// A port.
    Port(HostPort),
    /// A whole core.
    Core(u16),
    /// A share of a device, which may be all of it.
    Device(DeviceId, Share),
    /// An instance of a custom kind, defined by the embedding program.
    Named(NamedInstance),
}

/// A port of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// The node's address that it is on.
    pub address: IpAddr,
    /// Its number.
    pub number: u16,
    /// Whether it is forwarded into an allocation's own network.
    pub is_mapped: bool,
}

/// Something that is known by a name, such as the `seat` called `a`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedInstance {
    /// What kind of thing it is.
    #[serde(rename = "k")]
    pub kind: SmolStr,
    /// The instance's name on its node.
    #[serde(rename = "n")]
    pub name: SmolStr,
}

/// A named instance that an allocation holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedInstance {
    /// The task that it is for; `None` if the group's tasks share it.
    #[serde(rename = "t")]
    pub task: Option<SmolStr>,
    /// The instance.
    #[serde(rename = "i")]
    pub instance: NamedInstance,
}

impl HostPort {
    /// The port `number` on `address`, as an allocation of `group` would hold it.
    pub fn of(group: &Group, address: IpAddr, number: u16) -> Self {
        Self { address, number, is_mapped: !group.networks.iter().all(Network::is_host) }
    }

    /// Whether it takes its number on every address of `node`.
    pub fn is_on_all_addresses(self, node: &Node) -> bool {
        self.is_mapped && node.maps_ports_on_all_addresses()
    }

    /// Whether this port and `other` conflict on `node`.
    #[inline]
    pub fn collides(self, other: Self, node: &Node) -> bool {
        self.number == other.number
            && (self.address == other.address
                || self.is_on_all_addresses(node)
                || other.is_on_all_addresses(node))
    }
}

impl Node {
    /// Whether no new allocation may have `instance`: the node reserves or lacks it, or it is unhealthy.
    pub fn reserves(&self, instance: &Instance) -> bool {
        match instance {
            Instance::Port(port) => {
                let reserves = |network: &HostNetwork| {
                    network.reserved_ports.contains(port.number)
                        && (network.address == port.address || port.is_on_all_addresses(self))
                };
                self.reserved_ports.contains(port.number) || self.networks.iter().any(reserves)
            }
            Instance::Core(core) => *core >= self.cores || self.reserved_cores.contains(core),
            Instance::Device(id, _) => !self.device(id).is_some_and(|device| device.healthy),
            Instance::Named(_) => false,
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => write!(f, "port {}", port.number),
            Self::Core(core) => write!(f, "core {core}"),
            Self::Device(id, _) => write!(f, "{} {:?}", id.kind, id.id),
            Self::Named(NamedInstance { kind, name }) => write!(f, "{kind} {name:?}"),
        }
    }
}

impl Allocation {
    /// All that it holds on its node: first its amounts, then what is counted, then each instance.
    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let amounts = Claim { task: None, resource: Resource::Amounts(self.demand()) };
        let claim = |(task, instance)| Claim { task, resource: Resource::Instance(instance) };
        let counted = self.group().custom_demand().into_iter().map(|(name, count)| Claim {
            task: None,
            resource: Resource::Counted(name.into(), count),
        });
        std::iter::once(amounts).chain(counted).chain(self.instances().map(claim))
    }

    /// The instances among its claims, each with its task.
    fn instances(&self) -> impl Iterator<Item = (Option<&str>, Instance)> {
        let ports = self.ports.iter().filter(|port| !port.shared).map(|port| {
            let held = HostPort::of(self.group(), port.address, port.value);
            (port.task.as_deref().map(SmolStr::as_str), Instance::Port(held))
        });
        let cores = self.task_cores().map(|(task, core)| (Some(task), Instance::Core(core)));
        let named = self.named.iter();
        let named =
            named.map(|held| (held.task.as_deref(), Instance::Named(held.instance.clone())));
        let devices = self.devices.iter().flat_map(|held| {
            held.device_ids().map(|id| (Some(held.task.as_str()), Instance::Device(id, held.share)))
        });
        ports.chain(cores).chain(devices).chain(named)
    }

    /// The devices of `task`, in the order of its `device` blocks.
    pub fn devices_of<'a>(&'a self, task: &'a str) -> impl Iterator<Item = &'a AssignedDevice> {
        self.devices.iter().filter(move |held| held.task == task)
    }

    /// The cores that `task` has to itself.
    pub fn cores_of<'a>(&'a self, task: &'a str) -> impl Iterator<Item = u16> {
        self.task_cores().filter(move |&(owner, _)| owner == task).map(|(_, core)| core)
    }

    fn task_cores(&self) -> impl Iterator<Item = (&str, u16)> {
        self.cores.iter().flat_map(|cores| {
            let tasks = self.group().tasks.iter();
            let owners = tasks
                .flat_map(|task| std::iter::repeat_n(&*task.name, task.resources.cores.into()));
            owners.zip(cores.ids.iter().copied())
        })
    }

    /// Keeps each core with its task as the allocation goes over to `group`, whose order may differ.
    pub(crate) fn reorder_cores(&mut self, group: &Group) {
        let tasks = group.tasks.iter().filter(|_| self.cores.is_some());
        let ids = tasks.flat_map(|task| self.cores_of(&task.name)).collect();
        if let Some(cores) = &mut self.cores {
            cores.ids = ids;
        }
    }

    /// Whether both are the same copy of a group: the one with this index, or for a system job the
    /// one on this node. A job that was purged and submitted again has the same slots.
    pub fn shares_slot(&self, other: &Self) -> bool {
        let job = self.job();
        let others = other.job();
        let is_per_node = job.kind.is_system() || others.kind.is_system();
        self.index == other.index
            && (!is_per_node || self.node_id == other.node_id)
            && (&job.id, &job.namespace) == (&others.id, &others.namespace)
            && self.group().name == other.group().name
    }
}
