//! What a node asks of its servers. It makes these calls as a `Credential::Node`.

use drover_model::write::ReportAllocs;
use drover_model::{
    AllocId, Index, Lineage, Membership, Node, NodeId, Period, Secret, SlotWait, Timestamp,
};

use super::AllocSet;
use crate::call::{calls, impl_calls, records};
use crate::{Permission, Route};

impl_calls! {
    ReportAllocs "node.report" => (), |call| (Route::Write, Permission::OwnNode(call.node));
}

calls! {
    /// Tells the servers about a node, or about a change in it, and counts as a heartbeat.
    ///
    /// The first registration fixes the node's secret.
    RegisterNode "node.register" {
        /// The node. Fields that the servers decide, such as its status, are ignored.
        node: Box<Node>;
        /// The cluster that gave the node its work. Any other refuses with `OtherCluster`.
        membership: Option<Membership>,
    } -> Lease, |call| (Route::Write, Permission::OwnNode(call.node.id));

    /// Renews a node's lease. `NotFound` means that the node must register again.
    Heartbeat "node.heartbeat" {
        /// The node.
        node: NodeId,
    } -> Lease, |call| (Route::Write, Permission::OwnNode(call.node));

    /// Asks what a node is to run. With `Options::after` it waits for a change to that.
    ///
    /// An answer whose index is below that of the last one comes from a lagging server.
    NodeWork "node.work" {
        /// The node.
        node: NodeId,
        /// The index of the last answer that the node has acted on; 0 for none.
        known: Index,
    } -> Work, |call| (Route::Read, Permission::OwnNode(call.node));

    /// Asks which of a node's allocations have data that a replacement may still take over.
    WantedDisks "node.wanted-disks" {
        /// The node.
        node: NodeId,
        /// The allocations, which have ended.
        allocs: Vec<AllocId>,
    } -> Vec<AllocId>, |call| (Route::Read, Permission::OwnNode(call.node));

    /// Asks for a signed identity of one of a node's tasks, or of a service.
    SignIdentity "node.sign-identity" {
        /// The node.
        node: NodeId,
        /// The allocation.
        alloc: AllocId,
        /// The task; empty for a service of the group.
        task: String,
        /// The identity's name in the job; `default` for the one that the cluster accepts.
        name: String,
    } -> SignedIdentity, |call| (Route::Leader, Permission::OwnNode(call.node));

    /// Has the leader make a task's Vault token from its `policies`. `None` if the task is to log in.
    DeriveVaultToken "node.vault_token" {
        /// The node.
        node: NodeId,
        /// The allocation.
        alloc: AllocId,
        /// The task.
        task: String,
    } -> Option<Secret>, |call| (Route::Leader, Permission::OwnNode(call.node));
}

records! {
    /// The reply to a heartbeat: how long the servers consider the node alive.
    Lease {
        /// The next heartbeat is due within this time.
        ttl: Period,
        /// How long after `ttl` the servers wait before they treat the heartbeat as missed.
        grace: Period,
        /// The servers' cluster, once all of them are new enough to store its id.
        lineage: Option<Lineage>,
        /// Whether the node must check each user's request with a server (ACLs or audit log).
        is_guarded: bool,
    }

    /// A JWT.
    SignedIdentity {
        /// The encoded JWT.
        token: Secret,
        /// When it was signed.
        issued: Timestamp,
        /// When it expires; `None` if it lasts as long as its allocation.
        expires: Option<Timestamp>,
    }

    /// What a node is to run.
    Work {
        /// Every allocation that the servers hold for it. Any other has been collected.
        all: Vec<AllocId>,
        /// The allocations whose `desired_index` is above the call's `known` index.
        changed: AllocSet,
        /// The history that the answer's index belongs to.
        lineage: Option<Lineage>,
        /// The allocations that must not start yet, because of one on another node.
        waits: Vec<SlotWait>,
    }
}
