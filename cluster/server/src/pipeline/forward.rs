//! Passing a call on: to another region, to the leader, or to a node.

use futures_util::stream::{self, StreamExt};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drover_rpc::{CallError, Context, ErrorKind, Peer, Response, Route};
use rand::seq::SliceRandom;
use tokio::time::{Instant, timeout_at};

use super::Pending;
use crate::log::no_leader;
use crate::pipeline::Pipeline;
use crate::server::lock;

/// How long a call waits for an election.
const HOLD: Duration = Duration::from_secs(5);
/// How soon a leader that did not answer is tried again, unless another is elected first.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

async fn pass(
    peer: &Peer,
    call: &dyn Pending,
    context: &mut Context,
    direct: bool,
) -> Result<Response, CallError> {
    let mut options = context.options.clone();
    options.hops = options.hops.saturating_add(1);
    options.direct = direct;
    peer.send(call.request(options).with_upload(context.upload.take())).await
}

impl Pipeline {
    pub(super) async fn to_region(
        &self,
        call: &dyn Pending,
        region: &str,
        mut context: Context,
    ) -> Result<Response, CallError> {
        let mut servers = self.directory.others_in(region);
        servers.shuffle(&mut rand::rng());
        let mut cause = "none of its servers is known to be alive".to_owned();
        let is_repeatable = context.upload.is_none();
        for server in servers {
            match self.directory.connect(&server.rpc_address, region).await {
                Ok(peer) => match pass(&peer, call, &mut context, false).await {
                    Err(error)
                        if error.kind() == ErrorKind::Unreachable
                            && is_repeatable
                            && peer.is_closed() =>
                    {
                        cause = error.to_string()
                    }
                    answered => return answered,
                },
                Err(error) => cause = error.to_string(),
            }
        }
        Err(CallError::unreachable(format!("No path to region {region:?}: {cause}")))
    }

    /// Tries again across an election. A write keeps its request id, so it is applied once.
    pub(super) async fn to_leader(
        &self,
        call: &dyn Pending,
        mut context: Context,
    ) -> Result<Response, CallError> {
        let unformed = |_| {
            no_leader("this server is not yet part of a cluster; its log says what it waits for")
        };
        let mut status =
            timeout_at(Instant::now() + HOLD, self.log.status()).await.map_err(unformed)?;
        let mut leading = self.leading.subscribe();
        let mut deadline = None;
        let had_upload = context.upload.is_some();
        loop {
            let leader = status.borrow_and_update().leader;
            let is_leading = leading.borrow_and_update().is_some();
            let tried = match leader {
                Some(leader) if leader == self.directory.id && is_leading => {
                    self.here(call, &mut context).await
                }
                Some(leader) if leader != self.directory.id => {
                    let mut status = status.clone();
                    let is_replaced = async {
                        status
                            .wait_for(|status| status.leader.is_some_and(|new| new != leader))
                            .await
                            .is_ok()
                    };
                    tokio::select! {
                        biased;
                        answered = async { pass(&self.directory.connect_for(call.name(), leader).await?, call, &mut context, false).await } => answered,
                        true = is_replaced => Err(no_leader("another server has been elected meanwhile")),
                    }
                }
                _ => Err(match status.borrow().failure.clone() {
                    Some(failure) => no_leader(format!("this server's log has stopped: {failure}")),
                    None => no_leader("none has been elected; a quorum of the servers must be up"),
                }),
            };
            let is_repeatable = had_upload == context.upload.is_some();
            let error = match tried {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NoLeader | ErrorKind::Unreachable)
                        && is_repeatable =>
                {
                    error
                }
                answered => return answered,
            };
            if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + HOLD) {
                return Err(error);
            }
            tokio::select! {
                Ok(()) = status.changed() => {}
                Ok(()) = leading.changed() => {}
                () = tokio::time::sleep(RETRY_PAUSE) => {}
            }
        }
    }

    async fn here(&self, call: &dyn Pending, context: &mut Context) -> Result<Response, CallError> {
        if call.route() == Route::Read {
            self.log.read_barrier().await?;
        }
        let copy = Context {
            options: context.options.clone(),
            origin: context.origin.clone(),
            upload: context.upload.take(),
        };
        self.answer(call, copy).await
    }

    pub(super) async fn to_node(
        &self,
        call: &dyn Pending,
        mut context: Context,
    ) -> Result<Response, CallError> {
        let node = match call.route() {
            Route::Node(node) => node,
            Route::Alloc(id) => {
                self.store
                    .snapshot()
                    .alloc(id)
                    .ok_or_else(|| CallError::not_found(format!("allocation {id} not found")))?
                    .node_id
            }
            _ => return Err(CallError::internal("the call is for no node")),
        };
        if let Some(link) = self.node_links.get(node) {
            return pass(&link, call, &mut context, false).await;
        }
        let others = if context.options.direct {
            Vec::new()
        } else {
            self.directory.others_in(&self.config.region)
        };
        // Each server that is tried gets the same upload, whose sender waits for the answer's start.
        let upload = context.upload.take().map(|upload| Arc::new(Mutex::new(upload)));
        for server in others {
            context.upload = upload.clone().map(|upload| {
                stream::poll_fn(move |waker| lock(&upload).poll_next_unpin(waker)).boxed()
            });
            let Ok(peer) = self.directory.connect(&server.rpc_address, &server.region).await else {
                continue;
            };
            match pass(&peer, call, &mut context, true).await {
                Err(error) if error.kind() == ErrorKind::Unreachable => {}
                answered => return answered,
            }
        }
        Err(match self.store.snapshot().node(node) {
            None if !context.options.direct => {
                CallError::not_found(format!("node {node} not found"))
            }
            known => CallError::unreachable(format!(
                "No path to node {}: it is connected to no server",
                known.map_or("", |node| &node.name)
            )),
        })
    }
}
