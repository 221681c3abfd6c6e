//! Calls that register, plan, validate and stop jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::Capability::{self, ReadJob};
use drover_model::write::{
    DispatchJob, EvaluateJob, MarkStable, RestartFailed, RevertJob, ScaleJob, TagVersion,
};
use drover_model::{
    Diagnostic, EvalId, Evaluation, Explanation, Index, Job, JobId, JobKey, JobRecord,
    PlacementFailure, RequestId, Submission, Timestamp,
};

use super::Allocs;
use crate::Permission;
use crate::Route::{Leader, Write};
use crate::call::{calls, impl_calls, records};

impl_calls! {
    EvaluateJob "job.evaluate" => Written, |call| (Write, Permission::on_job(&call.job, Capability::EvaluateJob));
    RestartFailed "job.restart-failed" => Written, |call| (Write, Permission::on_job(&call.job, Capability::EvaluateJob));
    RevertJob "job.revert" => Written, |call| (Write, Permission::on_job(&call.job, Capability::RevertJob));
    MarkStable "job.stable" => Written, |call| (Write, Permission::on_job(&call.job, Capability::StableJob));
    TagVersion "job.tag" => Written, |call| (Write, Permission::on_job(&call.job, Capability::TagJobVersion));
    ScaleJob "job.scale" => Written, |call| (Write, Permission::on_job(&call.job, Capability::ScaleJob));
    DispatchJob "job.dispatch" => Written, |call| (Write, Permission::on_job(&call.job, Capability::DispatchJob));
}

calls! {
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
        /// Set by a server if `job` is one region's copy: the id that all the copies share.
        rollout: Option<RequestId>,
    } -> Written, |call| (Write, Permission::on_job(&call.job.key(), Capability::RegisterJob).and(Permission::to_mount(&call.job)).and(Permission::to_await(&call.job)));

    /// Returns the errors and warnings that registering a job would produce.
    ValidateJob "job.validate" {
        /// The job.
        job: Arc<Job>,
    } -> Vec<Diagnostic>, |call| (Leader, Permission::on_job(&call.job.key(), ReadJob));

    /// Tells what registering a job would do, and does none of it.
    ///
    /// For a caller without `read-job` the job is planned as a new one.
    PlanJob "job.plan" {
        /// The job.
        job: Arc<Job>,
    } -> Box<JobPlan>, |call| (Leader, Permission::on_job(&call.job.key(), Capability::PlanJob));

    /// Tells why a job's allocations wait.
    ExplainJob "job.explain" {
        /// The job.
        job: JobKey,
    } -> Explanation, |call| (Leader, Permission::on_job(&call.job, ReadJob));

    /// Stops a job. One that is already gone makes no evaluation.
    StopJob "job.stop" {
        /// The job.
        job: JobKey;
        /// Whether the job is also purged from the state.
        purge: bool,
        /// Whether a multiregion job stops in all its regions.
        global: bool,
        /// The evaluation's priority, if not the job's.
        eval_priority: Option<u16>,
        /// Whether its allocations stop without waiting out their `shutdown_delay`.
        skip_shutdown_delay: bool,
    } -> Written, |call| (Write, Permission::on_job(&call.job, if call.purge { Capability::PurgeJob } else { Capability::DeregisterJob }));

    /// Launches an extra run of a periodic job.
    ForceLaunch "job.force-launch" {
        /// The job.
        job: JobKey,
    } -> Written, |call| (Write, Permission::on_job(&call.job, Capability::ForcePeriodicJob));
}

records! {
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
        /// Warnings about what was accepted.
        warnings: Vec<Diagnostic>,
    }

    /// What registering a job would do.
    JobPlan {
        /// The job as it would be stored.
        job: Arc<Job>,
        /// The job that it would replace, if the caller may read that.
        before: Option<Arc<JobRecord>>,
        /// The index of that job's newest version, if the caller may read, list or register it.
        job_index: Index,
        /// What would happen to each group's allocations.
        groups: BTreeMap<String, drover_model::GroupChanges>,
        /// What could not be placed, by group.
        failures: BTreeMap<String, PlacementFailure>,
        /// Other jobs' allocations that would be preempted.
        preempted: Allocs,
        /// The evaluations that it would leave waiting.
        follow_ups: Vec<Evaluation>,
        /// When a periodic job would next run.
        next_launch: Option<Timestamp>,
        /// The warnings that registering the job would produce.
        warnings: Vec<Diagnostic>,
    }
}

impl JobPlan {
    /// The index for a registration that is to go ahead only if the job has not changed since.
    pub fn expected_index(&self) -> Index {
        self.before.as_ref().map_or(self.job_index, |before| before.current.spec.index)
    }
}
