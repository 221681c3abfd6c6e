//! Allocations. A list may hold millions, so its entries are written without a tree of values.

use std::collections::BTreeMap;

use drover_model::job::{JobType, Network, Task};
use drover_model::{
    AllocId, Allocation, ClientStatus, DesiredStatus, EvalId, Index, JobId, Namespace, NodeId,
    StopReason, Timestamp,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::task_state::States;
use super::{Date, OrEmpty, job, map, with};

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
    deployment_status: Option<Verdict>,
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
    force_reschedule: Option<bool>,
    no_shutdown_delay: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Verdict {
    healthy: Option<bool>,
    timestamp: Option<Date>,
    canary: bool,
    modify_index: Index,
}

pub(in crate::http) fn stub<'a>(alloc: &'a Allocation, names: &'a NodeNames) -> Stub<'a> {
    let (job, history) = (alloc.job(), alloc.history());
    let reschedules = history.reschedules.iter().map(|it| {
        json!({
            "RescheduleTime": it.time, "PrevAllocID": it.alloc_id, "PrevNodeID": it.node_id,
            "Delay": it.delay,
        })
    });
    let [migrate, force_reschedule, no_shutdown_delay] =
        [history.migrate, history.replace_now, history.skip_shutdown_delay]
            .map(|is_set| is_set.then_some(true));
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
        desired_transition: Transition { migrate, force_reschedule, no_shutdown_delay },
        client_status: alloc.status,
        client_description: match alloc.status {
            ClientStatus::Pending => "No tasks have started",
            ClientStatus::Running => "Tasks are running",
            ClientStatus::Complete => "All tasks have completed",
            ClientStatus::Failed => "Failed tasks",
            ClientStatus::Lost => "Its node is down",
            _ => "Its node is out of touch",
        },
        task_states: States(&alloc.tasks),
        deployment_status: (alloc.health.is_some() || alloc.canary).then(|| Verdict {
            healthy: alloc.health.map(|health| health.healthy),
            timestamp: alloc.health.map(|health| Date(health.time)),
            canary: alloc.canary,
            modify_index: alloc.modify_index,
        }),
        followup_eval_id: OrEmpty(history.follow_up),
        next_allocation: OrEmpty(history.next),
        reschedule_tracker: (!history.reschedules.is_empty())
            .then(|| json!({ "Events": reschedules.collect::<Vec<_>>() })),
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

pub(in crate::http) fn full(alloc: &Allocation, names: &NodeNames) -> Value {
    with(without_job(alloc, names), json!({ "Job": job::spec(&alloc.spec) }))
}

pub(in crate::http) fn without_job(alloc: &Allocation, names: &NodeNames) -> Value {
    let (group, demand, scores) = (alloc.group(), alloc.demand(), &alloc.scores);
    let flat = |cpu: u64, memory: u64, memory_max: i64, disk: u64, networks: Value| {
        json!({
            "CPU": cpu, "Cores": 0, "MemoryMB": memory, "MemoryMaxMB": memory_max, "DiskMB": disk,
            "IOPS": 0, "SecretsMB": 0, "Networks": networks,
        })
    };
    let of_task = |task: &Task| {
        flat(
            cpu(alloc, task),
            task.resources.memory_mb.into(),
            memory_max(alloc, task),
            0,
            networks(alloc, Some(task)),
        )
    };
    let winner = json!({
        "NodeID": alloc.node_id, "NormScore": scores.total,
        "Scores": map(scores.parts.iter().map(|(name, score)| (name, score))),
    });
    let runners_up = scores
        .runners_up
        .iter()
        .map(|(node, score)| json!({ "NodeID": node, "NormScore": score, "Scores": {} }));
    with(
        stub(alloc, names),
        json!({
            "DeploymentID": OrEmpty(alloc.deployment_id),
            "PreviousAllocation": OrEmpty(alloc.history().previous),
            "AllocModifyIndex": alloc.desired_index,
            "AllocatedResources": resources(alloc),
            "Resources": flat(demand.cpu_mhz, demand.memory_mb, 0, demand.disk_mb, networks(alloc, None)),
            "SharedResources": flat(0, 0, 0, demand.disk_mb, networks(alloc, None)),
            "TaskResources": map(group.tasks.iter().map(|task| (&task.name, of_task(task)))),
            "NetworkStatus": alloc.network,
            "Metrics": {
                "NodesEvaluated": scores.nodes_evaluated, "NodesFiltered": 0, "NodesExhausted": 0,
                "NodePool": alloc.job().node_pool,
                "ScoreMetaData": std::iter::once(winner).chain(runners_up).collect::<Vec<_>>(),
            },
        }),
    )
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
        (
            &task.name,
            json!({
                "Cpu": { "CpuShares": cpu(alloc, task), "ReservedCores": own },
                "Memory": {
                    "MemoryMB": task.resources.memory_mb, "MemoryMaxMB": memory_max(alloc, task),
                },
                "Networks": networks(alloc, Some(task)),
                "Devices": null,
            }),
        )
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
    json!({
        "Tasks": map(tasks),
        "TaskLifecycles": map(group.tasks.iter().map(|task| (&task.name, &task.lifecycle))),
        "Shared": {
            "DiskMB": group.ephemeral_disk.size_mb, "Networks": networks(alloc, None),
            "Ports": Some(ports).filter(|ports| !ports.is_empty()),
        },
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
        with(network, json!({ "IP": OrEmpty(own().next().map(|port| port.address)) }))
    };
    let wanted = task.map_or(&alloc.group().networks, |task| &task.resources.networks);
    if wanted.is_empty() { Value::Null } else { wanted.iter().map(fill).collect() }
}
