//! The API's answers that only the commands read.

use std::collections::BTreeMap;

use drover_jobspec::Diff;
use drover_model::job::{JobType, Labels};
use drover_model::{
    Children, Counts, Diagnostic, GroupSummary, JobHealth, JobProgress, JobStatus, PastRun,
    Timestamp, VersionTag,
};

/// A field's name in JSON is its own in Pascal case, unless one is given.
macro_rules! records {
    ($($name:ident { $($field:ident $($json:literal)?: $type:ty,)* })+) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub(crate) struct $name { $($(#[serde(rename = $json)])? pub(crate) $field: $type,)* }
    )+};
}

records! {
    Listed { id "ID": String, namespace: String, }

    Validation { diagnostics: Vec<Diagnostic>, }

    Job {
        id "ID": String, name: String, namespace: String, parent_id "ParentID": String, kind "Type": JobType,
        priority: u16, datacenters: Vec<String>, node_pool: String, status: JobStatus, stop: bool, stable: bool,
        version: u64, version_tag: Option<VersionTag>, submit_time: Timestamp, task_groups: Vec<Group>,
        dispatched: bool, periodic: serde_json::Value, parameterized_job: serde_json::Value,
    }

    Group { name: String, }

    Standing {
        health: Option<JobHealth>, next_launch: Option<Timestamp>, past_runs: Vec<PastRun>,
        progress: Option<JobProgress>, dependencies: Vec<String>,
    }

    Versions { versions: Vec<Job>, diffs: Vec<Diff>, }

    Summary { summary: BTreeMap<String, GroupSummary>, children: Children, }

    Explanation { text: String, placed: Vec<Placement>, }

    Placement { id "ID": String, name: String, node_name: String, text: String, }

    Scope { name: String, description: String, meta: Labels, custom_resources: Counts, quota: String, }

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
