//! `job wait`, and the `-wait` of other commands.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use drover_model::{DeploymentStatus, GroupProgress, JobProgress, RunState, Timestamp};
use futures_util::future::{select_all, try_join_all};
use serde::de::IgnoredAny;

use crate::api::{Client, Error};
use crate::lookup;
use crate::records::{Job, Standing};
use crate::show::{self, say};

/// How often in a row an agent may fail to answer, as during an election or its own restart.
const ATTEMPTS: u32 = 120;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The routes below a job's own that change when it gets on. The first two are enough for batch work.
const PARTS: [&str; 5] = ["", "/summary", "/deployments", "/evaluations", "/allocations"];

#[derive(Args)]
pub(in crate::commands) struct Wait {
    /// The jobs, or the starts of their ids
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

impl Wait {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let jobs = try_join_all(self.jobs.iter().map(|prefix| lookup::job(api, prefix))).await?;
        let codes = try_join_all(jobs.iter().map(|(api, id)| until_done(api, id))).await?;
        Ok(codes.into_iter().max().unwrap_or(0))
    }
}

/// Shows a job's progress until it is complete or healthy, which gives 0, or has failed, which gives 2.
pub(super) async fn until_done(api: &Client, id: &str) -> Result<u8> {
    let mut waiter = Waiter { api, id, job: None, indexes: [0; _], shown: JobProgress::default() };
    let mut attempts = 0;
    loop {
        match waiter.next().await {
            Ok(Some(code)) => return Ok(code),
            Ok(None) => attempts = 0,
            Err(error) => match error.downcast_ref::<Error>().map(Error::status) {
                Some(Some(404)) if waiter.job.is_some() => {
                    return Ok(waiter.failed("was purged", ""));
                }
                Some(None | Some(429 | 500..)) if attempts < ATTEMPTS => {
                    if attempts == 0 {
                        show::complain(format_args!("{error}; trying again"));
                    }
                    attempts += 1;
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                _ => return Err(error),
            },
        }
    }
}

struct Waiter<'a> {
    api: &'a Client,
    id: &'a str,
    /// The job as it was when the wait began.
    job: Option<Job>,
    indexes: [u64; PARTS.len()],
    shown: JobProgress,
}

impl Waiter<'_> {
    /// Waits for a change, shows it, and gives the exit code if there is one by now.
    async fn next(&mut self) -> Result<Option<u8>> {
        let Self { api, id, .. } = *self;
        let get = |part: &str| api.get(&format!("job/{id}{part}"));
        let job = match &self.job {
            Some(job) => job,
            None => self.job.insert(get("").read().await?),
        };
        let version = job.version;
        let is_batch = job.kind.is_batch();
        let parts =
            PARTS.iter().zip(&mut self.indexes).take(if is_batch { 2 } else { PARTS.len() });
        let changes = parts.map(|(part, index)| Box::pin(get(part).watch::<IgnoredAny>(index)));
        select_all(changes).await.0?;

        let Standing { progress, .. } = get("/standing").read().await?;
        ensure!(
            progress.is_some(),
            "job {id:?} only launches other jobs; wait for one of its runs"
        );
        self.show(progress.unwrap_or_default());
        // The version before may still be healthy, or be back by an automatic revert.
        let deployments = if is_batch { Vec::new() } else { api.job_deployments(id).await? };
        let own = deployments.iter().find(|it| it.job_version == version);
        if let Some(failed) = own.filter(|it| it.status == DeploymentStatus::Failed) {
            return Ok(Some(self.failed("has failed", &failed.status_description)));
        }
        let JobProgress { state, cause, .. } = &self.shown;
        Ok(match state {
            RunState::Complete | RunState::Healthy => {
                say!("Job {id:?} is {state}");
                Some(0)
            }
            RunState::Failed | RunState::Skipped => Some(self.failed("has failed", cause)),
            RunState::Stopped => Some(self.failed("was stopped", cause)),
            RunState::Pending | RunState::Waiting | RunState::Running => None,
        })
    }

    fn failed(&self, what: &str, cause: &str) -> u8 {
        let colon = if cause.is_empty() { "" } else { ": " };
        show::complain(format_args!("Job {:?} {what}{colon}{cause}", self.id));
        2
    }

    fn show(&mut self, progress: JobProgress) {
        let line = |GroupProgress { group, state, cause, wanted, up, done, .. }: &GroupProgress| {
            let detail = match state {
                _ if !cause.is_empty() => format!(": {cause}"),
                RunState::Running => {
                    format!(", {} of {wanted} up, {done} done", up.saturating_sub(*done))
                }
                _ => String::new(),
            };
            format!("group {group:?} is {state}{detail}")
        };
        let before = std::collections::BTreeSet::from_iter(self.shown.groups.iter().map(line));
        for new in progress.groups.iter().map(line).filter(|it| !before.contains(it)) {
            say!("{}: {}: {new}", show::time(Timestamp::now()), self.id);
        }
        self.shown = progress;
    }
}
