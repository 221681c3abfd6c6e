//! Which jobs depend on each job.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use drover_model::{Job, JobId, JobKey, JobProgress, JobRecord};
use imbl::OrdSet;

use super::State;

/// Pairs of a job, which need not exist, and the id of a job that depends on it.
type Edges = OrdSet<(JobKey, JobId)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dependents {
    /// Every `dependency` on a job, met or not.
    declared: Edges,
    /// Those that wait, by the job or the run that decides them.
    waiting: Edges,
}

impl Dependents {
    pub(crate) fn follow(&mut self, before: Option<&JobRecord>, after: Option<&JobRecord>) {
        let is_alike = |(before, after): (&JobRecord, &JobRecord)| {
            before.current.spec.index == after.current.spec.index
                && before.dependencies == after.dependencies
        };
        if before.zip(after).is_some_and(is_alike) {
            return;
        }
        for (record, is_added) in [(before, false), (after, true)] {
            let Some(record) = record.filter(|record| !record.job().stop) else { continue };
            let job = record.job();
            let change = |edges: &mut Edges, target: &str| {
                let edge = (JobKey::new(job.namespace.clone(), target), job.id.clone());
                drop(if is_added { edges.insert(edge) } else { edges.remove(&edge) });
            };
            job.awaited_jobs().for_each(|target| change(&mut self.declared, target));
            let waiting = record.dependencies.iter().filter(|it| it.is_waiting());
            waiting.filter_map(|it| it.awaited_job()).for_each(|it| change(&mut self.waiting, it));
        }
    }

    pub(crate) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The jobs that wait for `job`.
    pub(crate) fn waiters(&self, job: &JobKey) -> impl Iterator<Item = JobKey> {
        dependents(&self.waiting, job)
    }
}

fn dependents(edges: &Edges, job: &JobKey) -> impl Iterator<Item = JobKey> {
    let from = edges.range((job.clone(), JobId::from(""))..);
    let own = from.take_while(move |(target, _)| target == job);
    own.map(|(target, id)| JobKey::new(target.namespace.clone(), id.clone()))
}

impl State {
    /// The members of a circle that storing `job` would close, each of which depends on the next.
    pub fn dependency_circle(&self, job: &Job) -> Option<Vec<String>> {
        let exists = |id: &&str| self.job(&JobKey::new(job.namespace.clone(), *id)).is_some();
        let targets = BTreeSet::from_iter(job.awaited_jobs().filter(exists));
        if targets.is_empty() || job.stop {
            return None;
        }
        // Against the arrows, since a new job seldom has any that depend on it.
        let start = job.key();
        let mut depends_on: BTreeMap<JobKey, JobKey> = BTreeMap::new();
        let mut queue = VecDeque::from([start.clone()]);
        while let Some(key) = queue.pop_front() {
            if targets.contains(key.id.as_str()) {
                let rest = std::iter::successors(Some(&key), |it| depends_on.get(*it));
                let members = [&start].into_iter().chain(rest.take_while(|it| **it != start));
                return Some(members.map(|it| it.id.to_string()).collect());
            }
            for dependent in dependents(&self.dependents.declared, &key).filter(|it| *it != start) {
                if let Entry::Vacant(entry) = depends_on.entry(dependent) {
                    queue.push_back(entry.key().clone());
                    entry.insert(key.clone());
                }
            }
        }
        None
    }

    /// How far a job has come. It looks at all the job's allocations.
    pub fn progress(&self, record: &JobRecord) -> JobProgress {
        let key = record.job().key();
        JobProgress::of(
            record,
            self.job_allocs(&key).map(Arc::as_ref),
            self.open_evals(&key).map(Arc::as_ref),
            self.job_deployments(&key).next().map(Arc::as_ref),
        )
    }
}
