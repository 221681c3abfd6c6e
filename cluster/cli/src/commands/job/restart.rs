//! `job restart`.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use drover_model::job::JobType;
use drover_model::{AllocId, ClientStatus, DesiredStatus, Period};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::stop::confirm;
use crate::api::{Allocation, Client, Written};
use crate::commands::done;
use crate::lookup;
use crate::records::Job;
use crate::show::{Format, records, say};

#[derive(Args)]
pub(in crate::commands) struct Restart {
    /// Only the allocations of this group; may be repeated
    #[arg(long)]
    group: Vec<String>,
    /// Only this task; may be repeated
    #[arg(long)]
    task: Vec<String>,
    /// Run the whole lifecycle again, with the tasks that have ended
    #[arg(long, conflicts_with = "task")]
    all_tasks: bool,
    /// Have the allocations replaced, and wait until their replacements run
    #[arg(long, conflicts_with_all = ["task", "all_tasks"])]
    reschedule: bool,
    /// Run the failed steps of a batch job again, and those after them
    #[arg(long, conflicts_with_all = ["group", "task", "all_tasks", "reschedule", "batch_size", "batch_wait"])]
    failed: bool,
    /// With -reschedule, do not wait out any shutdown_delay
    #[arg(long, requires = "reschedule")]
    no_shutdown_delay: bool,
    /// How many at a time: a number, or a share such as 25%
    #[arg(long, default_value = "1", value_parser = BatchSize::parse)]
    batch_size: BatchSize,
    /// How long to rest between batches
    #[arg(long, default_value = "0s")]
    batch_wait: Period,
    /// What an error does: it always ends the command
    #[arg(long = "on-error", value_name = "ACTION", value_parser = ["fail"])]
    _on_error: Option<String>,
    /// Restart a job that is named by the start of its id
    #[arg(long)]
    yes: bool,
    /// Show whole ids
    #[arg(long)]
    verbose: bool,
    /// The job
    job: String,
}

#[derive(Clone, Copy)]
enum BatchSize {
    Count(NonZeroUsize),
    Percent(u8),
}

impl BatchSize {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let size = match text.strip_suffix('%') {
            Some(share) => {
                share.parse().ok().filter(|share| (1..=100).contains(share)).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Count),
        };
        size.ok_or("write a number above 0, or a share from 1% to 100%")
    }

    fn of(self, all: usize) -> usize {
        match self {
            Self::Count(count) => count.get(),
            Self::Percent(share) => (all * usize::from(share)).div_ceil(100).max(1),
        }
    }
}

impl Restart {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let (api, id) = lookup::job(api, &self.job).await?;
        let job: Job = api.get(&format!("job/{id}")).read().await?;
        confirm(&self.job, &job.id, self.yes)?;
        if self.failed {
            api.put(&format!("job/{id}/restart-failed"), Value::Null).send().await?;
            return done(format_args!("The failed steps of job {id:?} run again"));
        }
        ensure!(
            !self.reschedule || job.kind != JobType::SysBatch,
            "the allocations of a sysbatch job are not replaced"
        );
        let chosen = self.choose(&job, api.job_allocations(&id).await?)?;
        let format = Format { verbose: self.verbose, ..Format::default() };
        for (number, batch) in chosen.chunks(self.batch_size.of(chosen.len())).enumerate() {
            if number > 0 {
                tokio::time::sleep(self.batch_wait.as_duration()).await;
            }
            let verb = if self.reschedule { "Replacing" } else { "Restarting" };
            for alloc in batch {
                say!("{verb} allocation {:?} of group {:?}", format.id(&alloc.id), alloc.group);
            }
            if self.reschedule {
                self.replace(&api, &id, batch).await?;
            } else {
                try_join_all(batch.iter().map(|alloc| self.restart(&api, alloc))).await?;
            }
        }
        done(format_args!("Job restarted successfully!"))
    }

    fn choose(&self, job: &Job, mut allocs: Vec<Allocation>) -> Result<Vec<Allocation>> {
        if let Some(unknown) =
            self.group.iter().find(|name| !job.task_groups.iter().any(|group| group.name == **name))
        {
            bail!("job {:?} has no group {unknown:?}", job.id);
        }
        allocs.retain(|alloc| {
            alloc.desired_status == DesiredStatus::Run
                && alloc.client_status == ClientStatus::Running
                && (self.group.is_empty() || self.group.contains(&alloc.group))
        });
        if let Some(unknown) = self
            .task
            .iter()
            .find(|name| !allocs.iter().any(|alloc| alloc.task_states.contains_key(*name)))
        {
            bail!("no running allocation of job {:?} has a task {unknown:?}", job.id);
        }
        allocs.retain(|alloc| {
            self.task.is_empty()
                || self.task.iter().any(|name| alloc.task_states.contains_key(name))
        });
        ensure!(!allocs.is_empty(), "job {:?} has no running allocation to restart", job.id);
        allocs.sort_by(|this, that| this.name.cmp(&that.name));
        Ok(allocs)
    }

    async fn restart(&self, api: &Client, alloc: &Allocation) -> Result<()> {
        let named = self.task.iter().filter(|name| alloc.task_states.contains_key(*name)).map(Some);
        for task in named.chain(self.task.is_empty().then_some(None)) {
            let request = api.put(
                &format!("client/allocation/{}/restart", alloc.id),
                json!({ "AllTasks": self.all_tasks, "TaskName": task }),
            );
            request
                .send()
                .await
                .with_context(|| format!("cannot restart allocation {}", alloc.id))?;
        }
        Ok(())
    }

    async fn replace(&self, api: &Client, job: &str, batch: &[Allocation]) -> Result<()> {
        let list = format!("job/{job}/allocations");
        let earlier: BTreeSet<AllocId> =
            api.job_allocations(job).await?.into_iter().map(|alloc| alloc.id).collect();
        for alloc in batch {
            self.stop(api, alloc).await?;
        }
        let mut index = 0;
        loop {
            let mut new: Vec<Allocation> = api.get(&list).watch(&mut index).await?;
            new.retain(|alloc| {
                !earlier.contains(&alloc.id) && alloc.client_status != ClientStatus::Pending
            });
            if let Some(failed) = new.iter().find(|alloc| {
                matches!(
                    alloc.client_status.known(),
                    Some(ClientStatus::Failed | ClientStatus::Lost)
                )
            }) {
                bail!("the replacement {} is {}", failed.id, failed.client_status);
            } else if new.len() >= batch.len() {
                return Ok(());
            }
        }
    }

    /// Fails if there is no room for the replacement, so that no more are stopped.
    async fn stop(&self, api: &Client, alloc: &Allocation) -> Result<()> {
        let request = api.put(&format!("allocation/{}/stop", alloc.id), Value::Null);
        let written: Written =
            request.with("no_shutdown_delay", self.no_shutdown_delay).read().await?;
        let eval = written.eval_id.context("the agent has named no evaluation")?;
        let failures = api.wait_for_evaluation(eval).await?.failures;
        records::failures(&failures, "");
        ensure!(
            failures.is_empty(),
            "allocation {} is stopped, and its replacement waits for room",
            alloc.id
        );
        Ok(())
    }
}
