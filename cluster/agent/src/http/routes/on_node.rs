//! What only a node can do or tell: signals, restarts, checks, usage and metadata.

use drover_model::{AllocId, NodeId, Timestamp};
use drover_rpc::calls::{self, CheckReport, MachineUsage, NodeMeta, TaskUsage};
use serde_json::{Value, json};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb, id};
use crate::http::view::map;

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    match (api.verb, path) {
        (_, ["allocation", alloc, action]) => of_alloc(api, id("alloc", alloc)?, action).await,
        (Verb::Get, ["stats"]) => {
            Ok(Reply::json(&machine(&api.call(calls::HostUsage::new(node(api)?)).await?)))
        }
        (_, ["gc"]) => {
            api.call(calls::CollectOnNode::new(node(api)?)).await.map(|()| Reply::empty())
        }
        (Verb::Get, ["metadata"]) => {
            Ok(meta(&api.call(calls::ReadNodeMeta::new(node(api)?)).await?))
        }
        (Verb::Put, ["metadata"]) => {
            let mut body = api.body().await?;
            let named = body.optional::<String>("NodeID")?.filter(|named| !named.is_empty());
            let node = named.map_or_else(|| node(api), |named| id("node", &named))?;
            Ok(meta(&api.call(calls::ApplyNodeMeta::new(node, body.take("Meta")?)).await?))
        }
        _ => Err(api.no_route()),
    }
}

fn meta(meta: &NodeMeta) -> Reply {
    Reply::json(
        &json!({ "Meta": meta.effective, "Static": meta.configured, "Dynamic": meta.applied }),
    )
}

fn node(api: &Api) -> Result<NodeId, Refusal> {
    let own = api.parts.client.as_ref().map(drover_client::Client::id);
    api.parse("node_id")?.or(own).ok_or_else(|| {
        Refusal::invalid("this agent is not a client, so the request needs a `node_id`")
    })
}

async fn of_alloc(api: &Api, alloc: AllocId, action: &str) -> Answered {
    let mut body = api.body().await?;
    let named = |task: Option<String>| task.filter(|name| !name.is_empty());
    match (api.verb, action) {
        (Verb::Get, "stats") => {
            return Ok(Reply::json(&tasks(&api.call(calls::AllocUsage::new(alloc)).await?)));
        }
        (Verb::Get, "checks") => return Ok(Reply::json(&checks(api, alloc).await?)),
        (_, "gc") => api.call(calls::CollectAlloc::new(alloc)).await?,
        (Verb::Put, "signal") => {
            let mut call = calls::SignalAlloc::new(
                alloc,
                named(body.optional("Signal")?).unwrap_or_else(|| "SIGKILL".into()),
            );
            call.task = named(body.optional("Task")?);
            api.call(call).await?;
        }
        (Verb::Put, "restart") => {
            let mut call = calls::RestartAlloc::new(alloc);
            (call.task, call.all_tasks) =
                (named(body.optional("TaskName")?), body.take("AllTasks")?);
            api.call(call).await?;
        }
        (_, "exec" | "pause") => return Err(Refusal::unsupported(&format!("`alloc {action}`"))),
        _ => return Err(api.no_route()),
    }
    Ok(Reply::json(&json!({})))
}

async fn checks(api: &Api, alloc: AllocId) -> Result<Value, Refusal> {
    let reports = api.call(calls::AllocChecks::new(alloc)).await?;
    let name =
        api.look_up(calls::GetAlloc::new(alloc)).await?.set.0.first().map(|found| found.name());
    let view = |CheckReport { check, service, task, readiness_only, result, .. }: &CheckReport| {
        json!({
            "ID": result.id, "Check": check, "Service": service, "Task": task, "Group": name, "Mode": if *readiness_only { "readiness" } else { "healthiness" },
            "Status": result.status, "StatusCode": result.status_code.unwrap_or(0), "Output": result.output, "Timestamp": result.time.as_secs(),
        })
    };
    Ok(map(reports.iter().map(|report| (&report.result.id, view(report)))))
}

fn tasks(tasks: &[TaskUsage]) -> Value {
    let usage = |tasks: &[TaskUsage]| {
        let (memory, percent, mhz) = tasks.iter().fold((0, 0.0, 0.0), |sum, task| {
            (sum.0 + task.memory_bytes, sum.1 + task.cpu_percent, sum.2 + task.cpu_mhz)
        });
        json!({
            "ResourceUsage": { "MemoryStats": { "RSS": memory, "Measured": ["RSS"] }, "CpuStats": { "Percent": percent, "TotalTicks": mhz, "Measured": ["Percent"] } },
            "Timestamp": Timestamp::now(),
        })
    };
    crate::http::view::with(
        usage(tasks),
        json!({ "Tasks": map(tasks.chunks(1).map(|one| (&one[0].task, usage(one)))) }),
    )
}

fn machine(usage: &MachineUsage) -> Value {
    let cores = usage.cores.iter().enumerate().map(|(number, (user, system))| {
        json!({ "CPU": format!("cpu{number}"), "User": user, "System": system, "Idle": 100.0 - user - system, "TotalPercent": user + system })
    });
    let disk = json!({ "Size": usage.disk_size, "Used": usage.disk_used, "Available": usage.disk_available, "UsedPercent": usage.disk_used as f64 * 100.0 / usage.disk_size.max(1) as f64 });
    json!({
        "Memory": { "Total": usage.memory_total, "Available": usage.memory_available, "Used": usage.memory_total.saturating_sub(usage.memory_available), "Free": usage.memory_free },
        "CPU": cores.collect::<Value>(), "CPUTicksConsumed": usage.cpu_mhz, "AllocDirStats": disk, "DiskStats": [disk], "Uptime": usage.uptime, "Timestamp": Timestamp::now(),
    })
}
