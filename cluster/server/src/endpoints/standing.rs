//! Summaries of jobs' health.

use std::sync::Arc;

use drover_control::Schedule;
use drover_model::acl::{Capability, Rights};
use drover_model::{
    Allocation, EvalStatus, Evaluation, Explanation, JobHealth, JobKey, JobRecord, Timestamp,
};
use drover_rpc::calls::{GetStanding, ListStandings, Standing};
use drover_state::{State, Topic};

use super::listing::{Visible, holds, page};
use super::redaction;
use crate::pipeline::Endpoints;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(
        |call: &GetStanding| Topic::JobSummary(call.job.clone()),
        |state, call, caller| {
            Ok(state.job(&call.job).map(|record| Standing {
                progress: (!record.job().is_template()).then(|| state.progress(record)),
                ..standing(state, record, &caller.rights)
            }))
        },
    );
    endpoints.watch(
        |_| Topic::Jobs,
        |state, ListStandings { listing, search, .. }, caller| {
            let jobs = Visible::to(state, listing.namespace.as_ref(), caller, Capability::ListJobs)
                .jobs(state, &listing.prefix);
            let jobs = jobs.filter(|record| match (search.as_str(), record.job()) {
                ("", job) => job.parent_id.as_str().is_empty(),
                (search, job) => holds(job.id.as_str(), search) || holds(&job.name, search),
            });
            let readable = Visible::to(state, None, caller, Capability::ReadJob);
            let of = |record: Arc<JobRecord>| {
                if readable.has(&record.job().namespace) {
                    return standing(state, &record, &caller.rights);
                }
                Standing { record: Arc::new(record.to_stub()), ..Standing::default() }
            };
            Ok(page(&listing, jobs)?.into_iter().map(of).collect())
        },
    );
}

pub(super) fn with_dependencies(to: Explanation, state: &State, record: &JobRecord) -> Explanation {
    let find = |id: &str| state.job(&JobKey::new(record.job().namespace.clone(), id));
    to.with_dependencies(record, |id| find(id).map(Arc::as_ref))
}

fn standing(state: &State, record: &Arc<JobRecord>, rights: &Rights) -> Standing {
    let job = record.job();
    let born = record.current.spec.create_index;
    let key = job.key();
    let allocs: Vec<&Allocation> = state
        .job_allocs(&key)
        .filter(|alloc| alloc.spec.create_index == born)
        .map(Arc::as_ref)
        .collect();
    let evals: Vec<&Evaluation> = state.open_evals(&key).map(Arc::as_ref).collect();
    let mut standing = Standing {
        record: Arc::clone(record),
        health: JobHealth::of(job, &allocs, &evals).filter(|_| !record.is_waiting()),
        ..Standing::default()
    };
    if let Some(blocked) = evals.iter().find(|eval| eval.status == EvalStatus::Blocked) {
        standing.waiting = Explanation::new(blocked.failures.clone());
        redaction::failures(state, rights, &mut standing.waiting.groups);
    }
    standing.waiting = with_dependencies(standing.waiting, state, record);
    standing.deployment =
        state.job_deployments(&key).find(|found| found.job_create_index == born).cloned();
    standing.next_launch = job
        .schedule()
        .and_then(|periodic| Schedule::of(periodic).ok()?.next_after(Timestamp::now()));
    standing
}
