//! The parts of the API's answers that commands read.

use std::collections::BTreeMap;

use drover_jobspec::Diff;
use drover_model::job::Labels;
use drover_model::{Children, Diagnostic, GroupSummary, JobHealth, PastRun, Timestamp, VersionTag};
use serde::Deserialize;

/// A field's name in JSON is its own in Pascal case, unless one is given.
macro_rules! records {
    ($($name:ident { $($field:ident $($json:literal)?: $type:ty,)* })*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub(crate) struct $name { $($(#[serde(rename = $json)])? pub(crate) $field: $type,)* }
    )*};
}

records! {
    Listed { id "ID": String, namespace: String, }

    Written {
        eval_id "EvalID": String, warnings: String, reverted_job_version: Option<u64>,
        dispatched_job_id "DispatchedJobID": String,
    }

    Validation { diagnostics: Vec<Diagnostic>, }

    Job {
        id "ID": String, name: String, namespace: String, parent_id "ParentID": String, kind "Type": String,
        priority: u16, datacenters: Vec<String>, node_pool: String, status: String, stop: bool, stable: bool,
        version: u64, version_tag: Option<VersionTag>, submit_time: Timestamp, task_groups: Vec<Group>,
        dispatched: bool, periodic: serde_json::Value, parameterized_job: serde_json::Value,
    }

    Group { name: String, }

    Standing { health: Option<JobHealth>, next_launch: Option<Timestamp>, past_runs: Vec<PastRun>, }

    Versions { versions: Vec<Job>, diffs: Vec<Diff>, }

    Summary { summary: BTreeMap<String, GroupSummary>, children: Children, }

    Plan {
        job_modify_index: u64, diff: Diff, warnings: String, annotations: Annotations,
        failures "FailedTGAllocs": BTreeMap<String, Failure>, next_periodic_launch: Option<String>,
    }

    Annotations { updates "DesiredTGUpdates": BTreeMap<String, BTreeMap<String, u32>>, preempted_allocs: Vec<Alloc>, }

    Explanation { text: String, placed: Vec<Placement>, }

    Placement { id "ID": String, name: String, node_name: String, text: String, }

    Eval {
        id "ID": String, namespace: String, job_id "JobID": String, node_id "NodeID": String,
        deployment_id "DeploymentID": String, kind "Type": String, priority: u16, triggered_by: String,
        status: String, status_description: String, blocked_eval: String, wait_until: Option<String>,
        failures "FailedTGAllocs": BTreeMap<String, Failure>, create_time: Timestamp, modify_time: Timestamp,
        create_index: u64,
    }

    Failure {
        nodes_evaluated: u32, nodes_exhausted: u32, coalesced_failures: u32, explanation: String,
        nodes_available: BTreeMap<String, u32>, class_filtered: BTreeMap<String, u32>,
        constraint_filtered: BTreeMap<String, u32>, class_exhausted: BTreeMap<String, u32>,
        dimension_exhausted: BTreeMap<String, u32>,
    }

    Deployment {
        id "ID": String, job_id "JobID": String, job_version: u64, status: String, status_description: String,
        task_groups: BTreeMap<String, Rollout>, create_time: Timestamp,
    }

    Rollout {
        auto_revert: bool, promoted: bool, desired_total: u32, desired_canaries: u32, placed_allocs: u32,
        healthy_allocs: u32, unhealthy_allocs: u32, require_progress_by: Option<String>,
    }

    Alloc {
        id "ID": String, eval_id "EvalID": String, name: String, node_id "NodeID": String, node_name: String,
        job_id "JobID": String, job_version: u64, task_group: String, desired_status: String,
        desired_description: String, client_status: String, client_description: String,
        deployment_id "DeploymentID": String, deployment_status: Verdict, next_allocation: String,
        task_states: BTreeMap<String, TaskState>, allocated_resources: Resources,
        create_index: u64, create_time: Timestamp, modify_time: Timestamp,
    }

    Verdict { healthy: Option<bool>, canary: bool, }

    TaskState {
        state: String, restarts: u32, started_at: Option<String>, finished_at: Option<String>,
        last_restart: Option<String>, events: Vec<Event>, last_failure: Option<Event>,
    }

    Event { kind "Type": String, time: Timestamp, display_message: String, exit_code: i32, signal: i32, }

    Resources { tasks: BTreeMap<String, Amounts>, shared: Shared, }

    Amounts { cpu: Cpu, memory: Memory, disk: Shared, }

    Cpu { cpu_shares: u64, }

    Memory { memory_mb "MemoryMB": u64, }

    Shared { disk_mb "DiskMB": u64, ports: Vec<Port>, }

    Port { label: String, host_ip "HostIP": String, value: u16, }

    Node {
        id "ID": String, name: String, datacenter: String, node_class: String, node_pool: String, drain: bool,
        scheduling_eligibility: String, status: String, attributes: Labels, meta: Labels,
        drivers: BTreeMap<String, Driver>, events: Vec<NodeEvent>, node_resources: Amounts,
        reserved_resources: Amounts,
    }

    Driver { healthy: bool, health_description: String, }

    NodeEvent { timestamp: String, subsystem: String, message: String, }

    Scope { name: String, description: String, meta: Labels, }

    Matches { matches: BTreeMap<String, Vec<String>>, }

    Catalogue { namespace: String, services: Vec<Service>, }

    Service {
        service_name: String, tags: Vec<String>, job_id "JobID": String, alloc_id "AllocID": String,
        node_id "NodeID": String, address: String, port: u16,
    }

    Check { check: String, service: String, status: String, output: String, }

    File { name: String, is_dir: bool, size: u64, file_mode: String, mod_time: String, }

    Members { members: Vec<Member>, }

    Member { name: String, addr: String, port: u16, status: String, tags: Labels, }

    RaftGroup { servers: Vec<RaftPeer>, }

    RaftPeer { id "ID": String, node: String, address: String, leader: bool, voter: bool, raft_protocol: String, }
}
