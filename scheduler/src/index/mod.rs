//! The dense node index: committed state plus the plans in flight, kept up to date from changes.

mod changed_nodes;
mod in_flight;
mod load;

use std::sync::Arc;

use drover_model::{Allocation, Capacity, Delta, Node, NodeId};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use changed_nodes::{ChangedNodes, Cursor};
pub(crate) use in_flight::InFlight;
pub use load::Resident;
pub(crate) use load::{Holding, Load};

use crate::policy::CollocatedAllocs;
use crate::{Ask, Candidate, Snapshot};

/// A node's position in the index. It keeps it until the index is compacted.
pub(crate) type Slot = usize;

/// So many purged nodes are not worth the rankings that compacting costs.
const FEW_PURGES: usize = 64;

#[derive(Default)]
struct Entry {
    /// `None` once it is gone.
    node: Option<Arc<Node>>,
    room: Room,
    load: Load,
}

/// What a node offers. A copy lies beside its load, so that scoring it does not fetch its record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Room {
    pub(crate) allocatable: Capacity,
    /// At least so many of its dynamic ports are not reserved.
    pub(crate) dynamic_ports: usize,
}

impl Room {
    fn of(node: &Node) -> Self {
        let by_address = node.networks.iter().map(|network| &network.reserved_ports);
        let reserved = by_address.chain([&node.reserved_ports]).map(|ports| ports.len()).sum();
        Self {
            allocatable: node.allocatable(),
            dynamic_ports: node.dynamic_ports.len().saturating_sub(reserved),
        }
    }
}

#[derive(Default)]
pub(crate) struct NodeIndex {
    entries: Vec<Entry>,
    /// Apart from the nodes, so that naming a runner-up does not fetch its record.
    ids: Vec<NodeId>,
    slots: FxHashMap<NodeId, Slot>,
    /// The nodes whose own record has changed.
    pub(crate) records: ChangedNodes,
    /// The nodes of which anything has changed.
    pub(crate) changes: ChangedNodes,
    /// How many nodes have been purged since it was built or compacted.
    purges: usize,
}

impl NodeIndex {
    pub(crate) fn build(snapshot: &impl Snapshot) -> Self {
        let mut index = Self::default();
        for node in snapshot.nodes() {
            index.follow_node(&Delta::Added(Arc::clone(node)));
        }
        for alloc in snapshot.allocs().filter(|alloc| alloc.holds_resources()) {
            let slot = index.slot_or_new(alloc.node_id);
            index.load_mut(slot).add(alloc);
        }
        index
    }

    pub(crate) fn is_mostly_purged(&self) -> bool {
        self.purges > FEW_PURGES.max(self.len() / 2)
    }

    /// Forgets the purged nodes that nothing is on. All slots and cursors outside `in_flight` are void.
    pub(crate) fn compact(&mut self, in_flight: &mut InFlight) {
        let Self { entries, ids, .. } = std::mem::take(self);
        let planned_on: FxHashSet<Slot> = in_flight.slots_mut().map(|slot| *slot).collect();
        for (old, entry) in entries.into_iter().enumerate() {
            let is_in_use = !entry.load.residents().is_empty() || planned_on.contains(&old);
            if entry.node.is_some() || is_in_use {
                let slot = self.slot_or_new(ids[old]);
                self.entries[slot] = entry;
                self.records.note(slot);
                self.changes.note(slot);
            }
        }
        in_flight.slots_mut().for_each(|slot| *slot = self.slot_or_new(ids[*slot]));
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn slot(&self, id: NodeId) -> Option<Slot> {
        self.slots.get(&id).copied()
    }

    fn slot_or_new(&mut self, id: NodeId) -> Slot {
        *self.slots.entry(id).or_insert_with(|| {
            self.entries.push(Entry::default());
            self.ids.push(id);
            self.entries.len() - 1
        })
    }

    pub(crate) fn id(&self, slot: Slot) -> NodeId {
        self.ids[slot]
    }

    pub(crate) fn node(&self, slot: Slot) -> Option<&Arc<Node>> {
        self.entries[slot].node.as_ref()
    }

    pub(crate) fn node_by_id(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.node(self.slot(id)?)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (Slot, &Arc<Node>)> {
        self.entries
            .iter()
            .enumerate()
            .filter_map(|(slot, entry)| Some((slot, entry.node.as_ref()?)))
    }

    pub(crate) fn load_mut(&mut self, slot: Slot) -> &mut Load {
        self.changes.note(slot);
        &mut self.entries[slot].load
    }

    pub(crate) fn candidate<'a>(
        &'a self,
        slot: Slot,
        ask: &'a Ask<'a>,
        collocated: CollocatedAllocs,
    ) -> Option<Candidate<'a>> {
        let Entry { node, room, load } = &self.entries[slot];
        Some(Candidate { ask, node: node.as_deref()?, room, load, collocated })
    }

    /// The node with nothing on it, as filters that do not depend on usage see it.
    pub(crate) fn bare_candidate<'a>(
        &'a self,
        slot: Slot,
        ask: &'a Ask<'a>,
    ) -> Option<Candidate<'a>> {
        static EMPTY: std::sync::LazyLock<Load> = std::sync::LazyLock::new(Load::default);
        Some(Candidate { load: &EMPTY, ..self.candidate(slot, ask, CollocatedAllocs::default())? })
    }

    pub(crate) fn follow_node(&mut self, delta: &Delta<Node>) -> Slot {
        let slot = self.slot_or_new(delta.latest().id);
        self.purges += usize::from(delta.after().is_none());
        self.entries[slot].node = delta.after().cloned();
        self.entries[slot].room = Room::of(delta.latest());
        self.records.note(slot);
        self.changes.note(slot);
        slot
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
                if self.entries[slot].load.resident_mut(alloc.id).is_none() {
                    self.load_mut(slot).add(alloc);
                }
            }
            (Some(before), Some(alloc)) if before.spec.index != alloc.spec.index => {
                let slot = self.slot(alloc.node_id)?;
                let resident = self.load_mut(slot).resident_mut(alloc.id);
                resident.or_else(|| in_flight.stopping_mut(alloc.id))?.follow(alloc);
            }
            (Some(alloc), None) => {
                let slot = self.slot(alloc.node_id)?;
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
