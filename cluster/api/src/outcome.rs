//! Judges whether a job has done what it is for.

use std::collections::BTreeMap;

use drover_model::{
    ClientStatus, DeploymentStatus, DesiredStatus, EvalStatus, JobRecord, JobStatus,
};

use super::{Allocation, Failure, JobState};

pub(super) enum Outcome<'a> {
    /// It is too soon to tell.
    Open,
    /// A batch job has completed, or any other is up.
    Done,
    Stopped,
    Failed(String),
    /// These groups have found no node.
    Unplaced(&'a BTreeMap<String, Failure>),
}

impl JobState {
    /// `awaited` is the version that the caller has submitted or seen first. Its failure counts even if an
    /// automatic revert has replaced it since.
    pub(super) fn outcome(&self, awaited: u64) -> Outcome<'_> {
        if self.stop {
            Outcome::Stopped
        } else {
            let outcome = if self.runs_once() {
                self.outcome_of_batch()
            } else {
                self.outcome_of_service(awaited)
            };
            match (outcome, self.status_description.as_str()) {
                (Outcome::Done, JobRecord::WAITING) => Outcome::Open,
                (Outcome::Done, cause) if !cause.is_empty() && !self.is_template() => {
                    Outcome::Failed(cause.to_owned())
                }
                (outcome, _) => outcome,
            }
        }
    }

    /// Whether some allocation is yet to end on its node.
    pub(super) fn has_live_allocations(&self) -> bool {
        self.allocations.iter().any(|alloc| {
            alloc.client_status == ClientStatus::Pending
                || alloc.client_status == ClientStatus::Running
        })
    }

    fn outcome_of_batch(&self) -> Outcome<'_> {
        if self.has_live_allocations() || self.is_being_scheduled() {
            return Outcome::Open;
        } else if let Some(unplaced) = self.unplaced() {
            return unplaced;
        } else if self.status != JobStatus::Dead {
            return Outcome::Open;
        }
        // A version that has changed nothing in the tasks has no allocations of its own.
        let newest = self.allocations.iter().map(|alloc| alloc.job_version).max();
        let mut last = self.unreplaced().filter(|alloc| Some(alloc.job_version) == newest);
        last.find(|alloc| alloc.client_status != ClientStatus::Complete)
            .map_or(Outcome::Done, |alloc| Outcome::Failed(cause(alloc)))
    }

    fn outcome_of_service(&self, awaited: u64) -> Outcome<'_> {
        let deployment = |version| self.deployments.iter().find(|it| it.job_version == version);
        let mut deployments = [awaited, self.version].into_iter().filter_map(deployment);
        let failed = deployments.find(|it| it.status == DeploymentStatus::Failed);
        let version = failed.map_or(self.version, |failed| failed.job_version);
        let crashed = self.unreplaced().find(|alloc| {
            alloc.job_version == version && alloc.client_status == ClientStatus::Failed
        });
        // A deployment can fail before the allocation at fault has ended, and a revert replaces that.
        let crashed = crashed.or_else(|| {
            let mut own =
                self.allocations.iter().filter(|it| failed.is_some() && it.job_version == version);
            own.find(|alloc| alloc.task_states.values().any(|task| task.failed))
        });
        let causes = [failed.map(|it| it.status_description.clone()), crashed.map(cause)];
        if causes.iter().any(Option::is_some) {
            return Outcome::Failed(Vec::from_iter(causes.into_iter().flatten()).join("; "));
        } else if self.is_being_scheduled() {
            return Outcome::Open;
        } else if let Some(unplaced) = self.unplaced() {
            return unplaced;
        }
        let is_starting = self.unreplaced().any(|alloc| {
            alloc.desired_status == DesiredStatus::Run
                && alloc.client_status == ClientStatus::Pending
        });
        let is_rolling = deployment(self.version).is_some_and(|it| it.status.is_active());
        if is_starting || is_rolling { Outcome::Open } else { Outcome::Done }
    }

    fn unreplaced(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().filter(|alloc| alloc.next_allocation.is_empty())
    }

    /// An evaluation that waits for a time may be of a version that has been replaced.
    fn is_being_scheduled(&self) -> bool {
        self.evaluations
            .iter()
            .any(|it| it.status == EvalStatus::Pending && it.wait_until.is_none())
    }

    fn unplaced(&self) -> Option<Outcome<'_>> {
        let explained = || self.evaluations.iter().filter(|eval| !eval.failures.is_empty());
        if let Some(blocked) = explained().find(|eval| eval.status == EvalStatus::Blocked) {
            return Some(Outcome::Unplaced(&blocked.failures));
        }
        // A system job gets no blocked evaluation, and one that has failed leaves none.
        let newest = self.evaluations.iter().max_by_key(|eval| eval.create_index);
        let newest = newest.filter(|_| self.allocations.is_empty())?;
        if newest.status == EvalStatus::Failed {
            return Some(Outcome::Failed(newest.status_description.clone()));
        }
        (!newest.failures.is_empty()).then_some(Outcome::Unplaced(&newest.failures))
    }
}

fn cause(alloc: &Allocation) -> String {
    let mut failed = alloc.task_states.iter().filter(|(_, task)| task.failed);
    let event = failed
        .find_map(|(name, task)| Some((name, task.last_failure.as_ref().or(task.events.last())?)));
    match event {
        Some((name, event)) => format!("task {name:?} of {}: {}", alloc.name, event.message),
        None => format!("{} is {}", alloc.name, alloc.client_status),
    }
}
