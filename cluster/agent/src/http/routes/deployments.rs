//! Deployments, and what operators do to them.

use std::sync::Arc;

use drover_model::{AllocId, Deployment};
use drover_rpc::Answer;
use drover_rpc::calls::{
    DeploymentAction, DeploymentAllocs, GetDeployment, ListDeployments, SteerDeployment,
};
use serde_json::json;

use super::{allocs, written};
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb, id};
use crate::http::view::deployment;

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    match (api.verb, path) {
        (Verb::Get, ["deployments"]) => {
            let paging = Paging::of(api)?;
            let mut answer = api.ask(ListDeployments::new(paging.listing.clone())).await?;
            Ok(paging.cut(&mut answer.reply, deployment::full)?.on(list(answer)))
        }
        (Verb::Get, ["deployment", wanted]) => {
            let Answer { reply, meta, .. } =
                api.ask(GetDeployment::new(id("deployment", wanted)?)).await?;
            Ok(Reply::found("deployment", reply.map(|found| deployment::full(&found))).meta(meta))
        }
        (Verb::Get, ["deployment", "allocations", wanted]) => {
            allocs::stubs(api, api.ask(DeploymentAllocs::new(id("deployment", wanted)?)).await?)
        }
        (Verb::Put, ["deployment", name, wanted]) => {
            let done = api
                .call(SteerDeployment::new(id("deployment", wanted)?, action(api, name).await?))
                .await?;
            Ok(written(
                &done,
                json!({ "DeploymentModifyIndex": done.index, "RevertedJobVersion": done.reverted_to }),
            ))
        }
        _ => Err(api.no_route()),
    }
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
