//! Dependencies between jobs and between groups, and what must hold of them.
//!
//! The checks go by the allocations, and not by what the state has noted as met.

use std::collections::BTreeSet;

use drover_model::job::{AwaitedStatus, Dependency, JobType};
use drover_model::{
    Allocation, Change, ClientStatus, Delta, Index, Job, JobKey, JobRecord, JobStatus, Period,
};
use drover_state::State;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use AwaitedStatus::{Complete, Ended, Failed, Healthy};

/// Has `job` wait for some of `others`, and makes a pipeline of batch work.
pub(super) fn add(job: &mut Job, others: &[&str], rng: &mut SmallRng) {
    let vary = |mut dependency: Dependency, rng: &mut SmallRng| {
        let statuses = [None, None, None, Some(Failed), Some(Ended), Some(Healthy)];
        dependency.status = *statuses.choose(rng).unwrap();
        let timeout = Period::from_secs(rng.random_range(1..20));
        dependency.timeout = rng.random_ratio(1, 4).then_some(timeout);
        dependency
    };
    for &other in others.iter().filter(|other| **other != job.id.as_str()) {
        if rng.random_ratio(1, others.len() as u32) {
            job.dependencies.push(vary(Dependency::on_job(other), rng));
        }
    }
    if job.kind != JobType::Batch {
        return;
    } else if rng.random() {
        job.groups[0].reschedule = Some(Default::default());
    }
    for number in 1..rng.random_range(1..=3) {
        let mut step = job.groups[0].clone();
        step.name = format!("step-{number}");
        let earlier = job.groups.choose(rng).unwrap().name.clone();
        step.dependencies.push(vary(Dependency::on_group(earlier), rng));
        job.groups.push(step);
    }
}

/// All that has ever happened that could meet a dependency.
#[derive(Default)]
pub(super) struct Evidence {
    /// By the id of the job, and also by that of its parent.
    jobs: BTreeSet<(String, AwaitedStatus)>,
    /// By version, group and index.
    slots: BTreeSet<(Index, String, u32, AwaitedStatus)>,
}

impl Evidence {
    pub(super) fn take_in(&mut self, change: &Change) {
        match change {
            Change::Alloc(delta) => {
                if let Delta::Added(alloc) = delta {
                    self.may_start(alloc);
                }
                let alloc = delta.latest();
                let has_ended = alloc.status.is_terminal();
                let is_done = alloc.has_finished_its_work();
                let reached = [
                    (Healthy, is_done || alloc.status == ClientStatus::Running),
                    (Complete, is_done),
                    (Failed, (has_ended && !is_done) || alloc.health.is_some_and(|it| !it.healthy)),
                    (Ended, has_ended),
                ];
                for (status, _) in reached.into_iter().filter(|(_, is_reached)| *is_reached) {
                    self.note(alloc.job(), status);
                    let group = alloc.group().name.clone();
                    self.slots.insert((alloc.spec.index, group, alloc.index, status));
                }
            }
            Change::Job(delta) => {
                let record = delta.latest();
                let job = record.job();
                let is_empty = job.kind.is_batch() && job.count() == 0;
                // As one that no node suits, or that a dependency has failed.
                let is_given_up = record.status == JobStatus::Dead && job.kind.is_batch();
                let reached = [
                    (Healthy, is_empty),
                    (Complete, is_empty || job.groups[0].count == 0),
                    (Failed, is_given_up || record.dependency_failure().is_some()),
                    (Ended, is_given_up || record.dependency_failure().is_some()),
                    (Ended, job.stop || delta.after().is_none()),
                ];
                for (status, _) in reached.into_iter().filter(|(_, is_reached)| *is_reached) {
                    self.note(job, status);
                }
            }
            Change::Deployment(delta) if !delta.latest().status.is_active() => {
                let id = delta.latest().job.id.to_string();
                self.jobs.extend([(id.clone(), Failed), (id, Ended)]);
            }
            _ => {}
        }
    }

    fn note(&mut self, job: &Job, status: AwaitedStatus) {
        self.jobs.extend([&job.id, &job.parent_id].map(|id| (id.to_string(), status)));
    }

    fn may_start(&self, alloc: &Allocation) {
        let job = alloc.job();
        for dependency in job.dependencies.iter().chain(&alloc.group().dependencies) {
            let is_met = match job.group(&dependency.group) {
                None => {
                    let has = |status| self.jobs.contains(&(dependency.job.clone(), status));
                    dependency.status.map_or(has(Complete) || has(Healthy), has)
                }
                Some(group) => {
                    let status = dependency.status_for(job.kind);
                    let has = |index| {
                        self.slots.contains(&(alloc.spec.index, group.name.clone(), index, status))
                    };
                    // A group that could not start has ended too, and has no allocation to show.
                    let may_be_unmet = !group.dependencies.is_empty();
                    match status {
                        Complete | Healthy => (0..group.count).all(has),
                        Ended => may_be_unmet || (0..group.count).all(has),
                        Failed => may_be_unmet || (0..group.count).any(has),
                    }
                }
            };
            assert!(is_met, "{} is placed before {dependency:?} is met", alloc.name());
        }
    }
}

/// A dependency of `record` that still waits, though it could start or should have failed.
pub(super) fn overdue(state: &State, record: &JobRecord, is_blocked: bool) -> Option<String> {
    let job = record.job();
    let mut waiting = record.dependencies.iter().filter(|it| it.is_waiting() && !job.stop);
    let overdue = waiting.find(|it| {
        let Some(id) = it.awaited_job() else {
            let waits = |other: &drover_model::DependencyState| {
                other.is_waiting() && other.holds(&it.dependency.group)
            };
            return !is_blocked && !record.dependencies.iter().any(waits);
        };
        let key = JobKey::new(job.namespace.clone(), id);
        let Some(target) = state.job(&key) else { return !it.run.is_empty() };
        let is_well = |alloc: &&std::sync::Arc<Allocation>| {
            !alloc.is_terminal() && !alloc.canary && alloc.health.is_some_and(|it| it.healthy)
        };
        let well = state.job_allocs(&key).filter(is_well).count() as u64;
        match target.job() {
            named if named.is_template() => named.stop || state.children(named).next().is_some(),
            named if named.stop || named.kind.is_batch() => target.status == JobStatus::Dead,
            named => {
                it.dependency.status_for(named.kind) == Healthy
                    && named.kind == JobType::Service
                    && !target.holds("")
                    && (1..=well).contains(&named.count())
            }
        }
    });
    overdue.map(|it| format!("{} still waits for {it}", job.key()))
}
