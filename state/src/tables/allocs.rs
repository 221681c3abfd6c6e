//! Allocations, by age, by id, by job and by node.

use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::{AllocId, Allocation, Delta, JobKey, NodeId};

use super::{Stage, State};

/// Numbers allocations in the order in which they were placed.
///
/// Those that change together mostly lie together in that order, so a write copies few of the
/// table's nodes. By their random ids each would copy a path of its own. Only the order is the same
/// on every replica: a snapshot does not hold the numbers.
pub(crate) type Serial = u64;

impl State {
    /// The allocation with this id.
    pub fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.allocs.get(self.serials.get(&id)?)
    }

    /// All allocations, oldest first.
    pub fn allocs(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocs.range(..)
    }

    /// The allocations in a range of ids, by id.
    pub fn allocs_in<R: RangeBounds<AllocId>>(
        &self,
        ids: R,
    ) -> impl Iterator<Item = &Arc<Allocation>> + use<'_, R> {
        self.serials.range(ids).filter_map(|(_, serial)| self.allocs.get(serial))
    }

    /// The allocations of a job, and of any purged job that had its key, oldest first.
    pub fn job_allocs(&self, job: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        self.by_job
            .get(job)
            .into_iter()
            .flat_map(|of| &of.allocs)
            .filter_map(|serial| self.allocs.get(serial))
    }

    /// How many allocations [`Self::job_allocs`] returns, without iterating over them.
    pub fn count_job_allocs(&self, job: &JobKey) -> usize {
        self.by_job.get(job).map_or(0, |of| of.allocs.len())
    }

    /// The allocations on a node, oldest first.
    pub fn node_allocs(&self, node: NodeId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.by_node
            .get(&node)
            .into_iter()
            .flat_map(|on| &on.allocs)
            .filter_map(|serial| self.allocs.get(serial))
    }

    pub(crate) fn put_alloc(&mut self, alloc: Arc<Allocation>) -> Delta<Allocation> {
        let serial = self.serials.get(&alloc.id).copied().unwrap_or_else(|| {
            self.next_serial += 1;
            self.serials.insert(alloc.id, self.next_serial);
            self.next_serial
        });
        let delta = self.allocs.put(serial, alloc, self.index);
        self.follow_alloc(serial, &delta);
        delta
    }

    /// Adds one that cannot be found by its id until it has been given to [`Self::index_allocs`].
    pub(crate) fn restore_alloc(&mut self, alloc: Arc<Allocation>) -> Serial {
        self.next_serial += 1;
        let delta = self.allocs.put(self.next_serial, alloc, self.index);
        self.follow_alloc(self.next_serial, &delta);
        self.next_serial
    }

    /// Sorts them first, since in the order of their age each would miss the cache. Fails with an id that repeats.
    pub(crate) fn index_allocs(
        &mut self,
        mut serials: Vec<(AllocId, Serial)>,
    ) -> Result<(), AllocId> {
        serials.sort_unstable();
        serials.into_iter().try_for_each(|(id, serial)| {
            self.serials.insert(id, serial).map_or(Ok(()), |_| Err(id))
        })
    }

    pub(crate) fn remove_alloc(&mut self, id: AllocId) -> Option<Delta<Allocation>> {
        let serial = self.serials.remove(&id)?;
        let delta = self.allocs.remove(&serial, self.index)?;
        self.follow_alloc(serial, &delta);
        self.drop_members_if_empty(&delta.latest().job().key());
        self.drop_load_if_unused(delta.latest().node_id);
        Some(delta)
    }

    fn follow_alloc(&mut self, serial: Serial, delta: &Delta<Allocation>) {
        let index = self.index;
        let alloc = delta.latest();
        let held = delta.before().filter(|before| before.holds_resources());
        let holds = delta.after().filter(|after| after.holds_resources());
        let follow = |serials: &mut imbl::OrdSet<Serial>| match delta {
            Delta::Added(_) => serials.insert(serial),
            Delta::Removed(_) => serials.remove(&serial),
            Delta::Changed { .. } => None,
        };

        let members = self.members_mut(alloc.job().key());
        members.allocs_index = index;
        members
            .count_live(held.map(|before| before.spec.index), holds.map(|after| after.spec.index));
        follow(&mut members.allocs);
        members.handovers.follow(serial, delta);

        let load = self.load_mut(alloc.node_id);
        load.allocs_index = index;
        follow(&mut load.allocs);
        if delta.after().is_none_or(|after| after.desired_index == index) {
            load.work_index = index;
        }
        // An update in place changes no claim.
        match (held, holds) {
            (Some(before), None) => {
                drop(Arc::make_mut(&mut load.claims).release(before.id, before.demand()))
            }
            (None, Some(after)) => drop(Arc::make_mut(&mut load.claims).take(after)),
            _ => {}
        }
        self.follow_across_nodes(serial, delta);
        self.count_alloc_in_quota(delta);
    }

    fn follow_across_nodes(&mut self, serial: Serial, delta: &Delta<Allocation>) {
        if let Delta::Changed { before, after } = delta
            && Stage::of(before) == Stage::of(after)
            && before.spec.index == after.spec.index
        {
            return;
        }
        let Self { nodes, pool_counts, anti_affinities, .. } = self;
        let pool = |alloc: &Allocation| {
            let is_counted = alloc.group().tasks.iter().any(|it| !it.resources.custom.is_empty());
            is_counted.then(|| nodes.get(&alloc.node_id)).flatten().map(|node| &node.pool)
        };
        if let Some(before) = delta.before() {
            anti_affinities.remove(serial, before);
            pool(before).inspect(|pool| pool_counts.remove(pool, serial, before));
        }
        if let Some(after) = delta.after() {
            anti_affinities.add(serial, after);
            pool(after).inspect(|pool| pool_counts.add(pool, serial, after));
        }
    }
}
