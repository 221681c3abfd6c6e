//! Passing a call on: to another region, to the leader, or to a node.

use futures_util::stream::{self, StreamExt};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drover_rpc::{CallError, Context, ErrorKind, Peer, Response, Route};
use rand::seq::SliceRandom;
use tokio::time::{Instant, timeout_at};

use super::{Pending, answer};
use crate::log::no_leader;
use crate::server::{Core, lock};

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
    (options.hops, options.direct) = (options.hops.saturating_add(1), direct);
    peer.send(call.request(options).with_upload(context.upload.take())).await
}

pub(super) async fn to_region(
    core: &Core,
    call: &dyn Pending,
    region: &str,
    mut context: Context,
) -> Result<Response, CallError> {
    let mut servers = core.directory.others_in(region);
    servers.shuffle(&mut rand::rng());
    let (mut cause, is_repeatable) =
        ("none of its servers is known to be alive".to_owned(), context.upload.is_none());
    for server in servers {
        match core.directory.connect(&server.rpc_address, region).await {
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
    core: &Arc<Core>,
    call: &dyn Pending,
    mut context: Context,
) -> Result<Response, CallError> {
    let unformed =
        |_| no_leader("this server is not yet part of a cluster; its log says what it waits for");
    let mut status =
        timeout_at(Instant::now() + HOLD, core.log.status()).await.map_err(unformed)?;
    let (mut leading, mut deadline, had_upload) =
        (core.leading.subscribe(), None, context.upload.is_some());
    loop {
        let (leader, is_leading) =
            (status.borrow_and_update().leader, leading.borrow_and_update().is_some());
        let tried = match leader {
            Some(leader) if leader == core.directory.id && is_leading => {
                here(core, call, &mut context).await
            }
            Some(leader) if leader != core.directory.id => {
                let mut status = status.clone();
                let is_replaced = async {
                    status
                        .wait_for(|status| status.leader.is_some_and(|new| new != leader))
                        .await
                        .is_ok()
                };
                tokio::select! {
                    biased;
                    answered = async { pass(&core.directory.connect_for(call.name(), leader).await?, call, &mut context, false).await } => answered,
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

async fn here(
    core: &Arc<Core>,
    call: &dyn Pending,
    context: &mut Context,
) -> Result<Response, CallError> {
    if call.route() == Route::Read {
        core.log.read_barrier().await?;
    }
    let mut copy = Context::default();
    (copy.options, copy.origin, copy.upload) =
        (context.options.clone(), context.origin.clone(), context.upload.take());
    answer(core, call, copy).await
}

pub(super) async fn to_node(
    core: &Arc<Core>,
    call: &dyn Pending,
    mut context: Context,
) -> Result<Response, CallError> {
    let node = match call.route() {
        Route::Node(node) => node,
        Route::Alloc(id) => {
            core.store
                .snapshot()
                .alloc(id)
                .ok_or_else(|| CallError::not_found(format!("allocation {id} not found")))?
                .node_id
        }
        _ => return Err(CallError::internal("the call is for no node")),
    };
    if let Some(link) = core.node_links.get(node) {
        return pass(&link, call, &mut context, false).await;
    }
    let others = if context.options.direct {
        Vec::new()
    } else {
        core.directory.others_in(&core.config.region)
    };
    // Each server that is tried gets the same upload, whose sender waits for the answer's start.
    let upload = context.upload.take().map(|upload| Arc::new(Mutex::new(upload)));
    for server in others {
        context.upload = upload.clone().map(|upload| {
            stream::poll_fn(move |waker| lock(&upload).poll_next_unpin(waker)).boxed()
        });
        let Ok(peer) = core.directory.connect(&server.rpc_address, &server.region).await else {
            continue;
        };
        match pass(&peer, call, &mut context, true).await {
            Err(error) if error.kind() == ErrorKind::Unreachable => {}
            answered => return answered,
        }
    }
    Err(match core.store.snapshot().node(node) {
        None if !context.options.direct => CallError::not_found(format!("node {node} not found")),
        known => CallError::unreachable(format!(
            "No path to node {}: it is connected to no server",
            known.map_or("", |node| &node.name)
        )),
    })
}
