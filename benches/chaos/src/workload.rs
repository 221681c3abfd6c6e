//! What users do meanwhile, each time through any of the agents.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::history::{self, Call, Step};
use crate::http;
use crate::lab::{AGENTS, api};

pub(crate) const KEYS: u8 = 3;
/// It has a network of its own. The other services are in Consul.
pub(crate) const ISOLATED: &str = "isolated";
/// It has `stop_on_client_after`, so it never runs twice, not even when its node is lost.
pub(crate) const SINGLE: &str = "single";
/// It is never updated or scaled.
pub(crate) const STEADY: &str = "steady";
pub(crate) const SERVICES: [&str; 5] = [STEADY, "web", "api", ISOLATED, SINGLE];
const SECOND: u64 = 1_000_000_000;

/// Each user holds it for reading during a request.
pub(crate) static PAUSE: RwLock<()> = RwLock::new(());
static BEGINNING: LazyLock<Instant> = LazyLock::new(Instant::now);

fn now() -> i64 {
    BEGINNING.elapsed().as_nanos() as i64
}

fn job(id: &str, kind: &str, driver: &str, script: &str) -> Value {
    let task = json!({
        "Name": "main", "Driver": driver, "Config": { "command": "/bin/sh", "args": ["-c", script] },
        "Resources": { "CPU": 20, "MemoryMB": 32 }, "LogConfig": { "MaxFiles": 1, "MaxFileSizeMB": 1 },
    });
    let group = json!({
        "Name": "main", "Count": 1, "Tasks": [task], "EphemeralDisk": { "SizeMB": 10 },
        "RestartPolicy": { "Attempts": 2, "Delay": SECOND, "Interval": 60 * SECOND, "Mode": "fail" },
        "ReschedulePolicy": { "Unlimited": true, "Attempts": 0, "Delay": 5 * SECOND, "DelayFunction": "constant" },
    });
    json!({ "ID": id, "Type": kind, "TaskGroups": [group] })
}

fn service(id: &str, count: u32, round: u64) -> Value {
    let is_isolated = id == ISOLATED;
    let mut job = job(
        id,
        "service",
        if is_isolated { "exec" } else { "raw_exec" },
        &format!("trap '' INT TERM; exec sleep {}", 1_000_000 + round),
    );
    let group = &mut job["TaskGroups"][0];
    group["Count"] = count.into();
    // It ignores the signal, so it takes this long to stop.
    group["Tasks"][0]["KillTimeout"] = (SECOND * 7 / 10).into();
    group["Migrate"] = json!({ "MinHealthyTime": SECOND / 5 });
    if id == SINGLE {
        group["Disconnect"] = json!({ "StopOnClientAfter": 2 * SECOND });
    }
    // A deployment that has failed waits for an operator, and there is none.
    group["Update"] = json!({ "MinHealthyTime": SECOND / 5, "HealthyDeadline": 3600 * SECOND, "ProgressDeadline": 86_400 * SECOND });
    if is_isolated {
        group["Networks"] = json!([{ "Mode": "none" }]);
    } else {
        group["Networks"] = json!([{ "DynamicPorts": [{ "Label": "http" }] }]);
        group["Services"] = json!([{ "Name": id, "PortLabel": "http" }]);
    }
    job
}

pub(crate) fn begin() -> Result<()> {
    SERVICES.iter().try_for_each(|id| {
        http::eventually(|| http::ask(api(0), "PUT", "jobs", &json!({ "Job": service(id, 3, 0) })))
            .map(drop)
    })
}

/// Begins an update of one service.
pub(crate) fn update_service(asked: SocketAddr) -> Result<()> {
    http::ask(asked, "PUT", "jobs", &json!({ "Job": service("web", 3, 999_999) })).map(drop)
}

/// Updates and scales the services, and runs batch jobs. Gives each job's last acknowledged index.
pub(crate) fn change_jobs(seed: u64, runs: &Path, is_over: &AtomicBool) -> BTreeMap<String, u64> {
    let mut rng = StdRng::seed_from_u64(seed ^ 0x6a6f_6273);
    let mut acknowledged = BTreeMap::new();
    for round in (1..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        std::thread::sleep(Duration::from_millis(rng.random_range(0..1000)));
        let _turn = PAUSE.read();
        let job = if rng.random_ratio(1, 4) {
            service(SERVICES[rng.random_range(1..SERVICES.len())], rng.random_range(2..6), round)
        } else {
            let record = |what: &str| format!("echo {what} >> {}/$NOMAD_ALLOC_ID", runs.display());
            let script = format!(
                "{}; sleep 0.{}; {}",
                record("start"),
                rng.random_range(0..10),
                record("end")
            );
            job(&format!("batch-{round}"), "batch", "raw_exec", &script)
        };
        if let Ok(answer) =
            http::ask(api(rng.random_range(0..AGENTS.len())), "PUT", "jobs", &json!({ "Job": job }))
        {
            acknowledged.insert(
                job["ID"].as_str().unwrap_or_default().to_owned(),
                answer["JobModifyIndex"].as_u64().unwrap_or(u64::MAX),
            );
        }
    }
    acknowledged
}

/// The value and the index in an answer about a variable.
fn held(answer: &Value) -> (history::Value, u64) {
    (
        answer["Items"]["value"].as_str().and_then(|text| text.parse().ok()).unwrap_or(0),
        answer["ModifyIndex"].as_u64().unwrap_or(0),
    )
}

pub(crate) fn read_variable(agent: usize, key: u8) -> Option<(Call, u64)> {
    let began = now();
    let (_, answer) = http::send(api(agent), "GET", &format!("var/chaos/{key}"), &Value::Null)
        .ok()
        .filter(|(status, _)| matches!(status, 200 | 404))?;
    let (value, index) = held(&answer);
    Some((Call { key, step: Step::Saw(value), began, ended: Some(now()) }, index))
}

/// Reads variables, and writes them with and without a check of what it last saw.
pub(crate) fn change_variables(seed: u64, writer: u64, is_over: &AtomicBool) -> Vec<Call> {
    let mut rng = StdRng::seed_from_u64(seed ^ writer << 32);
    let mut calls = Vec::new();
    let mut last_seen = [(0, 0); KEYS as usize];
    for value in (writer << 32..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        std::thread::sleep(Duration::from_millis(rng.random_range(0..60)));
        let _turn = PAUSE.read();
        let agent = rng.random_range(0..AGENTS.len());
        let key = rng.random_range(0..KEYS);
        let choice = rng.random_range(0..8);
        let last = &mut last_seen[usize::from(key)];
        if choice < 3 {
            if let Some((call @ Call { step: Step::Saw(seen), .. }, index)) =
                read_variable(agent, key)
            {
                *last = (seen, index);
                calls.push(call);
            }
            continue;
        }
        let expected = (choice < 7).then_some(*last);
        let began = now();
        let path = format!(
            "var/chaos/{key}{}",
            expected.map(|(_, index)| format!("?cas={index}")).unwrap_or_default()
        );
        let wrote = Step::Wrote(value, expected.map(|(value, _)| value));
        // The padding makes the log grow, so that snapshots are taken and sent.
        let items = json!({ "value": value.to_string(), "padding": "x".repeat(30_000) });
        calls.push(match http::send(api(agent), "PUT", &path, &json!({ "Items": items })) {
            Ok((status @ (200 | 409), answer)) => {
                *last = held(&answer);
                Call {
                    key,
                    step: if status == 200 { wrote } else { Step::Saw(last.0) },
                    began,
                    ended: Some(now()),
                }
            }
            Err(error) if http::was_not_sent(&error) => continue,
            _ => Call { key, step: wrote, began, ended: None },
        });
    }
    calls
}
