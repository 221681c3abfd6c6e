//! Following a job as it changes.

use drover_model::job::JobType;
use drover_model::{Index, JobId, JobStatus, Namespace};
use serde::de::IgnoredAny;

use super::{Allocation, Client, Deployment, Error, Evaluation, Submitted, Word};

/// Names a job: by its id in the client's namespace, or by what [`Client::submit`] has returned.
#[derive(Clone, Debug)]
pub struct JobRef {
    id: JobId,
    namespace: Option<Namespace>,
    region: Option<String>,
    pub(super) index: Option<Index>,
}

impl<T: AsRef<str> + ?Sized> From<&T> for JobRef {
    fn from(id: &T) -> Self {
        Self { id: id.as_ref().into(), namespace: None, region: None, index: None }
    }
}

impl From<&Submitted> for JobRef {
    fn from(job: &Submitted) -> Self {
        Self {
            id: job.id.clone(),
            namespace: Some(job.namespace.clone()),
            region: job.region.clone(),
            index: Some(job.index),
        }
    }
}

/// A job, with all that has come of it.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobState {
    /// Its id.
    #[serde(rename = "ID")]
    pub id: JobId,
    /// How it is scheduled.
    #[serde(rename = "Type")]
    pub kind: Word<JobType>,
    /// The number of its newest version.
    pub version: u64,
    /// Its status.
    pub status: Word<JobStatus>,
    /// That it waits for a dependency, or why it cannot start; otherwise empty.
    pub status_description: String,
    /// Whether it has been told to stop.
    pub stop: bool,
    /// Its allocations, with those that have ended and are not yet collected.
    #[serde(skip)]
    pub allocations: Vec<Allocation>,
    /// Its evaluations.
    #[serde(skip)]
    pub evaluations: Vec<Evaluation>,
    /// Its deployments, newest first.
    #[serde(skip)]
    pub deployments: Vec<Deployment>,
    periodic: Option<IgnoredAny>,
    parameterized_job: Option<IgnoredAny>,
    dispatched: bool,
}

impl JobState {
    /// Whether it runs to an end, unlike a service or a job that only launches others.
    pub(super) fn runs_once(&self) -> bool {
        self.kind.known().is_some_and(JobType::is_batch) && !self.is_template()
    }

    pub(super) fn is_template(&self) -> bool {
        self.periodic.is_some() || (self.parameterized_job.is_some() && !self.dispatched)
    }
}

/// Follows one job, from [`Client::watch`].
#[derive(Debug)]
#[must_use]
pub struct JobWatch {
    pub(super) client: Client,
    pub(super) id: JobId,
    /// The last state, and the index of each of its [`PARTS`].
    last: Option<(JobState, [u64; 4])>,
}

/// The routes below a job's own. What the scheduler does for an evaluation shows in the later ones,
/// so in this order no state has the cause as done and the effect as missing.
const PARTS: [&str; 4] = ["", "/evaluations", "/deployments", "/allocations"];

impl Client {
    /// Follows a job. Nothing is sent until [`JobWatch::next`].
    pub fn watch(&self, job: impl Into<JobRef>) -> JobWatch {
        let JobRef { id, namespace, region, .. } = job.into();
        let mut client = self.clone();
        client.namespace = namespace.map(|name| name.to_string()).or(client.namespace);
        client.region = region.or(client.region);
        JobWatch { client, id, last: None }
    }
}

impl JobWatch {
    /// The job's state: at once the first time, and then as soon as it differs from the last one.
    /// Changes that come quickly are seen as one. Cancel-safe.
    ///
    /// It fails with [`Error::NoSuchJob`] if the job does not exist, or no longer does.
    pub async fn next(&mut self) -> Result<JobState, Error> {
        loop {
            let (state, indexes) = self.read().await.map_err(|error| error.of_job(&self.id))?;
            let last = self.last.replace((state.clone(), indexes));
            if last.is_none_or(|(last, _)| last != state) {
                return Ok(state);
            }
        }
    }

    async fn read(&self) -> Result<(JobState, [u64; 4]), Error> {
        let get = |part: usize| self.client.get(&format!("job/{}{}", self.id, PARTS[part]));
        if let Some((_, mut indexes)) = self.last {
            let [job, evaluations, deployments, allocations] = &mut indexes;
            let _: IgnoredAny = tokio::select! {
                changed = get(0).watch(job) => changed?,
                changed = get(1).watch(evaluations) => changed?,
                changed = get(2).watch(deployments) => changed?,
                changed = get(3).watch(allocations) => changed?,
            };
        }
        let mut indexes = [0; 4];
        let mut state: JobState = get(0).watch(&mut indexes[0]).await?;
        state.evaluations = get(1).watch(&mut indexes[1]).await?;
        state.deployments = get(2).watch(&mut indexes[2]).await?;
        state.allocations = get(3).watch(&mut indexes[3]).await?;
        Ok((state, indexes))
    }
}
