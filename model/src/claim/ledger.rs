//! Who holds what on one node.

use std::net::IpAddr;

use smol_str::SmolStr;

use super::{HostPort, Instance, NamedInstance};
use crate::{AllocId, Allocation, Capacity, DeviceId, Dimension, Node, Share};

/// The claims that are held on one node. The scheduler, the state and the node each check with one.
///
/// ```
/// # #[cfg(feature = "testing")] {
/// use drover_model::{AllocId, Conflict, Dimension, Ledger, testing};
///
/// let large = |id| testing::service_job("db").resources(100, 6000).alloc(AllocId::from_u128(id));
/// let (node, mut ledger) = (testing::node(1), Ledger::default());
/// ledger.take(&large(1));
/// assert_eq!(ledger.check(&node, &large(2)), Err(Conflict::Lacks(Dimension::Memory)));
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    used: Capacity,
    /// Ports and cores, sorted by number.
    numbered: Vec<Numbered>,
    /// The addresses that `numbered` refers to.
    addresses: Vec<IpAddr>,
    rare: Option<Box<RareClaims>>,
}

/// The kinds of claim that most nodes have none of.
#[derive(Clone, Debug, Default)]
struct RareClaims {
    named: Vec<(NamedInstance, AllocId)>,
    devices: Vec<(DeviceId, Share, AllocId)>,
    counted: Vec<(SmolStr, u64, AllocId)>,
}

/// A port or a core. It is kept small, since a cluster has millions.
#[derive(Clone, Copy, Debug)]
struct Numbered {
    number: u16,
    /// The position of the port's address, or [`CORE`].
    address: u16,
    is_mapped: bool,
    holder: AllocId,
}

const CORE: u16 = u16::MAX;

/// The claims that an allocation released from a [`Ledger`], kept so that they can be restored.
#[derive(Debug)]
pub struct ReleasedClaims {
    amounts: Capacity,
    numbered: Vec<Numbered>,
    rare: Option<Box<RareClaims>>,
}

/// Why a node cannot give an allocation its claims.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// Too little of an amount is left.
    #[error("too little {0} is left")]
    Lacks(Dimension),
    /// This other allocation has the instance.
    #[error("{0} is held by allocation {1}")]
    Taken(Instance, AllocId),
    /// Too little is left of the counted resource with this name.
    #[error("too little {0} is left")]
    LacksCounted(SmolStr),
    /// The device is gone or unhealthy, or the allocation takes more than all of it.
    #[error("{0} cannot be used")]
    Unusable(Instance),
}

impl Ledger {
    /// The total CPU, memory and disk that is claimed.
    #[inline]
    pub fn used(&self) -> Capacity {
        self.used
    }

    /// How many ports and cores are held.
    #[inline]
    pub fn count_ports_and_cores(&self) -> usize {
        self.numbered.len()
    }

    /// How much of the counted resource `name` is claimed.
    pub fn counted(&self, name: &str) -> u64 {
        self.counts().filter(|(held, ..)| *held == name).map(|(_, count, _)| count).sum()
    }

    /// Each claim on a counted resource: its name, how much, and the holder.
    pub fn counts(&self) -> impl Iterator<Item = (&str, u64, AllocId)> {
        let all = self.rare.iter().flat_map(|rare| &rare.counted);
        all.map(|(name, count, holder)| (name.as_str(), *count, *holder))
    }

    /// Each claim on a device, with its holder. A shared device has several.
    pub fn devices(&self) -> impl Iterator<Item = (&DeviceId, Share, AllocId)> {
        let all = self.rare.iter().flat_map(|rare| &rare.devices);
        all.map(|(id, share, holder)| (id, *share, *holder))
    }

    /// How much of the device is not claimed.
    pub fn free_share(&self, id: &DeviceId) -> Share {
        let held = self.devices().filter(|(held, ..)| *held == id);
        held.fold(Share::WHOLE, |free, (_, share, _)| free - share)
    }

    /// The first dimension in which `wanted` is more than what is left of `allocatable`.
    #[inline]
    pub fn lacks(&self, allocatable: Capacity, wanted: Capacity) -> Option<Dimension> {
        (allocatable - self.used).short_of(wanted)
    }

    /// An allocation that keeps `node` from giving out `instance`.
    pub fn holder(&self, node: &Node, instance: &Instance) -> Option<AllocId> {
        match instance {
            Instance::Port(port) => {
                let collides = |held: &&Numbered| {
                    self.addresses.get(usize::from(held.address)).is_some_and(|&address| {
                        let Numbered { number, is_mapped, .. } = **held;
                        port.collides(HostPort { address, number, is_mapped }, node)
                    })
                };
                self.with_number(port.number).find(collides).map(|held| held.holder)
            }
            Instance::Core(core) => {
                self.with_number(*core).find(|held| held.address == CORE).map(|held| held.holder)
            }
            Instance::Device(id, share) => {
                let first = self.devices().find(|(held, ..)| *held == id);
                first.filter(|_| self.free_share(id) < *share).map(|(.., holder)| holder)
            }
            Instance::Named(named) => {
                let mut all = self.rare.iter().flat_map(|rare| &rare.named);
                all.find(|(held, _)| held == named).map(|&(_, holder)| holder)
            }
        }
    }

    /// Whether `node` can give `alloc` all its claims beside those that are held.
    ///
    /// A counted resource that the node does not declare is left to its pool.
    pub fn check(&self, node: &Node, alloc: &Allocation) -> Result<(), Conflict> {
        let mut own: Vec<(DeviceId, Share)> = Vec::new();
        for (_, mut instance) in alloc.instances() {
            // Several of its tasks may have a share of one device.
            if let Instance::Device(id, share) = &mut instance {
                let earlier = own.iter().rfind(|(held, _)| held == id);
                *share = earlier.map_or(*share, |&(_, earlier)| earlier + *share);
                own.push((id.clone(), *share));
            }
            if let Some(holder) = self.holder(node, &instance) {
                return Err(Conflict::Taken(instance, holder));
            }
        }
        if let Some(dimension) = self.lacks(node.allocatable(), alloc.demand()) {
            return Err(Conflict::Lacks(dimension));
        }
        for (name, wanted) in alloc.group().custom_demand() {
            let all = node.custom_resources.get(name);
            if all.is_some_and(|&all| self.counted(name) + wanted > all.into()) {
                return Err(Conflict::LacksCounted(name.into()));
            }
        }
        let mut devices = own.into_iter().map(|(id, share)| (share, Instance::Device(id, share)));
        let unusable = devices.find(|(share, it)| *share > Share::WHOLE || node.reserves(it));
        unusable.map_or(Ok(()), |(_, instance)| Err(Conflict::Unusable(instance)))
    }

    /// Notes the claims of `alloc`, whether or not they fit, and returns its amounts.
    pub fn take(&mut self, alloc: &Allocation) -> Capacity {
        let amounts = alloc.demand();
        self.used += amounts;
        let holder = alloc.id;
        alloc.instances().for_each(|(_, instance)| match instance {
            Instance::Port(HostPort { address, number, is_mapped }) => {
                let address = self.position_of(address);
                self.insert(Numbered { number, address, is_mapped, holder });
            }
            Instance::Core(number) => {
                self.insert(Numbered { number, address: CORE, is_mapped: false, holder })
            }
            Instance::Device(id, share) => self.rare_mut().devices.push((id, share, holder)),
            Instance::Named(named) => self.rare_mut().named.push((named, holder)),
        });
        for (name, count) in alloc.group().custom_demand() {
            self.rare_mut().counted.push((name.into(), count, holder));
        }
        amounts
    }

    /// Frees the instances and counts of `holder`, and its [`amounts`](Allocation::demand).
    pub fn release(&mut self, holder: AllocId, amounts: Capacity) -> ReleasedClaims {
        self.used -= amounts;
        ReleasedClaims {
            amounts,
            numbered: self.numbered.extract_if(.., |held| held.holder == holder).collect(),
            rare: self.rare.as_deref_mut().map(|RareClaims { named, devices, counted }| {
                Box::new(RareClaims {
                    named: named.extract_if(.., |(_, by)| *by == holder).collect(),
                    devices: devices.extract_if(.., |(.., by)| *by == holder).collect(),
                    counted: counted.extract_if(.., |(.., by)| *by == holder).collect(),
                })
            }),
        }
    }

    /// Undoes a [`release`](Self::release) from this ledger.
    pub fn put_back(&mut self, ReleasedClaims { amounts, numbered, rare }: ReleasedClaims) {
        self.used += amounts;
        numbered.into_iter().for_each(|held| self.insert(held));
        if let Some(RareClaims { named, devices, counted }) = rare.map(|rare| *rare) {
            let held = self.rare_mut();
            held.named.extend(named);
            held.devices.extend(devices);
            held.counted.extend(counted);
        }
    }

    fn rare_mut(&mut self) -> &mut RareClaims {
        self.rare.get_or_insert_default()
    }

    fn with_number(&self, number: u16) -> impl Iterator<Item = &Numbered> {
        let first = self.numbered.partition_point(|held| held.number < number);
        self.numbered[first..].iter().take_while(move |held| held.number == number)
    }

    fn insert(&mut self, new: Numbered) {
        let position = self.numbered.partition_point(|held| held.number <= new.number);
        self.numbered.insert(position, new);
    }

    fn position_of(&mut self, address: IpAddr) -> u16 {
        let known = self.addresses.iter().position(|&known| known == address);
        known.unwrap_or_else(|| {
            self.addresses.push(address);
            self.addresses.len() - 1
        }) as u16
    }
}
