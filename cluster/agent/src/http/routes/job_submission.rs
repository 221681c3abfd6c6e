//! The routes that take a whole job: parse, validate, plan and register.

use std::sync::Arc;

use drover_jobspec::{Diff, Parser};
use drover_model::acl::Capability;
use drover_model::job::Labels;
use drover_model::{Diagnostic, Index, Job, Submission};
use drover_rpc::calls::{JobPlan, PlanJob, RegisterJob, ValidateJob};
use drover_rpc::{CallError, Options, Permission};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::written;
use crate::http::body::Body;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb::Put};
use crate::http::router::Router;
use crate::http::view::job::problems;
use crate::http::view::{self, Date};

pub(super) fn add(router: &mut Router) {
    router.on(Put, "/v1/jobs/parse", parse);
    router.on(Put, "/v1/validate/job", validate);
    router.on(Put, "/v1/jobs", |api| async move { register(&api, None).await });
    router.on(
        Put,
        "/v1/job/*job",
        |api| async move { register(&api, Some(api.part("job"))).await },
    );
    router.on(Put, "/v1/job/*job/plan", |api| async move { plan(&api, api.part("job")).await });
}

async fn parse(api: Arc<Api>) -> Answered {
    api.require(Permission::Listing(api.namespaces(), Capability::ParseJob)).await?;
    let mut body = api.body().await?;
    body.refuse(&["HCLv1"])?;
    let source = body.required::<String>("JobHCL")?;
    let variables = body.take::<String>("Variables")?;
    let is_canonical = body.take::<bool>("Canonicalize")?;
    let parser = if variables.is_empty() {
        Parser::new()
    } else {
        Parser::new().var_file("variables", variables)
    };
    let parse = move || parser.parse("input.hcl", source).map(drover_jobspec::JobSpec::into_json);
    let json = aside(parse).await?.map_err(Refusal::invalid)?;
    Ok(if is_canonical { Reply::json(&Job::decode(&json).0) } else { Reply::json(&json) })
}

/// Reads a job file on another thread, since it may take seconds and 64 MiB to hit its limits.
pub(in crate::http) async fn aside<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    // The thread holds the turn, as it goes on when its caller hangs up.
    static TURNS: Semaphore = Semaphore::const_new(4);
    let turn = TURNS.acquire().await.map_err(CallError::internal)?;
    let reading = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        read()
    });
    reading.await.map_err(CallError::internal)
}

/// The request's job with what is wrong with it, and the options that send it to its region.
fn job(
    api: &Api,
    body: &mut Body,
    id: Option<&str>,
) -> Result<(Job, Vec<Diagnostic>, Options), Refusal> {
    let Body(mut json @ Value::Object(_)) = body.part("Job") else {
        return Err(Refusal::invalid("the request needs a `Job`"));
    };
    let vault_token = json.as_object_mut().and_then(|job| {
        job.remove("VaultToken")?
            .as_str()
            .filter(|token| !token.is_empty())
            .map(drover_model::Secret::new)
    });
    let (mut job, found) = Job::from_json(&json).map_or_else(
        |invalid| (Job::decode(&json).0, invalid.diagnostics),
        |valid| (valid.job, valid.warnings),
    );
    if let Some(id) = id.filter(|id| *id != job.id.as_str()) {
        return Err(Refusal::invalid(format!(
            "the path names the job {id:?}, and the body {:?}",
            job.id.as_str()
        )));
    }
    let in_body = body
        .optional::<String>("Namespace")?
        .filter(|name| !matches!(name.as_str(), "" | "default"));
    if let Some(namespace) =
        api.named_namespace().filter(|name| *name != "*").or(in_body.as_deref())
    {
        job.namespace = namespace.into();
    }
    let mut options = api.options.clone();
    let in_body = body.optional::<String>("Region")?;
    let of_job = Some(job.region.clone()).filter(|_| job.multiregion.is_none());
    options.region = options.region.or(in_body
        .into_iter()
        .chain(of_job)
        .find(|region| !matches!(region.as_str(), "" | "global")));
    options.vault_token = vault_token.or(options.vault_token);
    Ok((job, found, options))
}

pub(in crate::http) fn valid_job(
    api: &Api,
    body: &mut Body,
    id: Option<&str>,
) -> Result<(Arc<Job>, Vec<Diagnostic>, Options), Refusal> {
    let (job, found, options) = job(api, body, id)?;
    match problems("error", found.iter().filter(|problem| problem.is_error())) {
        errors if errors.is_empty() => Ok((Arc::new(job), found, options)),
        errors => Err(Refusal::invalid(errors)),
    }
}

/// Adds what was found here to what the server found, which is partly the same.
fn merge(found: &mut Vec<Diagnostic>, here: Vec<Diagnostic>) {
    let known: std::collections::HashSet<String> =
        found.iter().map(Diagnostic::to_string).collect();
    found.extend(here.into_iter().filter(|problem| !known.contains(&problem.to_string())));
}

async fn validate(api: Arc<Api>) -> Answered {
    let (job, mut found, options) = job(&api, &mut api.body().await?, None)?;
    if found.iter().any(Diagnostic::is_error) {
        api.require(Permission::OfJob(job.key(), Capability::ReadJob)).await?;
    } else {
        merge(&mut found, api.ask_with(ValidateJob::new(Arc::new(job)), options).await?.reply);
    }
    let (errors, warnings): (Vec<&Diagnostic>, Vec<&Diagnostic>) =
        found.iter().partition(|problem| problem.is_error());
    Ok(Reply::json(&json!({
        "DriverConfigValidated": true,
        "ValidationErrors": Some(errors.iter().map(ToString::to_string).collect::<Vec<_>>()).filter(|all| !all.is_empty()),
        "Error": problems("error", errors), "Warnings": problems("warning", warnings),
        "Diagnostics": found,
    })))
}

/// A priority that a request gives; 0 stands for none.
pub(super) fn priority(name: &str, given: Option<i64>) -> Result<Option<u16>, Refusal> {
    match given.unwrap_or(0) {
        0 => Ok(None),
        priority @ 1..=100 => Ok(Some(priority as u16)),
        priority => {
            Err(Refusal::invalid(format!("`{name}` must be between 1 and 100, not {priority}")))
        }
    }
}

async fn register(api: &Api, id: Option<&str>) -> Answered {
    let mut body = api.body().await?;
    let (job, warnings, options) = valid_job(api, &mut body, id)?;
    let mut call = RegisterJob {
        eval_priority: priority("EvalPriority", body.optional("EvalPriority")?)?,
        expected_index: body
            .take::<bool>("EnforceIndex")?
            .then_some(Index(body.take("JobModifyIndex")?)),
        preserve_counts: body.take("PreserveCounts")?,
        preserve_resources: body.take("PreserveResources")?,
        ..RegisterJob::new(job)
    };
    let mut source = body.part("Submission");
    let submission = Submission {
        source: source.take("Source")?,
        format: source.take("Format")?,
        variables: source.take("Variables")?,
        variable_flags: source.take::<Labels>("VariableFlags")?,
    };
    call.submission = (!submission.source.is_empty()).then(|| Arc::new(submission));
    let mut done = api.ask_with(call, options).await?.reply;
    merge(&mut done.warnings, warnings);
    Ok(written(&done, json!({})))
}

async fn plan(api: &Api, id: &str) -> Answered {
    let mut body = api.body().await?;
    let (job, warnings, options) = valid_job(api, &mut body, Some(id))?;
    let mut plan = api.ask_with(PlanJob::new(job), options).await?.reply;
    merge(&mut plan.warnings, warnings);
    let diff = body.take::<bool>("Diff")?.then(|| view::job::diff(&plan_diff(&plan)));
    let preempted: Vec<_> = plan
        .preempted
        .set
        .0
        .iter()
        .map(|alloc| view::alloc::stub(alloc, &plan.preempted.node_names))
        .collect();
    let preempted = view::to_value(Some(preempted).filter(|allocs| !allocs.is_empty()));
    let index = plan.expected_index();
    Ok(Reply::json(&json!({
        "JobModifyIndex": index, "Index": index, "Diff": diff,
        "FailedTGAllocs": view::eval::failures(&plan.failures),
        "Annotations": view::eval::annotations(&plan.groups, preempted),
        "CreatedEvals": plan.follow_ups.iter().map(view::eval::full).collect::<Vec<_>>(),
        "NextPeriodicLaunch": plan.next_launch.map(Date),
        "Warnings": problems("warning", &plan.warnings),
    }))
    .index(index))
}

/// What a plan changes in its job, with what that does to each group's allocations.
pub(in crate::http) fn plan_diff(plan: &JobPlan) -> Diff {
    let mut diff = drover_jobspec::diff(plan.before.as_ref().map(|before| before.job()), &plan.job);
    for group in &mut diff.task_groups {
        let fates = plan
            .groups
            .get(&group.name)
            .into_iter()
            .flat_map(view::eval::fates)
            .filter(|(_, word, count)| *count > 0 && !word.is_empty());
        group.updates = fates.map(|(_, word, count)| (word.to_owned(), count)).collect();
    }
    diff
}
