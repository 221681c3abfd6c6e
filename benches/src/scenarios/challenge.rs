//! Filling a cluster of simulated nodes, which start no containers, through real servers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_model::{Capacity, ClientStatus, DeploymentStatus, Job, testing};
use drover_rpc::Options;
use drover_rpc::calls::{GetJob, ListDeployments, Listing, NodeAllocs, RegisterJob};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::probes;
use super::rig::{Rig, block_on};
use crate::process::{megabytes, processor_time};
use crate::report::Aim;
use crate::trial::{Trial, millis, quantile};

const URGENT_EVERY: Duration = Duration::from_millis(250);

/// How many jobs of how many allocations, on how many nodes.
#[derive(Clone, Copy)]
pub(super) struct Size {
    jobs: u32,
    each: u32,
    pub(super) nodes: u32,
}

impl Size {
    /// The challenge, divided by `divisor`.
    pub(super) fn of(trial: &Trial<'_>, divisor: u32) -> Self {
        Self {
            jobs: trial.size(2000 / divisor, 1),
            each: 1000,
            nodes: trial.size(6100 / divisor, 4),
        }
    }

    pub(super) fn allocs(self) -> u32 {
        self.jobs * self.each
    }

    fn job(self, number: u32) -> Job {
        testing::service_job(&format!("job-{number}"))
            .count(self.each)
            .resources(100, 128)
            .dynamic_port("http")
            .build()
    }
}

/// What it took from the first submission until all were running.
pub(super) struct Filled {
    pub(super) time: Duration,
    pub(super) processor_time: Duration,
    /// When each urgent job was submitted, in seconds, and the milliseconds until it was placed.
    urgent: Vec<(f64, f64)>,
    /// At each of some seconds: how many run, and the leader's megabytes.
    samples: Vec<[f64; 3]>,
}

pub(super) async fn fill(trial: &mut Trial<'_>, rig: &Rig, size: Size) -> Result<Filled> {
    let servers = &rig.leader().peer();
    let process = rig.leader().process_id();
    let mut urgent = Vec::new();
    let mut samples = Vec::new();
    let before = processor_time(process)?;
    let started = Instant::now();
    let submit = stream::iter(0..size.jobs)
        .map(|number| servers.call(RegisterJob::new(size.job(number).into())))
        .buffered(8)
        .map_ok(drop)
        .try_collect::<()>();
    let watch = async {
        for number in 0..size.jobs {
            let call = GetJob::new(size.job(number).key());
            let is_running = async || {
                Ok(servers
                    .call(call.clone())
                    .await?
                    .filter(|record| record.summary.iter().any(|of| of.running == size.each)))
            };
            rig.until("a job running", is_running).await?;
            trial.progress("running:", (number + 1) * size.each, size.allocs());
            if number % size.jobs.div_ceil(100) == 0 {
                samples.push([
                    started.elapsed().as_secs_f64(),
                    ((number + 1) * size.each).into(),
                    megabytes(process, "status", "VmRSS")?,
                ]);
            }
        }
        anyhow::Ok(())
    };
    let interrupt = async {
        loop {
            tokio::time::sleep(URGENT_EVERY).await;
            let job = testing::service_job(&format!("urgent-{}", urgent.len()))
                .with(|job| job.priority = 90)
                .build();
            urgent.push((
                started.elapsed().as_secs_f64(),
                millis(probes::place(servers, job).await?),
            ));
        }
    };
    tokio::select! {
        filled = async { tokio::try_join!(async { Ok(submit.await?) }, watch) } => drop(filled?),
        Err::<(), anyhow::Error>(error) = interrupt => return Err(error),
    }
    Ok(Filled {
        time: started.elapsed(),
        processor_time: processor_time(process)? - before,
        urgent,
        samples,
    })
}

/// Reads every allocation back, node by node.
pub(super) async fn check(trial: &mut Trial<'_>, rig: &Rig, size: Size) -> Result<()> {
    let servers = rig.leader().peer();
    let nodes = rig.check_nodes().await?;
    let mut names = HashSet::new();
    let mut answers = stream::iter(&nodes)
        .map(async |node| (node, servers.call(NodeAllocs::new(node.id)).await))
        .buffered(4);
    while let Some((node, allocs)) = answers.next().await {
        let allocs = allocs?.set.0;
        let mut ports = HashSet::new();
        let used: Capacity = allocs.iter().map(|alloc| alloc.demand()).sum();
        ensure!(node.allocatable().short_of(used).is_none(), "{} is overfull", node.name);
        for alloc in allocs.iter().filter(|alloc| alloc.job().id.as_str().starts_with("job-")) {
            ensure!(
                alloc.status == ClientStatus::Running && alloc.health.is_some_and(|it| it.healthy),
                "{} is not running and healthy",
                alloc.name()
            );
            ensure!(
                alloc.ports.len() == 1 && ports.insert(alloc.ports[0].value),
                "{} has no port of its own",
                alloc.name()
            );
            ensure!(
                names.insert((alloc.spec.index, alloc.index)),
                "{} is there twice",
                alloc.name()
            );
        }
        trial.progress("checked:", names.len() as u32, size.allocs());
    }
    ensure!(
        names.len() == size.allocs() as usize,
        "there are {} allocations, not {}",
        names.len(),
        size.allocs()
    );
    let are_through = async || {
        Ok(servers
            .call(ListDeployments::new(Listing::default()))
            .await?
            .iter()
            .all(|it| {
                matches!(it.status, DeploymentStatus::Successful | DeploymentStatus::Cancelled)
            })
            .then_some(()))
    };
    rig.until("the end of all deployments", are_through).await
}

pub(super) fn one_server(trial: &mut Trial<'_>) -> Result<()> {
    block_on(run(trial, 1))
}

pub(super) fn three_servers(trial: &mut Trial<'_>) -> Result<()> {
    block_on(run(trial, 3))
}

async fn run(trial: &mut Trial<'_>, servers: usize) -> Result<()> {
    let size = Size::of(trial, 1);
    let mut rig = Rig::start(trial, servers, size.nodes, "").await?;
    let filled = fill(trial, &rig, size).await?;
    let peak = megabytes(rig.leader().process_id(), "status", "VmHWM")?;
    let elections = rig.elections() - 1;
    let of_nodes = processor_time(rig.nodes_process_id())?;
    let restart = kill(&mut rig, size).await?;
    check(trial, &rig, size).await?;

    // The aims are for one server with the machine to itself.
    let aim = |most: f64| if servers == 1 { Aim::AtMost(most) } else { Aim::None };
    let mut urgent: Vec<f64> = filled.urgent.iter().map(|(_, millis)| *millis).collect();
    *trial.figure("Until all are placed and recorded as running", filled.time.as_secs_f64(), "s") =
        aim(120.0);
    trial.figure("The leader's processor time", filled.processor_time.as_secs_f64(), "s");
    trial.figure("The simulated nodes' processor time", of_nodes.as_secs_f64(), "s");
    *trial.figure("The leader's memory at its peak (RSS)", peak, "MB") = aim(3000.0);
    trial.figure("An urgent job meanwhile: the median", quantile(&mut urgent, 0.5), "ms");
    *trial.figure("An urgent job meanwhile: the slowest", quantile(&mut urgent, 1.0), "ms") =
        aim(100.0);
    trial.figure("Elections meanwhile", elections as f64, "");
    *trial.figure("From its kill until it serves again", restart.as_secs_f64(), "s") = aim(20.0);
    trial.figure(
        "Its peak from then on",
        megabytes(rig.leader().process_id(), "status", "VmHWM")?,
        "MB",
    );
    for [second, running, memory] in filled.samples {
        trial.point("running", ["seconds", "running, counted job by job"], second, running);
        trial.point("memory", ["seconds", "the leader's memory, MB"], second, memory);
    }
    filled.urgent.into_iter().for_each(|(second, millis)| {
        trial.point("urgent", ["seconds", "placing an urgent job, ms"], second, millis)
    });
    Ok(())
}

/// Kills the leader, and times it until it has taken a new write and its own copy shows that.
async fn kill(rig: &mut Rig, size: Size) -> Result<Duration> {
    let job = testing::service_job("after-the-kill").count(0).build();
    let started = Instant::now();
    rig.restart(rig.leader)?;
    let mut stale = Options::default();
    stale.stale = true;
    let serves = async || {
        let server = rig.leader().dial().await.ok()?;
        server.call(RegisterJob::new(job.clone().into())).await.ok()?;
        server.ask(GetJob::new(job.key()), stale.clone()).await.ok()?.reply?;
        server.ask(GetJob::new(size.job(size.jobs - 1).key()), stale.clone()).await.ok()
    };
    rig.until("the killed server", async || Ok(serves().await))
        .await?
        .reply
        .context("the last job is lost")?;
    Ok(started.elapsed())
}

/// All allocations are in one job, which is the worst for the pages.
pub(super) fn pages(trial: &mut Trial<'_>) -> Result<()> {
    let size = Size { jobs: 1, each: trial.size(100_000, 100), nodes: trial.size(1000, 4) };
    block_on(async {
        let rig = Rig::start(trial, 1, size.nodes, "").await?;
        fill(trial, &rig, size).await?;
        check(trial, &rig, size).await?;
        let node = format!("clients/{}", rig.check_nodes().await?[0].id);
        for (name, path, expected) in [
            ("The jobs", "jobs", "job-0"),
            ("The job", "jobs/job-0", "Next page"),
            ("The nodes", "clients", "job-0"),
            ("A node", &node, "simulated-"),
        ] {
            let time = probes::page(&rig.leader().http, &format!("/ui/{path}"), expected).await?;
            *trial.figure(name, time, "ms") = Aim::AtMost(200.0);
        }
        Ok(())
    })
}
