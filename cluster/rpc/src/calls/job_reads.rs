//! What users ask about jobs.

use std::sync::Arc;

use drover_model::acl::Capability::{self, ReadJob};
use drover_model::job::Scaling;
use drover_model::{
    Deployment, Evaluation, Index, JobKey, JobRecord, JobVersion, Namespace, RequestId,
};

use super::{AllocSet, Allocs, Listing};
use crate::Permission;
use crate::Route::Read;
use crate::call::{calls, records};

calls! {
    /// Lists jobs. Those that the caller may not read come as [`JobRecord::to_stub`] makes them.
    ListJobs "job.list" {
        /// The namespace, prefix and page to list.
        listing: Listing;
        /// Only those of this node pool.
        pool: Option<String>,
    } -> Vec<Arc<JobRecord>>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), Capability::ListJobs).and_pool(call.pool.as_deref()));

    /// Lists jobs, each with its allocations, newest deployment and children's statuses.
    ListOverviews "job.overview.list" {
        /// The namespace, prefix and page to list.
        listing: Listing;
        /// Whether to include the children of periodic and parameterized jobs.
        with_children: bool,
    } -> Vec<Arc<JobOverview>>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), ReadJob));

    /// Reads a job's scaling status.
    JobScale "job.scale-status" {
        /// The job.
        job: JobKey,
    } -> Option<JobOverview>, |call| (Read, Permission::on_job(&call.job, Capability::ReadJobScaling));

    /// Lists the `scaling` blocks of jobs.
    ListScalingPolicies "scaling.list" {
        /// The namespace; `None` for all.
        namespace: Option<Namespace>;
        /// Only the one with this id.
        id: Option<String>,
    } -> Vec<Arc<ScalingPolicy>>, |call| (Read, Permission::Listing(call.namespace.clone(), call.capability()));

    /// Reads a job with its versions and its summary.
    GetJob "job.get" {
        /// The job.
        job: JobKey;
        /// Whether a blocking query waits for a change in the summary rather than the job.
        follow_summary: bool,
    } -> Option<Arc<JobRecord>>, |call| (Read, Permission::on_job(&call.job, ReadJob));

    /// Lists a job's allocations.
    JobAllocs "job.allocs" {
        /// The job.
        job: JobKey;
        /// Whether to include allocations of purged jobs with the same id.
        all: bool,
        /// The page to return; `None` for all allocations.
        page: Option<Listing>,
    } -> Allocs, |call| (Read, Permission::on_job(&call.job, ReadJob));

    /// Lists a job's evaluations.
    JobEvals "job.evals" {
        /// The job.
        job: JobKey,
    } -> Vec<Arc<Evaluation>>, |call| (Read, Permission::on_job(&call.job, ReadJob));

    /// Lists a job's deployments, newest first.
    JobDeployments "job.deployments" {
        /// The job.
        job: JobKey;
        /// Whether to include deployments of purged jobs with the same id.
        all: bool,
    } -> Vec<Arc<Deployment>>, |call| (Read, Permission::on_job(&call.job, ReadJob));
}

impl ListScalingPolicies {
    /// The capability that the caller needs in a namespace to see its scaling policies.
    pub fn capability(&self) -> Capability {
        if self.id.is_some() {
            Capability::ReadScalingPolicy
        } else {
            Capability::ListScalingPolicies
        }
    }
}

records! {
    /// A job with its allocations, newest deployment and children's statuses.
    JobOverview {
        /// The job.
        record: Arc<JobRecord>,
        /// Its allocations.
        allocs: AllocSet,
        /// Its newest deployment.
        deployment: Option<Arc<Deployment>>,
        /// The status of each job that it has launched.
        children: Vec<drover_model::JobStatus>,
    }

    /// A `scaling` block.
    ScalingPolicy {
        /// Identifies it, for as long as its job, group and task keep their names.
        id: String,
        /// The block, with its target filled in.
        scaling: Scaling,
        /// The write that made its job.
        create_index: Index,
        /// The write that last changed its job.
        modify_index: Index,
    }
}

impl ScalingPolicy {
    /// The policy for the `scaling` block of `group`, or of `task` if that is not empty.
    pub fn of(spec: &JobVersion, group: &str, task: &str, scaling: &Scaling) -> Self {
        let job = &spec.job;
        let target = [
            ("Namespace", job.namespace.as_str()),
            ("Job", job.id.as_str()),
            ("Group", group),
            ("Task", task),
        ];
        let name = format!("{target:?}{}", scaling.kind);
        let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
        let bits = digest.as_ref()[..16].iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        let mut scaling = scaling.clone();
        let named = target.into_iter().filter(|(_, name)| !name.is_empty());
        scaling.target = named.map(|(part, name)| (part.to_owned(), name.to_owned())).collect();
        scaling.enabled &= !job.stop;
        Self {
            id: RequestId::from_u128(bits).to_string(),
            scaling,
            create_index: spec.create_index,
            modify_index: spec.index,
        }
    }

    /// All the scaling policies of a job version.
    pub fn all_of(spec: &JobVersion) -> impl Iterator<Item = Self> {
        spec.job.groups.iter().flat_map(move |group| {
            let of_tasks = group.tasks.iter().flat_map(|task| {
                task.scaling_policies.iter().map(|scaling| (task.name.as_str(), scaling))
            });
            let all = group.scaling.iter().map(|scaling| ("", scaling)).chain(of_tasks);
            all.map(move |(task, scaling)| Self::of(spec, &group.name, task, scaling))
        })
    }
}
