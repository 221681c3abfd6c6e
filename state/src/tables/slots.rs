//! Which new allocations must wait for one that still stops, where their node cannot tell.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use drover_model::{Allocation, ClientStatus, Delta, NodeId, SlotWait};
use imbl::OrdSet;

use super::{JobMembers, Serial, State};

/// A hash of the group's name, and the index. What is found under it is checked again.
type Slot = (u32, u32);

/// The allocations of a job that are about to start or to end, by slot.
///
/// Those of system jobs are left out: their slots never leave a node, so the node can tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Handovers {
    starting: OrdSet<(Slot, Serial)>,
    stopping: OrdSet<(Slot, Serial)>,
    /// How many allocations are left out, ended ones too.
    left_out: u32,
}

/// How far an allocation has come that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Starting,
    Running,
    Stopping,
}

impl Stage {
    pub(super) fn of(alloc: &Allocation) -> Option<Self> {
        match alloc.status {
            status if status.is_terminal() => None,
            _ if alloc.is_stopping() => Some(Self::Stopping),
            _ if is_starting(alloc) => Some(Self::Starting),
            _ => Some(Self::Running),
        }
    }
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
            self.left_out += u32::from(delta.after().is_some());
            self.left_out = self.left_out.saturating_sub(delta.before().is_some().into());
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

    fn in_stage(&self, stage: Stage) -> Option<&OrdSet<(Slot, Serial)>> {
        match stage {
            Stage::Starting => Some(&self.starting),
            Stage::Running => None,
            Stage::Stopping => Some(&self.stopping),
        }
    }
}

impl State {
    /// The new allocations on `node` that must wait for the end of one that stops.
    ///
    /// That one has their slot on another node, is on a node that a hard anti-affinity calls too
    /// near, or has what they need of their pool's counted resources.
    pub fn slot_waits(&self, node: NodeId) -> Vec<SlotWait> {
        let pool = self.node(node).filter(|_| !self.pool_counts.is_empty()).map(|it| &it.pool);
        let mut waiters = BTreeMap::new();
        let mut in_pool = |serial: Serial, alloc: &Allocation| {
            let pool = pool?;
            alloc.group().custom_demand().into_iter().find_map(|(name, _)| {
                let entry = waiters.entry((pool.clone(), name.to_owned()));
                let waiters = (*entry.or_insert_with_key(|resource| self.waiters(resource)))?;
                self.allocs.get(&waiters.holder).filter(|_| serial >= waiters.first)
            })
        };
        let wait = |serial: &Serial| {
            let alloc = self.allocs.get(serial).filter(|alloc| is_starting(alloc))?;
            let holder = (self.in_slot_elsewhere(alloc, Stage::Stopping).next())
                .or_else(|| self.too_near(alloc, Stage::Stopping).next())
                .or_else(|| in_pool(*serial, alloc))?;
            Some(SlotWait::new(alloc.id, holder.id, holder.node_id))
        };
        self.by_node.get(&node).into_iter().flat_map(|on| &on.allocs).filter_map(wait).collect()
    }

    /// A job's allocations in `stage`, with no look at the others where that can be avoided.
    pub(super) fn members_in<'a>(
        &'a self,
        members: &'a JobMembers,
        stage: Stage,
    ) -> impl Iterator<Item = &'a Arc<Allocation>> {
        let listed = members.handovers.in_stage(stage).filter(|_| members.handovers.left_out == 0);
        let may_have_any = stage == Stage::Stopping || !members.live.is_empty();
        let all = (listed.is_none() && may_have_any).then_some(&members.allocs);
        (listed.into_iter().flatten().map(|(_, serial)| serial))
            .chain(all.into_iter().flatten())
            .filter_map(|serial| self.allocs.get(serial))
            .filter(move |alloc| Stage::of(alloc) == Some(stage))
    }

    /// The allocations that start or stop in the slot of `alloc`, on other nodes.
    pub(crate) fn in_slot_elsewhere<'a>(
        &'a self,
        alloc: &'a Allocation,
        stage: Stage,
    ) -> impl Iterator<Item = &'a Arc<Allocation>> {
        let set = self.by_job.get(&alloc.job().key()).and_then(|of| of.handovers.in_stage(stage));
        let found = set.filter(|set| !set.is_empty()).into_iter().flat_map(|set| {
            let slot = slot_of(alloc);
            set.range((slot, 0)..=(slot, Serial::MAX))
        });
        found
            .filter_map(|(_, serial)| self.allocs.get(serial))
            .filter(|other| other.node_id != alloc.node_id && other.shares_slot(alloc))
    }
}
