//! The API's answers: the parts that every program may count on, and those that only commands read.

use std::collections::BTreeMap;
use std::str::FromStr;

use drover_jobspec::Diff;
use drover_model::job::{JobType, Labels};
use drover_model::{
    AllocId, Children, ClientStatus, DeploymentId, DeploymentStatus, DesiredStatus, Diagnostic,
    Eligibility, EvalId, EvalStatus, GroupSummary, Index, JobHealth, JobId, JobStatus, Namespace,
    NodeId, NodeStatus, ParseIdError, PastRun, Secret, TaskPhase, Timestamp, VersionTag,
};

use serde::{Deserialize, Deserializer};

/// A field's name in JSON is its own in Pascal case, unless one is given.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $visibility:vis $field:ident $($json:literal)?: $type:ty,)*
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* $(#[serde(rename = $json)])? $visibility $field: $type,)*
        }
    )+};
    ($($name:ident { $($field:ident $($json:literal)?: $type:ty,)* })+) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub(crate) struct $name { $($(#[serde(rename = $json)])? pub(crate) $field: $type,)* }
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

records! {
    /// What a change to a job has set going.
    pub struct Written {
        /// The evaluation that acts on it. A periodic or parameterized job gets none.
        #[serde(deserialize_with = "id_if_any")]
        pub eval_id "EvalID": Option<EvalId>,
        /// The write that registered the job's newest version.
        pub job_modify_index: Index,
        /// What is doubtful about the job, for a person to read.
        pub warnings: String,
        pub(crate) reverted_job_version: Option<u64>,
        pub(crate) dispatched_job_id "DispatchedJobID": String,
    }

    /// A job in a list.
    pub struct ListedJob {
        /// Its id.
        pub id "ID": JobId,
        /// Its namespace.
        pub namespace: Namespace,
        /// How it is scheduled.
        pub kind "Type": JobType,
        /// How far along it is.
        pub status: JobStatus,
        /// Whether it has been told to stop.
        pub stop: bool,
    }

    /// What registering a job would do.
    pub struct Plan {
        /// What to expect of the job when registering it, so that nothing comes in between.
        pub job_modify_index: Index,
        /// How the job would change, with what becomes of each group's allocations.
        pub diff: Diff,
        /// The groups that would not find room, by name.
        pub failures "FailedTGAllocs": BTreeMap<String, Failure>,
        /// What is doubtful about the job, for a person to read.
        pub warnings: String,
        pub(crate) annotations: Annotations,
        pub(crate) next_periodic_launch: Option<String>,
    }

    /// One look of the scheduler at a job.
    pub struct Evaluation {
        /// Its id.
        pub id "ID": EvalId,
        /// The job.
        pub job_id "JobID": JobId,
        /// The job's namespace.
        pub namespace: Namespace,
        /// How far along it is.
        pub status: EvalStatus,
        /// The deployment that it has started or moved along.
        #[serde(deserialize_with = "id_if_any")]
        pub deployment_id "DeploymentID": Option<DeploymentId>,
        /// The groups that have not found room, by name.
        pub failures "FailedTGAllocs": BTreeMap<String, Failure>,
        /// When it was made.
        pub create_time: Timestamp,
        pub(crate) node_id "NodeID": String,
        pub(crate) kind "Type": String,
        pub(crate) priority: u16,
        pub(crate) triggered_by: String,
        pub(crate) status_description: String,
        pub(crate) blocked_eval: String,
        pub(crate) wait_until: Option<String>,
        pub(crate) modify_time: Timestamp,
        pub(crate) create_index: u64,
    }

    /// Why a group has not found room.
    pub struct Failure {
        /// Which rule removed how many nodes, and what would fit, for a person to read.
        pub explanation: String,
        pub(crate) nodes_evaluated: u32,
        pub(crate) nodes_exhausted: u32,
        pub(crate) coalesced_failures: u32,
        pub(crate) nodes_available: BTreeMap<String, u32>,
        pub(crate) class_filtered: BTreeMap<String, u32>,
        pub(crate) constraint_filtered: BTreeMap<String, u32>,
        pub(crate) class_exhausted: BTreeMap<String, u32>,
        pub(crate) dimension_exhausted: BTreeMap<String, u32>,
    }

    /// The rollout of one version of a job.
    pub struct Deployment {
        /// Its id.
        pub id "ID": DeploymentId,
        /// The job.
        pub job_id "JobID": JobId,
        /// The number of the version.
        pub job_version: u64,
        /// How far along it is.
        pub status: DeploymentStatus,
        /// The same in a sentence, with the cause.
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
        /// Whether those have been promoted.
        pub promoted: bool,
        /// How many allocations have been placed or updated.
        pub placed_allocs: u32,
        /// How many of those are healthy.
        pub healthy_allocs: u32,
        /// How many of those are unhealthy.
        pub unhealthy_allocs: u32,
        pub(crate) auto_revert: bool,
        pub(crate) require_progress_by: Option<String>,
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
        /// What the servers want of it.
        pub desired_status: DesiredStatus,
        /// What it does on its node.
        pub client_status: ClientStatus,
        /// What each task does, by name, once the node has reported.
        pub task_states: BTreeMap<String, TaskState>,
        /// When it was placed.
        pub create_time: Timestamp,
        pub(crate) eval_id "EvalID": String,
        pub(crate) node_name: String,
        pub(crate) desired_description: String,
        pub(crate) client_description: String,
        pub(crate) deployment_id "DeploymentID": String,
        pub(crate) deployment_status: Verdict,
        pub(crate) next_allocation: String,
        pub(crate) allocated_resources: Resources,
        pub(crate) create_index: u64,
        pub(crate) modify_time: Timestamp,
    }

    /// What a task does on its node.
    pub struct TaskState {
        /// Where it is in its life.
        pub state: TaskPhase,
        /// Whether it has ended by a failure.
        pub failed: bool,
        /// How often it has been started again.
        pub restarts: u32,
        /// The last things that happened to it, oldest first.
        pub events: Vec<Event>,
        /// The last time that it did not start, or ended when it should not have.
        pub last_failure: Option<Event>,
        pub(crate) started_at: Option<String>,
        pub(crate) finished_at: Option<String>,
        pub(crate) last_restart: Option<String>,
    }

    /// Something that happened to a task.
    pub struct Event {
        /// Its kind, such as `Started` or `Terminated`.
        pub kind "Type": String,
        /// When.
        pub time: Timestamp,
        /// What, in a sentence.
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
        /// The operator's name for its kind.
        pub class "NodeClass": String,
        /// Its pool.
        pub pool "NodePool": String,
        /// Whether it is in touch.
        pub status: NodeStatus,
        /// Whether it may take new allocations.
        pub eligibility "SchedulingEligibility": Eligibility,
        /// Whether it is being drained.
        pub drain: bool,
        /// What it has found out about itself. A list leaves this out.
        pub attributes: Labels,
        /// What its operator says about it. A list leaves this out.
        pub meta: Labels,
        pub(crate) drivers: BTreeMap<String, Driver>,
        pub(crate) events: Vec<NodeEvent>,
        pub(crate) node_resources: Amounts,
        pub(crate) reserved_resources: Amounts,
    }

    /// A small map of secrets under a path.
    pub struct Variable {
        /// Its namespace.
        pub namespace: Namespace,
        /// Its path there.
        pub path: String,
        /// Its items. A list leaves them out.
        pub items: BTreeMap<String, Secret>,
        /// The write that last changed it.
        pub modify_index: Index,
    }
}

records! {
    VersionFacts { version: u64, status: JobStatus, submit_time: Timestamp, job_modify_index: Index, }
    Listed { id "ID": String, namespace: String, }


    Validation { diagnostics: Vec<Diagnostic>, }

    Job {
        id "ID": String, name: String, namespace: String, parent_id "ParentID": String, kind "Type": JobType,
        priority: u16, datacenters: Vec<String>, node_pool: String, status: JobStatus, stop: bool, stable: bool,
        version: u64, version_tag: Option<VersionTag>, submit_time: Timestamp, task_groups: Vec<Group>,
        dispatched: bool, periodic: serde_json::Value, parameterized_job: serde_json::Value,
    }

    Group { name: String, }

    Standing { health: Option<JobHealth>, next_launch: Option<Timestamp>, past_runs: Vec<PastRun>, }

    Versions { versions: Vec<Job>, diffs: Vec<Diff>, }

    Summary { summary: BTreeMap<String, GroupSummary>, children: Children, }


    Annotations { updates "DesiredTGUpdates": BTreeMap<String, BTreeMap<String, u32>>, preempted_allocs: Vec<Allocation>, }

    Explanation { text: String, placed: Vec<Placement>, }

    Placement { id "ID": String, name: String, node_name: String, text: String, }






    Verdict { healthy: Option<bool>, canary: bool, }



    Resources { tasks: BTreeMap<String, Amounts>, shared: Shared, }

    Amounts { cpu: Cpu, memory: Memory, disk: Shared, }

    Cpu { cpu_shares: u64, }

    Memory { memory_mb "MemoryMB": u64, }

    Shared { disk_mb "DiskMB": u64, ports: Vec<Port>, }

    Port { label: String, host_ip "HostIP": String, value: u16, }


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
