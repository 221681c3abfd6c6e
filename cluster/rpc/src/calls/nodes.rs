//! What operators ask about nodes, and do to them.

use std::sync::Arc;

use drover_model::job::Labels;
use drover_model::{Drain, Eligibility, Node, NodeId};

use super::{Allocs, Listing, Written};
use crate::Permission;
use crate::Route::{Read, Write};
use crate::call::calls;

calls! {
    /// Lists nodes.
    ListNodes "node.list" {
        /// Which.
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
        /// The part of them that is wanted, if not all.
        page: Option<Listing>,
    } -> Allocs, |_| (Read, Permission::READ_NODES);

    /// Lets a node take new allocations, or stops it from doing so.
    SetEligibility "node.eligibility" {
        /// The node.
        node: NodeId,
        /// Which of the two.
        eligibility: Eligibility,
    } -> Written, |_| (Write, Permission::WRITE_NODES);

    /// Starts, changes or calls off a drain.
    DrainNode "node.drain" {
        /// The node.
        node: NodeId,
        /// The drain; `None` calls it off.
        drain: Option<Drain>;
        /// Whether the node becomes eligible as the drain is called off.
        mark_eligible: bool,
        /// The operator's own notes.
        meta: Labels,
    } -> Written, |_| (Write, Permission::WRITE_NODES);

    /// Evaluates the jobs that run on a node, and the system jobs that could.
    EvaluateNode "node.evaluate" {
        /// The node.
        node: NodeId,
    } -> Written, |_| (Write, Permission::WRITE_NODES);

    /// Forgets a node, and revokes the certificates that the cluster has issued to it.
    PurgeNode "node.purge" {
        /// The node.
        node: NodeId,
    } -> Written, |_| (Write, Permission::WRITE_NODES);
}
