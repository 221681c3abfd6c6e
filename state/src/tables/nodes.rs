//! Nodes, and what each of them holds.

use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::{Delta, Index, Ledger, Node, NodeId, Period, Secret, Timestamp};
use imbl::OrdSet;

use super::{Serial, State};

/// What is placed on one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeLoad {
    pub(crate) allocs: OrdSet<Serial>,
    pub(crate) allocs_index: Index,
    /// The last write that changed what the node is to run.
    pub(crate) work_index: Index,
    /// What the allocations hold that have not been told to stop.
    pub(crate) claims: Arc<Ledger>,
}

impl State {
    /// The node with this id.
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(&id)
    }

    /// The nodes in a range of ids.
    pub fn nodes<R: RangeBounds<NodeId>>(
        &self,
        ids: R,
    ) -> impl DoubleEndedIterator<Item = &Arc<Node>> + use<'_, R> {
        self.nodes.range(ids)
    }

    /// Whether `secret` is the one that the node registered with.
    pub fn is_node_secret(&self, id: NodeId, secret: &Secret) -> bool {
        self.node_secret(id) == Some(secret)
    }

    /// The secret that the node registered with.
    pub fn node_secret(&self, id: NodeId) -> Option<&Secret> {
        self.node_secrets.get(&id)
    }

    /// Whether the node has been purged, and its certificates with it.
    pub fn is_node_revoked(&self, id: NodeId) -> bool {
        self.revoked_nodes.contains_key(&id)
    }

    /// The secret that a revoked node had, with which a server can prove the purge to the node.
    pub fn revoked_node_secret(&self, id: NodeId) -> Option<&Secret> {
        self.revoked_nodes.get(&id).map(|(_, secret)| secret)
    }

    /// Also forgets the nodes whose certificates have all expired by `now`.
    pub(crate) fn revoke_node(&mut self, id: NodeId, now: Timestamp, period: Period) {
        let expired = self.revoked_nodes.iter().filter(|(_, (until, _))| *until < now);
        for id in expired.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.revoked_nodes.remove(&id);
        }
        if let Some(secret) = self.node_secret(id).cloned() {
            self.revoked_nodes.insert(id, (now + period, secret));
        }
    }

    pub(crate) fn put_node(&mut self, node: Arc<Node>) -> Delta<Node> {
        self.load_mut(node.id);
        let delta = self.nodes.put(node.id, node, self.index);
        self.follow_pool(&delta);
        delta
    }

    pub(crate) fn remove_node(&mut self, id: NodeId) -> Option<Delta<Node>> {
        self.node_secrets.remove(&id);
        let removed = self.nodes.remove(&id, self.index);
        removed.as_ref().inspect(|delta| self.follow_pool(delta));
        self.drop_load_if_unused(id);
        removed
    }

    /// What a node's allocations take counts in the pool that it is in now.
    fn follow_pool(&mut self, delta: &Delta<Node>) {
        let [from, to] = [delta.before(), delta.after()].map(|it| it.map(|node| &node.pool));
        if from == to {
            return;
        }
        for &serial in self.by_node.get(&delta.latest().id).into_iter().flat_map(|on| &on.allocs) {
            let Some(alloc) = self.allocs.get(&serial) else { continue };
            from.inspect(|pool| self.pool_counts.remove(pool, serial, alloc));
            to.inspect(|pool| self.pool_counts.add(pool, serial, alloc));
        }
    }

    pub(super) fn load_mut(&mut self, id: NodeId) -> &mut NodeLoad {
        // Before there was an entry, answers about this node had the index of the whole table.
        let index = self.allocs.index;
        self.by_node.entry(id).or_insert_with(|| NodeLoad {
            allocs_index: index,
            work_index: index,
            ..NodeLoad::default()
        })
    }

    pub(super) fn drop_load_if_unused(&mut self, id: NodeId) {
        if self.node(id).is_none()
            && self.by_node.get(&id).is_some_and(|load| load.allocs.is_empty())
        {
            self.by_node.remove(&id);
        }
    }
}
