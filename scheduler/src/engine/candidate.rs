//! What a rule gets to see.

use std::fmt;
use std::ops::Deref;

use super::load::{Load, Node, Residents};
use super::{Amounts, Resource, Shortfall, Work};

/// A node with its amounts, and those that the work to be placed would take.
pub struct Room<'a, N> {
    node: &'a Node<N>,
    used: &'a Amounts,
    wanted: &'a Amounts,
}

impl<'a, N> Room<'a, N> {
    /// The node when nothing is to be placed.
    pub(super) fn idle<W>(node: &'a Node<N>, load: &'a Load<W>) -> Self {
        Self { node, used: &load.used, wanted: Amounts::NONE }
    }

    /// The node.
    pub fn node(&self) -> &'a N {
        &self.node.value
    }

    /// Its name.
    pub fn node_name(&self) -> &'a str {
        &self.node.name
    }

    /// Whether it is [closed to new work](super::Engine::cordon).
    pub fn is_cordoned(&self) -> bool {
        self.node.is_cordoned
    }

    /// How much of `resource` it has in all.
    pub fn capacity(&self, resource: &Resource) -> u64 {
        self.node.capacity.get(resource)
    }

    /// How much it has left, before the work is placed.
    pub fn free(&self, resource: &Resource) -> u64 {
        self.capacity(resource).saturating_sub(self.used.get(resource))
    }

    /// How much the work would take.
    pub fn wanted(&self, resource: &Resource) -> u64 {
        self.wanted.get(resource)
    }

    /// How full it would be with the work, from 0 to 1: the mean over all resources that it has.
    pub fn fullness(&self) -> f32 {
        let (sum, count) = self.node.capacity.iter().fold((0.0, 0_u32), |(sum, count), all| {
            let used = self.used.get(&all.resource).saturating_add(self.wanted(&all.resource));
            (sum + (used as f32 / all.quantity as f32).min(1.0), count + 1)
        });
        sum / count.max(1) as f32
    }

    pub(super) fn shortfalls(&self) -> impl Iterator<Item = Shortfall> {
        self.wanted.iter().filter_map(|wanted| {
            let free = self.free(&wanted.resource);
            let lack = || Shortfall {
                resource: wanted.resource.clone(),
                wanted: wanted.quantity,
                free,
                capacity: self.capacity(&wanted.resource),
            };
            (free < wanted.quantity).then(lack)
        })
    }
}

impl<N> fmt::Debug for Room<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Room")
            .field("node", &self.node.name)
            .field("capacity", &self.node.capacity)
            .field("used", self.used)
            .field("wanted", self.wanted)
            .finish()
    }
}

/// A [`Room`], to which it dereferences, with the work to be placed and the work that is there.
pub struct Candidate<'a, N, W> {
    room: Room<'a, N>,
    work: &'a Work<W>,
    residents: &'a Residents<W>,
}

impl<'a, N, W> Candidate<'a, N, W> {
    pub(super) fn new(node: &'a Node<N>, load: &'a Load<W>, work: &'a Work<W>) -> Self {
        let room = Room { node, used: &load.used, wanted: &work.request.amounts };
        Self { room, work, residents: &load.residents }
    }

    /// The work to be placed.
    pub fn work(&self) -> &'a Work<W> {
        self.work
    }

    /// The work of each copy on the node, those of this round too, the oldest first.
    pub fn residents(&self) -> impl Iterator<Item = &'a Work<W>> + use<'a, N, W> {
        self.residents.values().map(|work| &**work)
    }

    /// How many of them are copies of the work to be placed.
    pub fn siblings(&self) -> usize {
        self.residents().filter(|work| work.serial == self.work.serial).count()
    }
}

impl<'a, N, W> Deref for Candidate<'a, N, W> {
    type Target = Room<'a, N>;

    fn deref(&self) -> &Room<'a, N> {
        &self.room
    }
}

impl<N, W> fmt::Debug for Candidate<'_, N, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Candidate").field(&self.work.name()).field(&self.room).finish()
    }
}
