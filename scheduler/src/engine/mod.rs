//! Scheduling your own types: `N` is a machine, and `W` a piece of work.
//!
//! Give an [`Engine`] its nodes and its work, and call [`schedule`](Engine::schedule) after each
//! change. Start what the [`Round`] has placed, and [`finish`](Engine::finish) each placement when
//! it has ended.

mod advice;
mod builder;
mod candidate;
mod devices;
mod error;
mod explain;
mod fill;
mod load;
mod policy;
mod queue;
mod quota;
mod resource;
mod round;
mod saved;
mod space;
mod work;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

pub use self::advice::Advice;
pub use self::builder::EngineBuilder;
pub use self::candidate::{Candidate, Room};
use self::devices::Device;
pub use self::error::EngineError;
pub use self::explain::{Explanation, Shortfall, Status};
use self::load::{Load, Node, Resident};
use self::policy::Policy;
use self::queue::Queue;
use self::quota::QuotaSpecs;
use self::resource::Amounts;
pub use self::resource::{Amount, Resource};
pub use self::round::Round;
pub use self::saved::Saved;
use self::work::Copies;
pub use self::work::{Placement, PlacementId, Request, Work};
use crate::core::packing::{Learner, Mix};
use crate::core::{Load as _, Nodes, Rankings, Slot};

/// Places copies of work `W` on nodes `N`, and queues those that find no place.
///
/// It holds all that it decides on, so nothing can change behind its back. The same calls give the
/// same placements.
pub struct Engine<N, W> {
    policy: Arc<Policy<N, W>>,
    nodes: Nodes<SmolStr, Node<N>, Load<W>>,
    rankings: Rankings<()>,
    learner: Learner,
    mix: Arc<Mix<Resource>>,
    /// The serial number of each piece of work that waits or runs.
    serials: HashMap<SmolStr, u64>,
    work: FxHashMap<u64, Copies<W>>,
    placements: FxHashMap<PlacementId, Placement<N, W>>,
    queue: Queue,
    quota_specs: QuotaSpecs,
    last_serial: u64,
    last_placement: u64,
}

impl<N: 'static, W: 'static> Engine<N, W> {
    /// A builder with one rule, the scorer `pack`, which prefers the node where the work [strands the least](Room::packing).
    pub fn builder() -> EngineBuilder<N, W> {
        EngineBuilder::empty().scorer_by("pack", |_| (), |room, ()| room.packing())
    }
}

impl<N, W> Engine<N, W> {
    fn new(policy: Arc<Policy<N, W>>) -> Self {
        let (nodes, rankings, learner, mix, serials, work, placements, queue) = Default::default();
        Self {
            policy,
            nodes,
            rankings,
            learner,
            mix,
            serials,
            work,
            placements,
            queue,
            quota_specs: QuotaSpecs::default(),
            last_serial: 0,
            last_placement: 0,
        }
    }

    /// Adds a node that has `capacity`, and none of any other resource.
    pub fn add_node(
        &mut self,
        name: impl AsRef<str>,
        node: N,
        capacity: impl IntoIterator<Item = Amount>,
    ) -> Result<(), EngineError> {
        self.add_shared_node(name.as_ref(), Arc::new(node), Amounts::from_iter(capacity))
    }

    fn add_shared_node(
        &mut self,
        name: &str,
        value: Arc<N>,
        capacity: Amounts,
    ) -> Result<(), EngineError> {
        if self.slot(name).is_ok() {
            return Err(EngineError::DuplicateNode(name.to_owned()));
        }
        capacity.check(name, false)?;
        let unhealthy = BTreeSet::new();
        self.put_node(Node { name: name.into(), value, capacity, is_cordoned: false, unhealthy });
        Ok(())
    }

    /// Replaces what the rules see of a node. What runs there stays.
    pub fn set_node(&mut self, name: &str, node: N) -> Result<(), EngineError> {
        self.change_node(name, |held| held.value = Arc::new(node))
    }

    /// Changes what a node has. What runs there stays, even if that is more.
    pub fn set_capacity(
        &mut self,
        name: &str,
        capacity: impl IntoIterator<Item = Amount>,
    ) -> Result<(), EngineError> {
        let capacity = Amounts::from_iter(capacity);
        capacity.check(name, false)?;
        self.change_node(name, |held| {
            held.unhealthy.retain(|it| u64::from(it.number) < capacity.get(&it.resource));
            held.capacity = capacity;
        })
    }

    /// Keeps one of a node's devices from new work, or offers it again. What uses it stays.
    pub fn set_device_health(
        &mut self,
        name: &str,
        resource: &Resource,
        number: u32,
        is_healthy: bool,
    ) -> Result<(), EngineError> {
        let all = self.nodes.node(self.slot(name)?).map_or(0, |node| node.capacity.get(resource));
        if !resource.is_device() || u64::from(number) >= all {
            return Err(EngineError::UnknownDevice(name.to_owned(), resource.clone(), number));
        }
        let device = Device { resource: resource.clone(), number };
        self.change_node(name, |held| {
            held.unhealthy.remove(&device);
            held.unhealthy.extend((!is_healthy).then_some(device));
        })
    }

    /// Closes a node to new work, or opens it again. What runs there stays.
    pub fn cordon(&mut self, name: &str, is_cordoned: bool) -> Result<(), EngineError> {
        self.change_node(name, |held| held.is_cordoned = is_cordoned)
    }

    /// Removes a node, queues again what ran there, and returns those placements.
    pub fn remove_node(&mut self, name: &str) -> Result<Vec<Placement<N, W>>, EngineError> {
        let ids = Vec::from_iter(self.nodes.load(self.slot(name)?).residents.keys().copied());
        let lost = ids.into_iter().map(|id| self.retry(id)).collect();
        self.nodes.put(name.into(), None, 0);
        self.nodes.forget(&name.into());
        if self.nodes.is_mostly_removed() {
            self.nodes.compact(Vec::new());
            self.rankings = Rankings::default();
            self.queue.blocked.forget_slots();
        }
        lost
    }

    /// Queues the copies of `work` that `request` asks for.
    ///
    /// Its name is taken until none of them waits or runs. Then the engine forgets it.
    pub fn submit(
        &mut self,
        name: impl AsRef<str>,
        work: W,
        request: Request,
    ) -> Result<(), EngineError> {
        let name = name.as_ref();
        if let Some(copies) = self.copies(name) {
            let taken = if copies.is_cancelled {
                EngineError::Cancelled
            } else {
                EngineError::DuplicateWork
            };
            return Err(taken(name.to_owned()));
        } else if request.count == 0 {
            return Err(EngineError::NoCopies(name.to_owned()));
        } else if let Some(quota) = request.quota.as_ref().filter(|it| !self.quota_specs.has(it)) {
            return Err(EngineError::UnknownQuota(quota.to_string()));
        }
        request.amounts.check(name, true)?;
        self.last_serial += 1;
        let work = Work::new(name, self.last_serial, work, request);
        self.admit(Copies::new(Arc::new(work)));
        Ok(())
    }

    /// Queues `more` copies of work that waits or runs.
    pub fn add_copies(&mut self, name: &str, more: u32) -> Result<(), EngineError> {
        let copies = self.copies_mut(name)?;
        let too_many = || EngineError::TooManyCopies(name.to_owned());
        if copies.is_cancelled {
            return Err(EngineError::Cancelled(name.to_owned()));
        }
        copies.fresh.end = copies.fresh.end.checked_add(more).ok_or_else(too_many)?;
        let serial = copies.work.serial;
        self.review(serial);
        Ok(())
    }

    /// Withdraws the copies that wait, and returns those that run, for you to stop.
    ///
    /// Each of these keeps its room until you [finish](Self::finish) it, and none is queued again.
    pub fn cancel(&mut self, name: &str) -> Result<Vec<Placement<N, W>>, EngineError> {
        let copies = self.copies_mut(name)?;
        copies.cancel();
        let serial = copies.work.serial;
        self.review(serial);
        Ok(self.placements_of(name).cloned().collect())
    }

    /// Frees the room of a copy that has ended for good, and wakes the work that can use it.
    ///
    /// It fails for one that was evicted or lost with its node, so a late report ends no other copy.
    pub fn finish(&mut self, id: PlacementId) -> Result<Placement<N, W>, EngineError> {
        let placement = self.take_off(id).ok_or(EngineError::UnknownPlacement(id))?;
        self.review(placement.work.serial);
        Ok(placement)
    }

    /// Like [`Self::finish`], but queues the copy again, as after a failure.
    pub fn retry(&mut self, id: PlacementId) -> Result<Placement<N, W>, EngineError> {
        let placement = self.take_off(id).ok_or(EngineError::UnknownPlacement(id))?;
        self.requeue(&placement);
        self.review(placement.work.serial);
        Ok(placement)
    }

    /// Has the next round try all that waits, with no cached answer.
    ///
    /// Call it after a change to something that a rule reads beside its arguments.
    pub fn reconsider(&mut self) {
        self.rankings = Rankings::default();
        self.queue.blocked.wake_all();
    }

    /// When a round may place something, if nothing else changes. That is `now` if one is due.
    pub fn next_round(&self, now: SystemTime) -> Option<SystemTime> {
        self.queue.next_due(now)
    }

    /// The node of this name.
    pub fn node(&self, name: &str) -> Option<&N> {
        Some(&self.nodes.node(self.slot(name).ok()?)?.value)
    }

    /// All nodes, each with what it has and has left.
    pub fn nodes(&self) -> impl Iterator<Item = Room<'_, N>> {
        self.nodes.iter().map(|(slot, node)| Room::idle(node, self.nodes.load(slot), &self.mix))
    }

    /// The work that has copies waiting, with their number, in the order of the queue.
    pub fn waiting(&self) -> Vec<(&Work<W>, u32)> {
        let all = self.work.values().map(|copies| (&*copies.work, copies.waiting()));
        let mut waiting = Vec::from_iter(all.filter(|&(_, count)| count > 0));
        waiting.sort_unstable_by_key(|(work, _)| work.turn());
        waiting
    }

    /// All copies that run, the oldest first.
    pub fn placements(&self) -> impl Iterator<Item = &Placement<N, W>> {
        BTreeSet::from_iter(self.placements.keys()).into_iter().map(|id| &self.placements[id])
    }

    /// The copies of the work `name` that run, the oldest first.
    pub fn placements_of(
        &self,
        name: &str,
    ) -> impl Iterator<Item = &Placement<N, W>> + use<'_, N, W> {
        let running = self.copies(name).into_iter().flat_map(|copies| &copies.running);
        running.filter_map(|id| self.placements.get(id))
    }

    /// Whether no work waits or runs.
    pub fn is_idle(&self) -> bool {
        self.work.is_empty()
    }

    fn slot(&self, name: &str) -> Result<Slot, EngineError> {
        self.nodes.slot(&name.into()).ok_or_else(|| EngineError::UnknownNode(name.to_owned()))
    }

    fn change_node(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Node<N>),
    ) -> Result<(), EngineError> {
        if let Some(mut node) = self.nodes.node(self.slot(name)?).cloned() {
            change(&mut node);
            self.put_node(node);
        }
        // The copies that run there may now count towards another value.
        if self.policy.has_limits() {
            self.queue.blocked.wake_all();
        }
        Ok(())
    }

    fn put_node(&mut self, node: Node<N>) {
        let tie = self.policy.tie(&node.value);
        let slot = self.nodes.put(node.name.clone(), Some(node), tie);
        self.queue.blocked.note_room(slot);
    }

    fn copies(&self, name: &str) -> Option<&Copies<W>> {
        self.work.get(self.serials.get(name)?)
    }

    fn copies_mut(&mut self, name: &str) -> Result<&mut Copies<W>, EngineError> {
        let copies = self.serials.get(name).and_then(|serial| self.work.get_mut(serial));
        copies.ok_or_else(|| EngineError::UnknownWork(name.to_owned()))
    }

    fn admit(&mut self, copies: Copies<W>) {
        let serial = copies.work.serial;
        self.serials.insert(copies.work.name().into(), serial);
        if copies.waiting() > 0 {
            self.queue.push(&copies.work);
        }
        self.work.insert(serial, copies);
    }

    /// Puts the work into the queue or takes it out, and forgets it once nothing is left of it.
    fn review(&mut self, serial: u64) {
        let Some(copies) = self.work.get(&serial) else { return };
        if copies.waiting() > 0 {
            return self.queue.push(&copies.work);
        }
        self.queue.remove(&copies.work);
        if copies.running.is_empty() {
            self.serials.remove(copies.work.name());
            self.work.remove(&serial);
        }
    }

    fn requeue(&mut self, placement: &Placement<N, W>) {
        let copies = self.work.get_mut(&placement.work.serial);
        if let Some(copies) = copies.filter(|copies| !copies.is_cancelled) {
            copies.again.insert(placement.index);
        }
    }

    fn put_on(&mut self, placement: Placement<N, W>) {
        let slot = self.nodes.slot_or_new(placement.node_name.clone());
        let resident =
            Resident { work: Arc::clone(&placement.work), devices: placement.devices.clone() };
        self.nodes.load_mut(slot).put_back((placement.id, resident));
        self.quota_specs.take(&placement.work);
        if self.policy.reaches_far(&placement.work) {
            self.queue.blocked.wake_all();
        }
        if let Some(copies) = self.work.get_mut(&placement.work.serial) {
            copies.running.insert(placement.id);
            copies.again.remove(&placement.index);
        }
        self.placements.insert(placement.id, placement);
    }

    fn take_off(&mut self, id: PlacementId) -> Option<Placement<N, W>> {
        let placement = self.placements.remove(&id)?;
        let slot = self.nodes.slot(&placement.node_name)?;
        self.nodes.load_mut(slot).remove(id);
        self.queue.blocked.note_room(slot);
        if self.quota_specs.release(&placement.work) || self.policy.reaches_far(&placement.work) {
            self.queue.blocked.wake_all();
        }
        self.work.get_mut(&placement.work.serial)?.running.remove(&id);
        Some(placement)
    }
}

impl<N, W> fmt::Debug for Engine<N, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("rules", &self.policy)
            .field("nodes", &self.nodes.iter().count())
            .field("work", &self.work.len())
            .field("placements", &self.placements.len())
            .finish()
    }
}
