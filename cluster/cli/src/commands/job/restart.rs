//! `job restart`.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use drover_model::Period;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::change::confirm;
use crate::api::{Alloc, Api, Eval, Job, Written};
use crate::commands::done;
use crate::show::{Format, records, say};

#[derive(Args)]
pub(in crate::commands) struct Restart {
    /// Only the allocations of this group
    #[arg(long)]
    group: Vec<String>,
    /// Only this task
    #[arg(long)]
    task: Vec<String>,
    /// Run the whole lifecycle again, with the tasks that have ended
    #[arg(long, conflicts_with = "task")]
    all_tasks: bool,
    /// Have the allocations replaced, and wait until their replacements run
    #[arg(long, conflicts_with_all = ["task", "all_tasks"])]
    reschedule: bool,
    /// With -reschedule, do not wait out any shutdown_delay
    #[arg(long, requires = "reschedule")]
    no_shutdown_delay: bool,
    /// How many at a time: a number, or a share such as 25%
    #[arg(long, default_value = "1", value_parser = BatchSize::parse)]
    batch_size: BatchSize,
    /// How long to rest between batches
    #[arg(long, default_value = "0s")]
    batch_wait: Period,
    /// An error always ends the command
    #[arg(long = "on-error", value_name = "ACTION", value_parser = ["fail"])]
    _on_error: Option<String>,
    /// Take a prefix of the job's id for the job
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
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        let (api, path) = api.job(&self.job).await?;
        let job: Job = api.get(&path).read().await?;
        confirm(&self.job, &job.id, self.yes)?;
        ensure!(
            !self.reschedule || job.kind != "sysbatch",
            "the allocations of a sysbatch job are not replaced"
        );
        let chosen = self.choose(&job, api.get(&format!("{path}/allocations")).read().await?)?;
        let format = Format { verbose: self.verbose, ..Format::default() };
        for (number, batch) in chosen.chunks(self.batch_size.of(chosen.len())).enumerate() {
            if number > 0 {
                tokio::time::sleep(self.batch_wait.as_duration()).await;
            }
            let verb = if self.reschedule { "Replacing" } else { "Restarting" };
            for alloc in batch {
                say!(
                    "{verb} allocation {:?} of group {:?}",
                    format.id(&alloc.id),
                    alloc.task_group
                );
            }
            if self.reschedule {
                self.replace(&api, &path, batch).await?;
            } else {
                try_join_all(batch.iter().map(|alloc| self.restart(&api, alloc))).await?;
            }
        }
        done(format_args!("Job restarted successfully!"))
    }

    fn choose(&self, job: &Job, mut allocs: Vec<Alloc>) -> Result<Vec<Alloc>> {
        if let Some(unknown) =
            self.group.iter().find(|name| !job.task_groups.iter().any(|group| group.name == **name))
        {
            bail!("job {:?} has no group {unknown:?}", job.id);
        }
        allocs.retain(|alloc| {
            alloc.desired_status == "run"
                && alloc.client_status == "running"
                && (self.group.is_empty() || self.group.contains(&alloc.task_group))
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

    async fn restart(&self, api: &Api, alloc: &Alloc) -> Result<()> {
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

    async fn replace(&self, api: &Api, job: &str, batch: &[Alloc]) -> Result<()> {
        let list = format!("{job}/allocations");
        let earlier: BTreeSet<String> =
            api.get(&list).read::<Vec<Alloc>>().await?.into_iter().map(|alloc| alloc.id).collect();
        for alloc in batch {
            self.stop(api, alloc).await?;
        }
        let mut index = 0;
        loop {
            let mut new: Vec<Alloc> = api.get(&list).watch(&mut index).await?;
            new.retain(|alloc| !earlier.contains(&alloc.id) && alloc.client_status != "pending");
            if let Some(failed) =
                new.iter().find(|alloc| matches!(alloc.client_status.as_str(), "failed" | "lost"))
            {
                bail!("the replacement {} is {}", failed.id, failed.client_status);
            } else if new.len() >= batch.len() {
                return Ok(());
            }
        }
    }

    /// Fails if there is no room for the replacement, so that no more are stopped.
    async fn stop(&self, api: &Api, alloc: &Alloc) -> Result<()> {
        let request = api.put(&format!("allocation/{}/stop", alloc.id), Value::Null);
        let written: Written =
            request.with("no_shutdown_delay", self.no_shutdown_delay).read().await?;
        let (path, mut index) = (format!("evaluation/{}", written.eval_id), 0);
        loop {
            let eval: Eval = api.get(&path).watch(&mut index).await?;
            if eval.status != "pending" {
                records::failures(&eval.failures, "");
                ensure!(
                    eval.failures.is_empty(),
                    "allocation {} is stopped, and its replacement waits for room",
                    alloc.id
                );
                return Ok(());
            }
        }
    }
}
