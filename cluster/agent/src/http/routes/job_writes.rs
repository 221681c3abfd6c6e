//! Changing a job that is there.

use std::sync::Arc;

use drover_model::{Index, ScaleEvent, Timestamp};
use drover_rpc::Call;
use drover_rpc::calls::{self, Written};
use serde_json::json;

use super::job_submission::priority;
use super::written;
use crate::http::reply::{Answered, Refusal};
use crate::http::request::{
    Api,
    Verb::{Delete, Put},
};
use crate::http::router::Router;
use crate::http::view::OrEmpty;

pub(super) fn add(router: &mut Router) {
    router.on(Delete, "/v1/job/*job", |api| async move {
        let call = calls::StopJob {
            job: api.job(),
            purge: api.flag("purge")?,
            global: api.flag("global")?,
            skip_shutdown_delay: api.flag("no_shutdown_delay")?,
            eval_priority: priority("eval_priority", api.parse("eval_priority")?)?,
        };
        Ok(written(&api.call(call).await?, json!({ "VolumeEvalID": "", "VolumeEvalIndex": 0 })))
    });
    router.on(Put, "/v1/job/*job/periodic/force", |api| async move {
        done(&api, calls::ForceLaunch::new(api.job())).await
    });
    router.on(Put, "/v1/job/*job/evaluate", |api| async move {
        let call = calls::EvaluateJob {
            job: api.job(),
            replace_failed: api.body().await?.part("EvalOptions").take("ForceReschedule")?,
        };
        done(&api, call).await
    });
    router.on(Put, "/v1/job/*job/restart-failed", |api| async move {
        done(&api, calls::RestartFailed::new(api.job())).await
    });
    router.on(Put, "/v1/job/*job/revert", |api| async move {
        let mut body = api.body().await?;
        let call = calls::RevertJob {
            job: api.job(),
            version: body.take("JobVersion")?,
            expected_version: body.optional("EnforcePriorVersion")?,
        };
        done(&api, call).await
    });
    router.on(Put, "/v1/job/*job/stable", |api| async move {
        let mut body = api.body().await?;
        done(
            &api,
            calls::MarkStable::new(api.job(), body.take("JobVersion")?, body.take("Stable")?),
        )
        .await
    });
    router.on(Put, "/v1/job/*job/scale", scale);
    router.on(Put, "/v1/job/*job/dispatch", dispatch);
    router.on(Put, "/v1/job/*job/versions/:tag/tag", tag);
    router.on(Delete, "/v1/job/*job/versions/:tag/tag", tag);
}

async fn done(api: &Api, call: impl Call<Reply = Written>) -> Answered {
    Ok(written(&api.call(call).await?, json!({})))
}

async fn scale(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let event = ScaleEvent {
        group: body.part("Target").required("Group")?,
        count: body.optional("Count")?,
        message: body.take("Message")?,
        is_error: body.take("Error")?,
        meta: body.take("Meta")?,
        ..ScaleEvent::default()
    };
    if event.is_error && event.count.is_some() {
        return Err(Refusal::invalid("a scaling request with `Error` cannot have a `Count`"));
    }
    let call = calls::ScaleJob {
        job: api.job(),
        event,
        expected_index: body.optional("JobModifyIndex")?.filter(|&index| index > 0).map(Index),
    };
    done(&api, call).await
}

async fn dispatch(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let call = calls::DispatchJob {
        job: api.job(),
        payload: body.optional::<String>("Payload")?.filter(|payload| !payload.is_empty()),
        meta: body.take("Meta")?,
        id_prefix: body.take("IdPrefixTemplate")?,
        priority: priority("Priority", body.optional("Priority")?)?,
        idempotency_token: api
            .text("idempotency_token")
            .map_or_else(|| body.take("IdempotencyToken"), |token| Ok(token.to_owned()))?,
    };
    let done = api.call(call).await?;
    Ok(written(&done, json!({ "DispatchedJobID": done.child, "JobCreateIndex": done.job_index })))
}

async fn tag(api: Arc<Api>) -> Answered {
    let name = api.part("tag");
    let mut call = calls::TagVersion::new(api.job(), name.to_owned());
    if api.verb == Put {
        let mut body = api.body().await?;
        call.description = Some(body.take("Description")?);
        call.version = body.optional("Version")?;
    }
    let description = call.description.clone();
    let done = api.call(call).await?;
    let time = description.as_ref().map_or(Timestamp::default(), |_| Timestamp::now());
    let more = json!({ "Name": name, "Description": OrEmpty(description), "TaggedTime": time });
    Ok(written(&done, more))
}
