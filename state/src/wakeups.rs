//! Waking the nodes whose allocations a write lets start.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Allocation, NodeId};

use crate::State;
use crate::tables::{PoolResource, Stage, Waiters};

/// Who waited before a write. It must be told of each change before that is made.
#[derive(Default)]
pub(crate) struct Wakeups {
    nodes: BTreeSet<NodeId>,
    /// These are compared once, at the end, since one write may end a thousand holders.
    pools: BTreeMap<PoolResource, Option<Waiters>>,
}

impl Wakeups {
    pub(crate) fn before_alloc(&mut self, state: &State, alloc: &Allocation) {
        if state.pool_counts.is_empty() {
            return;
        }
        for (name, _) in alloc.group().custom_demand() {
            if let Some(node) = state.node(alloc.node_id) {
                self.note(state, (node.pool.clone(), name.to_owned()));
            }
        }
    }

    pub(crate) fn before_pool(&mut self, state: &State, pool: &str) {
        state.pool_counts.used_in(pool).for_each(|resource| self.note(state, resource.clone()));
    }

    /// A node may leave its pool or its rack, and take waiters and holders with it.
    pub(crate) fn before_node(&mut self, state: &State, id: NodeId) {
        let may_matter = !state.pool_counts.is_empty() || !state.anti_affinities.is_empty();
        let Some(node) = state.node(id).filter(|_| may_matter) else { return };
        self.before_pool(state, &node.pool);
        self.nodes.extend((!state.slot_waits(id).is_empty()).then_some(id));
        for alloc in state.node_allocs(id).filter(|alloc| alloc.is_stopping()) {
            self.nodes.extend(state.too_near(alloc, Stage::Starting).map(|it| it.node_id));
        }
    }

    /// `alloc` was stopping, and has ended.
    pub(crate) fn ended(&mut self, state: &State, alloc: &Allocation) {
        let in_slot = state.in_slot_elsewhere(alloc, Stage::Starting);
        let waiting = in_slot.chain(state.too_near(alloc, Stage::Starting));
        self.nodes.extend(waiting.map(|alloc| alloc.node_id));
    }

    /// Marks the work of the nodes with news as changed, and returns them.
    pub(crate) fn finish(mut self, state: &mut State) -> BTreeSet<NodeId> {
        for (resource, before) in &self.pools {
            let with_news = before.iter().flat_map(|it| state.waiters_with_news(resource, *it));
            self.nodes.extend(with_news.map(|alloc| alloc.node_id));
        }
        for node in &self.nodes {
            if let Some(load) = state.by_node.get_mut(node) {
                load.work_index = state.index;
            }
        }
        self.nodes
    }

    fn note(&mut self, state: &State, resource: PoolResource) {
        self.pools.entry(resource).or_insert_with_key(|resource| state.waiters(resource));
    }
}
