//! What every call goes through: forwarding, authorising and blocking.

mod authorise;
mod endpoint;
mod forward;
mod node_links;

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use drover_rpc::{
    CallError, Context, ErrorKind, Handler, Peer, Permission, Request, Response, Route,
};

pub(crate) use endpoint::Endpoints;
use endpoint::Pending;
pub(crate) use node_links::NodeLinks;

use crate::server::Core;

/// A client's server, another region's, its leader and the node's server make four.
const MAX_HOPS: u8 = 6;

static ENDPOINTS: LazyLock<Endpoints> = LazyLock::new(crate::endpoints::all);

pub(crate) struct Pipeline(Arc<Core>);

impl Pipeline {
    pub(crate) fn peer(core: &Arc<Core>) -> Peer {
        Peer::new(Self(Arc::clone(core)))
    }
}

#[async_trait]
impl Handler for Pipeline {
    async fn handle(
        &self,
        Request { name, payload, context, .. }: Request,
    ) -> Result<Response, CallError> {
        let (core, call) = (&self.0, ENDPOINTS.decode(&name, payload)?);
        if context.options.hops > MAX_HOPS {
            return Err(CallError::new(
                ErrorKind::NoLeader,
                "No cluster leader: the servers do not agree on who leads",
            ));
        }
        // The way back to a node is kept only once it has proved itself, here or to the leader.
        let link = match call.permission() {
            Permission::OwnNode(node) if context.options.hops == 0 => {
                context.origin.callback.clone().map(|peer| (node, peer))
            }
            _ => None,
        };
        if let Some((node, peer)) = link
            .as_ref()
            .filter(|(node, _)| authorise::is_node(core, *node, &context.options.credential))
        {
            core.node_links.put(*node, peer.clone());
        }
        let response = dispatch(core, call.as_ref(), context).await?;
        if let Some((node, peer)) = link.filter(|_| call.route() == Route::Write) {
            core.node_links.put(node, peer);
        }
        Ok(response)
    }
}

async fn dispatch(
    core: &Arc<Core>,
    call: &dyn Pending,
    mut context: Context,
) -> Result<Response, CallError> {
    authorise::check_origin(&call.permission(), &context)?;
    if call.route() == Route::Write {
        context
            .options
            .request
            .get_or_insert_with(|| drover_model::RequestId::random(&mut rand::rng()));
    }
    if let Some(region) =
        context.options.region.clone().filter(|region| *region != core.config.region)
    {
        return forward::to_region(core, call, &region, context).await;
    }
    match call.route() {
        Route::AnyServer => answer(core, call, context).await,
        Route::Read if context.options.stale => answer(core, call, context).await,
        Route::Alloc(_) | Route::Node(_) => forward::to_node(core, call, context).await,
        _ => forward::to_leader(core, call, context).await,
    }
}

/// Answers a call that has reached the server that it is for.
async fn answer(
    core: &Arc<Core>,
    call: &dyn Pending,
    context: Context,
) -> Result<Response, CallError> {
    authorise::check(core, call, &context)?;
    let mut response = call.answer(Arc::clone(core), context).await?;
    let leader = core.log.leader();
    response.meta.known_leader = leader.is_some();
    if leader != Some(core.directory.id) {
        response.meta.last_contact = core.directory.since_leader();
    }
    Ok(response)
}
