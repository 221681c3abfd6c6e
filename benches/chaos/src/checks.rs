//! What must hold once the faults are over.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::history::{self, Call};
use crate::http::{ask, eventually, list};
use crate::lab::{self, AGENTS, CONSUL, Lab, SERVERS, api};
use crate::workload::{self, KEYS, SERVICES};

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(crate) fn all(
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
    println!("ok: {} batch jobs are complete, and none ran again", batch_jobs_ran_once(runs)?);
    eventually(replicas_agree)?;
    println!("ok: the replicas agree");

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

/// The id and the arguments of each process in this namespace.
fn processes() -> Result<Vec<(u32, String)>> {
    let ids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids
        .filter_map(|id: u32| {
            Some((id, fs::read_to_string(format!("/proc/{id}/cmdline")).ok()?.replace('\0', " ")))
        })
        .collect())
}

fn alloc_of(process: u32) -> Option<String> {
    fs::read_to_string(format!("/proc/{process}/environ"))
        .ok()?
        .split('\0')
        .find_map(|entry| Some(entry.strip_prefix("NOMAD_ALLOC_ID=")?.to_owned()))
}

fn in_consul() -> Result<Vec<String>> {
    Ok(ask(CONSUL, "GET", "agent/services", &Value::Null)?
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys().cloned())
        .collect())
}

fn services_are_up() -> Result<usize> {
    let (mut running, mut registered) = (Vec::new(), Vec::new());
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
                .filter(|_| id != SERVICES[2])
                .map(|alloc| format!("_nomad-task-{}-group-main-{id}-http", text(&alloc["ID"]))),
        );
    }
    let mut sleeping: Vec<String> = processes()?
        .into_iter()
        .filter(|(_, line)| line.starts_with("sleep 1"))
        .filter_map(|(id, _)| alloc_of(id))
        .collect();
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

/// A job whose node was lost may run again elsewhere. Nothing else may.
fn batch_jobs_ran_once(runs: &Path) -> Result<usize> {
    let (jobs, allocs) = eventually(|| {
        let (jobs, allocs) =
            (list(api(0), "jobs?prefix=batch-")?, list(api(0), "allocations?task_states=false")?);
        let complete: BTreeSet<String> = allocs
            .iter()
            .filter(|it| it["ClientStatus"] == "complete" && it["DesiredStatus"] == "run")
            .map(|it| text(&it["JobID"]))
            .collect();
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
        let (id, job) = (text(&alloc["ID"]), text(&alloc["JobID"]));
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
    ensure!(complete.len() == jobs, "only {} of {jobs} batch jobs were checked", complete.len());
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
