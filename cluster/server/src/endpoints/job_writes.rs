//! Registering and changing jobs.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_rpc::calls::{self, Written};
use drover_rpc::{CallError, Options, Permission};
use drover_state::{ApplyError, Command, command};

use super::{job_plan, regions};
use crate::admission::{self, Author};
use crate::log::{refusal, request};
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

pub(super) fn add(endpoints: &mut Endpoints) {
    #[cfg(feature = "vault")]
    endpoints.on(crate::vault::derive);
    job_plan::add(endpoints);
    endpoints.on(register);
    endpoints.on(stop);
    endpoints.write(|call: calls::EvaluateJob| {
        let mut command = command::EvaluateJob::new(call.job);
        command.replace_failed = call.replace_failed;
        command
    });
    endpoints.on(revert);
    endpoints.on(mark_stable);
    endpoints.write(|call: calls::TagVersion| match call.description {
        Some(description) => {
            command::TagVersion::set(call.job, call.version, call.name, description)
        }
        None => command::TagVersion::unset(call.job, call.name),
    });
    endpoints.on(scale);
    endpoints.on(dispatch);
    endpoints.on(|core, call: calls::ForceLaunch, Asked { options, caller, .. }| async move {
        let command = command::LaunchPeriodic::forced(call.job);
        commit(&core, Author::Caller(&caller), &options, command.into()).await
    });
}

async fn commit(
    core: &Core,
    author: Author<'_>,
    options: &Options,
    command: Command,
) -> Result<Written, CallError> {
    let applied = admission::commit(core, author, request(options.request, command)).await?;
    Ok(Endpoints::written(applied))
}

async fn register(
    core: Arc<Core>,
    call: calls::RegisterJob,
    Asked { options, caller, .. }: Asked,
) -> Result<Written, CallError> {
    if call.rollout.is_none() && !regions::of(&call.job).is_empty() {
        admission::check_open(&core, &core.store.snapshot(), &caller)?;
        return regions::register(&core, call, options).await;
    }
    let mut command = command::RegisterJob::new(Arc::unwrap_or_clone(call.job));
    command.submission = call.submission;
    command.expected_index = call.expected_index;
    command.eval_priority = call.eval_priority;
    command.preserve_counts = call.preserve_counts;
    command.preserve_resources = call.preserve_resources;
    command.rollout = call.rollout;
    let (applied, warnings) = admission::register(&core, command, &caller, &options).await?;
    let mut written = Endpoints::written(applied);
    written.warnings = warnings;
    Ok(written)
}

async fn revert(
    core: Arc<Core>,
    call: calls::RevertJob,
    Asked { options, caller, .. }: Asked,
) -> Result<Written, CallError> {
    let mut command = command::RevertJob::new(call.job, call.version);
    command.expected_version = call.expected_version;
    let author = Author::Submitter { caller: &caller, vault_token: options.vault_token.as_ref() };
    commit(&core, author, &options, command.into()).await
}

async fn mark_stable(
    core: Arc<Core>,
    call: calls::MarkStable,
    Asked { options, caller, .. }: Asked,
) -> Result<Written, CallError> {
    let state = core.store.snapshot();
    // An automatic revert goes to a stable version, with nobody's rights to check by then.
    let marked = state.job(&call.job).and_then(|record| record.version(call.version));
    if let Some(marked) = marked.filter(|marked| call.stable && !marked.stable) {
        caller.require(&state, &Permission::to_mount(&marked.spec.job)).map_err(|_| {
            CallError::denied("the request needs the right to mount that version's host volumes")
        })?;
    }
    drop(state);
    let command = command::MarkStable::new(call.job, call.version, call.stable);
    core.log.write(options.request, command).await.map(Endpoints::written)
}

async fn scale(
    core: Arc<Core>,
    call: calls::ScaleJob,
    Asked { options, caller, .. }: Asked,
) -> Result<Written, CallError> {
    let mut command = command::ScaleJob::new(call.job, call.event);
    command.expected_index = call.expected_index;
    commit(&core, Author::Caller(&caller), &options, command.into()).await
}

async fn dispatch(
    core: Arc<Core>,
    call: calls::DispatchJob,
    Asked { options, caller, .. }: Asked,
) -> Result<Written, CallError> {
    let payload = BASE64_STANDARD
        .decode(call.payload.as_deref().unwrap_or_default())
        .map_err(|error| CallError::invalid(format!("the payload is not Base64: {error}")))?;
    let (size, limit) = (payload.len(), core.config.max_payload_bytes);
    if size > limit {
        return Err(CallError::invalid(format!(
            "the payload has {size} bytes, and the limit is {limit} (`limits.dispatch_max_bytes`)"
        )));
    }
    let mut command = command::DispatchJob::new(call.job);
    (command.meta, command.payload, command.priority) = (call.meta, call.payload, call.priority);
    (command.idempotency_token, command.id_prefix) = (call.idempotency_token, call.id_prefix);
    commit(&core, Author::Caller(&caller), &options, command.into()).await
}

async fn stop(core: Arc<Core>, call: calls::StopJob, context: Asked) -> Result<Written, CallError> {
    if call.global {
        regions::stop_elsewhere(&core, &call, &context.options).await?;
    }
    let mut command = command::StopJob::new(call.job);
    (command.purge, command.eval_priority, command.skip_shutdown_delay) =
        (call.purge, call.eval_priority, call.skip_shutdown_delay);
    match core.log.propose(request(context.options.request, command.into())).await? {
        Err(ApplyError::NoSuchJob(_)) => {
            let mut written = Written::default();
            written.index = core.store.snapshot().index();
            Ok(written)
        }
        applied => applied.map(Endpoints::written).map_err(refusal),
    }
}
