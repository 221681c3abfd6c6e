//! A job as a cluster holds it: its versions, its status and the count of its allocations.

use std::sync::Arc;

use crate::block::{block, words};
use crate::job::{Job, Labels};
use crate::{ClientStatus, Index, Timestamp};

block! {
    /// One registration of a job. It never changes, and all its allocations share it.
    pub struct JobVersion {
        /// The specification.
        job "Job": Job,
        /// Counted from 0, and from 0 again after a purge.
        version "Version": u64,
        /// The write that registered it, which no other version of any job shares.
        index "JobModifyIndex": Index,
        /// The write that registered version 0. It tells a job from a purged one of the same name.
        create_index "CreateIndex": Index,
        /// When it was submitted.
        submit_time "SubmitTime": Timestamp,
    }
}

words! {
    /// How far along a job is.
    pub enum JobStatus {
        /// It waits to be placed.
        Pending = "pending",
        /// Some allocation of it is under way, or it launches other jobs.
        Running = "running",
        /// Nothing of it runs or waits.
        Dead = "dead",
    }
}

block! {
    /// A job with all that the cluster knows about it.
    pub struct JobRecord {
        /// Its newest version.
        current "Current": VersionRecord,
        /// The earlier versions that are kept, newest first.
        earlier "Earlier": Vec<VersionRecord>,
        /// How far along it is.
        status "Status": JobStatus = JobStatus::Pending,
        /// The write that last changed its versions or its status.
        modify_index "ModifyIndex": Index,
        /// Its allocations, counted by group and status.
        summary "Summary": Vec<GroupSummary>,
        /// The write that last changed those counts.
        summary_index "SummaryIndex": Index,
    }
}

block! {
    /// A version of a job, with what was learnt about it after it was registered.
    pub struct VersionRecord {
        /// The version.
        spec "Spec": Arc<JobVersion>,
        /// Whether it has been deployed with success.
        stable "Stable": bool,
        /// The file that it came from, if the submitter sent that.
        submission "Submission": Option<Arc<Submission>>,
    }
}

block! {
    /// The source of a job, as its submitter had it.
    pub struct Submission {
        /// The file's text.
        source "Source": String,
        /// `hcl2` or `json`.
        format "Format": String,
        /// The `-var` flags.
        variable_flags "VariableFlags": Labels,
        /// The text of the `-var-file`s.
        variables "Variables": String,
    }
}

block! {
    /// How many allocations of a group are in each state.
    pub struct GroupSummary {
        /// The group.
        group "Group": String,
        /// Wanted and not yet placed.
        queued "Queued": u32,
        /// Placed and not yet running.
        starting "Starting": u32,
        /// Running.
        running "Running": u32,
        /// Ended without a failure.
        complete "Complete": u32,
        /// Ended by a failure.
        failed "Failed": u32,
        /// Gone with their node.
        lost "Lost": u32,
        /// On a node that is out of touch.
        unknown "Unknown": u32,
    }
}

impl JobRecord {
    /// The newest specification.
    pub fn job(&self) -> &Job {
        &self.current.spec.job
    }

    /// The versions that are kept, newest first.
    pub fn versions(&self) -> impl Iterator<Item = &VersionRecord> {
        std::iter::once(&self.current).chain(&self.earlier)
    }
}

impl GroupSummary {
    /// The count of allocations with this status.
    pub fn count_mut(&mut self, status: ClientStatus) -> &mut u32 {
        match status {
            ClientStatus::Pending => &mut self.starting,
            ClientStatus::Running => &mut self.running,
            ClientStatus::Complete => &mut self.complete,
            ClientStatus::Failed => &mut self.failed,
            ClientStatus::Lost => &mut self.lost,
            ClientStatus::Unknown => &mut self.unknown,
        }
    }
}
