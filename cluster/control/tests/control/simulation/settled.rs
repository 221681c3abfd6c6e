//! What must come to hold once the faults have ended.

use std::collections::BTreeSet;

use drover_model::job::JobType;
use drover_model::{
    AllocId, ClientStatus, DeploymentStatus, Eligibility, EvalStatus, JobRecord, JobStatus,
    NodeStatus, SchedulerConfig, Timestamp,
};
use drover_scheduler::Scheduler;
use drover_state::State;

use super::resources::equipment;
use super::world::World;
use super::{dependencies, jobs, quotas};

/// Has the function say why the cluster has not settled, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($why:tt)*) => {
        if !$condition {
            return Some(format!($($why)*));
        }
    };
}

impl World {
    /// Something that has yet to settle.
    pub(super) fn unsettled(&mut self) -> Option<String> {
        let Some(leader) = self.servers.leader() else { return Some("nobody leads".into()) };
        let state = self.servers.state(leader)?;
        require!(!self.operator.must_restore && self.checker.away.is_empty(), "a fault goes on");
        for id in self.servers.ids() {
            let index = self.servers.state(id).map(|own| own.index());
            require!(index == Some(state.index()), "server {id} lags");
        }
        require!(self.servers.is_whole(leader), "the voters are not the servers that are left");
        for node in &self.nodes {
            let name = &node.spec.name;
            let is_in_service = state.node(node.spec.id).is_some_and(|node| {
                node.status == NodeStatus::Ready && node.eligibility == Eligibility::Eligible
            });
            require!(is_in_service, "{name} is missing, down or draining");
            let known = state.node(node.spec.id).map(|known| equipment(known));
            require!(known == Some(equipment(&node.spec)), "{name} has changed unheard");
            require!(node.has_told_all(), "{name} has reports to send");
        }
        let runs = self.nodes.iter().flat_map(|node| node.runs.values());
        let live: BTreeSet<AllocId> =
            runs.filter(|run| run.is_live()).map(|run| run.alloc.id).collect();
        for alloc in state.allocs() {
            let (id, name, status) = (alloc.id.short(), alloc.name(), alloc.status);
            let is_running = status == ClientStatus::Running && !alloc.is_terminal();
            require!(
                is_running || status.is_terminal(),
                "{name} {id} is {}/{status}",
                alloc.desired
            );
            require!(is_running == live.contains(&alloc.id), "{name} {id} is not {status}");
        }
        for &id in &live {
            require!(state.alloc(id).is_some(), "{id} runs, and the servers do not know it");
        }
        for eval in state.evals(..) {
            require!(
                eval.status != EvalStatus::Pending,
                "an evaluation of {} is pending",
                eval.job
            );
        }
        for deployment in state.deployments(..) {
            let is_held = state.job(&deployment.job).is_some_and(|it| it.is_waiting());
            let is_done = !deployment.status.is_active() || is_held;
            require!(is_done, "a deployment of {} is {}", deployment.job, deployment.status);
        }
        let now = self.leading(leader)?.1.wall;
        let mut scheduler = Scheduler::new();
        scheduler.set_config(SchedulerConfig::clone(state.scheduler_config()));
        state.jobs(..).find_map(|record| self.unsettled_job(&state, record, &mut scheduler, now))
    }

    fn unsettled_job(
        &mut self,
        state: &State,
        record: &JobRecord,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Option<String> {
        let (spec, job, key) = (&record.current.spec, record.job(), record.job().key());
        if job.schedule().is_some() {
            let recent = now - jobs::LAUNCH_PERIOD..=now;
            let is_launched = record.last_launch.is_some_and(|last| recent.contains(&last));
            require!(is_launched, "{key} is no longer launched");
        }
        if job.is_template() {
            return None;
        }
        let running: Vec<_> = state.job_allocs(&key).filter(|alloc| !alloc.is_terminal()).collect();
        let has_failed = state.job_deployments(&key).next().is_some_and(|deployment| {
            deployment.job_index == spec.index && deployment.status == DeploymentStatus::Failed
        });
        let is_blocked = is_blocked(state, state.job(&key));
        if let overdue @ Some(_) = dependencies::overdue(state, record, is_blocked) {
            return overdue;
        }
        match job.kind {
            _ if job.stop => require!(running.is_empty(), "{key} runs, though it is stopped"),
            _ if record.is_waiting() || (record.holds("") && !job.kind.is_batch()) => {}
            JobType::Batch | JobType::SysBatch => {
                require!(
                    record.status == JobStatus::Dead || is_blocked,
                    "{key} is {}",
                    record.status
                );
            }
            JobType::Service if !has_failed && !is_blocked => {
                let mut indexes: Vec<u32> = running.iter().map(|alloc| alloc.index).collect();
                indexes.sort_unstable();
                // A group that has shrunk may have kept a higher index in place of one that ailed.
                let wanted = job.groups[0].count as usize;
                let is_whole = indexes.len() == wanted && indexes.is_sorted_by(|a, b| a < b);
                require!(is_whole, "{key} runs {indexes:?}, and not {wanted} different ones");
            }
            // Not by the scheduler's own rules, which may turn down what fits.
            JobType::Service if !has_failed && running.len() < job.groups[0].count as usize => {
                let mut nodes = state.nodes(..).filter(|_| job.groups[0].tasks.len() == 1);
                let free = nodes.find(|node| self.checker.limits.has_room(job, node));
                let free = free.filter(|_| !quotas::may_keep_back(state, job));
                require!(free.is_none(), "{key} waits, though it fits on {}", free?.name);
            }
            _ => {}
        }
        // A system job is not evaluated when room comes free. For any other, that is a lost wake-up.
        if !job.kind.is_system() {
            let plan = scheduler.forecast(state, spec, now, &mut self.rng).plan;
            let places = Vec::from_iter(plan.placements.iter().map(|new| new.index));
            // What comes back as it was, while a version has failed or is on trial, may be due an
            // update in place. The deployment's next step makes it.
            let is_on_trial = state.job_deployments(&key).any(|it| it.status.is_active());
            let has_come_back = |id: AllocId| {
                is_on_trial && state.alloc(id).is_some_and(|it| it.create_index > spec.index)
            };
            let updates = plan.updates.iter().filter(|it| !has_failed && !has_come_back(it.id));
            let updates = updates.count();
            require!(
                places.is_empty() && plan.stops.is_empty() && updates == 0,
                "a new scheduler would change {key}: place {places:?}, update {updates}, stop {:?}",
                plan.stops
            );
        }
        None
    }
}

fn is_blocked(state: &State, record: Option<&std::sync::Arc<JobRecord>>) -> bool {
    let mut open = record.into_iter().flat_map(|record| state.open_evals(&record.job().key()));
    open.any(|eval| eval.status == EvalStatus::Blocked)
}
