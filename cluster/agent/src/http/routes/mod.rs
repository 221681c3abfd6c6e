//! From a path to the family of routes that answers it.

mod agent;
mod allocs;
mod deployments;
mod evals;
mod events;
mod files;
mod job_reads;
mod job_submission;
mod job_writes;
mod nodes;
mod on_node;
mod operator;
mod scopes;
mod search;
mod services;

use std::sync::Arc;

use bytes::Bytes;
use drover_rpc::CallError;
use drover_rpc::calls::Written;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::reply::{Answered, Refusal, Reply};
use super::request::{Api, Verb};
use super::view::{self, OrEmpty};
use crate::agent::Parts;

pub(super) async fn answer(
    parts: Arc<Parts>,
    request: Request<Incoming>,
) -> Response<UnsyncBoxBody<Bytes, CallError>> {
    let (head, body) = request.into_parts();
    let answered = async {
        let api = Api::new(Arc::clone(&parts), &head, body)?;
        super::browsers::admit(&api, &head)?;
        let reply = route(&api).await?;
        if api.flag("pretty")? && !api.flag("follow")? { reply.pretty().await } else { Ok(reply) }
    };
    let reply = answered.await.unwrap_or_else(|refusal| {
        match refusal.0.is_server_error() {
            true => tracing::warn!("{} {}: {}", head.method, head.uri.path(), refusal.1),
            false => tracing::debug!("{} {}: {}", head.method, head.uri.path(), refusal.1),
        }
        refusal.into()
    });
    parts
        .config
        .response_headers
        .iter()
        .fold(reply, |reply, (name, value)| reply.header(name, value))
        .0
}

async fn route(api: &Api) -> Answered {
    let path: Vec<&str> =
        api.path.strip_prefix("/v1/").ok_or_else(|| api.no_route())?.split('/').collect();
    let path = path.as_slice();
    // Boxed, so that a request takes only its own family's room.
    let answering = match path {
        ["jobs" | "job" | "validate", ..] if api.verb == Verb::Get => {
            job_reads::route(api, path).boxed()
        }
        ["jobs" | "job" | "validate", ..] => job_writes::route(api, path).boxed(),
        ["allocation", _, "services"] | ["services" | "service", ..] => {
            services::route(api, path).boxed()
        }
        ["client", "fs", rest @ ..] => files::route(api, rest).boxed(),
        ["allocation", _, "checks"] => on_node::route(api, path).boxed(),
        ["client", rest @ ..] => on_node::route(api, rest).boxed(),
        ["allocations" | "allocation", ..] => allocs::route(api, path).boxed(),
        ["evaluations" | "evaluation", ..] => evals::route(api, path).boxed(),
        ["deployments" | "deployment", ..] => deployments::route(api, path).boxed(),
        ["namespaces" | "namespace", ..] | ["node", "pools" | "pool", ..] => {
            scopes::route(api, path).boxed()
        }
        ["nodes" | "node", ..] => nodes::route(api, path).boxed(),
        ["event", "stream"] if api.verb == Verb::Get => events::follow(api).boxed(),
        ["search", rest @ ..] => search::route(api, rest).boxed(),
        ["agent" | "status" | "regions", ..] => agent::route(api, path).boxed(),
        ["operator" | "system", ..] => operator::route(api, path).boxed(),
        ["acl", ..] => return Err(Refusal::invalid("ACL support disabled")),
        [
            family @ ("metrics" | "plugin" | "plugins" | "quota" | "quotas" | "recommendation"
            | "recommendations" | "scaling" | "sentinel" | "var" | "vars" | "volume"
            | "volumes"),
            ..,
        ] => {
            return Err(Refusal::unsupported(&format!("/v1/{family}")));
        }
        _ => return Err(api.no_route()),
    };
    answering.await
}

/// What most writes answer, with the fields of `more`.
fn written(written: &Written, more: Value) -> Reply {
    let eval = written.evals.first();
    let common = json!({
        "EvalID": OrEmpty(eval), "EvalCreateIndex": eval.map_or(0, |_| written.index.0), "JobModifyIndex": written.job_index, "Index": written.index,
        "Warnings": view::job::problems("warning", &written.warnings),
    });
    Reply::json(&view::with(common, more)).index(written.index)
}

/// Splits `ID/ACTION`, where the id may hold slashes itself.
fn job_and_action<'a>(path: &[&'a str], actions: &[&str]) -> (String, &'a str) {
    match path {
        [id @ .., action] if !id.is_empty() && actions.contains(action) => (id.join("/"), action),
        id => (id.join("/"), ""),
    }
}
