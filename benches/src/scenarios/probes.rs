//! Single small requests, timed in a cluster that is busy or large.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use drover_model::{Index, Job, Node, NodeId, Secret, testing};
use drover_rpc::calls::{GetJob, Heartbeat, JobAllocs, RegisterJob, RegisterNode};
use drover_rpc::{Credential, Options, Peer};

use crate::trial::{millis, quantile};

/// From submitting `job` until all its allocations are placed, or updated, and stored.
pub(super) async fn place(servers: &Peer, job: Job) -> Result<Duration> {
    let key = job.key();
    let count = job.groups[0].count as usize;
    let started = Instant::now();
    let written = servers.call(RegisterJob::new(job.into())).await?;
    let mut seen = Index(0);
    loop {
        let answer = servers.ask(JobAllocs::new(key.clone()), Options::after(seen)).await?;
        if answer.reply.set.0.iter().filter(|alloc| alloc.spec.index == written.job_index).count()
            == count
        {
            return Ok(started.elapsed());
        }
        seen = answer.meta.index;
    }
}

async fn median(times: u16, mut probe: impl AsyncFnMut(u16) -> Result<Duration>) -> Result<f64> {
    let mut all = Vec::new();
    for number in 0..times {
        all.push(millis(probe(number).await?));
    }
    Ok(quantile(&mut all, 0.5))
}

/// An update in place of a job of ten.
pub(super) async fn update(servers: &Peer) -> Result<f64> {
    median(101, async |number| {
        place(
            servers,
            testing::service_job("updated")
                .count(10)
                .with(|job| job.priority = 50 + number % 2)
                .build(),
        )
        .await
    })
    .await
}

/// The heartbeat of one more node, which has no driver and so gets no work.
pub(super) async fn heartbeat(servers: &Peer) -> Result<f64> {
    let mut node = Node::default();
    node.id = NodeId::random(&mut rand::rng());
    node.name = "probe".into();
    let id = node.id;
    let servers = servers.clone().with_credential(Credential::Node(node.id, Secret::new("probe")));
    servers.call(RegisterNode::new(Box::new(node))).await?;
    median(1001, async |_| {
        let started = Instant::now();
        servers.call(Heartbeat::new(id)).await?;
        Ok(started.elapsed())
    })
    .await
}

/// From the start of a write until a query that waits for it has its answer.
pub(super) async fn wake_up(servers: &Peer) -> Result<f64> {
    let job = |number: u16| {
        testing::service_job("watched").count(0).env("ROUND", &number.to_string()).build()
    };
    let watch = GetJob::new(job(0).key());
    median(101, async |number| {
        let seen = servers.ask(watch.clone(), Options::default()).await?.meta.index;
        let started = Instant::now();
        let woken = async {
            anyhow::Ok((servers.ask(watch.clone(), Options::after(seen)).await?, started.elapsed()))
        };
        let ((answer, time), _) = tokio::try_join!(woken, async {
            Ok(servers.call(RegisterJob::new(job(number).into())).await?)
        })?;
        ensure!(answer.meta.index > seen, "a query has woken for nothing");
        Ok(time)
    })
    .await
}

/// Fetching a page that must hold `expected`.
pub(super) async fn page(address: &str, path: &str, expected: &str) -> Result<f64> {
    median(9, async |_| {
        let started = Instant::now();
        let mut page = String::new();
        let mut socket = std::net::TcpStream::connect(address)?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        socket.read_to_string(&mut page)?;
        ensure!(
            page.starts_with("HTTP/1.0 200") && page.contains(expected),
            "{path} does not show {expected:?}"
        );
        Ok(started.elapsed())
    })
    .await
}
