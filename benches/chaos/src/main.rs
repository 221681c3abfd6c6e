//! Three servers and three clients under a seeded workload and seeded faults. Start it with `scripts/chaos`.

mod checks;
mod faults;
mod history;
mod http;
mod lab;
mod operator;
mod tasks;
mod workload;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ScopedJoinHandle;

use anyhow::{Context, Result, anyhow};
use clap::Parser;

use lab::Lab;
use operator::Rewind;

/// Kills, freezes, partitions, drains and restores real agents, and then checks the cluster.
///
/// The seed fixes the faults and the workload's choices. It cannot fix the timing.
#[derive(Parser)]
#[command(name = "scripts/chaos")]
struct Settings {
    /// Chooses the faults and the work
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults. About 35 take a minute and a half
    #[arg(long, default_value_t = 35)]
    faults: u32,
    /// Only these kinds of fault
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    only: Vec<faults::Kind>,
    /// The backend of the servers' Raft logs [default: the program's]
    #[arg(long, value_parser = ["wal", "sled"])]
    backend: Option<String>,
    /// The `cluster` program [default: the one beside this]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

fn main() -> Result<()> {
    let settings = Settings::parse();
    let program = settings
        .program
        .clone()
        .map_or_else(|| std::env::current_exe().map(|own| own.with_file_name("cluster")), Ok)?;
    let dir = tempfile::Builder::new().prefix("chaos-").tempdir()?;
    let outcome = Lab::start(&program, dir.path(), settings.seed, settings.backend.as_deref())
        .and_then(|mut lab| run(&settings, &mut lab));
    outcome.with_context(|| {
        format!("seed {} has failed; the logs are in {}", settings.seed, dir.keep().display())
    })
}

fn run(settings: &Settings, lab: &mut Lab) -> Result<()> {
    let runs = &lab.dir.join("runs");
    let is_settled = &AtomicBool::new(false);
    std::fs::create_dir(runs)?;
    let (record, rewinds) = std::thread::scope(|threads| {
        let watcher = threads.spawn(|| tasks::watch(is_settled));
        let rewinds = work_under_faults(settings, lab, runs);
        is_settled.store(true, Ordering::Relaxed);
        anyhow::Ok((join(watcher)??, rewinds?))
    })?;
    checks::tasks_kept_to_their_orders(&record, &rewinds)?;
    checks::it_cleans_up(lab)
}

fn work_under_faults(settings: &Settings, lab: &mut Lab, runs: &Path) -> Result<Vec<Rewind>> {
    let is_over = &AtomicBool::new(false);
    let seed = settings.seed;
    workload::begin()?;
    let (rewinds, jobs, calls) = std::thread::scope(|threads| {
        let jobs = threads.spawn(move || workload::change_jobs(seed, runs, is_over));
        let writers: Vec<_> = (1..=3)
            .map(|number| threads.spawn(move || workload::change_variables(seed, number, is_over)))
            .collect();
        let rewinds = faults::inflict(lab, seed, settings.faults, &settings.only);
        is_over.store(true, Ordering::Relaxed);
        let calls = writers.into_iter().map(join).collect::<Result<Vec<_>>>()?;
        anyhow::Ok((rewinds?, join(jobs)?, calls.concat()))
    })?;
    checks::it_settles(lab, &jobs, calls, runs)?;
    Ok(rewinds)
}

fn join<T>(worker: ScopedJoinHandle<'_, T>) -> Result<T> {
    worker.join().map_err(|_| anyhow!("a worker has panicked"))
}
