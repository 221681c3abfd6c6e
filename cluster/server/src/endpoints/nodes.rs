//! What operators ask about nodes, and do to them.

use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{Node, NodeId, NodePool};
use drover_rpc::{CallError, MAX_CERTIFICATE_TTL, calls};
use drover_state::{Topic, command};

use super::listing::{Visible, onwards, page, page_in_order, part_of, with_reach};
use crate::Feature;
use crate::ServerConfig;
use crate::cluster::Certificates;
use crate::log::Log;
use crate::parts::uses;
use crate::pipeline::Endpoints;

const REVOCATION: Feature = Feature::new("revoking a certificate", [0, 2, 0]);

uses! {
    struct Nodes {
        config: Arc<ServerConfig>,
        log: Arc<Log>,
        certificates: Option<Arc<Certificates>>,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.read(
        |_| Topic::Nodes,
        |state, calls::ListNodes { listing, pool, .. }| {
            let is_wanted = |node: &&Arc<Node>| {
                pool.as_ref().is_none_or(|pool| pool == NodePool::ALL || *pool == node.pool)
            };
            if listing.prefix.is_empty() {
                let ids = onwards(&listing, listing.first_id().map(NodeId::from_u128));
                return page_in_order(&listing, state.nodes(ids).filter(is_wanted), |node| node.id);
            }
            let ids = NodeId::starting_with(&listing.prefix).map_err(CallError::invalid)?;
            page(&listing, state.nodes(ids).filter(is_wanted))
        },
    );
    endpoints.read(
        |call: &calls::GetNode| Topic::Node(call.node),
        |state, call| Ok(state.node(call.node).cloned()),
    );
    endpoints.watch(
        |call: &calls::NodeAllocs| Topic::NodeAllocs(call.node),
        |state, call, caller| {
            let visible = Visible::to(state, None, caller, Capability::ReadJob);
            let allocs =
                state.node_allocs(call.node).filter(|alloc| visible.has(&alloc.job().namespace));
            part_of(state, allocs, call.page.as_ref()).map(|page| with_reach(state, page))
        },
    );
    endpoints.write::<calls::SetEligibility>();
    endpoints.write::<calls::DrainNode>();
    endpoints.write::<calls::EvaluateNode>();
    endpoints.on(|parts: Nodes, call: calls::PurgeNode, context| async move {
        let mut command = command::PurgeNode::new(call.node);
        // Older servers can be there only in the upgrade mode, where no certificate is asked for.
        let has_older = parts.config.rpc_upgrade_mode && parts.log.supports(&REVOCATION).is_err();
        if parts.certificates.is_some() && !has_older {
            command = command.revoking_for(MAX_CERTIFICATE_TTL);
        }
        parts.log.write(context.options.request, command).await.map(Endpoints::written)
    });
    endpoints.relay::<calls::CollectOnNode>();
    endpoints.relay::<calls::HostUsage>();
    endpoints.relay::<calls::ReadNodeMeta>();
    endpoints.relay::<calls::ApplyNodeMeta>();
}
