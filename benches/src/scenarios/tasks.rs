//! Starting real tasks, and the memory that stands beside each.

use std::time::Instant;

use anyhow::{Context, Result};
use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{AllocRunner, FileStore, LogStart, RawExec, Runtime, Stream};
use drover_model::{AllocId, testing};
use futures_util::future::{join_all, try_join_all};

use crate::process::megabytes;
use crate::trial::{Trial, millis};

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let count = trial.size(100, 3);
    tokio::runtime::Runtime::new()?.block_on(async {
        let driver =
            RawExec::new(dir.path().join("runs")).supervisor(Supervisor::at(trial.program));
        let builder = Runtime::builder(testing::node(1), dir.path().join("allocs"))
            .store(FileStore::open(dir.path().join("records"))?);
        let runtime = builder.driver("raw_exec", driver).build()?;
        let job = testing::service_job("idle").script("echo $PPID; exec sleep 600");
        let started = Instant::now();
        let runners: Vec<_> = (0..count)
            .map(|_| runtime.run(job.clone().alloc(AllocId::random(&mut trial.rng))))
            .collect();
        let supervisors = try_join_all(runners.iter().map(supervisor_of)).await;
        let starting = started.elapsed();
        let memory = supervisors.and_then(|all| {
            all.iter().map(|process| megabytes(process, "smaps_rollup", "Pss")).sum::<Result<f64>>()
        });
        let started = Instant::now();
        join_all(runners.iter().map(AllocRunner::destroy))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        trial.figure("Until each has written its first line", millis(starting), "ms");
        trial.figure("Stopping them and removing their folders", millis(started.elapsed()), "ms");
        trial.figure("A supervisor's memory (PSS)", memory? * 1000.0 / f64::from(count), "kB");
        Ok(())
    })
}

/// The process id that a task has written.
async fn supervisor_of(runner: &AllocRunner) -> Result<String> {
    let mut logs = runner.logs("main", Stream::Stdout, LogStart::FromStart(0), true).await?;
    let line = logs
        .next()
        .await?
        .with_context(|| format!("a task did not start: {:?}", runner.report().tasks))?;
    Ok(String::from_utf8(line.data)?.trim().to_owned())
}
