//! Reading jobs and what belongs to them.

use std::sync::Arc;

use drover_model::{ClientStatus, JobKey, JobRecord, VersionRecord};
use drover_rpc::Answer;
use drover_rpc::calls::{
    ExplainJob, GetJob, JobAllocs, JobDeployments, JobEvals, ListJobs, ListServices,
};
use serde_json::{Value, json};

use super::{allocs, deployments, evals, job_and_action, services};
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::Api;
use crate::http::view::{self, job, map};

const ACTIONS: [&str; 11] = [
    "actions",
    "allocations",
    "deployment",
    "deployments",
    "evaluations",
    "explain",
    "scale",
    "services",
    "submission",
    "summary",
    "versions",
];

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let (id, action) = match path {
        ["jobs"] => return list(api, None).await,
        ["job", rest @ ..] => job_and_action(rest, &ACTIONS),
        _ => return Err(api.no_route()),
    };
    let key = api.job(&id);
    match action {
        "allocations" => {
            let mut call = JobAllocs::new(key);
            call.all = api.flag("all")?;
            allocs::stubs(api, api.ask(call).await?)
        }
        "evaluations" => Ok(evals::list(api.ask(JobEvals::new(key)).await?)),
        "deployments" | "deployment" => {
            let mut call = JobDeployments::new(key);
            call.all = api.flag("all")?;
            let answer = api.ask(call).await?;
            Ok(match action {
                "deployment" => {
                    Reply::json(&answer.reply.first().map(|latest| view::deployment::full(latest)))
                        .meta(answer.meta)
                }
                _ => deployments::list(answer),
            })
        }
        "services" => {
            let mut call = ListServices::new(Some(key.namespace.clone()));
            call.job = Some(key);
            Ok(services::list(api.ask(call).await?))
        }
        "explain" => explain(api, key).await,
        _ => {
            let mut call = GetJob::new(key);
            call.follow_summary = matches!(action, "summary" | "scale");
            let Answer { reply, meta, .. } = api.ask(call).await?;
            let Some(record) = reply else {
                return Ok(Reply::from(Refusal::not_found("job")).meta(meta));
            };
            let view = match action {
                "summary" => job::summary(&record),
                "versions" => versions(api, &record)?,
                "submission" => submission(api, &record)?,
                "scale" => scale(api, &record).await?,
                "actions" => actions(&record),
                _ => job::full(&record),
            };
            Ok(Reply::json(&view).meta(meta))
        }
    }
}

pub(super) async fn list(api: &Api, pool: Option<&str>) -> Answered {
    let (paging, with_meta) = (Paging::of(api)?, api.flag("meta")?);
    let mut call = ListJobs::new(paging.listing.clone());
    call.pool = pool.map(str::to_owned);
    let Answer { mut reply, meta, .. } = api.ask(call).await?;
    let next = paging.cut(&mut reply, job::full)?;
    Ok(next
        .on(Reply::list(reply, move |record, out| {
            serde_json::to_writer(out, &job::stub(record, with_meta))
        }))
        .meta(meta))
}

fn versions(api: &Api, record: &JobRecord) -> Result<Value, Refusal> {
    let all: Vec<&VersionRecord> = record.versions().collect();
    let base = match (api.text("diff_tag"), api.parse::<u64>("diff_version")?) {
        (Some(tag), _) => {
            Some(record.tagged(tag).ok_or_else(|| Refusal::not_found("a version with that tag"))?)
        }
        (None, Some(number)) => {
            Some(record.version(number).ok_or_else(|| Refusal::not_found("that version"))?)
        }
        (None, None) => None,
    };
    let pairs = all.iter().enumerate().filter_map(|(position, version)| {
        Some((base.or(all.get(position + 1).copied())?, version))
    });
    let diffs: Option<Vec<_>> = api.flag("diffs")?.then(|| {
        pairs.map(|(old, new)| drover_jobspec::diff(Some(&old.spec.job), &new.spec.job)).collect()
    });
    Ok(
        json!({ "Versions": all.iter().map(|version| job::version(record, version)).collect::<Vec<_>>(), "Diffs": diffs }),
    )
}

fn submission(api: &Api, record: &JobRecord) -> Result<Value, Refusal> {
    let version =
        api.parse("version")?.map_or(Some(&record.current), |number| record.version(number));
    let (spec, source) = version
        .and_then(|version| Some((&version.spec, version.submission.as_ref()?)))
        .ok_or_else(|| Refusal::not_found("job source"))?;
    Ok(view::with(
        source,
        json!({ "JobID": spec.job.id, "Namespace": spec.job.namespace, "Version": spec.version, "JobModifyIndex": spec.index }),
    ))
}

fn actions(record: &JobRecord) -> Value {
    let tasks = record
        .job()
        .groups
        .iter()
        .flat_map(|group| group.tasks.iter().map(move |task| (group, task)));
    tasks
        .flat_map(|(group, task)| {
            task.actions.iter().map(|action| {
                view::with(action, json!({ "TaskGroupName": group.name, "TaskName": task.name }))
            })
        })
        .collect()
}

async fn scale(api: &Api, record: &Arc<JobRecord>) -> Result<Value, Refusal> {
    let (job, allocs) =
        (record.job(), api.look_up(JobAllocs::new(record.job().key())).await?.set.0);
    let groups = job.groups.iter().map(|group| {
        let live = || allocs.iter().filter(|alloc| alloc.group().name == group.name && !alloc.is_terminal());
        let judged = |healthy: bool| live().filter(|alloc| alloc.health.is_some_and(|health| health.healthy == healthy)).count();
        let events: Vec<_> = record.scale_events.iter().filter(|event| event.group == group.name).collect();
        (&group.name, json!({
            "Desired": group.count, "Placed": live().count(), "Running": live().filter(|alloc| alloc.status == ClientStatus::Running).count(),
            "Healthy": judged(true), "Unhealthy": judged(false), "Events": Some(events).filter(|events| !events.is_empty()),
        }))
    });
    Ok(json!({
        "JobID": job.id, "Namespace": job.namespace, "JobCreateIndex": record.current.spec.create_index, "JobModifyIndex": record.modify_index,
        "JobStopped": job.stop, "TaskGroups": map(groups),
    }))
}

/// Why groups wait, and why each live allocation is where it is.
async fn explain(api: &Api, key: JobKey) -> Answered {
    let (explanation, allocs) =
        (api.call(ExplainJob::new(key.clone())).await?, api.look_up(JobAllocs::new(key)).await?);
    let mut live: Vec<_> = allocs.set.0.iter().filter(|alloc| !alloc.is_terminal()).collect();
    live.sort_by_key(|alloc| (&alloc.group().name, alloc.index));
    let placed = live.iter().map(|alloc| {
        let (scores, name) = (&alloc.scores, allocs.node_names.get(&alloc.node_id));
        json!({
            "ID": alloc.id, "Name": alloc.name(), "NodeID": alloc.node_id, "NodeName": name, "NodesEvaluated": scores.nodes_evaluated, "Score": scores.total,
            "Scores": map(scores.parts.iter().map(|(name, score)| (name, score))), "Text": scores.to_string(),
            "RunnersUp": scores.runners_up.iter().map(|(node, score)| json!({ "NodeID": node, "Score": score })).collect::<Vec<_>>(),
        })
    });
    Ok(Reply::json(&view::with(
        &explanation,
        json!({ "Text": explanation.to_string(), "Placed": placed.collect::<Vec<_>>() }),
    )))
}
