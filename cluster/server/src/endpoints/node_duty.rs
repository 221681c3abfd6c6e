//! What nodes ask of their servers.

use std::sync::Arc;

use drover_model::{Index, NodeId, NodeStatus};
use drover_rpc::calls::{self, Lease, Work};
use drover_rpc::{CallError, Credential};
use drover_state::{Topic, command};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::cluster::lineage;
use crate::leader::Leading;
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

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

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(register);
    endpoints.on(crate::keyring::identity::sign);
    endpoints.on(|core, calls::Heartbeat { node, .. }, context| async move {
        lineage::ensure_named(&core).await?;
        let lease = renew(&core, node)?;
        // A leader that has been deposed must not promise more time.
        core.log.read_barrier().await?;
        if core.store.snapshot().node(node).is_some_and(|known| known.status != NodeStatus::Ready) {
            core.log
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
            let mut work = Work::default();
            work.lineage = state.lineage();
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
    endpoints.on(|core, call: calls::ReportAllocs, context| async move {
        let _turn = core.reports.turn(call.reports.len()).await;
        let mut command = command::ReportAllocs::new(call.node, call.reports);
        command.services = call.services;
        core.log.write(context.options.request, command).await.map(drop)
    });
}

async fn register(
    core: Arc<Core>,
    calls::RegisterNode { node, membership, .. }: calls::RegisterNode,
    context: Asked,
) -> Result<Lease, CallError> {
    let (id, Credential::Node(_, secret)) = (node.id, context.options.credential) else {
        return Err(CallError::invalid("a node registers with its secret"));
    };
    lineage::ensure_named(&core).await?;
    if let Some(membership) = &membership {
        lineage::check_member(&core, id, &secret, membership).await?;
    }
    core.log.write(context.options.request, command::RegisterNode::new(*node, secret)).await?;
    renew(&core, id)
}

fn renew(core: &Core, node: NodeId) -> Result<Lease, CallError> {
    let mut lease = Lease::default();
    lease.ttl = Leading::of(core)?.renew_node(node)?;
    lease.grace = core.config.heartbeat_grace;
    lease.lineage = core.store.snapshot().lineage();
    lease.is_guarded = core.config.acl.is_some() || core.config.audit_log.is_some();
    Ok(lease)
}
