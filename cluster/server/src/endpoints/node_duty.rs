//! What nodes ask of their servers.

use std::sync::Arc;

use drover_model::{AllocId, Allocation, Index, NodeId, NodeStatus, check_counts, check_devices};
use drover_rpc::calls::{self, Lease, Work};
use drover_rpc::{CallError, Credential};
use drover_state::Store;
use drover_state::{State, Topic, command};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::ServerConfig;
use crate::leader::Leadership;
use crate::leader::Leading;
use crate::log::Log;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

/// Lets only so many of the nodes' reports into the log at once.
///
/// Thousands of nodes may report together, and a user's write waits for all that is in the log.
pub(crate) struct ReportGate(Semaphore);

impl ReportGate {
    const ALLOCS: usize = 512;

    pub(crate) fn new() -> Self {
        Self(Semaphore::new(Self::ALLOCS))
    }

    async fn turn(&self, allocs: usize) -> Option<SemaphorePermit<'_>> {
        self.0.acquire_many(allocs.clamp(1, Self::ALLOCS) as u32).await.ok()
    }
}

uses! {
    struct NodeCalls {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        reports: Arc<ReportGate>,
        leading: Leadership,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(NodeCalls::register);
    endpoints.on(crate::keyring::Keyring::sign);
    endpoints.on(|parts: NodeCalls, calls::Heartbeat { node, .. }, context| async move {
        parts.log.ensure_named().await?;
        let lease = parts.renew(node)?;
        // A leader that has been deposed must not promise more time.
        parts.log.read_barrier().await?;
        if parts.store.snapshot().node(node).is_some_and(|known| known.status != NodeStatus::Ready)
        {
            parts
                .log
                .write(
                    context.options.request,
                    command::SetNodeStatus::new(node, NodeStatus::Ready),
                )
                .await?;
        }
        Ok(lease)
    });
    endpoints.read(
        |call: &calls::NodeWork| Topic::NodeWork(call.node),
        |state, call| {
            // A restore brings back allocations as they were, with indexes that the node has seen.
            let known = if call.known < state.rewound_at() { Index(0) } else { call.known };
            let mut work = Work { lineage: state.lineage(), ..Work::default() };
            for alloc in state.node_allocs(call.node) {
                work.all.push(alloc.id);
                work.changed.0.extend((alloc.desired_index > known).then(|| Arc::clone(alloc)));
            }
            work.waits = state.slot_waits(call.node);
            Ok(work)
        },
    );
    endpoints.read(
        |call: &calls::WantedDisks| Topic::NodeAllocs(call.node),
        |state, call| {
            let asked = call.allocs.iter().filter_map(|&id| state.alloc(id));
            let own = asked.filter(|alloc| alloc.node_id == call.node);
            Ok(own.filter(|alloc| state.is_disk_wanted(alloc)).map(|alloc| alloc.id).collect())
        },
    );
    endpoints.on(|parts: NodeCalls, call: calls::ReportAllocs, context| async move {
        let _turn = parts.reports.turn(call.reports.len()).await;
        parts.log.write(context.options.request, call).await.map(drop)
    });
}

impl NodeCalls {
    async fn register(
        self,
        calls::RegisterNode { node, membership, .. }: calls::RegisterNode,
        context: CallContext,
    ) -> Result<Lease, CallError> {
        let (id, Credential::Node(_, secret)) = (node.id, context.options.credential) else {
            return Err(CallError::invalid("a node registers with its secret"));
        };
        check_devices(&node.devices).map_err(CallError::invalid)?;
        check_counts(&node.custom_resources).map_err(CallError::invalid)?;
        self.log.ensure_named().await?;
        if let Some(membership) = &membership {
            self.log.check_member(id, &secret, membership).await?;
        }
        self.log.supports_node(&node)?;
        self.log.write(context.options.request, command::RegisterNode::new(*node, secret)).await?;
        self.renew(id)
    }

    fn renew(&self, node: NodeId) -> Result<Lease, CallError> {
        Ok(Lease {
            ttl: Leading::of(&self.leading)?.renew_node(node)?,
            grace: self.config.heartbeat_grace,
            lineage: self.store.snapshot().lineage(),
            is_guarded: self.config.acl.is_some() || self.config.audit_log.is_some(),
        })
    }
}

/// A node gets credentials only for what it runs.
pub(crate) fn running_on(
    state: &State,
    node: NodeId,
    id: AllocId,
) -> Result<Arc<Allocation>, CallError> {
    let alloc =
        state.alloc(id).filter(|alloc| alloc.node_id == node && !alloc.status.is_terminal());
    alloc
        .cloned()
        .ok_or_else(|| CallError::not_found(format!("allocation {id} does not run on this node")))
}
