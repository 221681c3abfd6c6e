//! What an operator does to the cluster: drains, restores and heavy reads.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::PoisonError;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::http::{self, LONG_PATIENCE, Request, eventually, text};
use crate::lab::{AGENTS, Lab, SERVERS, api};
use crate::workload;

/// How long the nodes may take to act on a restore.
const AFTERMATH: Duration = Duration::from_secs(20);
const READERS: usize = 12;
const LONG_READS: [&str; 4] = [
    "allocations?resources=true",
    "allocations?per_page=100&filter=ClientStatus%20%3D%3D%20%22unknown%22",
    "evaluations",
    "jobs?meta=true",
];

/// Starts to drain a client. Like any request under faults, it may fail.
pub(crate) fn drain(client: usize, deadline: Duration) -> Result<()> {
    let nodes = http::ask(api(client), "GET", "nodes", &Value::Null)?;
    let node = nodes.as_array().into_iter().flatten().find(|node| node["Name"] == AGENTS[client]);
    let path = format!("node/{}/drain", text(&node.context("the node is not listed")?["ID"]));
    let spec = json!({ "DrainSpec": { "Deadline": deadline.as_nanos() as u64 } });
    http::ask(api(client), "PUT", &path, &spec).map(drop)
}

/// Ends all drains, also those that an unanswered request or a restore has brought.
pub(crate) fn end_drains(asked: usize) -> Result<()> {
    let nodes = http::ask(api(asked), "GET", "nodes", &Value::Null)?;
    let nodes = nodes.as_array().into_iter().flatten();
    nodes.filter(|node| node["SchedulingEligibility"] != "eligible").try_for_each(|node| {
        let path = format!("node/{}/drain", text(&node["ID"]));
        http::ask(api(asked), "PUT", &path, &json!({ "MarkEligible": true })).map(drop)
    })
}

/// Reads whole tables from a server, many at once and without a pause, until `end`.
pub(crate) fn read_heavily(server: usize, end: Instant) -> Vec<JoinHandle<()>> {
    let read = move |path: &str| {
        while Instant::now() < end {
            // Another fault may have hit the server.
            if Request::new(api(server), "GET", path).send().is_err() {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    };
    let paths = LONG_READS.into_iter().cycle().take(READERS);
    paths.map(|path| std::thread::spawn(move || read(path))).collect()
}

/// A restore, which has made the servers forget a stretch of time.
pub(crate) struct Rewind {
    /// From the snapshot until the nodes have acted on the restore.
    pub(crate) time: Range<Instant>,
    /// The allocations that had been told to stop by the time of the restore.
    pub(crate) stopped: BTreeSet<String>,
}

/// Saves a snapshot, lets a service move on, and restores it: onto new, empty servers if `is_disaster`.
///
/// The users wait meanwhile, so that nothing is undone that they were promised.
pub(crate) fn rewind(lab: &mut Lab, is_disaster: bool, rng: &mut StdRng) -> Result<Rewind> {
    let _users_wait = workload::PAUSE.write().unwrap_or_else(PoisonError::into_inner);
    let began = Instant::now();
    let asked = api(rng.random_range(SERVERS));
    let request = |method, body| Request {
        body,
        patience: LONG_PATIENCE,
        ..Request::new(asked, method, "operator/snapshot")
    };
    let snapshot = eventually(|| {
        SERVERS.into_iter().try_for_each(|server| lab.revive(server))?;
        request("GET", &[]).fetch()
    })?;
    eventually(|| workload::update_service(asked))?;
    std::thread::sleep(Duration::from_millis(rng.random_range(0..3000)));
    let allocs = eventually(|| http::list(asked, "allocations?task_states=false"))?;
    let stopped = allocs.iter().filter(|alloc| alloc["DesiredStatus"] != "run");
    let stopped = stopped.map(|alloc| text(&alloc["ID"])).collect();
    if is_disaster {
        SERVERS.into_iter().try_for_each(|server| lab.wipe(server))?;
        lab.start_in_any_order(SERVERS, rng)?;
        lab.bootstrap()?;
        // For the nodes to meet the empty cluster.
        std::thread::sleep(Duration::from_millis(rng.random_range(1000..5000)));
    }
    eventually(|| request("PUT", &snapshot).fetch())?;
    Ok(Rewind { time: began..Instant::now() + AFTERMATH, stopped })
}

/// No agent gives a caller without a token anything.
pub(crate) fn strangers_are_refused() -> Result<()> {
    (0..AGENTS.len()).try_for_each(|agent| {
        let status =
            Request { token: "", ..Request::new(api(agent), "GET", "nodes") }.send()?.status;
        ensure!(status == 403, "{} answers a caller without a token with {status}", AGENTS[agent]);
        Ok(())
    })
}
