//! Deployments, and what operators do to them.

use std::sync::Arc;

use drover_model::{AllocId, Deployment};
use drover_rpc::Answer;
use drover_rpc::calls::{
    DeploymentAction, DeploymentAllocs, GetDeployment, ListDeployments, UpdateDeployment,
};
use serde_json::json;

use super::{allocs, written};
use crate::http::paging::Paging;
use crate::http::reply::{Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Get, Put},
};
use crate::http::router::Router;
use crate::http::view::deployment;

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/deployments", |api| async move {
        let paging = Paging::of(&api)?;
        let fetching =
            paging.fetch(ListDeployments::new, |all| all, |found, _| deployment::full(found));
        fetching.await.map(|(answer, next)| next.on(list(answer)))
    });
    router.on(Get, "/v1/deployment/:deployment", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetDeployment::new(api.id("deployment")?)).await?;
        Ok(Reply::found("deployment", reply.map(|found| deployment::full(&found))).meta(meta))
    });
    router.on(Get, "/v1/deployment/allocations/:deployment", |api| async move {
        allocs::stubs(&api, api.ask(DeploymentAllocs::new(api.id("deployment")?)).await?)
    });
    router.on(Put, "/v1/deployment/:action/:deployment", |api| async move {
        let done = api
            .call(UpdateDeployment::new(
                api.id("deployment")?,
                action(&api, api.part("action")).await?,
            ))
            .await?;
        Ok(written(
            &done,
            json!({ "DeploymentModifyIndex": done.index, "RevertedJobVersion": done.reverted_to }),
        ))
    });
}

async fn action(api: &Api, name: &str) -> Result<DeploymentAction, Refusal> {
    let mut body = api.body().await?;
    Ok(match name {
        "fail" => DeploymentAction::Fail,
        "unblock" => DeploymentAction::Unblock,
        "pause" if body.take("Pause")? => DeploymentAction::Pause,
        "pause" => DeploymentAction::Resume,
        "promote" => match (body.take("All")?, body.take::<Vec<String>>("Groups")?) {
            (true, _) => DeploymentAction::Promote(Vec::new()),
            (false, groups) if groups.is_empty() => {
                return Err(Refusal::invalid("the request needs `All` or `Groups`"));
            }
            (false, groups) => DeploymentAction::Promote(groups),
        },
        "allocation-health" => {
            let (healthy, unhealthy): (Vec<AllocId>, Vec<AllocId>) =
                (body.take("HealthyAllocationIDs")?, body.take("UnhealthyAllocationIDs")?);
            DeploymentAction::Judge(
                healthy
                    .into_iter()
                    .map(|id| (id, true))
                    .chain(unhealthy.into_iter().map(|id| (id, false)))
                    .collect(),
            )
        }
        _ => return Err(api.no_route()),
    })
}

pub(super) fn list(answer: Answer<Vec<Arc<Deployment>>>) -> Reply {
    Reply::list(answer.reply, |found, out| serde_json::to_writer(out, &deployment::full(found)))
        .meta(answer.meta)
}
