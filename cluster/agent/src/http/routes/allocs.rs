//! Allocations, as the servers know them.

use std::sync::LazyLock;

use drover_model::Allocation;
use drover_rpc::Answer;
use drover_rpc::calls::{Allocs, GetAlloc, ListAllocs, StopAlloc};
use serde_json::{Value, json};

use super::written;
use crate::http::paging::Paging;
use crate::http::reply::{Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Get, Put},
};
use crate::http::router::Router;
use crate::http::view::task_state::States;
use crate::http::view::{alloc, to_value, without_nulls};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/allocations", |api| async move {
        let paging = Paging::of(&api)?;
        // The whole of an allocation, with its job, takes many times as long to make as its stub.
        static STUB: LazyLock<Value> = LazyLock::new(|| {
            let any =
                Allocation::new(Default::default(), Default::default(), 0, 0, Default::default());
            to_value(alloc::stub(&any, &Default::default()))
        });
        let reads_more = paging.reads(|field| STUB.get(field).is_none());
        let reads_job = paging.reads(|field| field == "Job");
        let view = |found: &Allocation, reply: &Allocs| match reads_more {
            true if reads_job => alloc::full(found, reply),
            true => alloc::without_job(found, &reply.node_names, None),
            false => to_value(alloc::stub(found, &reply.node_names)),
        };
        let (answer, next) = paging.fetch(ListAllocs::new, |all| &mut all.set.0, view).await?;
        Ok(next.on(stubs(&api, answer)?))
    });
    router.on(Get, "/v1/allocation/:alloc", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetAlloc::new(api.id("alloc")?)).await?;
        Ok(Reply::found(
            "alloc",
            reply.set.0.first().map(|found| without_nulls(alloc::full(found, &reply))),
        )
        .meta(meta))
    });
    router.on(Put, "/v1/allocation/:alloc/stop", |api| async move {
        let call = StopAlloc {
            alloc: api.id("alloc")?,
            skip_shutdown_delay: api.flag("no_shutdown_delay")?,
        };
        Ok(written(&api.call(call).await?, json!({})))
    });
}

pub(super) fn stubs(
    api: &Api,
    Answer { reply: Allocs { set, node_names, .. }, meta, .. }: Answer<Allocs>,
) -> Result<Reply, Refusal> {
    let with_resources = api.flag("resources")?;
    let with_tasks = api.text("task_states").is_none() || api.flag("task_states")?;
    let reply = Reply::list(set.0, move |found, out| {
        let mut stub = alloc::stub(found, &node_names);
        stub.allocated_resources = with_resources.then(|| alloc::resources(found));
        if !with_tasks {
            stub.task_states = States(&[]);
        }
        serde_json::to_writer(out, &stub)
    });
    Ok(reply.meta(meta))
}
