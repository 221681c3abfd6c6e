//! Evaluations.

use std::sync::Arc;

use drover_model::Evaluation;
use drover_rpc::Answer;
use drover_rpc::calls::{EvalAllocs, GetEval, ListEvals};
use serde_json::json;

use super::allocs;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb, id};
use crate::http::view::{eval, with};

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    match (api.verb, path) {
        (Verb::Get, ["evaluations"] | ["evaluations", "count"]) => {
            let paging = Paging::of(api)?;
            let mut call = ListEvals::new(paging.listing.clone());
            call.job = api.text("job").map(str::to_owned);
            call.status = serde_json::from_value(json!(api.text("status")))
                .map_err(|error| Refusal::invalid(format!("`status` is wrong: {error}")))?;
            let mut answer = api.ask(call).await?;
            let next = paging.cut(&mut answer.reply, eval::full)?;
            Ok(if path.len() == 1 {
                next.on(list(answer))
            } else {
                Reply::json(&json!({ "Count": answer.reply.len() })).meta(answer.meta)
            })
        }
        (Verb::Get, ["evaluation", eval]) => {
            let mut call = GetEval::new(id("eval", eval)?);
            call.related = api.flag("related")?;
            let Answer { reply, meta, .. } = api.ask(call).await?;
            let mut views = reply.iter().map(|found| eval::full(found));
            Ok(Reply::found(
                "eval",
                views
                    .next()
                    .map(|first| with(first, json!({ "RelatedEvals": views.collect::<Vec<_>>() }))),
            )
            .meta(meta))
        }
        (Verb::Get, ["evaluation", eval, "allocations"]) => {
            allocs::stubs(api, api.ask(EvalAllocs::new(id("eval", eval)?)).await?)
        }
        (Verb::Delete, ["evaluations"]) => Err(Refusal::unsupported("deleting evaluations")),
        _ => Err(api.no_route()),
    }
}

pub(super) fn list(answer: Answer<Vec<Arc<Evaluation>>>) -> Reply {
    Reply::list(answer.reply, |found, out| serde_json::to_writer(out, &eval::full(found)))
        .meta(answer.meta)
}
