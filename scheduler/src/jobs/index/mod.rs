//! The core's table of nodes: committed state plus the plans in flight, kept up to date from changes.

mod in_flight;
mod load;

use std::sync::Arc;

use drover_model::{AllocId, Allocation, Capacity, Delta, Node, NodeId};
use rustc_hash::FxHashSet;

pub(crate) use in_flight::InFlight;
pub use load::Resident;
pub(crate) use load::{Holding, Load};

use crate::Snapshot;
pub(crate) use crate::core::Slot;
use crate::core::{Load as _, Nodes};

pub(crate) type NodeIndex = Nodes<NodeId, Offer, Load>;

/// A node, and a copy of what it offers, so that scoring it does not fetch its record.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) record: Arc<Node>,
    pub(crate) allocatable: Capacity,
    /// At least so many of its dynamic ports are not reserved.
    pub(crate) dynamic_ports: usize,
    pub(crate) has_devices: bool,
    pub(crate) has_counts: bool,
}

impl Offer {
    fn of(node: &Arc<Node>) -> Self {
        let by_address = node.networks.iter().map(|network| &network.reserved_ports);
        let reserved = by_address.chain([&node.reserved_ports]).map(|ports| ports.len()).sum();
        Self {
            record: Arc::clone(node),
            allocatable: node.allocatable(),
            dynamic_ports: node.dynamic_ports.len().saturating_sub(reserved),
            has_devices: !node.devices.is_empty(),
            has_counts: !node.custom_resources.is_empty(),
        }
    }
}

impl NodeIndex {
    pub(crate) fn build(snapshot: &impl Snapshot) -> Self {
        let mut index = Self::default();
        for node in snapshot.nodes() {
            index.follow_node(node.id, Some(node));
        }
        for alloc in snapshot.allocs().filter(|alloc| alloc.holds_resources()) {
            let slot = index.slot_or_new(alloc.node_id);
            index.load_mut(slot).add(alloc);
        }
        index
    }

    /// Makes up for changes that it was not told of. Plans in flight keep their room.
    pub(crate) fn resync(&mut self, snapshot: &impl Snapshot, in_flight: &mut InFlight) {
        let mut gone: FxHashSet<NodeId> = self.iter().map(|(slot, _)| *self.id(slot)).collect();
        for node in snapshot.nodes() {
            gone.remove(&node.id);
            if !self.node_by_id(node.id).is_some_and(|known| Arc::ptr_eq(known, node)) {
                self.follow_node(node.id, Some(node));
            }
        }
        for id in gone {
            self.follow_node(id, None);
        }
        let holds = |id: AllocId| snapshot.alloc(id).is_some_and(|alloc| alloc.holds_resources());
        let planned = in_flight.settle(|id| snapshot.alloc(id).is_some(), holds);
        let mut known = FxHashSet::default();
        for slot in 0..self.len() {
            let is_current = |resident: &Resident| {
                let alloc = snapshot.alloc(resident.id());
                alloc.is_some_and(|alloc| alloc.holds_resources() && resident.is_of(&alloc.spec))
            };
            for resident in self.load(slot).residents().to_vec() {
                if planned.contains(&resident.id()) || is_current(&resident) {
                    known.insert(resident.id());
                } else {
                    self.load_mut(slot).remove(resident.id());
                }
            }
        }
        for alloc in snapshot.allocs().filter(|alloc| alloc.holds_resources()) {
            if !known.contains(&alloc.id) && in_flight.stopping_mut(alloc.id).is_none() {
                let slot = self.slot_or_new(alloc.node_id);
                self.load_mut(slot).add(alloc);
            }
        }
    }

    pub(crate) fn node_by_id(&self, id: NodeId) -> Option<&Arc<Node>> {
        Some(&self.node(self.slot(&id)?)?.record)
    }

    pub(crate) fn follow_node(&mut self, id: NodeId, node: Option<&Arc<Node>>) -> Slot {
        // Ties go by the node's id, so that the order of the slots does not matter.
        let bits = id.as_u128();
        self.put(id, node.map(Offer::of), (bits >> 96 ^ bits >> 64 ^ bits >> 32 ^ bits) as u32)
    }

    /// Takes in a committed change, and returns the node if it has given up an allocation.
    pub(crate) fn follow_alloc(
        &mut self,
        delta: &Delta<Allocation>,
        in_flight: &mut InFlight,
    ) -> Option<Slot> {
        let held = delta.before().filter(|before| before.holds_resources());
        match (held, delta.after().filter(|after| after.holds_resources())) {
            (None, Some(alloc)) if !in_flight.commit_placement(alloc) => {
                let slot = self.slot_or_new(alloc.node_id);
                if !self.load(slot).has(alloc.id) {
                    self.load_mut(slot).add(alloc);
                }
            }
            (Some(before), Some(alloc)) if before.spec.index != alloc.spec.index => {
                let slot = self.slot(&alloc.node_id)?;
                let resident = self.load_mut(slot).resident_mut(alloc.id);
                resident.or_else(|| in_flight.stopping_mut(alloc.id))?.follow(alloc);
            }
            (Some(alloc), None) => {
                let slot = self.slot(&alloc.node_id)?;
                if !in_flight.commit_stop(alloc.id) {
                    self.load_mut(slot).remove(alloc.id);
                }
                return Some(slot);
            }
            _ => {}
        }
        None
    }
}
