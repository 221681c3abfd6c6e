//! Allocations, by id, by job and by node.

use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::{AllocId, Allocation, Delta, JobKey, NodeId};

use super::State;

impl State {
    /// The allocation with this id.
    pub fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.allocs.get(&id)
    }

    /// The allocations in a range of ids.
    pub fn allocs<R: RangeBounds<AllocId>>(
        &self,
        ids: R,
    ) -> impl Iterator<Item = &Arc<Allocation>> + use<'_, R> {
        self.allocs.range(ids)
    }

    /// The allocations of a job, and of any purged job that had its key.
    pub fn job_allocs(&self, job: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        self.by_job
            .get(job)
            .into_iter()
            .flat_map(|of| &of.allocs)
            .filter_map(|id| self.allocs.get(id))
    }

    /// The allocations on a node.
    pub fn node_allocs(&self, node: NodeId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.by_node
            .get(&node)
            .into_iter()
            .flat_map(|on| &on.allocs)
            .filter_map(|id| self.allocs.get(id))
    }

    pub(crate) fn put_alloc(&mut self, alloc: Arc<Allocation>) -> Delta<Allocation> {
        let delta = self.allocs.put(alloc.id, alloc, self.index);
        self.follow_alloc(&delta);
        delta
    }

    pub(crate) fn remove_alloc(&mut self, id: AllocId) -> Option<Delta<Allocation>> {
        let delta = self.allocs.remove(&id, self.index)?;
        self.follow_alloc(&delta);
        self.drop_members_if_empty(&delta.latest().job().key());
        self.drop_load_if_unused(delta.latest().node_id);
        Some(delta)
    }

    fn follow_alloc(&mut self, delta: &Delta<Allocation>) {
        let (index, alloc) = (self.index, delta.latest());
        let held = delta.before().filter(|before| before.holds_resources());
        let holds = delta.after().filter(|after| after.holds_resources());

        let members = self.members_mut(alloc.job().key());
        members.allocs_index = index;
        members.live_allocs = (members.live_allocs + u32::from(holds.is_some()))
            .saturating_sub(held.is_some().into());
        match delta {
            Delta::Added(_) => members.allocs.insert(alloc.id),
            Delta::Removed(_) => members.allocs.remove(&alloc.id),
            Delta::Changed { .. } => None,
        };

        let load = self.load_mut(alloc.node_id);
        load.allocs_index = index;
        match delta {
            Delta::Added(_) => load.allocs.insert(alloc.id),
            Delta::Removed(_) => load.allocs.remove(&alloc.id),
            Delta::Changed { .. } => None,
        };
        if delta.after().is_none_or(|after| after.desired_index == index) {
            load.work_index = index;
        }
        // An update in place changes neither the demand nor the ports.
        match (held, holds) {
            (Some(before), None) => load.release(before),
            (None, Some(after)) => drop(load.take(after, after.demand())),
            _ => {}
        }
    }
}
