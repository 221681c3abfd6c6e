//! What every call goes through: counting, forwarding, authorising, auditing and blocking.

pub(crate) mod audit;
mod authorise;
mod caller;
mod costs;
mod endpoint;
mod forward;
mod node_links;
mod throttle;

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use drover_rpc::tasks::Owned;
use drover_rpc::threads::{self, aside};
use drover_rpc::{
    Body, CallError, Context, ErrorKind, Handler, Peer, Permission, Request, Response, Role, Route,
};

use audit::Audited;
pub(crate) use caller::{Caller, Label, Who};
use endpoint::Pending;
pub(crate) use endpoint::{Asked, Endpoints};
use futures_util::{FutureExt, StreamExt, stream};
pub(crate) use node_links::NodeLinks;
pub(crate) use throttle::Throttle;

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
    async fn handle(&self, request: Request) -> Result<Response, CallError> {
        let (name, is_large) = (&*request.name, request.payload.is_large());
        let stays =
            threads::is_heartbeat(name) || threads::is_raft(name) || threads::is_fit_for_requests();
        let mut serving = serve(Arc::clone(&self.0), request).boxed();
        if is_large {
            aside(serving.as_mut()).await
        } else if stays {
            serving.await
        } else {
            // A caller in this process would otherwise use the threads that answer heartbeats.
            let serving = self.0.directory.tasks().catch("a call", serving);
            let served = Owned::spawn(&threads::requests(), serving).await.flatten();
            served.unwrap_or_else(|| Err(CallError::unreachable("the server has stopped")))
        }
    }
}

async fn serve(
    core: Arc<Core>,
    Request { name, payload, mut context, .. }: Request,
) -> Result<Response, CallError> {
    let (core, call) = (&core, ENDPOINTS.decode(&name, payload)?);
    // These say that a server has counted and audited the call, which no client can say.
    if context.origin.role == Role::Client {
        (context.options.hops, context.options.direct) = (0, false);
        context.options.certified = context.origin.node;
    }
    authorise::check_certificate(core, &context.options)?;
    if context.options.hops > MAX_HOPS {
        return Err(CallError::new(
            ErrorKind::NoLeader,
            "No cluster leader: the servers do not agree on who leads",
        ));
    }
    if context.options.hops == 0 {
        count(core, call.as_ref(), &context)?;
    }
    // The way back to a node is kept only once it has proved itself, here or to the leader.
    let link = match *call.permission() {
        Permission::OwnNode(node) if context.options.hops == 0 => {
            context.origin.callback.clone().map(|peer| (node, peer))
        }
        _ => None,
    };
    if let Some((node, peer)) = link.as_ref().filter(|(node, _)| {
        authorise::is_node(&core.store.snapshot(), *node, &context.options.credential)
    }) {
        core.node_links.put(*node, peer.clone());
    }
    let response = dispatch(core, call.as_ref(), context).await?;
    if let Some((node, peer)) = link.filter(|_| call.route() == Route::Write) {
        core.node_links.put(node, peer);
    }
    Ok(response)
}

fn address(context: &Context) -> Option<std::net::IpAddr> {
    context
        .options
        .via
        .as_ref()
        .and_then(|via| via.address)
        .or(context.origin.address.map(|from| from.ip()))
}

/// The first server's look at a call only labels it. The one that answers decides for itself.
fn count(core: &Core, call: &dyn Pending, context: &Context) -> Result<(), CallError> {
    if matches!(call.permission(), Permission::Server | Permission::Federated) {
        return Ok(());
    }
    let who =
        Who::of(&core.store.snapshot(), &context.options.credential).unwrap_or(Who::Anonymous);
    let label = who.label().or(address(context).map(Label::Address));
    core.meters.count(call.name(), call.is_write(), label.filter(|_| core.config.labels_callers));
    match core.config.rate_limit.zip(label).filter(|_| !matches!(who, Who::Node(_))) {
        Some((limit, label)) => {
            core.throttle.admit(limit, label, std::time::Instant::now()).inspect_err(|refusal| {
                Audited::begin(core, call, context)
                    .into_iter()
                    .for_each(|line| line.end(Some(refusal)));
            })
        }
        None => Ok(()),
    }
}

async fn dispatch(
    core: &Arc<Core>,
    call: &dyn Pending,
    mut context: Context,
) -> Result<Response, CallError> {
    authorise::check_origin(call.permission(), &context)?;
    if matches!(call.route(), Route::Write | Route::Global) {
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
    if let Some(authority) = core.config.authority().filter(|_| call.route() == Route::Global) {
        context.options.region = Some(authority.to_owned());
        return forward::to_region(core, call, authority, context).await;
    }
    match call.route() {
        Route::AnyServer => answer(core, call, context).await,
        Route::Read if context.options.stale => answer(core, call, context).await,
        Route::Alloc(_) | Route::Node(_) if context.options.direct => {
            // The server before this one has written the audit line.
            authorise::check(core, call, &context.options.credential).await?;
            forward::to_node(core, call, context).await
        }
        Route::Alloc(_) | Route::Node(_) => {
            guarded(core, call, context, |context, _| forward::to_node(core, call, context).boxed())
                .await
        }
        _ => forward::to_leader(core, call, context).await,
    }
}

/// Answers a call that has reached the server that it is for.
async fn answer(
    core: &Arc<Core>,
    call: &dyn Pending,
    context: Context,
) -> Result<Response, CallError> {
    let answer = |Context { options, origin, upload, .. }, caller| {
        let mut answering =
            call.answer(Arc::clone(core), Asked { options, origin, upload, caller });
        if !costs::is_long(&core.store.snapshot(), call.as_any()) {
            return answering;
        }
        let marked = async move {
            let mut response = aside(answering.as_mut()).await?;
            response.is_long = true;
            Ok(response)
        };
        marked.boxed()
    };
    let mut response = guarded(core, call, context, answer).await?;
    let leader = core.log.leader();
    response.meta.known_leader = leader.is_some();
    if leader != Some(core.directory.id) {
        response.meta.last_contact = core.directory.since_leader();
    }
    Ok(response)
}

/// Authorises and audits a call around its `answer`. A stream ends when its reader's rights do.
async fn guarded<'a>(
    core: &Arc<Core>,
    call: &dyn Pending,
    context: Context,
    answer: impl FnOnce(
        Context,
        Caller,
    ) -> futures_util::future::BoxFuture<'a, Result<Response, CallError>>,
) -> Result<Response, CallError> {
    let line = Audited::begin(core, call, &context);
    let checked = match authorise::check_acl_is_on(core, call.permission(), &context.options) {
        Ok(()) => authorise::check(core, call, &context.options.credential).await,
        Err(refusal) => Err(refusal),
    };
    let answered = match checked {
        Ok(caller) => answer(context, caller.clone()).await.map(|response| (response, caller)),
        Err(refusal) => Err(refusal),
    };
    line.into_iter().for_each(|line| line.end(answered.as_ref().err()));
    let (mut response, caller) = answered?;
    response.body = match response.body {
        Body::Many(replies) if core.config.acl.is_some() => {
            let revoked = caller.until_revoked(Arc::clone(core), call.permission().clone()).boxed();
            let rest = stream::unfold(Some((replies, revoked)), |open| async {
                let (mut replies, mut revoked) = open?;
                tokio::select! {
                    biased;
                    refusal = &mut revoked => Some((Err(refusal), None)),
                    reply = replies.next() => Some((reply?, Some((replies, revoked)))),
                }
            });
            Body::Many(rest.boxed())
        }
        body => body,
    };
    Ok(response)
}
