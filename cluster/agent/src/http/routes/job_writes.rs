//! Changing a job that is there.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::{Index, JobKey, ScaleEvent};
use drover_rpc::calls::{self, Written};
use serde_json::json;

use super::job_submission::{self, priority};
use super::{job_and_action, written};
use crate::http::body::Body;
use crate::http::reply::{Answered, Refusal};
use crate::http::request::{Api, Verb};

const MAX_PAYLOAD_BYTES: usize = 16 << 10;

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let done = match (api.verb, path) {
        (Verb::Put, ["jobs"]) => return job_submission::register(api, None).await,
        (Verb::Put, ["jobs", "parse"]) => return job_submission::parse(api).await,
        (Verb::Put, ["validate", "job"]) => return job_submission::validate(api).await,
        (_, ["job", id @ .., "versions", name, "tag"]) => {
            return tag(api, api.job(&id.join("/")), name).await;
        }
        (Verb::Delete, ["job", id @ ..]) => stop(api, api.job(&id.join("/"))).await?,
        (Verb::Put, ["job", id @ .., "periodic", "force"]) => {
            api.call(calls::ForceLaunch::new(api.job(&id.join("/")))).await?
        }
        (Verb::Put, ["job", rest @ ..]) => match job_and_action(
            rest,
            &["dispatch", "evaluate", "plan", "revert", "scale", "stable"],
        ) {
            (id, "") => return job_submission::register(api, Some(&id)).await,
            (id, "plan") => return job_submission::plan(api, &id).await,
            (id, "dispatch") => return dispatch(api, api.job(&id)).await,
            (id, action) => change(api, api.job(&id), action, api.body().await?).await?,
        },
        _ => return Err(api.no_route()),
    };
    Ok(written(&done, json!({})))
}

async fn stop(api: &Api, job: JobKey) -> Result<Written, Refusal> {
    let mut call = calls::StopJob::new(job);
    (call.purge, call.global, call.skip_shutdown_delay) =
        (api.flag("purge")?, api.flag("global")?, api.flag("no_shutdown_delay")?);
    call.eval_priority = priority("eval_priority", api.parse("eval_priority")?)?;
    api.call(call).await
}

async fn change(api: &Api, job: JobKey, action: &str, mut body: Body) -> Result<Written, Refusal> {
    match action {
        "evaluate" => {
            let mut call = calls::EvaluateJob::new(job);
            call.replace_failed = body.part("EvalOptions").take("ForceReschedule")?;
            api.call(call).await
        }
        "revert" => {
            let mut call = calls::RevertJob::new(job, body.take("JobVersion")?);
            call.expected_version = body.optional("EnforcePriorVersion")?;
            api.call(call).await
        }
        "stable" => {
            api.call(calls::MarkStable::new(job, body.take("JobVersion")?, body.take("Stable")?))
                .await
        }
        _ => {
            let mut event = ScaleEvent::default();
            (event.group, event.count) =
                (body.part("Target").required("Group")?, body.optional("Count")?);
            (event.message, event.is_error, event.meta) =
                (body.take("Message")?, body.take("Error")?, body.take("Meta")?);
            if event.is_error && event.count.is_some() {
                return Err(Refusal::invalid(
                    "a scaling request with `Error` cannot have a `Count`",
                ));
            }
            let mut call = calls::ScaleJob::new(job, event);
            call.expected_index =
                body.optional("JobModifyIndex")?.filter(|&index| index > 0).map(Index);
            api.call(call).await
        }
    }
}

async fn dispatch(api: &Api, job: JobKey) -> Answered {
    let (mut body, mut call) = (api.body().await?, calls::DispatchJob::new(job));
    call.payload = body.optional::<String>("Payload")?.filter(|payload| !payload.is_empty());
    let payload = BASE64_STANDARD
        .decode(call.payload.as_deref().unwrap_or_default())
        .map_err(|error| Refusal::invalid(format!("`Payload` is not Base64: {error}")))?;
    if payload.len() > MAX_PAYLOAD_BYTES {
        return Err(Refusal::invalid(format!(
            "the payload has {} bytes, and the limit is {MAX_PAYLOAD_BYTES}",
            payload.len()
        )));
    }
    (call.meta, call.id_prefix, call.priority) = (
        body.take("Meta")?,
        body.take("IdPrefixTemplate")?,
        priority("Priority", body.optional("Priority")?)?,
    );
    call.idempotency_token = api
        .text("idempotency_token")
        .map_or_else(|| body.take("IdempotencyToken"), |token| Ok(token.to_owned()))?;
    let done = api.call(call).await?;
    Ok(written(&done, json!({ "DispatchedJobID": done.child, "JobCreateIndex": done.job_index })))
}

async fn tag(api: &Api, job: JobKey, name: &str) -> Answered {
    let mut call = calls::TagVersion::new(job, name.to_owned());
    if api.verb == Verb::Put {
        let mut body = api.body().await?;
        (call.description, call.version) =
            (Some(body.take("Description")?), body.optional("Version")?);
    }
    let more = json!({ "Name": name, "Description": call.description });
    Ok(written(&api.call(call).await?, more))
}
