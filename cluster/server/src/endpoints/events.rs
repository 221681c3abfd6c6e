//! The event stream.

use std::sync::Arc;

use drover_model::JobRecord;
use drover_model::acl::{Capability, Rights};
use drover_rpc::calls::{Event, Events, FollowEvents, Subject};
use drover_rpc::{Call, CallError, ErrorKind, Response};
use drover_state::State;
use futures_util::{TryStreamExt, stream};

use super::redaction;
use crate::events::Write;
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

/// Each allocation is sent with its job, so a reply must hold few.
const EVENTS_A_REPLY: usize = 64;

/// Nomad's. Those that no record here has are never matched.
const TOPICS: [&str; 17] = [
    "*",
    "Allocation",
    "Deployment",
    "Evaluation",
    "Job",
    "Node",
    "NodePool",
    "Service",
    "ACLAuthMethod",
    "ACLBindingRule",
    "ACLPolicy",
    "ACLRole",
    "ACLToken",
    "CSIPlugin",
    "CSIVolume",
    "HostVolume",
    "Operator",
];

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(follow);
}

async fn follow(
    core: Arc<Core>,
    call: FollowEvents,
    Asked { caller, .. }: Asked,
) -> Result<Response, CallError> {
    let history = core.events.as_ref().ok_or_else(|| {
        CallError::new(
            ErrorKind::Unsupported,
            "this server keeps no events: `enable_event_broker` is false",
        )
    })?;
    if let Some((unknown, _)) = call.topics.iter().find(|(topic, _)| !TOPICS.contains(&&**topic)) {
        return Err(CallError::invalid(format!(
            "there is no topic {unknown:?}; there are {}",
            TOPICS.join(", ")
        )));
    }
    let writes = history.follow(call.from);
    let replies = writes.and_then(move |write| {
        let state = core.store.snapshot();
        let caller = caller.again(&core, &state, &call.permission());
        std::future::ready(caller.map(|caller| {
            stream::iter(replies(&call, &write, &state, &caller.rights).into_iter().map(Ok))
        }))
    });
    Ok(Response::many(replies.try_flatten()))
}

fn replies(call: &FollowEvents, write: &Write, state: &State, rights: &Rights) -> Vec<Events> {
    // This server may lag behind the one that the reader has its index from.
    let is_due = call.from.is_none_or(|from| write.index >= from);
    let is_visible = |subject: &Subject| {
        subject
            .namespace()
            .is_none_or(|namespace| rights.in_namespace(namespace, Capability::ReadJob))
    };
    let wanted: Vec<&Event> = write
        .events
        .iter()
        .filter(|event| is_due && is_wanted(call, &event.subject) && is_visible(&event.subject))
        .collect();
    let reply = |events: &[&Event]| {
        let mut reply = Events::default();
        (reply.index, reply.events) =
            (write.index, events.iter().map(|&event| event.clone()).collect());
        for event in &mut reply.events {
            match &mut event.subject {
                Subject::Alloc(alloc) => reply
                    .node_names
                    .extend(state.node(alloc.node_id).map(|node| (node.id, node.name.clone()))),
                Subject::Job(record) => keep_only_current(Arc::make_mut(record)),
                Subject::Eval(eval) => redaction::eval(state, rights, eval),
                _ => {}
            }
        }
        reply
    };
    wanted.chunks(EVENTS_A_REPLY).map(reply).collect()
}

fn keep_only_current(record: &mut JobRecord) {
    (record.earlier, record.current.submission) = (Vec::new(), None);
}

fn is_wanted(call: &FollowEvents, subject: &Subject) -> bool {
    call.namespace.as_ref().zip(subject.namespace()).is_none_or(|(wanted, own)| wanted == own)
        && call.topics.iter().any(|(topic, key)| {
            (topic == "*" || topic == subject.topic())
                && (key == "*" || subject.keys().contains(key))
        })
}
