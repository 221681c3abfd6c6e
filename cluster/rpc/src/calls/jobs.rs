//! What users ask about jobs, and do to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::job::Labels;
use drover_model::{
    Deployment, Diagnostic, EvalId, Evaluation, Explanation, Index, Job, JobId, JobKey, JobRecord,
    Namespace, PlacementFailure, RequestId, ScaleEvent, Submission, Timestamp,
};

use super::{AllocSet, Allocs, Listing};
use crate::Permission;
use crate::Route::{Leader, Read, Write};
use crate::call::{calls, records};
use drover_model::acl::Capability::{self, ReadJob};
use drover_model::acl::Scope;
use drover_model::job::{Scaling, VolumeType};

fn on(job: &JobKey, capability: Capability) -> Permission {
    Permission::OfJob(job.clone(), capability)
}

impl Permission {
    /// To mount the host volumes that `job` asks for.
    pub fn to_mount(job: &Job) -> Self {
        let volumes = job
            .groups
            .iter()
            .flat_map(|group| group.volumes.values())
            .filter(|volume| volume.kind == VolumeType::Host);
        Self::All(
            volumes
                .map(|volume| {
                    Self::Over(
                        Scope::HostVolume(volume.source.clone()),
                        if volume.read_only {
                            Capability::MountReadOnly
                        } else {
                            Capability::MountReadWrite
                        },
                    )
                })
                .collect(),
        )
    }

    /// This, and to read `pool` if there is one.
    pub(super) fn and_pool(self, pool: Option<&str>) -> Self {
        Self::All(
            [self]
                .into_iter()
                .chain(pool.map(|name| Self::on_pool(name, Capability::Read)))
                .collect(),
        )
    }

    /// This and `other`.
    fn and(self, other: Self) -> Self {
        if other == Self::All(Vec::new()) { self } else { Self::All(vec![self, other]) }
    }
}

calls! {
    /// Lists jobs.
    ListJobs "job.list" {
        /// Which.
        listing: Listing;
        /// Only those of this node pool.
        pool: Option<String>,
    } -> Vec<Arc<JobRecord>>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), Capability::ListJobs).and_pool(call.pool.as_deref()));

    /// Lists jobs, each with what shows how it fares.
    ListOverviews "job.overview.list" {
        /// Which.
        listing: Listing;
        /// Also those that periodic and parameterized jobs have launched.
        with_children: bool,
    } -> Vec<Arc<JobOverview>>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), ReadJob));

    /// Reads a job with what its counts are made from.
    JobScale "job.scale-status" {
        /// The job.
        job: JobKey,
    } -> Option<JobOverview>, |call| (Read, on(&call.job, Capability::ReadJobScaling));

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
        /// Whether a wait ends when the summary changes, rather than the job.
        follow_summary: bool,
    } -> Option<Arc<JobRecord>>, |call| (Read, on(&call.job, ReadJob));

    /// Lists a job's allocations.
    JobAllocs "job.allocs" {
        /// The job.
        job: JobKey;
        /// Also those of purged jobs of the same id.
        all: bool,
        /// The part of them that is wanted, if not all.
        page: Option<Listing>,
    } -> Allocs, |call| (Read, on(&call.job, ReadJob));

    /// Lists a job's evaluations.
    JobEvals "job.evals" {
        /// The job.
        job: JobKey,
    } -> Vec<Arc<Evaluation>>, |call| (Read, on(&call.job, ReadJob));

    /// Lists a job's deployments, newest first.
    JobDeployments "job.deployments" {
        /// The job.
        job: JobKey;
        /// Also those of purged jobs of the same id.
        all: bool,
    } -> Vec<Arc<Deployment>>, |call| (Read, on(&call.job, ReadJob));

    /// Stores a job and evaluates it. A multiregion job is stored in each of its regions.
    RegisterJob "job.register" {
        /// The job.
        job: Arc<Job>;
        /// The file that it came from.
        submission: Option<Arc<Submission>>,
        /// The index that its newest version must have; 0 if there must be none.
        expected_index: Option<Index>,
        /// The evaluation's priority, if not the job's.
        eval_priority: Option<u16>,
        /// Whether groups that exist keep their counts.
        preserve_counts: bool,
        /// Whether tasks that exist keep their resources.
        preserve_resources: bool,
        /// Set by a server when `job` is one region's copy: what all the copies share.
        rollout: Option<RequestId>,
    } -> Written, |call| (Write, on(&call.job.key(), Capability::RegisterJob).and(Permission::to_mount(&call.job)));

    /// Gives the errors and warnings that registering a job would.
    ValidateJob "job.validate" {
        /// The job.
        job: Arc<Job>,
    } -> Vec<Diagnostic>, |call| (Leader, on(&call.job.key(), ReadJob));

    /// Tells what registering a job would do, and does none of it.
    PlanJob "job.plan" {
        /// The job.
        job: Arc<Job>,
    } -> Box<JobPlan>, |call| (Leader, on(&call.job.key(), Capability::PlanJob));

    /// Tells why a job's allocations wait.
    ExplainJob "job.explain" {
        /// The job.
        job: JobKey,
    } -> Explanation, |call| (Leader, on(&call.job, ReadJob));

    /// Stops a job. One that is already gone makes no evaluation.
    StopJob "job.stop" {
        /// The job.
        job: JobKey;
        /// Whether it is forgotten too.
        purge: bool,
        /// Whether a multiregion job stops in all its regions.
        global: bool,
        /// The evaluation's priority, if not the job's.
        eval_priority: Option<u16>,
        /// Whether its allocations stop without waiting out their `shutdown_delay`.
        skip_shutdown_delay: bool,
    } -> Written, |call| (Write, on(&call.job, if call.purge { Capability::PurgeJob } else { Capability::DeregisterJob }));

    /// Evaluates a job as it is.
    EvaluateJob "job.evaluate" {
        /// The job.
        job: JobKey;
        /// Whether failed allocations are replaced at once.
        replace_failed: bool,
    } -> Written, |call| (Write, on(&call.job, Capability::EvaluateJob));

    /// Registers an earlier version again.
    RevertJob "job.revert" {
        /// The job.
        job: JobKey,
        /// The version to go back to.
        version: u64;
        /// The version that must be the newest.
        expected_version: Option<u64>,
    } -> Written, |call| (Write, on(&call.job, Capability::RevertJob));

    /// Says whether a version is one to go back to.
    MarkStable "job.stable" {
        /// The job.
        job: JobKey,
        /// The version.
        version: u64,
        /// Whether it is.
        stable: bool,
    } -> Written, |call| (Write, on(&call.job, Capability::StableJob));

    /// Tags a version, which keeps it, or takes the tag away.
    TagVersion "job.tag" {
        /// The job.
        job: JobKey,
        /// The tag.
        name: String;
        /// What the tag says; `None` takes it away.
        description: Option<String>,
        /// The version; by default the newest.
        version: Option<u64>,
    } -> Written, |call| (Write, on(&call.job, Capability::TagJobVersion));

    /// Changes a group's count, or only records an event.
    ScaleJob "job.scale" {
        /// The job.
        job: JobKey,
        /// The group, the count and why.
        event: ScaleEvent;
        /// The index that the job's newest version must have.
        expected_index: Option<Index>,
    } -> Written, |call| (Write, on(&call.job, Capability::ScaleJob));

    /// Launches a child of a parameterized job.
    DispatchJob "job.dispatch" {
        /// The parameterized job.
        job: JobKey;
        /// The child's `meta`.
        meta: Labels,
        /// Its payload, in Base64.
        payload: Option<String>,
        /// While a child with this token exists, no other is launched.
        idempotency_token: String,
        /// Words to put in the child's id.
        id_prefix: String,
        /// The child's priority, if not its parent's.
        priority: Option<u16>,
    } -> Written, |call| (Write, on(&call.job, Capability::DispatchJob));

    /// Launches an extra run of a periodic job.
    ForceLaunch "job.force-launch" {
        /// The job.
        job: JobKey,
    } -> Written, |call| (Write, on(&call.job, Capability::ForcePeriodicJob));
}

impl ListScalingPolicies {
    /// What a namespace must allow for its policies to be in the answer.
    pub fn capability(&self) -> Capability {
        if self.id.is_some() {
            Capability::ReadScalingPolicy
        } else {
            Capability::ListScalingPolicies
        }
    }
}

records! {
    /// A job, with what shows how it fares.
    JobOverview {
        /// The job.
        record: Arc<JobRecord>,
        /// Its allocations.
        allocs: AllocSet,
        /// Its newest deployment.
        deployment: Option<Arc<Deployment>>,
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

    /// What a write did.
    Written {
        /// Its index.
        index: Index,
        /// The index of the job's newest version, if it was about a job.
        job_index: Index,
        /// The evaluations that it made.
        evals: Vec<EvalId>,
        /// The job that it launched.
        child: Option<JobId>,
        /// The version that a failed deployment went back to.
        reverted_to: Option<u64>,
        /// What was accepted but deserves a look.
        warnings: Vec<Diagnostic>,
    }

    /// What registering a job would do.
    JobPlan {
        /// The job as it would be stored.
        job: Arc<Job>,
        /// The job that it would replace.
        before: Option<Arc<JobRecord>>,
        /// What would happen to each group's allocations.
        groups: BTreeMap<String, GroupPlan>,
        /// What could not be placed, by group.
        failures: BTreeMap<String, PlacementFailure>,
        /// Other jobs' allocations that would have to go.
        preempted: Allocs,
        /// The evaluations that it would leave waiting.
        follow_ups: Vec<Evaluation>,
        /// When a periodic job would next run.
        next_launch: Option<Timestamp>,
        /// What would be accepted but deserves a look.
        warnings: Vec<Diagnostic>,
    }

    /// How many of a group's allocations would meet each fate.
    GroupPlan {
        /// Left alone.
        ignore: u32,
        /// New.
        place: u32,
        /// Moved to another node.
        migrate: u32,
        /// Stopped.
        stop: u32,
        /// Changed while they run.
        in_place: u32,
        /// Replaced.
        destructive: u32,
        /// New, as canaries.
        canary: u32,
        /// Of other jobs, stopped to make room.
        preemptions: u32,
    }
}
