//! Evaluations.

use std::sync::Arc;

use drover_model::Evaluation;
use drover_rpc::Answer;
use drover_rpc::calls::{EvalAllocs, GetEval, ListEvals};
use serde_json::json;

use super::allocs;
use crate::http::paging::{NextToken, Paging};
use crate::http::reply::{Refusal, Reply};
use crate::http::request::{Api, Verb::Get};
use crate::http::router::Router;
use crate::http::view::{eval, with, with_meta};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/evaluations", |api| async move {
        page(&api).await.map(|(answer, next)| next.on(list(answer)))
    });
    router.on(Get, "/v1/evaluations/count", |api| async move {
        page(&api).await.map(|(answer, _)| {
            let count = json!({ "Count": answer.reply.len() });
            Reply::json(&with_meta(count, answer.meta)).meta(answer.meta)
        })
    });
    router.on(Get, "/v1/evaluation/:eval", |api| async move {
        let call = GetEval { eval: api.id("eval")?, related: api.flag("related")? };
        let Answer { reply, meta, .. } = api.ask(call).await?;
        let related: Vec<_> = reply.iter().skip(1).map(|found| eval::related(found)).collect();
        let first = reply.first().map(|first| eval::full(first));
        Ok(Reply::found("eval", first.map(|first| with(first, json!({ "RelatedEvals": related }))))
            .meta(meta))
    });
    router.on(Get, "/v1/evaluation/:eval/allocations", |api| async move {
        allocs::stubs(&api, api.ask(EvalAllocs::new(api.id("eval")?)).await?)
    });
}

async fn page(api: &Api) -> Result<(Answer<Vec<Arc<Evaluation>>>, NextToken), Refusal> {
    let paging = Paging::of(api)?;
    let status = serde_json::from_value(json!(api.text("status")))
        .map_err(|error| Refusal::invalid(format!("`status` is wrong: {error}")))?;
    let call = |listing| ListEvals { listing, job: api.text("job").map(str::to_owned), status };
    paging.fetch(call, |all| all, |found, _| eval::with_nulls(found)).await
}

pub(super) fn list(answer: Answer<Vec<Arc<Evaluation>>>) -> Reply {
    Reply::list(answer.reply, |found, out| serde_json::to_writer(out, &eval::full(found)))
        .meta(answer.meta)
}
