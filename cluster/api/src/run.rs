//! Submitting a job file, waiting for what comes of it, and stopping it.

use std::collections::BTreeMap;

use drover_jobspec::Parser;
use drover_model::{Index, JobId, Namespace};

use super::outcome::Outcome;
use super::{Client, Error, Failure, JobRef, JobState, Node, StopOptions};

/// A job that the servers have stored. A reference to it names the job in later calls.
#[derive(Clone, Debug)]
pub struct Submitted {
    /// Its id.
    pub id: JobId,
    /// Its namespace.
    pub namespace: Namespace,
    /// Warnings about the job, for a person to read.
    pub warnings: String,
    pub(super) region: Option<String>,
    /// The Raft index at which its version was registered.
    pub(super) index: Index,
}

impl Client {
    /// Reads the text of a job file, in HCL or JSON, and registers the job.
    ///
    /// It fails with [`Error::InvalidJob`] or [`Error::JobRefused`]. To set a file's variables, read
    /// it with a [`Parser`] and call [`Client::register`].
    pub async fn submit(&self, file: &str) -> Result<Submitted, Error> {
        let (spec, valid) = Parser::new().check("job", file).map_err(Error::InvalidJob)?;
        let job = valid.job;
        let written = self.register((&spec).into()).await.map_err(|error| match error {
            Error::Refused { status: 400, message } => {
                Error::JobRefused { job: job.id.clone(), reason: message.trim().to_owned() }
            }
            other => other,
        })?;
        // The agent chooses in the same way.
        let chosen = self.namespace.as_deref().filter(|name| *name != "*");
        let is_elsewhere = job.multiregion.is_none() && !matches!(&*job.region, "" | "global");
        Ok(Submitted {
            id: job.id,
            namespace: chosen.map_or(job.namespace, Namespace::from),
            index: written.job_modify_index,
            warnings: written.warnings,
            region: self.region.clone().or(is_elsewhere.then_some(job.region)),
        })
    }

    /// Waits until a batch job has completed, or until any other job is up: its allocations run and
    /// its deployment has succeeded.
    ///
    /// | Error | When |
    /// | --- | --- |
    /// | [`Error::JobFailed`] | A batch job has used up its restarts and reschedules. Any other has a failed allocation or deployment |
    /// | [`Error::JobUnplaced`] | No node can take a group. The job stays registered, and runs once one can |
    /// | [`Error::JobStopped`] | It has been stopped |
    /// | [`Error::NoSuchJob`] | It does not exist |
    ///
    /// It keeps waiting while a batch job queues for room that other work holds, and while a
    /// deployment is paused or its canaries await promotion. For a periodic or parameterized job it
    /// returns at once: wait for one of its children by that child's id.
    pub async fn wait(&self, job: impl Into<JobRef>) -> Result<JobState, Error> {
        let job = job.into();
        let submitted = job.index;
        let mut watch = self.watch(job);
        let mut state = watch.next().await?;
        // An automatic revert may have replaced the submitted version already.
        let own = state.deployments.iter().find(|it| Some(it.job_spec_modify_index) == submitted);
        let awaited = own.map_or(state.version, |deployment| deployment.job_version);
        loop {
            let job = state.id.clone();
            match state.outcome(awaited) {
                Outcome::Open => {}
                Outcome::Done => return Ok(state),
                Outcome::Stopped => return Err(Error::JobStopped { job }),
                Outcome::Failed(reason) => return Err(Error::JobFailed { job, reason }),
                Outcome::Unplaced(groups) => {
                    if !state.runs_once() || !watch.client.is_queued(&job, groups).await? {
                        let texts = groups.values().map(|group| group.explanation.trim());
                        return Err(Error::JobUnplaced {
                            job,
                            reason: Vec::from_iter(texts).join("\n"),
                        });
                    }
                }
            }
            state = watch.next().await?;
        }
    }

    /// Stops a job, and waits until its tasks have ended. [`Client::stop_job`] does not wait.
    ///
    /// The children of a periodic or parameterized job are jobs of their own, and go on.
    pub async fn stop(&self, job: impl Into<JobRef>) -> Result<JobState, Error> {
        let mut watch = self.watch(job);
        let stopped = watch.client.stop_job(watch.id.as_str(), &StopOptions::default()).await;
        stopped.map_err(|error| error.of_job(&watch.id))?;
        loop {
            let state = watch.next().await?;
            // Somebody may have started it again.
            if !state.stop || !state.has_live_allocations() {
                return Ok(state);
            }
        }
    }

    /// Whether each of these groups lacks only room that some node would have if it were empty.
    async fn is_queued(
        &self,
        job: &JobId,
        unplaced: &BTreeMap<String, Failure>,
    ) -> Result<bool, Error> {
        if unplaced.values().any(|group| group.nodes_exhausted == 0) {
            return Ok(false);
        }
        let nodes: Vec<Node> = match self.get("nodes").with("resources", true).read().await {
            // A caller who may not read the nodes cannot tell, and waits.
            Err(error) if error.status() == Some(403) => return Ok(true),
            nodes => nodes?,
        };
        let groups = self.job(job.as_str()).await.map_err(|error| error.of_job(job))?.job.groups;
        Ok(groups.iter().filter(|group| unplaced.contains_key(&group.name)).all(|group| {
            let demand = group.demand();
            nodes.iter().any(|Node { node_resources: all, reserved_resources: kept, .. }| {
                demand.cpu_mhz <= all.cpu.cpu_shares.saturating_sub(kept.cpu.cpu_shares)
                    && demand.memory_mb
                        <= all.memory.memory_mb.saturating_sub(kept.memory.memory_mb)
                    && demand.disk_mb <= all.disk.disk_mb.saturating_sub(kept.disk.disk_mb)
            })
        }))
    }
}
