//! Jobs as dashboards and autoscalers read them.

use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::job::Scaling;
use drover_model::{JobRecord, RequestId};
use drover_rpc::calls::{JobOverview, JobScale, ListOverviews, ListScalingPolicies, ScalingPolicy};
use drover_state::{State, Topic};
use sha2::{Digest, Sha256};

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
                .flat_map(|record| policies(record))
                .filter(|policy| call.id.as_ref().is_none_or(|id| *id == policy.id))
                .map(Arc::new)
                .collect())
        },
    );
}

fn overview(state: &State, record: &Arc<JobRecord>) -> JobOverview {
    let (mut overview, key) = (JobOverview::default(), record.job().key());
    let is_own = of_this_life(state, &key, false);
    overview.record = Arc::clone(record);
    overview.allocs =
        state.job_allocs(&key).filter(|alloc| is_own(alloc.spec.create_index)).cloned().collect();
    overview.deployment =
        state.job_deployments(&key).find(|found| is_own(found.job_create_index)).cloned();
    overview
}

fn policies(record: &JobRecord) -> Vec<ScalingPolicy> {
    let (spec, job, mut policies) = (&record.current.spec, record.job(), Vec::new());
    let mut add = |scaling: &Scaling, group: &str, task: &str| {
        let mut policy = ScalingPolicy::default();
        let target = [
            ("Namespace", job.namespace.as_str()),
            ("Job", job.id.as_str()),
            ("Group", group),
            ("Task", task),
        ];
        let digest = Sha256::digest(format!("{target:?}{}", scaling.kind));
        policy.id = RequestId::from_u128(
            digest.iter().take(16).fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        )
        .to_string();
        (policy.scaling, policy.create_index, policy.modify_index) =
            (scaling.clone(), spec.create_index, spec.index);
        policy.scaling.target = target
            .into_iter()
            .filter(|(_, name)| !name.is_empty())
            .map(|(part, name)| (part.to_owned(), name.to_owned()))
            .collect();
        policy.scaling.enabled &= !job.stop;
        policies.push(policy);
    };
    for group in &job.groups {
        group.scaling.iter().for_each(|scaling| add(scaling, &group.name, ""));
        group.tasks.iter().for_each(|task| {
            task.scaling_policies.iter().for_each(|scaling| add(scaling, &group.name, &task.name))
        });
    }
    policies
}
