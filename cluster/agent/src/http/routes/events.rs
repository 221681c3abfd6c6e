//! The event stream: a line of JSON for each write, and `{}` while there is none.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use drover_model::Index;
use drover_rpc::calls::{Event, Events, FollowEvents, Subject};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::services;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb::Get};
use crate::http::router::Router;
use crate::http::view;

/// Keeps proxies from closing a quiet stream, and shows when its reader has gone.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/event/stream", follow);
}

async fn follow(api: Arc<Api>) -> Answered {
    let topics = api.all("topic").chain(api.all("topic").next().is_none().then_some("*"));
    let call = FollowEvents {
        topics: topics.map(topic).collect::<Result<_, _>>()?,
        namespace: api.namespaces(),
        from: Some(api.options.after).filter(|index| *index > Index(0)),
    };
    let replies = api.stream(call).await?;
    let has_tls = api.parts.config.https;
    let lines = stream::unfold(Some(replies), move |replies| async move {
        let mut replies = replies?;
        Some(match tokio::time::timeout(HEARTBEAT, replies.next()).await {
            Err(_) => (json!({}), Some(replies)),
            Ok(Some(Ok(reply))) => (line(&reply, has_tls), Some(replies)),
            Ok(Some(Err(error))) => (json!({ "Error": error.to_string() }), None),
            Ok(None) => return None,
        })
    });
    Ok(Reply::stream(
        "application/x-ndjson",
        lines.map(|line| Ok(Bytes::from(format!("{line}\n")))),
    ))
}

fn topic(text: &str) -> Result<(String, String), Refusal> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [topic] | [topic, ""] => Ok((topic.to_owned(), "*".to_owned())),
        [topic, key] => Ok((topic.to_owned(), key.to_owned())),
        _ => Err(Refusal::invalid(format!("`topic` cannot be {text:?}: write TOPIC or TOPIC:KEY"))),
    }
}

fn line(reply: &Events, has_tls: bool) -> Value {
    let event = |Event { kind, subject, is_purge, .. }: &Event| {
        let record = match subject {
            Subject::Job(record) => view::job::full(record),
            Subject::Alloc(alloc) => {
                view::without_nulls(view::alloc::without_job(alloc, &reply.node_names, None))
            }
            Subject::Eval(eval) => view::eval::full(eval),
            Subject::Deployment(deployment) => view::deployment::full(deployment),
            Subject::Service(instance) => services::view(instance),
            Subject::Node(node) => view::node::full(node, has_tls),
            Subject::Policy(policy) => view::acl::policy(policy),
            Subject::Role(role) => view::acl::role(role),
            Subject::Token(token) => view::acl::token_in_event(token),
            managed => super::managed::view(managed).unwrap_or_default(),
        };
        let keys = subject.keys();
        let mut payload = json!({ subject.topic(): record });
        if *is_purge {
            payload["Deleted"] = true.into();
        }
        json!({
            "Topic": subject.topic(), "Type": kind, "Key": keys.first(),
            "FilterKeys": keys.get(1..).filter(|keys| !keys.is_empty()),
            "Namespace": view::OrEmpty(subject.namespace()), "Index": reply.index,
            "Payload": payload,
        })
    };
    json!({ "Index": reply.index, "Events": reply.events.iter().map(event).collect::<Value>() })
}
