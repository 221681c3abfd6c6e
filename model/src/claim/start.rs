//! Whether an allocation may start now, and if not, what it waits for.
//!
//! A plan may book what a stopping allocation still holds, so the new one has to wait for its end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use smol_str::SmolStr;

use super::{Conflict, Instance, Ledger};
use crate::block::block;
use crate::{AllocId, Allocation, Dimension, JobId, Node, NodeId};

block! {
    /// An allocation that must wait for the end of another, where only the servers can tell.
    pub struct SlotWait {
        /// The allocation that waits.
        alloc "Alloc": AllocId,
        /// The stopping allocation that has its slot or its pool's resource, or is too near to it.
        holder "Holder": AllocId,
        /// The node that `holder` is on.
        node "Node": NodeId,
    }
}

impl SlotWait {
    /// `alloc` waits for `holder`, which is on `node`.
    pub fn new(alloc: AllocId, holder: AllocId, node: NodeId) -> Self {
        Self { alloc, holder, node }
    }
}

/// What keeps an allocation from starting. `Display` gives the sentence that an operator reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// This allocation, on this node, has its slot or what it needs of its pool, or is too near.
    Elsewhere(AllocId, NodeId),
    /// This allocation on its own node has its slot, is evicted for it, or may not run beside it.
    Predecessor(AllocId),
    /// This allocation has an instance that it needs.
    Instance(Instance, AllocId),
    /// Allocations that stop still use an amount that it needs.
    Amount(Dimension),
    /// Allocations that stop still have the counted resource of this name.
    Counted(SmolStr),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elsewhere(alloc, node) => {
                write!(
                    f,
                    "Waiting for allocation {} to end on node {}",
                    alloc.short(),
                    node.short()
                )
            }
            Self::Predecessor(alloc) => {
                write!(f, "Waiting for allocation {} to end", alloc.short())
            }
            Self::Instance(instance, alloc) => {
                write!(f, "Waiting for allocation {} to give up {instance}", alloc.short())
            }
            Self::Amount(dimension) => {
                write!(f, "Waiting for {dimension} that stopping allocations still hold")
            }
            Self::Counted(name) => {
                write!(f, "Waiting for {name} that stopping allocations still hold")
            }
        }
    }
}

/// The allocations on one node that have not ended.
#[derive(Clone, Debug, Default)]
pub struct LocalAllocs<'a> {
    /// Allocations that were allowed to start, and are still wanted.
    pub running: Vec<&'a Allocation>,
    /// Allocations that were allowed to start, and are no longer wanted.
    pub stopping: Vec<&'a Allocation>,
    /// Allocations that have not been allowed to start.
    pub waiting: Vec<&'a Allocation>,
}

impl<'a> LocalAllocs<'a> {
    /// What each waiting allocation waits for; `None` if it may start now.
    ///
    /// `elsewhere` must come from the servers' answer that named these allocations, or a later one.
    /// Ask again after each such answer, and whenever an allocation on the node ends.
    pub fn decide(mut self, node: &Node, elsewhere: &[SlotWait]) -> Vec<(AllocId, Option<Wait>)> {
        self.waiting.sort_unstable_by_key(|alloc| (alloc.create_index, alloc.id));
        let elsewhere: BTreeMap<_, _> = elsewhere.iter().map(|wait| (wait.alloc, wait)).collect();
        let all = self.running.iter().chain(&self.stopping).chain(&self.waiting);
        let present: BTreeSet<AllocId> = all.map(|alloc| alloc.id).collect();
        let mut held = Held::default();
        // These come first, so that a wait for a shared device names a holder that will give it up.
        self.stopping.iter().for_each(|alloc| held.add(alloc, true));
        self.running.iter().for_each(|alloc| held.add(alloc, false));

        let decide = |alloc: &'a Allocation| {
            let history = alloc.history();
            let first_present = |ids: &[AllocId]| {
                ids.iter().copied().find(|id| present.contains(id)).map(Wait::Predecessor)
            };
            let previous = first_present(history.previous.as_slice());
            // It runs no task, and only passes its predecessor's disk on.
            if alloc.is_terminal() {
                return (alloc.id, previous);
            }
            let wait = (elsewhere.get(&alloc.id))
                .map(|wait| Wait::Elsewhere(wait.holder, wait.node))
                .or(previous)
                .or_else(|| first_present(&history.preempted))
                .or_else(|| held.obstacle(node, alloc));
            if wait.is_none() {
                held.add(alloc, false);
            }
            (alloc.id, wait)
        };
        self.waiting.into_iter().map(decide).collect()
    }
}

/// The slots and claims of the allocations that were allowed to start.
#[derive(Default)]
struct Held<'a> {
    claims: Ledger,
    /// Each with whether it stops.
    slots: BTreeMap<SlotKey<'a>, Vec<(&'a Allocation, bool)>>,
    stopping: Vec<&'a Allocation>,
    /// Those of `stopping` that have an anti-affinity.
    shunning: Vec<&'a Allocation>,
}

type SlotKey<'a> = (u32, &'a JobId, &'a str);

fn slot_key(alloc: &Allocation) -> SlotKey<'_> {
    (alloc.index, &alloc.job().id, &alloc.group().name)
}

fn has_anti_affinity(alloc: &Allocation) -> bool {
    !alloc.group().job_anti_affinities.is_empty()
}

impl<'a> Held<'a> {
    fn add(&mut self, alloc: &'a Allocation, is_stopping: bool) {
        self.claims.take(alloc);
        self.slots.entry(slot_key(alloc)).or_default().push((alloc, is_stopping));
        self.stopping.extend(is_stopping.then_some(alloc));
        self.shunning.extend((is_stopping && has_anti_affinity(alloc)).then_some(alloc));
    }

    fn obstacle(&self, node: &Node, alloc: &'a Allocation) -> Option<Wait> {
        // A canary is meant to run beside the allocation whose index it has.
        let is_in_the_way = |&&(other, is_stopping): &&(&Allocation, bool)| {
            other.shares_slot(alloc) && (is_stopping || !(alloc.canary || other.canary))
        };
        let mut same_slot = self.slots.get(&slot_key(alloc)).into_iter().flatten();
        if let Some((other, _)) = same_slot.find(is_in_the_way) {
            return Some(Wait::Predecessor(other.id));
        }
        let rivals = if has_anti_affinity(alloc) { &self.stopping } else { &self.shunning };
        if let Some(other) = rivals.iter().find(|other| other.keeps_apart_from(alloc)) {
            return Some(Wait::Predecessor(other.id));
        }
        let is_any_stopping = !self.stopping.is_empty();
        match self.claims.check(node, alloc).err()? {
            Conflict::Taken(instance, holder) => Some(Wait::Instance(instance, holder)),
            // With nothing stopping, the node has shrunk since the plan, and no wait would help.
            Conflict::Lacks(dimension) => is_any_stopping.then_some(Wait::Amount(dimension)),
            Conflict::LacksCounted(name) => is_any_stopping.then_some(Wait::Counted(name)),
            // Its task fails with that cause, and is placed again.
            Conflict::Unusable(_) => None,
        }
    }
}
