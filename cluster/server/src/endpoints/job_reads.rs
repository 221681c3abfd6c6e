//! Reading jobs and what belongs to them.

use drover_model::acl::Capability;
use drover_model::{Index, JobKey};
use drover_rpc::calls::{GetJob, JobAllocs, JobDeployments, JobEvals, ListJobs};
use drover_state::{State, Topic};

use super::listing::{Visible, part_of};
use super::redaction;
use crate::pipeline::Endpoints;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(
        |_| Topic::Jobs,
        |state, ListJobs { listing, pool, .. }, caller| {
            let jobs = Visible::to(state, listing.namespace.as_ref(), caller, Capability::ListJobs)
                .page_of_jobs(state, &listing, |record| {
                    pool.as_ref().is_none_or(|pool| *pool == record.job().node_pool)
                })?;
            let readable =
                Visible::to(state, listing.namespace.as_ref(), caller, Capability::ReadJob);
            Ok(jobs.into_iter().map(|record| readable.whole_or_stub(record)).collect())
        },
    );
    endpoints.read(
        |call: &GetJob| {
            if call.follow_summary {
                Topic::JobSummary(call.job.clone())
            } else {
                Topic::Job(call.job.clone())
            }
        },
        |state, call| Ok(state.job(&call.job).cloned()),
    );
    endpoints.read(
        |call: &JobAllocs| Topic::JobAllocs(call.job.clone()),
        |state, call| {
            let is_wanted = of_this_life(state, &call.job, call.all);
            let allocs =
                state.job_allocs(&call.job).filter(|alloc| is_wanted(alloc.spec.create_index));
            part_of(state, allocs, call.page.as_ref())
        },
    );
    endpoints.watch(
        |call: &JobEvals| Topic::JobEvals(call.job.clone()),
        |state, call, caller| {
            let evals = state.job_evals(&call.job).cloned().collect();
            Ok(redaction::evals(state, &caller.rights, evals))
        },
    );
    endpoints.read(
        |call: &JobDeployments| Topic::JobDeployments(call.job.clone()),
        |state, call| {
            let is_wanted = of_this_life(state, &call.job, call.all);
            Ok(state
                .job_deployments(&call.job)
                .filter(|deployment| is_wanted(deployment.job_create_index))
                .cloned()
                .collect())
        },
    );
}

/// A filter on job create index that leaves out what a purged job of the same id left behind.
pub(super) fn of_this_life(
    state: &State,
    job: &JobKey,
    all: bool,
) -> impl Fn(Index) -> bool + use<> {
    let born = state.job(job).filter(|_| !all).map(|record| record.current.spec.create_index);
    move |create_index| born.is_none_or(|born| born == create_index)
}
