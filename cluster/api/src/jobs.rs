//! The calls about jobs.

use drover_jobspec::JobSpec;
use drover_model::{Diagnostic, Index, Job, JobStatus, Submission, Timestamp};
use serde_json::{Value, json};

use super::request::decode;
use super::{Allocation, Client, Deployment, Error, Evaluation, ListedJob, Plan, Word, Written};

/// A job to register, with the options of the registration.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Registration {
    /// The job in Nomad's JSON form. A [`Job`] serialises to that.
    pub job: Value,
    /// The file that it came from, for the servers to keep beside it.
    pub submission: Option<Submission>,
    /// The job's [`StoredJob::job_modify_index`] must be this; 0 if it must be new.
    pub expected_index: Option<Index>,
    /// The evaluation's priority, if not the job's.
    pub eval_priority: Option<u16>,
    /// Whether groups that exist keep their counts.
    pub preserve_counts: bool,
    /// Whether tasks that exist keep their resources.
    pub preserve_resources: bool,
}

impl Registration {
    /// A registration of `job` with the default options, which replaces any current version.
    pub fn new(job: Value) -> Self {
        Self {
            job,
            submission: None,
            expected_index: None,
            eval_priority: None,
            preserve_counts: false,
            preserve_resources: false,
        }
    }
}

impl From<&JobSpec> for Registration {
    fn from(spec: &JobSpec) -> Self {
        Self { submission: Some(spec.submission()), ..Self::new(spec.json().clone()) }
    }
}

/// How a job is stopped.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StopOptions {
    /// Whether the job is also purged from the state.
    pub purge: bool,
    /// Whether a multiregion job stops in all its regions.
    pub global: bool,
    /// Whether its tasks stop without waiting out their `shutdown_delay`.
    pub no_shutdown_delay: bool,
    /// The evaluation's priority, if not the job's.
    pub eval_priority: Option<u16>,
}

/// The newest version of a job.
#[derive(Clone, Debug)]
pub struct StoredJob {
    /// Its specification, with all defaults filled in.
    pub job: Job,
    /// The values that this release cannot read, such as a job type of a later server. `job` has
    /// the default for each, so register it again only if this is empty.
    pub unreadable: Vec<Diagnostic>,
    /// The version's number, from 0.
    pub version: u64,
    /// The job's status.
    pub status: Word<JobStatus>,
    /// When the version was submitted.
    pub submit_time: Timestamp,
    /// The Raft index at which this version was registered.
    pub job_modify_index: Index,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct VersionFacts {
    version: u64,
    status: Word<JobStatus>,
    submit_time: Timestamp,
    job_modify_index: Index,
}

impl Client {
    /// Stores a job. [`Client::wait_for_evaluation`] tells whether it could be placed.
    pub async fn register(&self, registration: Registration) -> Result<Written, Error> {
        let mut body = json!({
            "Submission": registration.submission, "EvalPriority": registration.eval_priority,
            "EnforceIndex": registration.expected_index.is_some(),
            "JobModifyIndex": registration.expected_index,
            "PreserveCounts": registration.preserve_counts,
            "PreserveResources": registration.preserve_resources,
        });
        body["Job"] = registration.job;
        self.put("jobs", body).read().await
    }

    /// What registering `job`, in Nomad's JSON form, would do.
    pub async fn plan(&self, job: &Value) -> Result<Plan, Error> {
        let path = format!("job/{}/plan", Job::decode(job).0.id);
        self.put(&path, json!({ "Job": job, "Diff": true })).read().await
    }

    /// The namespace's jobs.
    pub async fn jobs(&self) -> Result<Vec<ListedJob>, Error> {
        self.get("jobs").read().await
    }

    /// The job with this whole id.
    pub async fn job(&self, id: &str) -> Result<StoredJob, Error> {
        let json = self.get(&format!("job/{id}")).json().await?;
        let (job, mut unreadable) = Job::decode(&json);
        unreadable.retain(Diagnostic::is_error);
        let VersionFacts { version, status, submit_time, job_modify_index } = decode(json)?;
        Ok(StoredJob { job, unreadable, version, status, submit_time, job_modify_index })
    }

    /// Stops a job.
    pub async fn stop_job(&self, id: &str, options: &StopOptions) -> Result<Written, Error> {
        self.delete(&format!("job/{id}"))
            .with("purge", options.purge)
            .with("global", options.global)
            .with("no_shutdown_delay", options.no_shutdown_delay)
            .maybe("eval_priority", options.eval_priority)
            .read()
            .await
    }

    /// A job's allocations, with those that have ended and are not yet collected.
    pub async fn job_allocations(&self, id: &str) -> Result<Vec<Allocation>, Error> {
        self.get(&format!("job/{id}/allocations")).read().await
    }

    /// A job's deployments.
    pub async fn job_deployments(&self, id: &str) -> Result<Vec<Deployment>, Error> {
        self.get(&format!("job/{id}/deployments")).read().await
    }

    /// A job's evaluations.
    pub async fn job_evaluations(&self, id: &str) -> Result<Vec<Evaluation>, Error> {
        self.get(&format!("job/{id}/evaluations")).read().await
    }
}
