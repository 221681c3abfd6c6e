//! A job as a cluster holds it: its versions, its status and the count of its allocations.

use std::sync::Arc;

use crate::block::{block, words};
use crate::job::{Job, Labels, Opaque};
use crate::{ClientStatus, DependencyState, EvalId, Index, PastRun, RequestId, Timestamp};

block! {
    /// One registration of a job. It never changes, and all its allocations share it.
    pub struct JobVersion {
        /// The specification.
        job "Job": Job,
        /// Counted from 0, and from 0 again after a purge.
        version "Version": u64,
        /// The index of the write that registered it, which no other version of any job shares.
        index "JobModifyIndex": Index,
        /// The index of version 0, which tells a job from a purged one of the same name.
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
        /// The index of the write that last changed its versions or its status.
        modify_index "ModifyIndex": Index,
        /// Its allocations, counted by group and status.
        summary "Summary": Vec<GroupSummary>,
        /// The jobs that it has launched, counted by status.
        children "Children": Children,
        /// The index at which `summary` or `children` last changed.
        summary_index "SummaryIndex": Index,
        /// The latest moment for which a periodic run was launched or passed over.
        last_launch "LastLaunch": Option<Timestamp>,
        /// What came of its last periodic runs, newest first.
        past_runs "PastRuns": Vec<PastRun>,
        /// The last times that its groups were scaled, newest first.
        scale_events "ScaleEvents": Vec<ScaleEvent>,
        /// The latest registration that it shares with its copies in other regions.
        rollout "Rollout": Option<RequestId>,
        /// What has come of each `dependency` of its newest version.
        dependencies "Dependencies" if set: Vec<DependencyState>,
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
        /// The name that an operator gave it.
        tag "Tag": Option<Box<VersionTag>>,
    }
}

block! {
    /// A name for a version of a job, which is kept for as long as it has one.
    pub struct VersionTag {
        /// The name.
        name "Name": String,
        /// What is special about the version.
        description "Description": String,
        /// When it was tagged.
        time "TaggedTime": Timestamp,
    }
}

block! {
    /// A change to a group's count, or a note from whoever scales it.
    pub struct ScaleEvent {
        /// The group.
        group "Group": String,
        /// Its new count; `None` for a note.
        count "Count": Option<u32>,
        /// Its count before.
        previous_count "PreviousCount": u32,
        /// Why.
        message "Message": String,
        /// Whether the note tells of an error.
        is_error "Error": bool,
        /// Metadata supplied by the scaler.
        meta "Meta": Opaque,
        /// The evaluation that it made.
        eval_id "EvalID": Option<EvalId>,
        /// When.
        time "Time": Timestamp,
        /// The index of the write that recorded it.
        index "CreateIndex": Index,
    }
}

block! {
    /// How many of a job's child jobs are in each state.
    pub struct Children {
        /// Waiting to be placed.
        pending "Pending": u32,
        /// Under way.
        running "Running": u32,
        /// Ended, those that have been collected included.
        dead "Dead": u32,
    }
}

impl Children {
    /// The count of child jobs with this status.
    pub fn count_mut(&mut self, status: JobStatus) -> &mut u32 {
        match status {
            JobStatus::Pending => &mut self.pending,
            JobStatus::Running => &mut self.running,
            JobStatus::Dead => &mut self.dead,
        }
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

    /// Whether it may be collected: it is stopped or its batch work is done, nothing of it runs, and
    /// no version has a tag. A service that runs nothing just now is dead too, and stays.
    pub fn is_collectable(&self) -> bool {
        self.status == JobStatus::Dead
            && (self.job().stop || self.job().kind.is_batch())
            && self.versions().all(|version| version.tag.is_none())
    }

    /// The version with this number, if it is kept.
    pub fn version(&self, number: u64) -> Option<&VersionRecord> {
        self.versions().find(|version| version.spec.version == number)
    }

    /// The version with the tag `name`.
    pub fn tagged(&self, name: &str) -> Option<&VersionRecord> {
        self.versions().find(|version| version.tag.as_ref().is_some_and(|tag| tag.name == name))
    }

    /// Its latest timed launch, if admission refused that and the job has not changed since.
    pub fn refused_launch(&self) -> Option<&PastRun> {
        self.past_runs.iter().find(|run| {
            run.job.as_str().is_empty()
                && Some(run.start) == self.last_launch
                && run.launch_index > self.current.spec.index
        })
    }

    /// Only what a list of jobs shows, for a caller that may list the job and not read it.
    #[must_use]
    pub fn to_stub(&self) -> Self {
        let JobVersion { job, index, create_index, submit_time, version: _ } = &*self.current.spec;
        let job = Job {
            id: job.id.clone(),
            name: job.name.clone(),
            namespace: job.namespace.clone(),
            kind: job.kind,
            priority: job.priority,
            datacenters: job.datacenters.clone(),
            node_pool: job.node_pool.clone(),
            multiregion: job.multiregion.clone(),
            periodic: job.periodic.as_ref().map(|_| Default::default()),
            parameterized: job.parameterized.as_ref().map(|_| Default::default()),
            parent_id: job.parent_id.clone(),
            dispatched: job.dispatched,
            stop: job.stop,
            meta: job.meta.clone(),
            ..Job::default()
        };
        let spec = JobVersion {
            job,
            version: 0,
            index: *index,
            create_index: *create_index,
            submit_time: *submit_time,
        };
        Self {
            current: VersionRecord { spec: Arc::new(spec), ..VersionRecord::default() },
            status: self.status,
            modify_index: self.modify_index,
            summary: self.summary.clone(),
            children: self.children.clone(),
            summary_index: self.summary_index,
            ..Self::default()
        }
    }

    /// Whether [`Self::to_stub`] made it. A job that is stored has at least one group.
    pub fn is_stub(&self) -> bool {
        self.job().groups.is_empty()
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
