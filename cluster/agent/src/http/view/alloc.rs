//! Allocations. A list may hold millions, so its entries are written without a tree of values.

use std::collections::BTreeMap;

use drover_model::job::{JobType, Network, Task};
use drover_model::{
    AllocId, Allocation, ClientStatus, DesiredStatus, EvalId, Index, JobId, Namespace, NodeId,
    PlacementFailure, StopReason, Timestamp,
};
use drover_rpc::calls::{Allocs, ReadyNodes};
use serde::Serialize;
use serde_json::{Value, json};

use super::task_state::States;
use super::{Date, OrEmpty, device, eval, job, map, spec, with, with_counts};

pub(in crate::http) type NodeNames = BTreeMap<NodeId, String>;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(in crate::http) struct Stub<'a> {
    #[serde(rename = "ID")]
    id: AllocId,
    #[serde(rename = "EvalID")]
    eval_id: EvalId,
    name: String,
    namespace: &'a Namespace,
    #[serde(rename = "NodeID")]
    node_id: NodeId,
    node_name: &'a str,
    #[serde(rename = "JobID")]
    job_id: &'a JobId,
    job_type: JobType,
    job_version: u64,
    task_group: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::http) allocated_resources: Option<Value>,
    desired_status: DesiredStatus,
    desired_description: OrEmpty<StopReason>,
    desired_transition: Transition,
    client_status: ClientStatus,
    client_description: &'a str,
    pub(in crate::http) task_states: States<'a>,
    deployment_status: Option<DeploymentHealth>,
    #[serde(rename = "FollowupEvalID")]
    followup_eval_id: OrEmpty<EvalId>,
    next_allocation: OrEmpty<AllocId>,
    reschedule_tracker: Option<Value>,
    preempted_allocations: Option<&'a [AllocId]>,
    preempted_by_allocation: OrEmpty<AllocId>,
    create_index: Index,
    modify_index: Index,
    create_time: Timestamp,
    modify_time: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Transition {
    migrate: Option<bool>,
    migrate_disable_placement: Option<bool>,
    reschedule: Option<bool>,
    force_reschedule: Option<bool>,
    no_shutdown_delay: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeploymentHealth {
    healthy: Option<bool>,
    timestamp: Option<Date>,
    canary: bool,
    modify_index: Index,
}

pub(in crate::http) fn stub<'a>(alloc: &'a Allocation, names: &'a NodeNames) -> Stub<'a> {
    let job = alloc.job();
    let history = alloc.history();
    let reschedules = history.reschedules.iter().map(|it| {
        json!({
            "RescheduleTime": it.time, "PrevAllocID": it.alloc_id, "PrevNodeID": it.node_id,
            "Delay": it.delay,
        })
    });
    Stub {
        id: alloc.id,
        eval_id: alloc.eval_id,
        name: alloc.name(),
        namespace: &job.namespace,
        node_id: alloc.node_id,
        node_name: names.get(&alloc.node_id).map_or("", String::as_str),
        job_id: &job.id,
        job_type: job.kind,
        job_version: alloc.spec.version,
        task_group: &alloc.group().name,
        allocated_resources: None,
        desired_status: alloc.desired,
        desired_description: OrEmpty(history.stop_reason),
        desired_transition: transition(alloc),
        client_status: alloc.status,
        client_description: match alloc.status {
            ClientStatus::Pending => "No tasks have started",
            ClientStatus::Running => "Tasks are running",
            ClientStatus::Complete => "All tasks have completed",
            ClientStatus::Failed => "Failed tasks",
            ClientStatus::Lost => "Its node is down",
            ClientStatus::Unknown => "Its node is out of touch",
        },
        task_states: States(&alloc.tasks),
        deployment_status: (alloc.health.is_some() || alloc.canary).then(|| DeploymentHealth {
            healthy: alloc.health.map(|health| health.healthy),
            timestamp: alloc.health.map(|health| Date(health.time)),
            canary: alloc.canary,
            modify_index: alloc.modify_index,
        }),
        followup_eval_id: OrEmpty(history.follow_up),
        next_allocation: OrEmpty(history.next),
        reschedule_tracker: (!history.reschedules.is_empty())
            .then(|| json!({ "Events": reschedules.collect::<Vec<_>>(), "LastReschedule": "ok" })),
        preempted_allocations: Some(&history.preempted[..]).filter(|ids| !ids.is_empty()),
        preempted_by_allocation: OrEmpty(
            if let Some(StopReason::Preempted(by)) = history.stop_reason { Some(by) } else { None },
        ),
        create_index: alloc.create_index,
        modify_index: alloc.modify_index,
        create_time: alloc.create_time,
        modify_time: alloc.modify_time,
    }
}

/// `replace_now` is a forced reschedule for one that has failed, and `alloc stop` for any other.
fn transition(alloc: &Allocation) -> Transition {
    let history = alloc.history();
    let is_forced = history.replace_now && alloc.status == ClientStatus::Failed;
    let is_stopped = history.replace_now && !is_forced;
    Transition {
        migrate: (history.migrate || is_stopped).then_some(true),
        migrate_disable_placement: None,
        reschedule: is_stopped.then_some(false),
        force_reschedule: is_forced.then_some(true),
        no_shutdown_delay: (is_stopped || history.skip_shutdown_delay)
            .then_some(history.skip_shutdown_delay),
    }
}

/// The whole of one of the allocations of `reply`.
pub(in crate::http) fn full(alloc: &Allocation, reply: &Allocs) -> Value {
    let view = without_job(alloc, &reply.node_names, reply.reach.get(&alloc.spec.index));
    with(view, json!({ "Job": job::spec(&alloc.spec) }))
}

pub(in crate::http) fn without_job(
    alloc: &Allocation,
    names: &NodeNames,
    reach: Option<&ReadyNodes>,
) -> Value {
    let group = alloc.group();
    let demand = alloc.demand();
    let of_task = |task: &Task| {
        let more = json!({
            "MemoryMaxMB": memory_max(alloc, task), "Networks": networks(alloc, Some(task)),
        });
        let flat = with(flat_resources(cpu(alloc, task), task.resources.memory_mb.into()), more);
        with_counts(flat, "Custom", &task.resources.custom)
    };
    let shared = json!({ "DiskMB": demand.disk_mb, "Networks": networks(alloc, None) });
    let mut total = with(flat_resources(demand.cpu_mhz, demand.memory_mb), shared.clone());
    total["Devices"] = device::as_requests(&alloc.devices);
    // On the node's own network it has none, which Nomad shows as an empty one.
    let network = (!alloc.tasks.is_empty()).then(|| {
        let network = alloc.network.as_deref().cloned().unwrap_or_default();
        let address = OrEmpty(network.address);
        let address_v6 = OrEmpty(network.address_v6);
        with(network, json!({ "Address": address, "AddressIPv6": address_v6 }))
    });
    with(
        stub(alloc, names),
        json!({
            "DeploymentID": OrEmpty(alloc.deployment_id),
            "PreviousAllocation": OrEmpty(alloc.history().previous),
            "AllocModifyIndex": alloc.desired_index,
            "AllocatedResources": resources(alloc),
            "Resources": with_counts(total, "Custom", group.custom_demand()),
            "SharedResources": with(flat_resources(0, 0), shared),
            "TaskResources": map(group.tasks.iter().map(|task| (&task.name, of_task(task)))),
            "NetworkStatus": network,
            "Metrics": metrics(alloc, reach),
            "SigningKeyID": "",
        }),
    )
}

/// Resources in the form of a task's block.
pub(super) fn flat_resources(cpu_mhz: u64, memory_mb: u64) -> Value {
    json!({
        "CPU": cpu_mhz, "Cores": 0, "MemoryMB": memory_mb, "MemoryMaxMB": 0, "DiskMB": 0, "IOPS": 0,
        "SecretsMB": 0, "Networks": null, "Devices": null, "NUMA": null,
    })
}

fn metrics(alloc: &Allocation, reach: Option<&ReadyNodes>) -> Value {
    let scores = &alloc.scores;
    let winner = json!({
        "NodeID": alloc.node_id, "NormScore": scores.total,
        "Scores": map(scores.parts.iter().map(|(name, score)| (name, score))),
    });
    let runners_up = scores
        .runners_up
        .iter()
        .map(|(node, score)| json!({ "NodeID": node, "NormScore": score, "Scores": {} }));
    let mut counts =
        PlacementFailure { nodes_evaluated: scores.nodes_evaluated, ..PlacementFailure::default() };
    if let Some(reach) = reach {
        counts.nodes_in_pool = reach.in_pool;
        counts.nodes_available.clone_from(&reach.by_datacenter);
    }
    let scored: Vec<Value> = std::iter::once(winner).chain(runners_up).collect();
    let more = json!({ "NodePool": alloc.job().node_pool, "ScoreMetaData": scored });
    with(eval::metrics(&counts), more)
}

fn memory_max(alloc: &Allocation, task: &Task) -> i64 {
    if alloc.oversubscribed { task.resources.memory_max_mb } else { 0 }
}

fn cpu(alloc: &Allocation, task: &Task) -> u64 {
    let of_a_core =
        alloc.cores.as_ref().map_or(0, |cores| cores.cpu_mhz / cores.ids.len().max(1) as u64);
    u64::from(task.resources.cpu_mhz) + u64::from(task.resources.cores) * of_a_core
}

pub(in crate::http) fn resources(alloc: &Allocation) -> Value {
    let group = alloc.group();
    let tasks = group.tasks.iter().map(|task| {
        let own: Vec<_> = alloc.cores_of(&task.name).collect();
        let view = json!({
            "Cpu": { "CpuShares": cpu(alloc, task), "ReservedCores": own },
            "Memory": {
                "MemoryMB": task.resources.memory_mb, "MemoryMaxMB": memory_max(alloc, task),
            },
            "Networks": networks(alloc, Some(task)),
            "Devices": device::assigned(alloc.devices_of(&task.name)),
        });
        (&task.name, with_counts(view, "Custom", &task.resources.custom))
    });
    let shared = alloc.ports.iter().filter(|port| port.task.is_none());
    let ports: Vec<Value> = shared
        .map(|port| {
            json!({
                "Label": port.label, "Value": port.value, "To": port.to, "HostIP": port.address,
                "IgnoreCollision": port.shared,
            })
        })
        .collect();
    let shared = json!({
        "DiskMB": group.ephemeral_disk.size_mb, "Networks": networks(alloc, None),
        "Ports": Some(ports).filter(|ports| !ports.is_empty()),
    });
    json!({
        "Tasks": map(tasks),
        "TaskLifecycles": map(group.tasks.iter().map(|task| (&task.name, &task.lifecycle))),
        "Shared": with_counts(shared, "Custom", group.custom_demand()),
    })
}

/// The networks of a task or of the group, with the ports that they were given.
fn networks(alloc: &Allocation, task: Option<&Task>) -> Value {
    let own = || {
        alloc.ports.iter().filter(|port| {
            port.task.as_deref().map(|name| name.as_str()) == task.map(|task| task.name.as_str())
        })
    };
    let fill = |network: &Network| {
        let mut network = network.clone();
        for port in &mut network.dynamic_ports {
            port.value =
                own().find(|given| given.label == port.label).map_or(0, |given| given.value);
        }
        with(
            spec::network(&network),
            json!({ "IP": OrEmpty(own().next().map(|port| port.address)) }),
        )
    };
    let wanted = task.map_or(&alloc.group().networks, |task| &task.resources.networks);
    if wanted.is_empty() { Value::Null } else { wanted.iter().map(fill).collect() }
}
