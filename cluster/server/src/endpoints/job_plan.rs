//! What registering a job would do, and why a job waits.

use std::sync::Arc;

use drover_control::Schedule;
use drover_model::acl::Capability::{ListJobs, ReadJob, RegisterJob};
use drover_model::{
    Diagnostic, Explanation, Index, Job, JobRecord, JobVersion, RequestId, StopReason, Timestamp,
};
use drover_rpc::CallError;
use drover_rpc::calls::{self, JobPlan};
use drover_state::Store;
use drover_state::{ApplyError, command};

use super::listing::with_nodes;
use super::{redaction, regions, standing};
use crate::ServerConfig;
use crate::admission::Admitter;
use crate::admission::only_warnings;
use crate::leader::Leadership;
use crate::leader::Leading;
use crate::log::refusal;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

uses! {
    struct JobPlans {
        config: Arc<ServerConfig>,
        store: Store,
        leading: Leadership,
        admitter: Admitter,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(|parts: JobPlans, call: calls::ValidateJob, CallContext { options, caller, .. }| async move {
        Ok(parts.admitter.examine(&mut Arc::unwrap_or_clone(call.job), &caller, &options).await)
    });
    endpoints.on(JobPlans::plan);
    endpoints.on(JobPlans::explain);
}

impl JobPlans {
    async fn explain(
        self,
        call: calls::ExplainJob,
        CallContext { caller, .. }: CallContext,
    ) -> Result<Explanation, CallError> {
        let state = self.store.snapshot();
        let record = state
            .job(&call.job)
            .cloned()
            .ok_or_else(|| refusal(ApplyError::NoSuchJob(call.job)))?;
        let spec = Arc::clone(&record.current.spec);
        let mut failures = Leading::of(&self.leading)?.forecast(spec).await?.plan.eval.failures;
        redaction::failures(&state, &caller.rights, &mut failures);
        Ok(standing::with_dependencies(Explanation::new(failures), &state, &record))
    }

    async fn plan(
        self,
        call: calls::PlanJob,
        CallContext { caller, options, .. }: CallContext,
    ) -> Result<Box<JobPlan>, CallError> {
        let own_copy = regions::of(&call.job)
            .iter()
            .find(|region| region.name == self.config.region)
            .map(|region| regions::copy(&call.job, region));
        let mut job = Arc::unwrap_or_clone(own_copy.unwrap_or(call.job));
        let mut plan = JobPlan {
            warnings: only_warnings(self.admitter.examine(&mut job, &caller, &options).await)?,
            job: Arc::new(job.clone()),
            ..JobPlan::default()
        };

        let state = self.store.snapshot();
        let key = job.key();
        let may = |capability| caller.rights.in_namespace(&key.namespace, capability);
        if [ReadJob, ListJobs, RegisterJob].into_iter().any(may) {
            plan.job_index = state.job(&key).map_or(Index(0), |record| record.current.spec.index);
        }
        if may(ReadJob) {
            plan.before = state.job(&key).cloned();
        } else {
            // Whether allocations stay or are replaced would confirm a guess at the stored job. Under
            // an id that no job has, the scheduler finds none to compare.
            if redaction::drop_rules_about_other_jobs(&mut job) {
                plan.warnings.push(Diagnostic::warning(
                    "this plan leaves out the rules about other jobs: applying them needs read-job",
                ));
            }
            job.id = RequestId::random(&mut rand::rng()).to_string().into();
            plan.warnings.push(Diagnostic::warning(
                "this is the plan for a new job: comparing with a stored one needs read-job",
            ));
        }
        let now = Timestamp::now();
        let spec = next_version(plan.before.as_deref(), job, now)?;
        let forecast = Leading::of(&self.leading)?.forecast(Arc::clone(&spec)).await?;

        plan.groups = forecast.groups;
        let evicted = forecast
            .plan
            .stops
            .iter()
            .filter(|stop| matches!(stop.reason, StopReason::Preempted(_)));
        plan.preempted = with_nodes(
            &state,
            evicted
                .filter_map(|stop| state.alloc(stop.id).cloned())
                .filter(|alloc| caller.rights.in_namespace(&alloc.job().namespace, ReadJob)),
        );
        plan.next_launch =
            spec.job.schedule().and_then(|periodic| Schedule::of(periodic).ok()?.next_after(now));
        plan.failures = forecast.plan.eval.failures;
        redaction::failures(&state, &caller.rights, &mut plan.failures);
        plan.follow_ups = forecast.plan.follow_ups;
        for eval in &mut plan.follow_ups {
            eval.job.clone_from(&key);
            redaction::failures(&state, &caller.rights, &mut eval.failures);
        }
        Ok(Box::new(plan))
    }
}

/// The version that would be the newest once `job` is registered over `before`.
fn next_version(
    before: Option<&JobRecord>,
    job: Job,
    now: Timestamp,
) -> Result<Arc<JobVersion>, CallError> {
    let mut spec = JobVersion { index: Index(u64::MAX), ..JobVersion::default() };
    spec.create_index = spec.index;
    spec.submit_time = now;
    if let Some(earlier) = before.map(|before| &before.current.spec) {
        if earlier.job == job {
            return Ok(Arc::clone(earlier));
        }
        command::RegisterJob::check_same_kind(&earlier.job, &job).map_err(refusal)?;
        spec.version = earlier.version + 1;
        spec.create_index = earlier.create_index;
    }
    spec.job = job;
    Ok(Arc::new(spec))
}
