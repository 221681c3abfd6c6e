//! Who holds what on one node.

use std::net::IpAddr;

use super::{HostPort, Instance, NamedInstance};
use crate::{AllocId, Allocation, Capacity, Dimension, Node};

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
    named: Vec<(NamedInstance, AllocId)>,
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
    named: Vec<(NamedInstance, AllocId)>,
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
            Instance::Named(named) => {
                self.named.iter().find(|(held, _)| held == named).map(|&(_, holder)| holder)
            }
        }
    }

    /// Whether `node` can give `alloc` all its claims beside those that are held.
    pub fn check(&self, node: &Node, alloc: &Allocation) -> Result<(), Conflict> {
        for (_, instance) in alloc.instances() {
            if let Some(holder) = self.holder(node, &instance) {
                return Err(Conflict::Taken(instance, holder));
            }
        }
        self.lacks(node.allocatable(), alloc.demand()).map(Conflict::Lacks).map_or(Ok(()), Err)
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
            Instance::Named(named) => self.named.push((named, holder)),
        });
        amounts
    }

    /// Frees the instances of `holder`, and its [`amounts`](Allocation::demand).
    pub fn release(&mut self, holder: AllocId, amounts: Capacity) -> ReleasedClaims {
        self.used -= amounts;
        ReleasedClaims {
            amounts,
            numbered: self.numbered.extract_if(.., |held| held.holder == holder).collect(),
            named: self.named.extract_if(.., |(_, by)| *by == holder).collect(),
        }
    }

    /// Undoes a [`release`](Self::release) from this ledger.
    pub fn put_back(&mut self, ReleasedClaims { amounts, numbered, named }: ReleasedClaims) {
        self.used += amounts;
        numbered.into_iter().for_each(|held| self.insert(held));
        self.named.extend(named);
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
