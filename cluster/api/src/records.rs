//! The API's answers.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use drover_jobspec::{Change, Diff};
use drover_model::job::{JobType, Labels};
use drover_model::{
    AllocId, ClientStatus, Counts, DeploymentId, DeploymentStatus, DesiredStatus, Eligibility,
    EvalId, EvalStatus, Index, JobId, JobStatus, Namespace, NodeId, NodeStatus, ParseIdError,
    Secret, TaskPhase, Timestamp,
};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Word;

/// A field's name in JSON is its own in Pascal case, unless one is given.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $visibility:vis $field:ident $($json:literal)?: $type:ty,)*
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub struct $name {
            $($(#[$field_meta])* $(#[serde(rename = $json)])? $visibility $field: $type,)*
        }
    )+};
}

/// The API writes an empty text for no id.
fn id_if_any<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = ParseIdError>,
{
    let text = Some(String::deserialize(from)?).filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

/// Reads a kind of change that this release does not know as `Edited`.
fn lenient_diff<'de, D: Deserializer<'de>>(from: D) -> Result<Diff, D::Error> {
    fn mend(json: &mut Value) {
        if let Some(kind) = json.get_mut("Type").filter(|kind| kind.is_string())
            && Change::deserialize(&*kind).is_err()
        {
            *kind = "Edited".into();
        }
        match json {
            Value::Object(fields) => fields.values_mut().for_each(mend),
            Value::Array(items) => items.iter_mut().for_each(mend),
            _ => {}
        }
    }
    let mut json = Value::deserialize(from)?;
    mend(&mut json);
    Diff::deserialize(json).map_err(serde::de::Error::custom)
}

records! {
    /// The result of a change to a job.
    pub struct Written {
        /// The evaluation that acts on it. A periodic or parameterized job gets none.
        #[serde(deserialize_with = "id_if_any")]
        pub eval_id "EvalID": Option<EvalId>,
        /// The Raft index at which the job's newest version was registered.
        pub job_modify_index: Index,
        /// Warnings about the job, for a person to read.
        pub warnings: String,
        /// The version that a failed deployment went back to.
        pub reverted_job_version: Option<u64>,
        /// The child that a dispatch has launched.
        pub dispatched_job_id "DispatchedJobID": String,
    }

    /// A job in a list.
    pub struct ListedJob {
        /// Its id.
        pub id "ID": JobId,
        /// Its namespace.
        pub namespace: Namespace,
        /// How it is scheduled.
        pub kind "Type": Word<JobType>,
        /// Its status.
        pub status: Word<JobStatus>,
        /// Whether it has been told to stop.
        pub stop: bool,
    }

    /// What registering a job would do.
    pub struct Plan {
        /// The `expected_index` with which to register the job only if it has not changed since.
        pub job_modify_index: Index,
        /// How the job would change, with what becomes of each group's allocations.
        #[serde(deserialize_with = "lenient_diff")]
        pub diff: Diff,
        /// The groups that would not find room, by name.
        pub failures "FailedTGAllocs": BTreeMap<String, Failure>,
        /// Warnings about the job, for a person to read.
        pub warnings: String,
        /// What it would do to allocations.
        pub annotations: Annotations,
        /// When a periodic job would next run.
        pub next_periodic_launch: Option<String>,
    }

    /// One run of the scheduler for a job.
    pub struct Evaluation {
        /// Its id.
        pub id "ID": EvalId,
        /// The job.
        pub job_id "JobID": JobId,
        /// The job's namespace.
        pub namespace: Namespace,
        /// Its status.
        pub status: Word<EvalStatus>,
        /// The deployment that it has started or moved along.
        #[serde(deserialize_with = "id_if_any")]
        pub deployment_id "DeploymentID": Option<DeploymentId>,
        /// The groups that have not found room, by name.
        pub failures "FailedTGAllocs": BTreeMap<String, Failure>,
        /// When it was made.
        pub create_time: Timestamp,
        /// The node whose change has caused it, if any.
        pub node_id "NodeID": String,
        /// Its job's type.
        pub kind "Type": String,
        /// Its priority.
        pub priority: u16,
        /// What has caused it.
        pub triggered_by: String,
        /// Its status, in a sentence.
        pub status_description: String,
        /// The blocked evaluation that will retry what this one could not place.
        pub blocked_eval: String,
        /// The time that it waits for.
        pub wait_until: Option<String>,
        /// When it last changed.
        pub modify_time: Timestamp,
        /// The Raft index at which it was created.
        pub create_index: u64,
    }

    /// Why a group has not found room.
    pub struct Failure {
        /// Which rule removed how many nodes, and what would fit, for a person to read.
        pub explanation: String,
        /// How many nodes were tried.
        pub nodes_evaluated: u32,
        /// How many of those were full.
        pub nodes_exhausted: u32,
        /// How many more allocations failed in the same way.
        pub coalesced_failures: u32,
        /// The ready nodes of each datacenter.
        pub nodes_available: BTreeMap<String, u32>,
        /// The nodes that a rule has removed, by class.
        pub class_filtered: BTreeMap<String, u32>,
        /// The nodes that each rule has removed.
        pub constraint_filtered: BTreeMap<String, u32>,
        /// The full nodes, by class.
        pub class_exhausted: BTreeMap<String, u32>,
        /// The full nodes, by what they lack.
        pub dimension_exhausted: BTreeMap<String, u32>,
        /// The limits of its namespace's quota that another allocation would exceed.
        pub quota_exhausted: Vec<String>,
    }

    /// The rollout of one version of a job.
    pub struct Deployment {
        /// Its id.
        pub id "ID": DeploymentId,
        /// The job.
        pub job_id "JobID": JobId,
        /// The number of the version.
        pub job_version: u64,
        /// The Raft index at which that version was registered.
        pub job_spec_modify_index: Index,
        /// Its status.
        pub status: Word<DeploymentStatus>,
        /// Its status in a sentence, with the cause.
        pub status_description: String,
        /// Its groups, by name.
        pub groups "TaskGroups": BTreeMap<String, Rollout>,
        /// When it was made.
        pub create_time: Timestamp,
    }

    /// One group's part in a deployment.
    pub struct Rollout {
        /// How many healthy allocations complete it.
        pub desired_total: u32,
        /// How many canaries come first.
        pub desired_canaries: u32,
        /// Whether the canaries have been promoted.
        pub promoted: bool,
        /// How many allocations have been placed or updated.
        pub placed_allocs: u32,
        /// How many of those are healthy.
        pub healthy_allocs: u32,
        /// How many of those are unhealthy.
        pub unhealthy_allocs: u32,
        /// Whether a failure brings back the last stable version.
        pub auto_revert: bool,
        /// Its progress deadline.
        pub require_progress_by: Option<String>,
    }

    /// One copy of a group, on one node.
    pub struct Allocation {
        /// Its id.
        pub id "ID": AllocId,
        /// Its name, such as `shop.web[2]`.
        pub name: String,
        /// Its job.
        pub job_id "JobID": JobId,
        /// The number of the version that it runs.
        pub job_version: u64,
        /// Its group.
        pub group "TaskGroup": String,
        /// Its node.
        pub node_id "NodeID": NodeId,
        /// The status that the servers want it to have.
        pub desired_status: Word<DesiredStatus>,
        /// The status that its node reports.
        pub client_status: Word<ClientStatus>,
        /// What each task does, by name, once the node has reported.
        pub task_states: BTreeMap<String, TaskState>,
        /// When it was placed.
        pub create_time: Timestamp,
        /// The evaluation that placed it.
        pub eval_id "EvalID": String,
        /// Its node's name.
        pub node_name: String,
        /// The reason for its desired status.
        pub desired_description: String,
        /// Its status, in a sentence.
        pub client_description: String,
        /// Its deployment, if any.
        pub deployment_id "DeploymentID": String,
        /// Its part in that deployment.
        pub deployment_status: DeploymentHealth,
        /// Its replacement, if any.
        pub next_allocation: String,
        /// The resources allocated to it.
        pub allocated_resources: Resources,
        /// The Raft index at which it was created.
        pub create_index: u64,
        /// When it last changed.
        pub modify_time: Timestamp,
    }

    /// What a task does on its node.
    pub struct TaskState {
        /// Its lifecycle state.
        pub state: Word<TaskPhase>,
        /// Whether it has ended by a failure.
        pub failed: bool,
        /// How often it has been started again.
        pub restarts: u32,
        /// The last things that happened to it, oldest first.
        pub events: Vec<Event>,
        /// The last time that it did not start, or ended when it should not have.
        pub last_failure: Option<Event>,
        /// When it last started.
        pub started_at: Option<String>,
        /// When it ended.
        pub finished_at: Option<String>,
        /// When it was last restarted.
        pub last_restart: Option<String>,
    }

    /// Something that happened to a task.
    pub struct Event {
        /// Its kind, such as `Started` or `Terminated`.
        pub kind "Type": String,
        /// When it happened.
        pub time: Timestamp,
        /// What happened, in a sentence.
        pub message "DisplayMessage": String,
        /// The task's exit code, if it is `Terminated`.
        pub exit_code: i32,
    }

    /// A machine that runs allocations.
    pub struct Node {
        /// Its id.
        pub id "ID": NodeId,
        /// Its name.
        pub name: String,
        /// Its datacenter.
        pub datacenter: String,
        /// Its node class.
        pub class "NodeClass": String,
        /// Its pool.
        pub pool "NodePool": String,
        /// Its status, such as ready or down.
        pub status: Word<NodeStatus>,
        /// Whether it may take new allocations.
        pub eligibility "SchedulingEligibility": Word<Eligibility>,
        /// Whether it is being drained.
        pub drain: bool,
        /// Its fingerprinted attributes. A list leaves these out.
        pub attributes: Labels,
        /// Its metadata. A list leaves this out.
        pub meta: Labels,
        /// Its drivers, by name.
        pub drivers: BTreeMap<String, Driver>,
        /// Its recent events.
        pub events: Vec<NodeEvent>,
        /// Its total resources.
        pub node_resources: Amounts,
        /// The resources that are reserved, and so not available to allocations.
        pub reserved_resources: Amounts,
    }

    /// A small map of secrets under a path.
    pub struct Variable {
        /// Its namespace.
        pub namespace: Namespace,
        /// Its path there.
        pub path: String,
        /// Its items. A list leaves them out.
        pub items: BTreeMap<String, Secret>,
        /// The Raft index at which it last changed.
        pub modify_index: Index,
    }
}

records! {
    /// What a plan would do to allocations.
    pub struct Annotations {
        /// For each group, how many allocations would be placed, stopped, updated and so on.
        pub updates "DesiredTGUpdates": BTreeMap<String, BTreeMap<String, u32>>,
        /// Other jobs' allocations that would be preempted.
        pub preempted_allocs: Vec<Allocation>,
    }

    /// An allocation's part in its deployment.
    pub struct DeploymentHealth {
        /// Whether it is healthy.
        pub healthy: Option<bool>,
        /// Whether it is a canary.
        pub canary: bool,
    }

    /// What an allocation has been given.
    pub struct Resources {
        /// Each task's own.
        pub tasks: BTreeMap<String, Amounts>,
        /// What the tasks share.
        pub shared: Shared,
    }

    /// What a node has, or what a task has been given.
    pub struct Amounts {
        /// Processor time.
        pub cpu: Cpu,
        /// Memory.
        pub memory: Memory,
        /// Disk.
        pub disk: Shared,
        /// Devices.
        pub devices: Vec<Devices>,
        /// Custom resources, by name.
        #[serde(alias = "CustomResources")]
        pub custom: Counts,
    }

    /// Devices of one model: those of a node, or those that a task has for one `device` block.
    pub struct Devices {
        /// Who makes them.
        pub vendor: String,
        /// What they are, such as `gpu`.
        pub kind "Type": String,
        /// Their model.
        pub model "Name": String,
        /// For a node, each of them.
        pub instances: Vec<Device>,
        /// For a node, what they have in common.
        pub attributes: BTreeMap<String, DeviceAttribute>,
        /// For a task, their ids.
        pub ids "DeviceIDs": Vec<String>,
        /// For a task that has only a part of a device, that part.
        pub share: Option<f64>,
    }

    /// One device of a node.
    pub struct Device {
        /// Its id.
        pub id "ID": String,
        /// Whether new allocations may get it.
        pub healthy: bool,
        /// Why it is unhealthy.
        pub health_description: String,
    }

    /// An attribute of a device. One of its four kinds of value is set.
    pub struct DeviceAttribute {
        /// A whole number.
        pub int: Option<i64>,
        /// A fraction.
        pub float: Option<f64>,
        /// True or false.
        pub flag "Bool": Option<bool>,
        /// Any text.
        pub text "String": Option<String>,
        /// A number's unit, if it has one.
        pub unit: String,
    }

    /// The devices and custom resources of a node pool, each by name.
    pub struct PoolUsage {
        /// The healthy devices of its ready nodes.
        pub devices: BTreeMap<String, Supply>,
        /// The custom resources of its ready nodes.
        pub node_resources: BTreeMap<String, Supply>,
        /// Its own custom resources.
        pub pool_resources: BTreeMap<String, Supply>,
    }

    /// How much there is of a device or a custom resource.
    pub struct Supply {
        /// How much there is in all.
        pub total: f64,
        /// How much allocations have taken.
        pub used: f64,
    }

    /// Processor time.
    pub struct Cpu {
        /// In MHz.
        pub cpu_shares: u64,
    }

    /// Memory.
    pub struct Memory {
        /// In MiB.
        pub memory_mb "MemoryMB": u64,
    }

    /// What a group's tasks share.
    pub struct Shared {
        /// Disk, in MiB.
        pub disk_mb "DiskMB": u64,
        /// Ports.
        pub ports: Vec<Port>,
        /// The most of each custom resource that they take at one time.
        pub custom: BTreeMap<String, u64>,
    }

    /// A port that has been assigned.
    pub struct Port {
        /// Its name in the job.
        pub label: String,
        /// The node's address that it is on.
        pub host_ip "HostIP": String,
        /// Its number.
        pub value: u16,
    }

    /// A driver of a node.
    pub struct Driver {
        /// Whether it is healthy.
        pub healthy: bool,
        /// Its health, in a sentence.
        pub health_description: String,
    }

    /// Something that happened to a node.
    pub struct NodeEvent {
        /// When it happened.
        pub timestamp: String,
        /// The part of the node that it is about.
        pub subsystem: String,
        /// What happened.
        pub message: String,
    }
}

impl Devices {
    /// `vendor/type/model`.
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.vendor, self.kind, self.model)
    }
}

impl fmt::Display for DeviceAttribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { int, float, flag, text, unit } = self;
        let value = (int.map(|whole| whole.to_string()))
            .or(float.map(|real| real.to_string()))
            .or(flag.map(|flag| flag.to_string()))
            .or(text.clone());
        f.write_str(format!("{} {unit}", value.unwrap_or_default()).trim_end())
    }
}
