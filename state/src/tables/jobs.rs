//! Jobs, and what belongs to each.

use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::job::JobType;
use drover_model::{
    Children, Delta, DeploymentId, EvalId, Index, Job, JobKey, JobRecord, JobStatus, Namespace,
};
use imbl::{OrdMap, OrdSet};

use super::{Handovers, Serial, State};

/// The records that name one job. They outlast a purge, until they are collected.
#[derive(Clone, Debug, Default)]
pub(crate) struct JobMembers {
    pub(crate) allocs: OrdSet<Serial>,
    pub(crate) allocs_index: Index,
    /// How many allocations hold resources, for each version that has any.
    pub(crate) live: Vec<(Index, u32)>,
    pub(crate) handovers: Handovers,
    /// In the order in which they were made.
    pub(crate) evals: OrdSet<(Index, EvalId)>,
    pub(crate) evals_index: Index,
    pub(crate) open_evals: Vec<EvalId>,
    pub(crate) deployments: OrdMap<Index, DeploymentId>,
    pub(crate) deployments_index: Index,
}

impl JobMembers {
    /// Notes that an allocation which was live in one version, or not at all, now is in another.
    pub(super) fn count_live(&mut self, was: Option<Index>, is: Option<Index>) {
        if was == is {
            return;
        }
        self.live.extend(
            is.filter(|is| self.live.iter().all(|(version, _)| version != is)).map(|is| (is, 0)),
        );
        self.live.retain_mut(|(version, count)| {
            *count = (*count + u32::from(is == Some(*version)))
                .saturating_sub((was == Some(*version)).into());
            *count > 0
        });
    }
}

impl State {
    /// Whether a job has live allocations of any version but the one registered at `index`.
    pub(crate) fn runs_other_versions(&self, job: &JobKey, index: Index) -> bool {
        self.by_job.get(job).is_some_and(|of| of.live.iter().any(|(version, _)| *version != index))
    }

    /// The job with this key.
    pub fn job(&self, key: &JobKey) -> Option<&Arc<JobRecord>> {
        self.jobs.get(key)
    }

    /// The jobs in a range of keys, by namespace and then by id.
    pub fn jobs<R: RangeBounds<JobKey>>(
        &self,
        keys: R,
    ) -> impl DoubleEndedIterator<Item = &Arc<JobRecord>> + use<'_, R> {
        self.jobs.range(keys)
    }

    /// The jobs of a namespace whose ids start with `prefix`, by id.
    pub fn jobs_in<'a>(
        &'a self,
        namespace: &'a Namespace,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<JobRecord>> {
        self.jobs(JobKey::new(namespace.clone(), prefix)..).take_while(move |record| {
            record.job().namespace == *namespace && record.job().id.as_str().starts_with(prefix)
        })
    }

    /// The jobs that `job` has launched and that are still there.
    pub fn children<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Arc<JobRecord>> {
        let named = self.jobs_in(&job.namespace, job.id.as_str()).take_while(|_| job.is_template());
        named.filter(|child| child.job().parent_id == job.id)
    }

    /// How many of the job's children have each status.
    pub(crate) fn count_children(&self, job: &Job) -> Children {
        let mut counted = Children::default();
        for child in self.children(job) {
            *counted.count_mut(child.status) += 1;
        }
        counted
    }

    /// Whether `job` is evaluated for each node that becomes ready.
    pub(crate) fn runs_on_new_nodes(job: &Job) -> bool {
        job.kind.is_system() && !job.stop && !job.is_template()
    }

    pub(crate) fn put_job(&mut self, record: Arc<JobRecord>) -> Delta<JobRecord> {
        let key = record.job().key();
        let job = record.job();
        if Self::runs_on_new_nodes(job) {
            self.system_jobs.insert(key.clone());
        } else if job.kind.is_system() {
            self.system_jobs.remove(&key);
        }
        self.dependents.follow(self.jobs.get(&key).map(Arc::as_ref), Some(&record));
        self.jobs.put(key, record, self.index)
    }

    pub(crate) fn remove_job(&mut self, key: &JobKey) -> Option<Delta<JobRecord>> {
        self.system_jobs.remove(key);
        self.dependents.follow(self.jobs.get(key).map(Arc::as_ref), None);
        self.jobs.remove(key, self.index)
    }

    pub(super) fn members_mut(&mut self, key: JobKey) -> &mut JobMembers {
        // Before there was an entry, answers about this job had the indexes of whole tables.
        let allocs_index = self.allocs.index;
        let evals_index = self.evals.index;
        let deployments_index = self.deployments.index;
        Arc::make_mut(self.by_job.entry(key).or_insert_with(|| {
            Arc::new(JobMembers {
                allocs_index,
                evals_index,
                deployments_index,
                ..JobMembers::default()
            })
        }))
    }

    pub(super) fn drop_members_if_empty(&mut self, key: &JobKey) {
        let is_empty = |of: &Arc<JobMembers>| {
            of.allocs.is_empty() && of.evals.is_empty() && of.deployments.is_empty()
        };
        if self.by_job.get(key).is_some_and(is_empty) {
            self.by_job.remove(key);
        }
    }

    /// The status that a job has by its allocations, evaluations and dependencies.
    pub(crate) fn status_of(&self, record: &JobRecord) -> JobStatus {
        let job = record.job();
        let members = self.by_job.get(&job.key());
        let runs_by_itself =
            (job.kind == JobType::System && !record.holds("")) || job.is_template();
        if members.is_some_and(|of| !of.live.is_empty()) || (runs_by_itself && !job.stop) {
            JobStatus::Running
        } else if record.is_waiting()
            || (!job.stop && members.is_some_and(|of| !of.open_evals.is_empty()))
        {
            JobStatus::Pending
        } else {
            JobStatus::Dead
        }
    }
}
