//! Whether a server and a real client stay the same size while jobs come and go.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use drover_model::testing;
use drover_rpc::calls::{GetJob, ListJobs, ListNodes, Listing, StopJob};
use tokio::time::MissedTickBehavior;

use super::probes;
use super::rig::{Rig, block_on};
use crate::process::megabytes;
use crate::trial::Trial;

const SETTINGS: &str = r#"server {
    job_gc_interval = "5s", job_gc_threshold = "10s", eval_gc_threshold = "10s"
    batch_eval_gc_threshold = "10s", deployment_gc_threshold = "10s"
}"#;
/// Fast enough to fill the bounded table of recent requests within the first half.
const JOB_EVERY: Duration = Duration::from_millis(20);
/// Each with its unit, and by how much it may seem to grow besides a twentieth.
const SIZES: [(&str, &str, f64); 3] =
    [("memory", "MB", 0.0), ("descriptors", "", 1.0), ("disk", "MB", 1.0)];

fn disk_bytes(path: &Path) -> u64 {
    let inside: u64 = path
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| disk_bytes(&entry.path()))
        .sum();
    inside + path.symlink_metadata().map_or(0, |found| found.blocks() * 512)
}

fn sizes(process: u32, folder: &Path) -> Result<[f64; 3]> {
    let descriptors = std::fs::read_dir(format!("/proc/{process}/fd"))?.count();
    Ok([
        megabytes(process, "status", "VmRSS")?,
        descriptors as f64,
        disk_bytes(folder) as f64 / 1e6,
    ])
}

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    block_on(soak(trial))
}

async fn soak(trial: &mut Trial<'_>) -> Result<()> {
    let nodes = trial.size(20, 4);
    let seconds = trial.size(1800, 4);
    let rig = Rig::start(trial, 1, nodes, SETTINGS).await?;
    let servers = rig.leader().peer();
    let client = rig.start_client()?;
    rig.until("the client", async || {
        Ok((servers.call(ListNodes::new(Listing::default())).await?.len() > nodes as usize)
            .then_some(()))
    })
    .await?;
    let agents = [
        ("The server", rig.leader().process_id(), rig.folder("server-0")),
        ("The client", client.0.id(), rig.folder("client")),
    ];
    let service = |number: u32| {
        testing::service_job(&format!("service-{number}"))
            .count(3)
            .dynamic_port("http")
            .with(|job| job.datacenters = vec!["dc*".into()])
            .build()
    };
    let batch = |number: u32| {
        testing::batch_job(&format!("batch-{number}"))
            .script("echo done")
            .with(|job| job.datacenters = vec!["real".into()])
            .build()
    };

    let started = Instant::now();
    let mut samples = Vec::new();
    let mut jobs = 0;
    let mut turns = tokio::time::interval(JOB_EVERY);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while started.elapsed().as_secs() < seconds.into() {
        turns.tick().await;
        probes::place(&servers, service(jobs)).await?;
        if let Some(old) = jobs.checked_sub(50) {
            servers.call(StopJob::new(service(old).key())).await?;
        }
        if jobs % 25 == 0 {
            probes::place(&servers, batch(jobs)).await?;
        }
        jobs += 1;
        if started.elapsed().as_secs_f64() * 360.0 >= samples.len() as f64 * f64::from(seconds) {
            samples.push((
                started.elapsed().as_secs_f64() / 60.0,
                [sizes(agents[0].1, &agents[0].2)?, sizes(agents[1].1, &agents[1].2)?],
            ));
            trial.progress("second", started.elapsed().as_secs() as u32, seconds);
        }
    }
    // A client that runs nothing would stay the same size too.
    probes::place(&servers, batch(jobs)).await?;
    rig.until("a task that the client has run to its end", async || {
        let record = servers.call(GetJob::new(batch(jobs).key())).await?;
        Ok(record.filter(|record| record.summary.iter().any(|of| of.complete > 0)))
    })
    .await?;
    rig.check_nodes().await?;
    trial.figure("Jobs that came and went", jobs.into(), "");
    trial.figure(
        "Jobs on record at the end",
        servers.call(ListJobs::new(Listing::default())).await?.len() as f64,
        "",
    );

    // The first half is for what is bounded to reach its bound.
    let (third, fourth) = samples[samples.len() / 2..].split_at(samples.len() / 4);
    for (agent, (who, ..)) in agents.iter().enumerate() {
        for (size, (what, unit, noise)) in SIZES.into_iter().enumerate() {
            let [earlier, later] = [third, fourth].map(|part| {
                part.iter().map(|(_, all)| all[agent][size]).sum::<f64>() / part.len().max(1) as f64
            });
            trial.figure(format!("{who}'s {what}, third quarter"), earlier, unit);
            trial.figure(format!("{who}'s {what}, last quarter"), later, unit);
            samples.iter().for_each(|(minute, all)| {
                trial.point(
                    who,
                    ["minutes", format!("{what} {unit}").trim()],
                    *minute,
                    all[agent][size],
                )
            });
            ensure!(
                seconds < 1800 || later <= earlier * 1.05 + noise,
                "{who}'s {what} has grown from {earlier:.1} to {later:.1}"
            );
        }
    }
    Ok(())
}
