//! The event stream.

use std::sync::Arc;

use drover_model::JobRecord;
use drover_model::acl::{Capability, Rights};
use drover_rpc::calls::{Event, Events, FollowEvents, Subject};
use drover_rpc::{Call, CallError, ErrorKind, Response};
use drover_state::State;
use drover_state::Store;
use futures_util::{TryStreamExt, stream};

use super::redaction;
use crate::ServerConfig;
use crate::events::History;
use crate::events::{MANAGED_TOPICS, Write};
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

/// Each allocation is sent with its job, so a reply must hold few.
const EVENTS_A_REPLY: usize = 64;

/// Nomad's topics, except those of managed tables. A topic with no records here never matches.
const TOPICS: [&str; 16] = [
    "*",
    "Allocation",
    "Deployment",
    "Evaluation",
    "Job",
    "Node",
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

uses! {
    struct EventStream { config: Arc<ServerConfig>, store: Store, events: Option<Arc<History>> }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(EventStream::follow);
}

impl EventStream {
    async fn follow(
        self,
        call: FollowEvents,
        CallContext { caller, .. }: CallContext,
    ) -> Result<Response, CallError> {
        let history = self.events.as_deref().ok_or_else(|| {
            CallError::new(
                ErrorKind::Unsupported,
                "this server keeps no events: `enable_event_broker` is false",
            )
        })?;
        let topics: Vec<&str> =
            TOPICS.iter().chain(MANAGED_TOPICS.iter().flatten()).copied().collect();
        if let Some((unknown, _)) =
            call.topics.iter().find(|(topic, _)| !topics.contains(&&**topic))
        {
            return Err(CallError::invalid(format!(
                "there is no topic {unknown:?}; there are {}",
                topics.join(", ")
            )));
        }
        let writes = history.follow(call.from);
        let replies = writes.and_then(move |write| {
            let state = self.store.snapshot();
            let caller = caller.again(&self.config, &state, &call.permission());
            std::future::ready(caller.map(|caller| {
                stream::iter(replies(&call, &write, &state, &caller.rights).into_iter().map(Ok))
            }))
        });
        Ok(Response::many(replies.try_flatten()))
    }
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
        let mut reply = Events {
            index: write.index,
            events: events.iter().map(|&event| event.clone()).collect(),
            ..Events::default()
        };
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
    record.earlier = Vec::new();
    record.current.submission = None;
}

fn is_wanted(call: &FollowEvents, subject: &Subject) -> bool {
    call.namespace.as_ref().zip(subject.namespace()).is_none_or(|(wanted, own)| wanted == own)
        && call.topics.iter().any(|(topic, key)| {
            (topic == "*" || topic == subject.topic())
                && (key == "*" || subject.keys().contains(key))
        })
}
