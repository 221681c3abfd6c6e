//! Which new allocations must wait for one that still stops in their slot, on another node.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use drover_model::{Allocation, ClientStatus, Delta, NodeId, SlotWait};
use imbl::OrdSet;

use super::{Serial, State};

/// A hash of the group's name, and the index. What is found under it is checked again.
type Slot = (u32, u32);

/// The allocations of a job that are about to start or to end, by slot.
///
/// Those of system jobs are left out: their slots never leave a node, so the node can tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Handovers {
    starting: OrdSet<(Slot, Serial)>,
    stopping: OrdSet<(Slot, Serial)>,
}

fn slot_of(alloc: &Allocation) -> Slot {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    (hasher.hash_one(&alloc.group().name) as u32, alloc.index)
}

/// One whose node was out of touch for a while may still be waiting there.
fn is_starting(alloc: &Allocation) -> bool {
    matches!(alloc.status, ClientStatus::Pending | ClientStatus::Unknown) && !alloc.is_terminal()
}

impl Handovers {
    pub(crate) fn follow(&mut self, serial: Serial, delta: &Delta<Allocation>) {
        if delta.latest().job().kind.is_system() {
            return;
        }
        let follow = |set: &mut OrdSet<(Slot, Serial)>, belongs: fn(&Allocation) -> bool| {
            let was = delta.before().is_some_and(|before| belongs(before));
            match (was, delta.after().is_some_and(|after| belongs(after))) {
                (false, true) => drop(set.insert((slot_of(delta.latest()), serial))),
                // An emptied set would keep its root, and most jobs' sets are empty.
                (true, false) if set.len() == 1 => *set = OrdSet::new(),
                (true, false) => drop(set.remove(&(slot_of(delta.latest()), serial))),
                _ => {}
            }
        };
        follow(&mut self.starting, is_starting);
        follow(&mut self.stopping, Allocation::is_stopping);
    }
}

impl State {
    /// The new allocations on `node` whose slot is still held by one that stops on another node.
    pub fn slot_waits(&self, node: NodeId) -> Vec<SlotWait> {
        let wait = |alloc: &Arc<Allocation>| {
            let holder = self.in_slot_elsewhere(alloc, |of| &of.stopping).next()?;
            Some(SlotWait::new(alloc.id, holder.id, holder.node_id))
        };
        self.node_allocs(node).filter(|alloc| is_starting(alloc)).filter_map(wait).collect()
    }

    /// Marks the work of the nodes that have waited for `ended` as changed, and returns them.
    pub(crate) fn free_slot(&mut self, ended: &Allocation) -> Vec<NodeId> {
        let waiting = self.in_slot_elsewhere(ended, |of| &of.starting);
        let nodes: Vec<NodeId> = waiting.map(|alloc| alloc.node_id).collect();
        for &node in &nodes {
            self.load_mut(node).work_index = self.index;
        }
        nodes
    }

    fn in_slot_elsewhere<'a>(
        &'a self,
        alloc: &'a Allocation,
        set: fn(&Handovers) -> &OrdSet<(Slot, Serial)>,
    ) -> impl Iterator<Item = &'a Arc<Allocation>> {
        let set = self.by_job.get(&alloc.job().key()).map(|members| set(&members.handovers));
        let found = set.filter(|set| !set.is_empty()).into_iter().flat_map(|set| {
            let slot = slot_of(alloc);
            set.range((slot, 0)..=(slot, Serial::MAX))
        });
        found
            .filter_map(|(_, serial)| self.allocs.get(serial))
            .filter(|other| other.node_id != alloc.node_id && other.shares_slot(alloc))
    }
}
