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
use drover_state::Store;

use audit::Audited;
pub(crate) use caller::{Caller, Label, Who};
use endpoint::Pending;
pub(crate) use endpoint::{CallContext, Endpoints};
use futures_util::{FutureExt, StreamExt, stream};
pub(crate) use node_links::NodeLinks;
pub(crate) use throttle::Throttle;

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::leader::Leadership;
use crate::log::Log;
use crate::metrics::Meters;
use crate::parts::uses;
use crate::parts::{Core, Part};

/// The longest path has four servers: a client's, another region's, its leader and the node's.
const MAX_HOPS: u8 = 6;

static ENDPOINTS: LazyLock<Endpoints> = LazyLock::new(crate::endpoints::all);

uses! {
    pub(crate) struct Pipeline {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        directory: Arc<Directory>,
        node_links: Arc<NodeLinks>,
        meters: Arc<Meters>,
        throttle: Arc<Throttle>,
        leading: Leadership,
        own: OwnPeer,
    }
}

/// Makes calls to this server from within it.
#[derive(Clone)]
pub(crate) struct OwnPeer(Arc<Core>);

impl Part for OwnPeer {
    fn of(core: &Arc<Core>) -> Self {
        Self(Arc::clone(core))
    }
}

impl OwnPeer {
    pub(crate) fn peer(&self) -> Peer {
        Peer::new(SharedPipeline(Arc::new(Pipeline::of(&self.0))))
    }
}

struct SharedPipeline(Arc<Pipeline>);

#[async_trait]
impl Handler for SharedPipeline {
    async fn handle(&self, request: Request) -> Result<Response, CallError> {
        let name = &*request.name;
        let is_large = request.payload.is_large();
        let stays =
            threads::is_heartbeat(name) || threads::is_raft(name) || threads::is_fit_for_requests();
        let mut serving = Arc::clone(&self.0).serve(request).boxed();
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

impl Pipeline {
    async fn serve(
        self: Arc<Self>,
        Request { name, payload, mut context, .. }: Request,
    ) -> Result<Response, CallError> {
        let call = ENDPOINTS.decode(&name, payload)?;
        // These say that a server has counted and audited the call, which no client can say.
        if context.origin.role == Role::Client {
            context.options.hops = 0;
            context.options.direct = false;
            context.options.certified = context.origin.node;
        }
        self.check_certificate(&context.options)?;
        if context.options.hops > MAX_HOPS {
            return Err(CallError::new(
                ErrorKind::NoLeader,
                "No cluster leader: the servers do not agree on who leads",
            ));
        }
        if context.options.hops == 0 {
            self.count(call.as_ref(), &context)?;
        }
        // The way back to a node is kept only once it has proved itself, here or to the leader.
        let link = match *call.permission() {
            Permission::OwnNode(node) if context.options.hops == 0 => {
                context.origin.callback.clone().map(|peer| (node, peer))
            }
            _ => None,
        };
        if let Some((node, peer)) = link.as_ref().filter(|(node, _)| {
            authorise::is_node(&self.store.snapshot(), *node, &context.options.credential)
        }) {
            self.node_links.put(*node, peer.clone());
        }
        let response = self.dispatch(call.as_ref(), context).await?;
        if let Some((node, peer)) = link.filter(|_| call.route() == Route::Write) {
            self.node_links.put(node, peer);
        }
        Ok(response)
    }
}

fn address(context: &Context) -> Option<std::net::IpAddr> {
    context
        .options
        .via
        .as_ref()
        .and_then(|via| via.address)
        .or(context.origin.address.map(|from| from.ip()))
}

impl Pipeline {
    /// The first server's look at a call only labels it. The one that answers decides for itself.
    fn count(&self, call: &dyn Pending, context: &Context) -> Result<(), CallError> {
        if matches!(call.permission(), Permission::Server | Permission::Federated) {
            return Ok(());
        }
        let who =
            Who::of(&self.store.snapshot(), &context.options.credential).unwrap_or(Who::Anonymous);
        let label = who.label().or(address(context).map(Label::Address));
        self.meters.count(
            call.name(),
            call.is_write(),
            label.filter(|_| self.config.labels_callers),
        );
        match self.config.rate_limit.zip(label).filter(|_| !matches!(who, Who::Node(_))) {
            Some((limit, label)) => self
                .throttle
                .admit(limit, label, std::time::Instant::now())
                .inspect_err(|refusal| {
                    Audited::begin(&self.config, &self.store, call, context)
                        .into_iter()
                        .for_each(|line| line.end(Some(refusal)));
                }),
            None => Ok(()),
        }
    }

    async fn dispatch(
        &self,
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
            context.options.region.clone().filter(|region| *region != self.config.region)
        {
            return self.to_region(call, &region, context).await;
        }
        if let Some(authority) = self.config.authority().filter(|_| call.route() == Route::Global) {
            context.options.region = Some(authority.to_owned());
            return self.to_region(call, authority, context).await;
        }
        match call.route() {
            Route::AnyServer => self.answer(call, context).await,
            Route::Read if context.options.stale => self.answer(call, context).await,
            Route::Alloc(_) | Route::Node(_) if context.options.direct => {
                // The server before this one has written the audit line.
                self.check(call, &context.options.credential).await?;
                self.to_node(call, context).await
            }
            Route::Alloc(_) | Route::Node(_) => {
                self.guarded(call, context, |context, _| self.to_node(call, context).boxed()).await
            }
            Route::Read | Route::Write | Route::Global | Route::Leader => {
                self.to_leader(call, context).await
            }
        }
    }

    /// Answers a call that has reached the server that it is for.
    async fn answer(&self, call: &dyn Pending, context: Context) -> Result<Response, CallError> {
        let answer = |Context { options, origin, upload, .. }, caller| {
            let mut answering =
                call.answer(&self.own.0, CallContext { options, origin, upload, caller });
            if !costs::is_long(&self.store.snapshot(), call.as_any()) {
                return answering;
            }
            let marked = async move {
                let mut response = aside(answering.as_mut()).await?;
                response.is_long = true;
                Ok(response)
            };
            marked.boxed()
        };
        let mut response = self.guarded(call, context, answer).await?;
        let leader = self.log.leader();
        response.meta.known_leader = leader.is_some();
        if leader != Some(self.directory.id) {
            response.meta.last_contact = self.directory.since_leader();
        }
        Ok(response)
    }

    /// Authorises and audits a call around its `answer`. A stream ends when its reader's rights do.
    async fn guarded<'a>(
        &self,
        call: &dyn Pending,
        context: Context,
        answer: impl FnOnce(
            Context,
            Caller,
        ) -> futures_util::future::BoxFuture<'a, Result<Response, CallError>>,
    ) -> Result<Response, CallError> {
        let line = Audited::begin(&self.config, &self.store, call, &context);
        let checked = match self.check_acl_is_on(call.permission(), &context.options) {
            Ok(()) => self.check(call, &context.options.credential).await,
            Err(refusal) => Err(refusal),
        };
        let answered = match checked {
            Ok(caller) => answer(context, caller.clone()).await.map(|response| (response, caller)),
            Err(refusal) => Err(refusal),
        };
        line.into_iter().for_each(|line| line.end(answered.as_ref().err()));
        let (mut response, caller) = answered?;
        response.body = match response.body {
            Body::Many(replies) if self.config.acl.is_some() => {
                let revoked = caller
                    .until_revoked(
                        Arc::clone(&self.config),
                        self.store.clone(),
                        call.permission().clone(),
                    )
                    .boxed();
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
}
