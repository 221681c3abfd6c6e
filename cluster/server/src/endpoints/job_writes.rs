//! Registering, planning and changing jobs.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::acl::Capability;
use drover_model::{Diagnostic, Index, Job, JobVersion, StopReason, Timestamp};
use drover_rpc::calls::{self, GroupPlan, JobPlan, Written};
use drover_rpc::{CallError, Options, Permission};
use drover_state::{ApplyError, command};

use super::listing::with_nodes;
use super::regions;
use crate::admission::too_many;
use crate::leader::Leading;
use crate::log::{refusal, request};
use crate::pipeline::{Asked, Endpoints};
use crate::schedule::Schedule;
use crate::server::Core;
use crate::{consul, vault};

pub(super) fn add(endpoints: &mut Endpoints) {
    #[cfg(feature = "vault")]
    endpoints.on(vault::derive);
    endpoints.on(register);
    endpoints.on(plan);
    endpoints.on(stop);
    endpoints.on(|core, call: calls::ValidateJob, Asked { options, .. }| async move {
        Ok(examine(&core, &mut Arc::unwrap_or_clone(call.job), &options).await)
    });
    endpoints.on(|core, call: calls::ExplainJob, _| async move {
        let record = core
            .store
            .snapshot()
            .job(&call.job)
            .cloned()
            .ok_or_else(|| refusal(ApplyError::NoSuchJob(call.job)))?;
        let forecast =
            Leading::of(&core)?.scheduling.forecast(Arc::clone(&record.current.spec)).await?;
        Ok(drover_model::Explanation::new(forecast.plan.eval.failures))
    });
    endpoints.write(|call: calls::EvaluateJob| {
        let mut command = command::EvaluateJob::new(call.job);
        command.replace_failed = call.replace_failed;
        command
    });
    endpoints.on(|core, call: calls::RevertJob, Asked { options, caller, .. }| async move {
        let state = core.store.snapshot();
        let earlier = state.job(&call.job).and_then(|record| record.version(call.version));
        earlier.map_or(Ok(()), |earlier| {
            caller.require(&state, &Permission::to_mount(&earlier.spec.job))
        })?;
        if let Some(earlier) = earlier {
            only_warnings(
                vault::vouch(&core.config, &earlier.spec.job, options.vault_token.as_ref()).await,
            )?;
            let current = state.job(&call.job).map(|record| record.current.spec.version);
            if call.expected_version.is_none_or(|expected| Some(expected) == current) {
                consul::write_entries(&core.config.consul, &earlier.spec.job).await?;
            }
        }
        let mut command = command::RevertJob::new(call.job, call.version);
        command.expected_version = call.expected_version;
        core.log.write(options.request, command).await.map(Endpoints::written)
    });
    endpoints.write(|call: calls::MarkStable| {
        command::MarkStable::new(call.job, call.version, call.stable)
    });
    endpoints.write(|call: calls::TagVersion| match call.description {
        Some(description) => {
            command::TagVersion::set(call.job, call.version, call.name, description)
        }
        None => command::TagVersion::unset(call.job, call.name),
    });
    endpoints.on(scale);
    endpoints.on(dispatch);
    endpoints.write(|call: calls::ForceLaunch| command::LaunchPeriodic::forced(call.job));
}

/// The warnings among `found`, or a refusal that gives all its errors.
pub(super) fn only_warnings(found: Vec<Diagnostic>) -> Result<Vec<Diagnostic>, CallError> {
    let errors: Vec<String> =
        found.iter().filter(|found| found.is_error()).map(Diagnostic::to_string).collect();
    if errors.is_empty() { Ok(found) } else { Err(CallError::invalid(errors.join("\n"))) }
}

async fn examine(core: &Core, job: &mut Job, options: &Options) -> Vec<Diagnostic> {
    let mut found = core.admissions.run(&core.config, job, &core.store.snapshot());
    if !found.iter().any(Diagnostic::is_error) {
        found.extend(vault::vouch(&core.config, job, options.vault_token.as_ref()).await);
    }
    found
}

async fn admit(
    core: &Core,
    job: Arc<Job>,
    options: &Options,
) -> Result<(Job, Vec<Diagnostic>), CallError> {
    let mut job = Arc::unwrap_or_clone(job);
    job.region.clone_from(&core.config.region);
    let warnings = only_warnings(examine(core, &mut job, options).await)?;
    Ok((job, warnings))
}

async fn register(
    core: Arc<Core>,
    call: calls::RegisterJob,
    context: Asked,
) -> Result<Written, CallError> {
    if call.rollout.is_none() && !regions::of(&call.job).is_empty() {
        return regions::register(&core, call, context.options).await;
    }
    let (job, warnings) = admit(&core, call.job, &context.options).await?;
    // A submission that is bound to be refused must not reroute a gateway.
    let current = || {
        core.store.snapshot().job(&job.key()).map_or(Index(0), |record| record.current.spec.index)
    };
    if call.expected_index.is_none_or(|expected| expected == current()) {
        consul::write_entries(&core.config.consul, &job).await?;
    }
    let mut command = command::RegisterJob::new(job);
    (command.submission, command.expected_index, command.eval_priority) =
        (call.submission, call.expected_index, call.eval_priority);
    (command.preserve_counts, command.preserve_resources, command.rollout) =
        (call.preserve_counts, call.preserve_resources, call.rollout);
    let mut written = Endpoints::written(core.log.write(context.options.request, command).await?);
    written.warnings = warnings;
    Ok(written)
}

async fn scale(
    core: Arc<Core>,
    call: calls::ScaleJob,
    context: Asked,
) -> Result<Written, CallError> {
    let record = core.store.snapshot().job(&call.job).cloned();
    // A job that is past a limit which was set later can still shrink.
    let grown = record.zip(call.event.count).and_then(|(record, count)| {
        let more = count.checked_sub(record.job().group(&call.event.group)?.count)?;
        Some(record.job().count() + u64::from(more))
    });
    only_warnings(grown.and_then(|count| too_many(&core.config, count)).into_iter().collect())?;
    let mut command = command::ScaleJob::new(call.job, call.event);
    command.expected_index = call.expected_index;
    core.log.write(context.options.request, command).await.map(Endpoints::written)
}

async fn dispatch(
    core: Arc<Core>,
    call: calls::DispatchJob,
    context: Asked,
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
    core.log.write(context.options.request, command).await.map(Endpoints::written)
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

async fn plan(
    core: Arc<Core>,
    call: calls::PlanJob,
    Asked { caller, options, .. }: Asked,
) -> Result<Box<JobPlan>, CallError> {
    let own_copy = regions::of(&call.job)
        .iter()
        .find(|region| region.name == core.config.region)
        .map(|region| regions::copy(&call.job, region));
    let (job, warnings) = admit(&core, own_copy.unwrap_or(call.job), &options).await?;
    let (state, now) = (core.store.snapshot(), Timestamp::now());
    let before = state.job(&job.key()).cloned();
    let spec = match before.as_ref().map(|before| &before.current.spec) {
        Some(unchanged) if unchanged.job == job => Arc::clone(unchanged),
        earlier => {
            earlier
                .map_or(Ok(()), |earlier| command::RegisterJob::check_same_kind(&earlier.job, &job))
                .map_err(refusal)?;
            let mut spec = JobVersion::default();
            (spec.job, spec.index, spec.submit_time) = (job, Index(u64::MAX), now);
            (spec.version, spec.create_index) = earlier
                .map_or((0, spec.index), |earlier| (earlier.version + 1, earlier.create_index));
            Arc::new(spec)
        }
    };
    let forecast = Leading::of(&core)?.scheduling.forecast(Arc::clone(&spec)).await?;

    let mut plan = JobPlan::default();
    for (name, changes) in forecast.groups {
        let group: &mut GroupPlan = plan.groups.entry(name).or_default();
        (group.ignore, group.place, group.migrate, group.stop) =
            (changes.ignore, changes.place, changes.migrate, changes.stop);
        (group.in_place, group.destructive, group.canary, group.preemptions) =
            (changes.in_place, changes.destructive, changes.canary, changes.preemptions);
    }
    let evicted =
        forecast.plan.stops.iter().filter(|stop| matches!(stop.reason, StopReason::Preempted(_)));
    plan.preempted = with_nodes(
        &state,
        evicted.filter_map(|stop| state.alloc(stop.id).cloned()).filter(|alloc| {
            caller.rights.in_namespace(&alloc.job().namespace, Capability::ReadJob)
        }),
    );
    plan.next_launch =
        spec.job.schedule().and_then(|periodic| Schedule::of(periodic).ok()?.next_after(now));
    (plan.failures, plan.follow_ups) = (forecast.plan.eval.failures, forecast.plan.follow_ups);
    (plan.job, plan.before, plan.warnings) = (Arc::new(spec.job.clone()), before, warnings);
    Ok(Box::new(plan))
}
