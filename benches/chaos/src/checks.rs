//! What must hold once the faults are over.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::history::{self, Call};
use crate::http::{ask, eventually, list, text};
use crate::lab::{self, AGENTS, CONSUL, Lab, SERVERS, api};
use crate::operator::{self, Rewind};
use crate::tasks::{self, Orders, Record, processes};
use crate::workload::{self, ISOLATED, KEYS, SERVICES};

/// The cluster comes back to what was asked of it, and has lost nothing.
pub(crate) fn it_settles(
    lab: &mut Lab,
    jobs: &BTreeMap<String, u64>,
    mut calls: Vec<Call>,
    runs: &Path,
) -> Result<()> {
    let started = Instant::now();
    eventually(|| {
        (0..AGENTS.len()).try_for_each(|agent| lab.revive(agent))?;
        (0..AGENTS.len())
            .try_for_each(|agent| ask(api(agent), "GET", "agent/health", &Value::Null).map(drop))
    })?;
    lab.await_nodes()?;
    eventually(|| operator::end_drains(0))?;
    eventually(operator::strangers_are_refused)?;
    println!("ok: every agent refuses a caller without a token");

    let stored: BTreeMap<String, u64> = eventually(|| list(api(0), "jobs"))?
        .iter()
        .map(|job| (text(&job["ID"]), job["JobModifyIndex"].as_u64().unwrap_or(0)))
        .collect();
    let lost: Vec<_> = jobs.iter().filter(|(id, index)| stored.get(*id) < Some(index)).collect();
    ensure!(!jobs.is_empty(), "no change of a job was acknowledged, so there is nothing to check");
    ensure!(lost.is_empty(), "acknowledged writes are lost: {lost:?}");
    println!("ok: all {} acknowledged jobs are there", jobs.len());

    for key in 0..KEYS {
        calls.push(
            eventually(|| workload::read_variable(0, key).context("a variable cannot be read"))?.0,
        );
    }
    history::check(&calls)?;
    let unanswered = calls.iter().filter(|call| call.ended.is_none()).count();
    ensure!(
        calls.len() > 2 * unanswered,
        "only {} of {} calls on variables were answered",
        calls.len() - unanswered,
        calls.len()
    );
    println!(
        "ok: {} calls on variables are linearizable, {unanswered} of them writes without an answer",
        calls.len()
    );

    let running = eventually(services_are_up)?;
    println!(
        "ok: the services have their {running} allocations, and processes and Consul match them, after {:.0?}",
        started.elapsed()
    );
    println!(
        "ok: {} batch jobs are complete or were drained, and none ran again",
        batch_jobs_ran_once(runs)?
    );
    eventually(replicas_agree)?;
    println!("ok: the replicas agree");
    Ok(())
}

pub(crate) fn tasks_kept_to_their_orders(record: &Record, rewinds: &[Rewind]) -> Result<()> {
    let allocs = eventually(|| list(api(0), "allocations"))?;
    let allocs = allocs.into_iter().map(|alloc| (text(&alloc["ID"]), alloc)).collect();
    let orders = Orders { allocs, rewinds };
    println!(
        "ok: among {} tasks no slot ran twice at once, but {} times for a lost node or a restore",
        record.len(),
        record.check_no_slot_ran_twice(&orders)?
    );
    println!(
        "ok: {} tasks have ended, each on an order",
        record.check_none_ended_unasked(&orders)?
    );
    Ok(())
}

pub(crate) fn it_cleans_up(lab: &mut Lab) -> Result<()> {
    SERVICES
        .iter()
        .try_for_each(|id| ask(api(0), "DELETE", &format!("job/{id}"), &Value::Null).map(drop))?;
    eventually(|| nothing_is_left(lab))?;
    println!("ok: no process, mount, namespace or Consul service is left");
    for name in AGENTS {
        ensure!(
            !fs::read_to_string(lab.log_file(name))?.contains("panicked"),
            "{name} has panicked"
        );
    }
    Ok(())
}

fn in_consul() -> Result<Vec<String>> {
    Ok(ask(CONSUL, "GET", "agent/services", &Value::Null)?
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys().cloned())
        .collect())
}

fn services_are_up() -> Result<usize> {
    let mut running = Vec::new();
    let mut registered = Vec::new();
    for id in SERVICES {
        let job = ask(api(0), "GET", &format!("job/{id}"), &Value::Null)?;
        let mut live = list(api(0), &format!("job/{id}/allocations"))?;
        live.retain(|alloc| {
            matches!(alloc["ClientStatus"].as_str(), Some("pending" | "running" | "unknown"))
        });
        let is_up = |alloc: &Value| {
            alloc["ClientStatus"] == "running"
                && alloc["DesiredStatus"] == "run"
                && alloc["JobVersion"] == job["Version"]
        };
        let shown: Vec<String> = live
            .iter()
            .map(|it| {
                format!(
                    "{} {} {} version {}",
                    it["ID"], it["DesiredStatus"], it["ClientStatus"], it["JobVersion"]
                )
            })
            .collect();
        ensure!(
            job["TaskGroups"][0]["Count"] == live.len() && live.iter().all(is_up),
            "{id} wants {} of version {}, and has {shown:#?}\n{:#}",
            job["TaskGroups"][0]["Count"],
            job["Version"],
            ask(api(0), "GET", &format!("job/{id}/deployment"), &Value::Null)?
        );
        running.extend(live.iter().map(|alloc| text(&alloc["ID"])));
        registered.extend(
            live.iter()
                .filter(|_| id != ISOLATED)
                .map(|alloc| format!("_nomad-task-{}-group-main-{id}-http", text(&alloc["ID"]))),
        );
    }
    let mut sleeping: Vec<String> =
        tasks::running()?.into_values().map(|task| task.alloc).collect();
    let mut in_consul = in_consul()?;
    [&mut running, &mut sleeping, &mut registered, &mut in_consul]
        .into_iter()
        .for_each(|ids| ids.sort());
    ensure!(
        sleeping == running,
        "the processes are of {sleeping:#?}, and the allocations {running:#?}"
    );
    ensure!(in_consul == registered, "Consul has {in_consul:#?}, and should have {registered:#?}");
    Ok(running.len())
}

/// Whether a batch allocation has done its work, or a drain's deadline has cut it off for good.
fn is_final(alloc: &Value, runs: &Path) -> bool {
    let has_ended = || {
        let record = fs::read_to_string(runs.join(text(&alloc["ID"])));
        record.is_ok_and(|record| record.ends_with("end\n"))
    };
    alloc["DesiredTransition"]["Migrate"] == true
        || (alloc["ClientStatus"] == "complete" && alloc["DesiredStatus"] == "run")
        // Its node has said so only after it was given up.
        || (alloc["ClientStatus"] == "lost" && has_ended())
}

/// A job whose node was lost may run again elsewhere. Nothing else may.
fn batch_jobs_ran_once(runs: &Path) -> Result<usize> {
    let (jobs, allocs) = eventually(|| {
        let jobs = list(api(0), "jobs?prefix=batch-")?;
        let allocs = list(api(0), "allocations?task_states=false")?;
        let complete: BTreeSet<String> =
            allocs.iter().filter(|it| is_final(it, runs)).map(|it| text(&it["JobID"])).collect();
        let waiting: Vec<String> = jobs
            .iter()
            .filter(|job| job["Status"] != "dead" || !complete.contains(&text(&job["ID"])))
            .map(|job| format!("{} {}", job["ID"], job["JobSummary"]["Summary"]))
            .collect();
        ensure!(waiting.is_empty(), "these are not complete: {waiting:#?}");
        Ok((jobs.len(), allocs))
    })?;
    let mut complete = BTreeSet::new();
    // They come in the order in which they were placed.
    for alloc in allocs.iter().filter(|alloc| alloc["JobType"] == "batch") {
        let id = text(&alloc["ID"]);
        let job = text(&alloc["JobID"]);
        let record = fs::read_to_string(runs.join(&id)).unwrap_or_default();
        ensure!(
            !record.contains("end\nstart"),
            "allocation {id} of {job} has run again after its end"
        );
        ensure!(!complete.contains(&job), "allocation {id} was placed after {job} was complete");
        if alloc["ClientStatus"] == "complete" && alloc["DesiredStatus"] == "run" {
            ensure!(
                record.ends_with("end\n"),
                "allocation {id} of {job} is complete, and has recorded {record:?}"
            );
            complete.insert(job);
        }
    }
    ensure!(2 * complete.len() > jobs, "only {} of {jobs} batch jobs were checked", complete.len());
    Ok(jobs)
}

fn replicas_agree() -> Result<()> {
    for table in ["jobs", "nodes", "allocations", "evaluations", "deployments", "vars"] {
        let copies: Vec<Vec<Value>> = SERVERS
            .map(|server| list(api(server), &format!("{table}?stale")))
            .collect::<Result<_>>()?;
        for copy in &copies[1..] {
            let difference = copy.iter().zip(&copies[0]).find(|(this, that)| this != that);
            ensure!(
                *copy == copies[0],
                "the servers differ in their {table}, first in {difference:#?}"
            );
        }
    }
    Ok(())
}

/// The process that supervisors are forked from is meant to live as long as its agent, and no longer.
fn is_fork_server(process: u32, lab: &mut Lab) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let is_child_of = |agent: &u32| status.contains(&format!("\nPPid:\t{agent}\n"));
    status.starts_with("Name:\tdrover-fork\n") && lab.process_ids().iter().any(is_child_of)
}

fn nothing_is_left(lab: &mut Lab) -> Result<()> {
    let own = [lab.process_ids(), vec![1, std::process::id()]].concat();
    let strays: Vec<_> = processes()?
        .into_iter()
        .filter(|(id, _)| !own.contains(id) && !is_fork_server(*id, lab))
        .collect();
    ensure!(strays.is_empty(), "processes are left: {strays:#?}");
    // With no process left, only a mount could keep a namespace.
    let mounts = lab::mounts()?;
    ensure!(mounts.len() == lab.mounts, "mounts are left: {:#?}", mounts.get(lab.mounts..));
    let services = in_consul()?;
    ensure!(services.is_empty(), "services are left in Consul: {services:#?}");
    Ok(())
}
