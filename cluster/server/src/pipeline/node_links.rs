//! The connections that nodes have made to this server, over which it calls them.

use std::collections::HashMap;
use std::sync::Mutex;

use drover_model::NodeId;
use drover_rpc::Peer;

use crate::server::lock;

#[derive(Default)]
pub(crate) struct NodeLinks(Mutex<HashMap<NodeId, Peer>>);

impl NodeLinks {
    pub(super) fn put(&self, node: NodeId, peer: Peer) {
        let mut links = lock(&self.0);
        // Only before the table would grow, which keeps the cost for each call constant.
        if links.len() == links.capacity() && !links.contains_key(&node) {
            links.retain(|_, peer| !peer.is_closed());
        }
        links.insert(node, peer);
    }

    pub(super) fn get(&self, node: NodeId) -> Option<Peer> {
        lock(&self.0).get(&node).filter(|peer| !peer.is_closed()).cloned()
    }
}
