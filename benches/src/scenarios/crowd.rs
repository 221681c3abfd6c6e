//! A server with many callers that wait, follow, or have stopped reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use drover_model::testing;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::probes;
use super::rig::{Rig, block_on};
use crate::process::megabytes;
use crate::trial::{Trial, millis, quantile};

/// Short times, so that a server that is slow with heartbeats shows it.
const SETTINGS: &str = r#"limits { http_max_conns_per_client = 0 }
    server { min_heartbeat_ttl = "2s", heartbeat_grace = "2s" }"#;

async fn request(address: &str, path: &str) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(address).await?;
    socket.write_all(format!("GET /v1/{path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    Ok(socket)
}

/// Gives the answer's index.
async fn fetch(address: &str, path: &str) -> Result<u64> {
    let mut answer = String::new();
    request(address, path).await?.read_to_string(&mut answer).await?;
    let index = answer.lines().find_map(|line| line.strip_prefix("X-Nomad-Index: ")?.parse().ok());
    index.ok_or_else(|| anyhow::anyhow!("{path} has answered {answer:.200}"))
}

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    block_on(crowd(trial))
}

async fn crowd(trial: &mut Trial<'_>) -> Result<()> {
    let rig = Rig::start(trial, 1, trial.size(100, 4), SETTINGS).await?;
    let address = &rig.leader().http;
    let servers = rig.leader().peer();
    let process = rig.leader().process_id();
    let jobs = trial.size(100, 2);
    let seconds = trial.size(60, 2);
    let before = megabytes(process, "status", "VmRSS")?;
    let mut silent = Vec::new();
    let mut callers = JoinSet::<Result<()>>::new();
    let [woken, streamed] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
    for _ in 0..trial.size(2000, 4) {
        silent.push(TcpStream::connect(address).await?);
    }
    for number in 0..trial.size(1000, 4) {
        let address = address.clone();
        let woken = Arc::clone(&woken);
        let path = format!("job/job-{}/summary", number % jobs);
        let mut seen = fetch(&address, &path).await?;
        callers.spawn(async move {
            loop {
                let index = fetch(&address, &format!("{path}?index={}", seen.max(1))).await?;
                woken.fetch_add((index > seen).into(), Ordering::Relaxed);
                seen = index;
            }
        });
    }
    for _ in 0..trial.size(100, 2) {
        silent.push(request(address, "event/stream").await?);
        let mut stream = request(address, "event/stream").await?;
        let streamed = Arc::clone(&streamed);
        let mut buffer = vec![0; 64 << 10];
        callers.spawn(async move {
            // The answer's head and the heartbeats come even if no event does.
            let mut has_event = false;
            loop {
                let length = stream.read(&mut buffer).await?;
                ensure!(length > 0, "a stream that was being read has ended");
                has_event = has_event || buffer[..length].windows(7).any(|it| it == b"\"Topic\"");
                streamed.fetch_add(if has_event { length as u64 } else { 0 }, Ordering::Relaxed);
            }
        });
    }

    let started = Instant::now();
    let mut writes = Vec::new();
    let mut reads = Vec::new();
    for round in (0..).take_while(|_| started.elapsed().as_secs() < seconds.into()) {
        let job = testing::service_job(&format!("job-{}", round % jobs))
            .count(2)
            .env("ROUND", &round.to_string())
            .without_deployments();
        writes.push(millis(probes::place(&servers, job.build()).await?));
        let asked = Instant::now();
        fetch(address, "nodes?per_page=10").await?;
        reads.push(millis(asked.elapsed()));
        callers.try_join_next().transpose()?.transpose()?;
        trial.point(
            "memory",
            ["seconds", "the server's memory, MB"],
            started.elapsed().as_secs_f64(),
            megabytes(process, "status", "VmRSS")?,
        );
        trial.progress("second", started.elapsed().as_secs() as u32, seconds);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    rig.check_nodes().await?;
    let [woken, streamed] = [woken, streamed].map(|count| count.load(Ordering::Relaxed) as f64);
    ensure!(woken > 0.0 && streamed > 0.0, "the callers have been told nothing");
    for (name, times) in
        [("A read on a new connection", &mut reads), ("An update until it is placed", &mut writes)]
    {
        trial.figure(format!("{name}: the median"), quantile(times, 0.5), "ms");
        trial.figure(format!("{name}: the slowest"), quantile(times, 1.0), "ms");
    }
    trial.figure("Blocking queries answered", woken, "");
    trial.figure("Events streamed", streamed / 1e6, "MB");
    trial.figure("The server's memory before", before, "MB");
    trial.figure("The server's memory at its peak", megabytes(process, "status", "VmHWM")?, "MB");
    Ok(())
}
