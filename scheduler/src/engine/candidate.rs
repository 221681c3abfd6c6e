//! What a rule gets to see.

use std::fmt;
use std::ops::Deref;

use super::load::{Load, Node};
use super::space::Space;
use super::{Amount, Amounts, Resource, Shortfall, Work};
use crate::core::packing::{Mix, WHOLE};

/// A node with its amounts, and those that the work to be placed would take.
pub struct Room<'a, N> {
    node: &'a Node<N>,
    pub(super) space: Space<'a>,
}

impl<'a, N> Room<'a, N> {
    /// The node when nothing is to be placed.
    pub(super) fn idle<W>(node: &'a Node<N>, load: &'a Load<W>, mix: &'a Mix<Resource>) -> Self {
        let space = Space {
            capacity: &node.capacity,
            unhealthy: &node.unhealthy,
            used: &load.used,
            devices: &load.devices,
            is_empty: load.residents.is_empty(),
            wanted: Amounts::NONE,
            copies: 1,
            mix,
        };
        Self { node, space }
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

    /// How much it has left, before the work is placed. Of a device, that is the healthy ones that nothing uses.
    pub fn free(&self, resource: &Resource) -> u64 {
        self.space.free(resource, WHOLE)
    }

    /// What is left of each of its healthy devices of this kind that is partly used.
    pub fn free_shares(&self, resource: &Resource) -> Vec<f64> {
        let parts = self.space.free_devices(resource).parts.into_iter();
        parts.map(|part| f64::from(part) / f64::from(WHOLE)).collect()
    }

    /// How much the work would take.
    pub fn wanted(&self, resource: &Resource) -> u64 {
        self.space.wanted.get(resource)
    }

    /// How full it would be with the work, from 0 to 1: the mean over all resources that it has.
    pub fn fullness(&self) -> f32 {
        self.space.fullness()
    }

    /// The score of the rule `pack`, from 0 to 1: how little the work strands on this node, for the
    /// mix of work that runs.
    pub fn packing(&self) -> f32 {
        self.space.packing()
    }

    pub(super) fn shortfalls(&self, pooled: &[Resource]) -> Vec<Shortfall> {
        let shortfall = |wanted: &Amount| Shortfall {
            resource: wanted.resource.clone(),
            wanted: wanted.quantity,
            share: wanted.share(),
            free: self.space.free(&wanted.resource, wanted.share),
            capacity: self.capacity(&wanted.resource),
        };
        self.space.wanted.iter().filter(|it| self.space.lacks(it, pooled)).map(shortfall).collect()
    }
}

impl<N> fmt::Debug for Room<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Room")
            .field("node", &self.node.name)
            .field("capacity", &self.node.capacity)
            .field("used", self.space.used)
            .field("wanted", self.space.wanted)
            .finish()
    }
}

/// A [`Room`], to which it dereferences, with the work to be placed and the work that is there.
pub struct Candidate<'a, N, W> {
    room: Room<'a, N>,
    work: &'a Work<W>,
    load: &'a Load<W>,
}

impl<'a, N, W> Candidate<'a, N, W> {
    pub(super) fn new(
        node: &'a Node<N>,
        load: &'a Load<W>,
        work: &'a Work<W>,
        mix: &'a Mix<Resource>,
    ) -> Self {
        let mut room = Room::idle(node, load, mix);
        room.space.wanted = &work.request.amounts;
        room.space.copies = work.request.count;
        Self { room, work, load }
    }

    /// The work to be placed.
    pub fn work(&self) -> &'a Work<W> {
        self.work
    }

    /// The work of each copy on the node, those of this round too, the oldest first.
    pub fn residents(&self) -> impl Iterator<Item = &'a Work<W>> + use<'a, N, W> {
        self.load.residents.values().map(|resident| &*resident.work)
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
