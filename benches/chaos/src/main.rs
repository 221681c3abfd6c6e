//! Three servers and three clients under a seeded workload and seeded faults. Start it with `scripts/chaos`.

mod checks;
mod faults;
mod history;
mod http;
mod lab;
mod workload;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow};
use clap::Parser;

use lab::Lab;

/// Kills, freezes and partitions real agents, restarts Consul and fills disks, and then checks the cluster.
///
/// The seed fixes the faults and the workload's choices. It cannot fix the timing.
#[derive(Parser)]
#[command(name = "scripts/chaos")]
struct Settings {
    /// Chooses the faults and the work
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults. About 35 take a minute
    #[arg(long, default_value_t = 35)]
    faults: u32,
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
    let outcome = Lab::start(&program, dir.path()).and_then(|mut lab| run(&settings, &mut lab));
    outcome.with_context(|| {
        format!("seed {} has failed; the logs are in {}", settings.seed, dir.keep().display())
    })
}

fn run(settings: &Settings, lab: &mut Lab) -> Result<()> {
    let (is_over, seed, runs) = (&AtomicBool::new(false), settings.seed, &lab.dir.join("runs"));
    std::fs::create_dir(runs)?;
    workload::begin()?;
    let panicked = |_| anyhow!("a worker has panicked");
    let (jobs, calls) = std::thread::scope(|threads| {
        let jobs = threads.spawn(move || workload::change_jobs(seed, runs, is_over));
        let writers: Vec<_> = (1..=3)
            .map(|number| threads.spawn(move || workload::change_variables(seed, number, is_over)))
            .collect();
        let inflicted = faults::inflict(lab, seed, settings.faults);
        is_over.store(true, Ordering::Relaxed);
        let calls = writers
            .into_iter()
            .map(|writer| writer.join().map_err(panicked))
            .collect::<Result<Vec<_>>>()?;
        inflicted.and(Ok((jobs.join().map_err(panicked)?, calls.concat())))
    })?;
    checks::all(lab, &jobs, calls, runs)
}
