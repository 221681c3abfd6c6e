//! Allocations, as the servers know them.

use drover_rpc::Answer;
use drover_rpc::calls::{Allocs, GetAlloc, ListAllocs, StopAlloc};
use serde_json::json;

use super::written;
use crate::http::paging::Paging;
use crate::http::reply::{Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Get, Put},
};
use crate::http::router::Router;
use crate::http::view::alloc;
use crate::http::view::task_state::States;

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/allocations", |api| async move {
        let paging = Paging::of(&api)?;
        let mut answer = api.ask(ListAllocs::new(paging.listing.clone())).await?;
        let Allocs { set, node_names, .. } = &mut answer.reply;
        let next = paging.cut(&mut set.0, |found| alloc::full(found, node_names))?;
        Ok(next.on(stubs(&api, answer)?))
    });
    router.on(Get, "/v1/allocation/:alloc", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetAlloc::new(api.id("alloc")?)).await?;
        Ok(Reply::found(
            "alloc",
            reply.set.0.first().map(|found| alloc::full(found, &reply.node_names)),
        )
        .meta(meta))
    });
    router.on(Put, "/v1/allocation/:alloc/stop", |api| async move {
        let mut call = StopAlloc::new(api.id("alloc")?);
        call.skip_shutdown_delay = api.flag("no_shutdown_delay")?;
        Ok(written(&api.call(call).await?, json!({})))
    });
}

pub(super) fn stubs(
    api: &Api,
    Answer { reply: Allocs { set, node_names, .. }, meta, .. }: Answer<Allocs>,
) -> Result<Reply, Refusal> {
    let (with_resources, with_tasks) =
        (api.flag("resources")?, api.text("task_states").is_none() || api.flag("task_states")?);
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
