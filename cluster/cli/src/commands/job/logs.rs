//! `job logs`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use clap::Args;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::api::{Allocation, Client};
use crate::lookup;
use crate::records::Job;
use crate::show::{self, Format, Prefixed};
use crate::streams::Answers;

#[derive(Args)]
pub(in crate::commands) struct Logs {
    /// Wait for more, also from allocations that come later. It takes two connections a task
    #[arg(short = 'f')]
    follow: bool,
    /// Only standard output
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Only standard error
    #[arg(long)]
    stderr: bool,
    /// Only this group
    #[arg(long)]
    group: Option<String>,
    /// The job, or the start of its id
    job: String,
}

/// One stream of one task.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Log {
    prefix: String,
    alloc: String,
    task: String,
    stream: &'static str,
}

impl Logs {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let (api, id) = lookup::job(api, &self.job).await?;
        let path = format!("job/{id}");
        let job: Job = api.get(&path).read().await?;
        if let Some(name) = &self.group {
            ensure!(
                job.task_groups.iter().any(|group| group.name == *name),
                "job {:?} has no group {name:?}",
                job.id
            );
        }
        let path = format!("{path}/allocations");
        let mut index = 0;
        let mut allocs: Vec<Allocation> = api.get(&path).watch(&mut index).await?;
        let mut seen = self.logs(&allocs);
        allocs.retain(|alloc| alloc.next_allocation.is_empty());
        let current = self.logs(&allocs);
        let mut code = 0;
        if !self.follow {
            ensure!(!current.is_empty(), "no task has begun; `job explain {}` says why", job.id);
            for log in current {
                code |= log.print(&api, false).await;
            }
            return Ok(code);
        }
        let mut readers: FuturesUnordered<_> =
            current.into_iter().map(|log| log.print(&api, true)).collect();
        loop {
            let allocs: Vec<Allocation> = tokio::select! {
                allocs = api.get(&path).watch(&mut index) => allocs?,
                Some(_) = readers.next() => continue,
            };
            let new = self.logs(&allocs).into_iter().filter(|log| seen.insert(log.clone()));
            readers.extend(new.map(|log| log.print(&api, true)));
        }
    }

    /// A task has a state, and so a log, once its node has the allocation.
    fn logs(&self, allocs: &[Allocation]) -> BTreeSet<Log> {
        let streams = [(!self.stderr).then_some("stdout"), (!self.stdout).then_some("stderr")];
        let mut logs = BTreeSet::new();
        for alloc in allocs
            .iter()
            .filter(|alloc| self.group.as_ref().is_none_or(|group| *group == alloc.group))
        {
            for task in alloc.task_states.keys() {
                let prefix = format!("{} {} {task}", alloc.name, Format::default().id(&alloc.id));
                logs.extend(streams.into_iter().flatten().map(|stream| Log {
                    prefix: prefix.clone(),
                    alloc: alloc.id.to_string(),
                    task: task.clone(),
                    stream,
                }));
            }
        }
        logs
    }
}

impl Log {
    /// One that cannot be read is named, and does not end the others.
    async fn print(self, api: &Client, follow: bool) -> u8 {
        let mut lines = Prefixed::new(self.prefix.clone(), show::line);
        let request = api.log(&self.alloc, &self.task, self.stream).with("follow", follow);
        let copied = request.stream(|bytes| lines.push(bytes)).await;
        lines.finish();
        copied.map_or_else(
            |error| {
                show::complain(format_args!(
                    "{}: cannot read its {}: {error:#}",
                    self.prefix, self.stream
                ));
                1
            },
            |()| 0,
        )
    }
}
