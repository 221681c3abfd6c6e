//! Jobs as dashboards and autoscalers read them.

use std::sync::Arc;

use drover_model::ClientStatus;
use drover_rpc::Answer;
use drover_rpc::calls::{JobOverview, JobScale, ListOverviews, ListScalingPolicies, ScalingPolicy};
use serde_json::{Value, json};

use crate::http::paging::Paging;
use crate::http::reply::{Answered, Reply};
use crate::http::request::{Api, Verb::Get};
use crate::http::router::Router;
use crate::http::view::{OrEmpty, job, map, with};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/jobs/statuses", |api| async move {
        let paging = Paging::of(&api)?;
        let with_children = api.flag("include_children")?;
        let call = |listing| ListOverviews { listing, with_children };
        let (Answer { reply, meta, .. }, next) =
            paging.fetch(call, |all| all, |found, _| job::full(&found.record)).await?;
        Ok(next
            .on(Reply::list(reply, |found, out| serde_json::to_writer(out, &status(found))))
            .meta(meta))
    });
    router.on(Get, "/v1/job/*job/scale", |api| async move {
        let Answer { reply, meta, .. } = api.ask(JobScale::new(api.job())).await?;
        Ok(Reply::found("job", reply.as_ref().map(scale)).meta(meta))
    });
    router.on(Get, "/v1/scaling/policies", policies);
    router.on(Get, "/v1/scaling/policy/:id", |api| async move {
        let call = ListScalingPolicies { namespace: None, id: Some(api.part("id").to_owned()) };
        let Answer { reply, meta, .. } = api.ask(call).await?;
        Ok(Reply::found(
            "policy",
            reply.first().map(|found| with(&found.scaling, policy_stub(found))),
        )
        .meta(meta))
    });
}

fn status(JobOverview { record, allocs, deployment, children, .. }: &JobOverview) -> Value {
    let spec = &record.current.spec;
    let job = record.job();
    let allocs = allocs.0.iter().map(|alloc| {
        json!({
            "ID": alloc.id, "Group": alloc.group().name, "ClientStatus": alloc.status,
            "NodeID": alloc.node_id, "JobVersion": alloc.spec.version,
            "DeploymentStatus": {
                "Canary": alloc.canary, "Healthy": alloc.health.map(|health| health.healthy),
            },
            "FollowupEvalID": OrEmpty(alloc.history().follow_up), "HasPausedTask": false,
        })
    });
    let deployment = deployment.as_ref().map(|latest| {
        json!({
            "ID": latest.id, "IsActive": latest.status.is_active(),
            "JobVersion": latest.job_version, "Status": latest.status,
            "StatusDescription": latest.description,
            "AllAutoPromote": latest.groups.iter().all(|group| group.auto_promote || group.desired_canaries == 0),
            "RequiresPromotion": latest.status.is_active() && latest.groups.iter().any(|group| group.desired_canaries > 0 && !group.promoted),
        })
    });
    let mut stub = job::stub(record, false);
    stub.as_object_mut().and_then(|stub| stub.remove("Multiregion"));
    with(
        stub,
        json!({
            "ChildStatuses": job.is_template().then_some(children),
            "Version": spec.version,
            "GroupCountSum": job.groups.iter().map(|group| u64::from(group.count)).sum::<u64>(),
            "Allocs": allocs.collect::<Value>(),
            "LatestDeployment": deployment,
            "IsPack": job.meta.contains_key("pack.name") || job.meta.contains_key("pack_name"),
        }),
    )
}

fn scale(JobOverview { record, allocs, .. }: &JobOverview) -> Value {
    let job = record.job();
    let groups = job.groups.iter().map(|group| {
        let live = || {
            allocs.0.iter().filter(|alloc| alloc.group().name == group.name && !alloc.is_terminal())
        };
        let judged = |healthy: bool| {
            live()
                .filter(|alloc| alloc.health.is_some_and(|health| health.healthy == healthy))
                .count()
        };
        let events: Vec<_> =
            record.scale_events.iter().filter(|event| event.group == group.name).collect();
        (
            &group.name,
            json!({
                "Desired": group.count, "Placed": live().count(),
                "Running": live().filter(|alloc| alloc.status == ClientStatus::Running).count(),
                "Healthy": judged(true), "Unhealthy": judged(false),
                "Events": Some(events).filter(|events| !events.is_empty()),
            }),
        )
    });
    json!({
        "JobID": job.id, "Namespace": job.namespace,
        "JobCreateIndex": record.current.spec.create_index, "JobModifyIndex": record.modify_index,
        "JobStopped": job.stop, "TaskGroups": map(groups),
    })
}

fn policy_stub(
    ScalingPolicy { id, scaling, create_index, modify_index, .. }: &ScalingPolicy,
) -> Value {
    json!({
        "ID": id, "Enabled": scaling.enabled, "Type": scaling.kind, "Target": scaling.target,
        "CreateIndex": create_index, "ModifyIndex": modify_index,
    })
}

async fn policies(api: Arc<Api>) -> Answered {
    let Answer { mut reply, meta, .. } =
        api.ask(ListScalingPolicies::new(api.namespaces())).await?;
    reply.retain(|found| {
        api.text("job")
            .is_none_or(|job| found.scaling.target.get("Job").is_some_and(|own| own == job))
            && found.scaling.kind.starts_with(api.text("type").unwrap_or_default())
    });
    let next = Paging::of(&api)?.cut_named(&mut reply, |found| &found.id, policy_stub).await?;
    Ok(next
        .on(Reply::json(&reply.iter().map(|found| policy_stub(found)).collect::<Value>()))
        .meta(meta))
}
