//! Jobs as dashboards and autoscalers read them.

use std::sync::Arc;

use drover_model::JobRecord;
use drover_model::acl::Capability;
use drover_rpc::calls::{JobOverview, JobScale, ListOverviews, ListScalingPolicies, ScalingPolicy};
use drover_state::{State, Topic};

use super::job_reads::of_this_life;
use super::listing::Visible;
use crate::pipeline::Endpoints;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(
        |_| Topic::Jobs,
        |state, ListOverviews { listing, with_children, .. }, caller| {
            let jobs = Visible::to(state, listing.namespace.as_ref(), caller, Capability::ReadJob)
                .page_of_jobs(state, &listing, |record| {
                    with_children || record.job().parent_id.as_str().is_empty()
                })?;
            Ok(jobs.iter().map(|record| Arc::new(overview(state, record))).collect())
        },
    );
    endpoints.read(
        |call: &JobScale| Topic::JobSummary(call.job.clone()),
        |state, call| Ok(state.job(&call.job).map(|record| overview(state, record))),
    );
    endpoints.watch(
        |_| Topic::Jobs,
        |state, call: ListScalingPolicies, caller| {
            let jobs = Visible::to(state, call.namespace.as_ref(), caller, call.capability())
                .jobs(state, "");
            Ok(jobs
                .flat_map(|record| ScalingPolicy::all_of(&record.current.spec))
                .filter(|policy| call.id.as_ref().is_none_or(|id| *id == policy.id))
                .map(Arc::new)
                .collect())
        },
    );
}

fn overview(state: &State, record: &Arc<JobRecord>) -> JobOverview {
    let key = record.job().key();
    let is_own = of_this_life(state, &key, false);
    JobOverview {
        record: Arc::clone(record),
        allocs: state
            .job_allocs(&key)
            .filter(|alloc| is_own(alloc.spec.create_index))
            .cloned()
            .collect(),
        deployment: state
            .job_deployments(&key)
            .find(|found| is_own(found.job_create_index))
            .cloned(),
        children: state.children(record.job()).map(|child| child.status).collect(),
    }
}
