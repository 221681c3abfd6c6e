//! An agent's log, as it is written.

use drover_rpc::calls::{Chunk, FollowLog, LogLine};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use super::files::{framed, plain};
use crate::http::reply::Refusal;
use crate::http::request::Verb::Get;
use crate::http::router::Router;
use crate::http::view::Date;

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/agent/monitor", |api| async move {
        let mut call = FollowLog {
            level: api.text("log_level").unwrap_or("info").to_owned(),
            node: api.parse("node_id")?,
            server: api.text("server_id").map(str::to_owned),
        };
        match (call.node, &call.server, &api.parts.server) {
            (Some(_), Some(_), _) => {
                return Err(Refusal::invalid("give `node_id` or `server_id`, not both"));
            }
            (None, None, None) => {
                call.node = api.parts.client.as_ref().map(drover_client::Client::id)
            }
            _ => {}
        }
        if api.flag("log_include_location")? {
            return Err(Refusal::unsupported("`log_include_location`"));
        }
        let is_json = api.flag("log_json")?;
        let chunks = api.stream(call).await?.map_ok(move |line| chunk(&line, is_json)).boxed();
        Ok(if api.flag("plain")? { plain(chunks) } else { framed(chunks) })
    });
}

fn chunk(LogLine { time, level, message, .. }: &LogLine, is_json: bool) -> Chunk {
    let time = Date(*time);
    let text = match is_json {
        true => format!(
            "{}\n",
            json!({ "@timestamp": time, "@level": level.to_lowercase(), "@message": message })
        ),
        false => format!("{time:.3} [{level}] {message}\n"),
    };
    Chunk { data: text.into(), ..Chunk::default() }
}
