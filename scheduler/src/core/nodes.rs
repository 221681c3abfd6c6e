//! A dense table of nodes and their loads, which remembers what has changed.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ChangedNodes, Collocated, Load, Site};

/// A node's position in the table. It keeps it until the table is compacted.
pub(crate) type Slot = usize;

/// So many removed nodes are not worth the rankings that compacting costs.
const FEW_REMOVALS: usize = 64;

#[derive(Clone)]
struct Entry<N, L> {
    /// `None` once it is gone.
    node: Option<N>,
    /// Among nodes of equal score, the lowest wins.
    tie: u32,
    load: L,
}

#[derive(Clone)]
pub(crate) struct Nodes<I, N, L> {
    entries: Vec<Entry<N, L>>,
    /// Apart from the nodes, so that naming a runner-up does not fetch its record.
    ids: Vec<I>,
    slots: FxHashMap<I, Slot>,
    /// The nodes whose own record has changed.
    pub(super) records: ChangedNodes,
    /// The nodes of which anything has changed.
    pub(crate) changes: ChangedNodes,
    /// How many nodes have been removed since it was made or compacted.
    removals: usize,
}

impl<I, N, L> Default for Nodes<I, N, L> {
    fn default() -> Self {
        let (entries, ids, slots, records, changes, removals) = Default::default();
        Self { entries, ids, slots, records, changes, removals }
    }
}

impl<I: Clone + Eq + Hash, N, L: Load> Nodes<I, N, L> {
    /// The number of slots, those of removed nodes too.
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn slot(&self, id: &I) -> Option<Slot> {
        self.slots.get(id).copied()
    }

    pub(crate) fn slot_or_new(&mut self, id: I) -> Slot {
        *self.slots.entry(id).or_insert_with_key(|id| {
            self.entries.push(Entry { node: None, tie: 0, load: L::default() });
            self.ids.push(id.clone());
            self.entries.len() - 1
        })
    }

    pub(crate) fn id(&self, slot: Slot) -> &I {
        &self.ids[slot]
    }

    pub(crate) fn node(&self, slot: Slot) -> Option<&N> {
        self.entries[slot].node.as_ref()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Slot, &N)> {
        (0..self.len()).filter_map(|slot| Some((slot, self.node(slot)?)))
    }

    pub(super) fn tie(&self, slot: Slot) -> u32 {
        self.entries[slot].tie
    }

    pub(crate) fn load(&self, slot: Slot) -> &L {
        &self.entries[slot].load
    }

    pub(crate) fn load_mut(&mut self, slot: Slot) -> &mut L {
        self.changes.note(slot);
        &mut self.entries[slot].load
    }

    pub(crate) fn site(&self, slot: Slot, collocated: Collocated) -> Option<Site<'_, N, L>> {
        let Entry { node, load, .. } = &self.entries[slot];
        Some(Site { node: node.as_ref()?, load, collocated })
    }

    /// Adds or replaces a node, or with `None` removes it. Its load stays.
    pub(crate) fn put(&mut self, id: I, node: Option<N>, tie: u32) -> Slot {
        let slot = self.slot_or_new(id);
        self.removals += usize::from(node.is_none());
        self.entries[slot].node = node;
        self.entries[slot].tie = tie;
        self.records.note(slot);
        self.changes.note(slot);
        slot
    }

    /// Has a node that comes under this id get a new slot, and so lose ties to all that are there.
    pub(crate) fn forget(&mut self, id: &I) {
        self.slots.remove(id);
    }

    pub(crate) fn is_mostly_removed(&self) -> bool {
        self.removals > FEW_REMOVALS.max(self.len() / 2)
    }

    /// Forgets the removed nodes that nothing is on. All cursors, and all slots but `kept`, are void.
    pub(crate) fn compact(&mut self, kept: Vec<&mut Slot>) {
        let Self { entries, ids, .. } = std::mem::take(self);
        let is_kept: FxHashSet<Slot> = kept.iter().map(|slot| **slot).collect();
        for (old, entry) in entries.into_iter().enumerate() {
            if entry.node.is_some() || !entry.load.is_empty() || is_kept.contains(&old) {
                let slot = self.slot_or_new(ids[old].clone());
                self.entries[slot] = entry;
                self.records.note(slot);
                self.changes.note(slot);
            }
        }
        kept.into_iter().for_each(|slot| *slot = self.slot_or_new(ids[*slot].clone()));
    }
}
