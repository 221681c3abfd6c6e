//! Reading jobs and what belongs to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use drover_model::{Deployment, JobKey, JobRecord, VersionRecord};
use drover_rpc::Answer;
use drover_rpc::calls::{
    ExplainJob, GetJob, GetStanding, JobAllocs, JobDeployments, JobEvals, ListJobs, ListServices,
};
use serde_json::{Value, json};

use super::{allocs, deployments, evals, services};
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb::Get};
use crate::http::router::Router;
use crate::http::view::{self, job, map};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/jobs", |api| async move { list(&api, None).await });
    router.on(Get, "/v1/node/pool/:pool/jobs", |api| async move {
        list(&api, Some(api.part("pool"))).await
    });
    router.on(Get, "/v1/job/*job", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetJob::new(api.job())).await?;
        Ok(Reply::found("job", reply.as_ref().map(|record| job::version(record, &record.current)))
            .meta(meta))
    });
    router.on(Get, "/v1/job/*job/summary", |api| async move {
        show(&api, true, |record| Ok(job::summary(record))).await
    });
    router.on(Get, "/v1/job/*job/versions", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetJob::new(api.job())).await?;
        let all = reply.map(|record| versions(&api, &record)).transpose()?;
        Ok(Reply::found("job", all.map(|all| view::with_meta(all, meta))).meta(meta))
    });
    router.on(Get, "/v1/job/*job/submission", |api| async move {
        show(&api, false, |record| submission(&api, record)).await
    });
    router.on(Get, "/v1/job/*job/actions", |api| async move {
        show(&api, false, |record| Ok(actions(record))).await
    });
    router.on(Get, "/v1/job/*job/explain", |api| async move { explain(&api, api.job()).await });
    router.on(Get, "/v1/job/*job/standing", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetStanding::new(api.job())).await?;
        Ok(Reply::found("job", reply.as_ref().map(job::standing)).meta(meta))
    });
    router.on(Get, "/v1/job/*job/allocations", |api| async move {
        let call = JobAllocs { all: api.flag("all")?, ..JobAllocs::new(api.job()) };
        allocs::stubs(&api, api.ask(call).await?)
    });
    router.on(Get, "/v1/job/*job/evaluations", |api| async move {
        Ok(evals::list(api.ask(JobEvals::new(api.job())).await?))
    });
    router.on(Get, "/v1/job/*job/deployments", |api| async move {
        rollouts(&api).await.map(deployments::list)
    });
    router.on(Get, "/v1/job/*job/deployment", |api| async move {
        rollouts(&api).await.map(|all| {
            Reply::json(&all.reply.first().map(|latest| view::deployment::full(latest)))
                .meta(all.meta)
        })
    });
    router.on(Get, "/v1/job/*job/services", |api| async move {
        let call =
            ListServices { job: Some(api.job()), ..ListServices::new(Some(api.job().namespace)) };
        Ok(services::list(api.ask(call).await?))
    });
}

async fn show(
    api: &Api,
    follow_summary: bool,
    view: impl FnOnce(&JobRecord) -> Result<Value, Refusal>,
) -> Answered {
    let call = GetJob { job: api.job(), follow_summary };
    let Answer { reply, meta, .. } = api.ask(call).await?;
    Ok(Reply::found("job", reply.map(|record| view(&record)).transpose()?).meta(meta))
}

async fn rollouts(api: &Api) -> Result<Answer<Vec<Arc<Deployment>>>, Refusal> {
    let call = JobDeployments { job: api.job(), all: api.flag("all")? };
    api.ask(call).await
}

async fn list(api: &Api, pool: Option<&str>) -> Answered {
    let paging = Paging::of(api)?;
    let with_meta = api.flag("meta")?;
    let call = |listing| ListJobs { listing, pool: pool.map(str::to_owned) };
    let has_stubs = AtomicBool::new(false);
    let view = |record: &JobRecord, _: &Vec<Arc<JobRecord>>| {
        has_stubs.fetch_or(record.is_stub(), Ordering::Relaxed);
        if record.is_stub() { job::stub(record, true) } else { job::full(record) }
    };
    let fetched = paging.fetch(call, |all| all, view).await;
    let (Answer { reply, meta, .. }, next) = fetched.map_err(|Refusal(status, mut why)| {
        if has_stubs.load(Ordering::Relaxed) {
            why += " (without read-job, a filter sees only the fields that the list shows)";
        }
        Refusal(status, why)
    })?;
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
        let diff = |(old, new): (&VersionRecord, &&VersionRecord)| {
            job::diff(&drover_jobspec::diff(Some(&old.spec.job), &new.spec.job))
        };
        pairs.map(diff).collect()
    });
    Ok(json!({
        "Versions": all.iter().map(|version| job::version(record, version)).collect::<Vec<_>>(),
        "Diffs": diffs,
    }))
}

fn submission(api: &Api, record: &JobRecord) -> Result<Value, Refusal> {
    let version =
        api.parse("version")?.map_or(Some(&record.current), |number| record.version(number));
    let (spec, source) = version
        .and_then(|version| Some((&version.spec, version.submission.as_ref()?)))
        .ok_or_else(|| Refusal::not_found("job source"))?;
    Ok(view::with(
        source,
        json!({
            "JobID": spec.job.id, "Namespace": spec.job.namespace, "Version": spec.version,
            "JobModifyIndex": spec.index,
        }),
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

/// Why groups wait, and why each live allocation is where it is.
async fn explain(api: &Api, key: JobKey) -> Answered {
    let explanation = api.call(ExplainJob::new(key.clone())).await?;
    let allocs = api.look_up(JobAllocs::new(key)).await?;
    let mut live: Vec<_> = allocs.set.0.iter().filter(|alloc| !alloc.is_terminal()).collect();
    live.sort_by_key(|alloc| (&alloc.group().name, alloc.index));
    let placed = live.iter().map(|alloc| {
        let scores = &alloc.scores; let name = allocs.node_names.get(&alloc.node_id);
        json!({
            "ID": alloc.id, "Name": alloc.name(), "NodeID": alloc.node_id, "NodeName": name,
            "NodesEvaluated": scores.nodes_evaluated, "Score": scores.total,
            "Scores": map(scores.parts.iter().map(|(name, score)| (name, score))),
            "Text": scores.to_string(),
            "RunnersUp": scores.runners_up.iter().map(|(node, score)| json!({ "NodeID": node, "Score": score })).collect::<Vec<_>>(),
        })
    });
    Ok(Reply::json(&view::with(
        &explanation,
        json!({ "Text": explanation.to_string(), "Placed": placed.collect::<Vec<_>>() }),
    )))
}
