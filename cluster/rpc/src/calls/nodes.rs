//! What operators ask about nodes, and do to them.

use std::sync::Arc;

use drover_model::write::{DrainNode, EvaluateNode, SetEligibility};
use drover_model::{Node, NodeId};

use super::{Allocs, Listing, Written};
use crate::Permission;
use crate::Route::{Read, Write};
use crate::call::{calls, impl_calls};

impl_calls! {
    SetEligibility "node.eligibility" => Written, |_| (Write, Permission::WRITE_NODES);
    DrainNode "node.drain" => Written, |_| (Write, Permission::WRITE_NODES);
    EvaluateNode "node.evaluate" => Written, |_| (Write, Permission::WRITE_NODES);
}

calls! {
    /// Lists nodes.
    ListNodes "node.list" {
        /// The prefix and page to list.
        listing: Listing;
        /// Only those of this node pool.
        pool: Option<String>,
    } -> Vec<Arc<Node>>, |call| (Read, Permission::READ_NODES.and_pool(call.pool.as_deref()));

    /// Reads a node.
    GetNode "node.get" {
        /// The node.
        node: NodeId,
    } -> Option<Arc<Node>>, |_| (Read, Permission::READ_NODES);

    /// Lists a node's allocations.
    NodeAllocs "node.allocs" {
        /// The node.
        node: NodeId;
        /// The page to return; `None` for all allocations.
        page: Option<Listing>,
    } -> Allocs, |_| (Read, Permission::READ_NODES);

    /// Forgets a node, and revokes the certificates that the cluster has issued to it.
    PurgeNode "node.purge" {
        /// The node.
        node: NodeId,
    } -> Written, |_| (Write, Permission::WRITE_NODES);
}
