//! What users and operators do.

use std::sync::Arc;

use drover_control::Sweep;
use drover_model::{
    DeploymentStatus, Drain, Eligibility, Job, JobKey, Period, RequestId, RootKey, ScaleEvent,
    SchedulerConfig, Sealed, Secret, VariableKey, VariableLock,
};
use drover_state::command::{
    ChangeKeyring, ChangeVariable, DeploymentStep, DispatchJob, DrainNode, EvaluateJob,
    EvaluateNode, LaunchPeriodic, MarkStable, PurgeNode, ReconcileSummaries, RegisterJob,
    RestartFailed, RestorePiece, RevertJob, ScaleJob, SetEligibility, SetSchedulerConfig,
    StepDeployment, StopAlloc, StopJob, VariableStep,
};
use drover_state::raft::ServerId;
use drover_state::{Command, State};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::resources::Mix;
use super::world::{World, trace};
use super::{dependencies, jobs, records};

const LOCK_TTL: Period = Period::from_secs(20);

pub(super) struct Operator {
    /// Some runs have few jobs, so that each of those meets many operations.
    jobs: Vec<&'static str>,
    pub(super) mix: Option<Mix>,
    pub(super) has_quota: bool,
    has_dependencies: bool,
    pub(super) backup: Option<Vec<u8>>,
    /// Whether the servers are new, and wait for the backup.
    pub(super) must_restore: bool,
}

impl Operator {
    pub(super) fn new(
        mix: Option<Mix>,
        has_quota: bool,
        has_dependencies: bool,
        rng: &mut SmallRng,
    ) -> Self {
        let count = rng.random_range(1..=jobs::IDS.len());
        Self {
            jobs: jobs::IDS.sample(rng, count).copied().collect(),
            mix,
            has_quota,
            has_dependencies,
            backup: None,
            must_restore: false,
        }
    }

    fn draw_job(&self, id: &str, rng: &mut SmallRng) -> Job {
        let mut job = jobs::draw(id, rng);
        self.mix.inspect(|mix| mix.add_asks(&mut job, &self.jobs, rng));
        if self.has_dependencies {
            dependencies::add(&mut job, &self.jobs, rng);
        }
        job
    }
}

impl World {
    pub(super) fn operate(&mut self) {
        let Some(id) = self.servers.leader().filter(|_| !self.operator.must_restore) else {
            return;
        };
        let state = self.servers.state(id).unwrap();
        self.hold_lock(id, &state);
        self.stock_pools(id, &state);
        self.change_quota(id, &state);
        if state.job(&jobs::steady().key()).is_none() {
            self.write(id, RegisterJob::new(jobs::steady()));
        }
        let command = match self.rng.random_range(0..100) {
            0..60 => self.about_a_job(&state),
            60..72 => self.about_a_deployment(&state),
            72..88 => self.about_a_node(&state),
            88..91 => self
                .leading(id)
                .map(|(_, now)| now.wall)
                .map(|now| records::draw(now, &mut self.rng)),
            91..95 => self.about_the_cluster(id, &state),
            95..99 => return self.back_up(&state),
            _ => return self.restore(id),
        };
        if let Some(command) = command {
            trace!(self.checker, "operation {:.150}", format!("{command:?}"));
            self.write(id, command);
        }
    }

    fn about_a_job(&mut self, state: &State) -> Option<Command> {
        let rng = &mut self.rng;
        let name = *self.operator.jobs.choose(rng).unwrap();
        let key = JobKey::new("default", name);
        let Some(record) = state.job(&key) else {
            return Some(RegisterJob::new(self.operator.draw_job(name, rng)).into());
        };
        let version = record.versions().choose(rng)?.spec.version;
        let choice = rng.random_range(0..20);
        Some(match choice {
            _ if choice < 8 && record.job().parameterized.is_some() => DispatchJob::new(key).into(),
            _ if choice < 4 && record.job().periodic.is_some() => {
                LaunchPeriodic::forced(key).into()
            }
            0..4 if self.operator.has_dependencies && name == "crunch" => {
                RestartFailed::new(key).into()
            }
            0..7 => RegisterJob::new(self.operator.draw_job(name, rng)).into(),
            7..10 => {
                let mut job = record.job().clone();
                jobs::touch(&mut job, rng);
                job.stop = false;
                RegisterJob::new(job).into()
            }
            10..12 => {
                let mut stop = StopJob::new(key);
                stop.purge = rng.random();
                self.checker.purged.extend(stop.purge.then_some(name));
                stop.into()
            }
            12..14 if !record.job().kind.is_system() => {
                let event = ScaleEvent {
                    group: "web".into(),
                    count: Some(rng.random_range(0..4)),
                    ..ScaleEvent::default()
                };
                ScaleJob::new(key, event).into()
            }
            14 => RevertJob::new(key, version).into(),
            15 => MarkStable::new(key, version, true).into(),
            16 => {
                let evaluate = EvaluateJob { job: key, replace_failed: rng.random() };
                evaluate.into()
            }
            _ => {
                let live = state.job_allocs(&key).filter(|alloc| !alloc.is_terminal());
                StopAlloc::new(live.choose(rng)?.id).into()
            }
        })
    }

    fn about_a_deployment(&mut self, state: &State) -> Option<Command> {
        let active = state.deployments(..).filter(|found| found.status.is_active());
        let steps = [
            DeploymentStep::Promote(Vec::new()),
            DeploymentStep::Pause,
            DeploymentStep::Resume,
            DeploymentStep::Fail("by an operator".into()),
        ];
        let id = active.choose(&mut self.rng)?.id;
        Some(StepDeployment::new(id, steps.choose(&mut self.rng)?.clone()).into())
    }

    fn about_a_node(&mut self, state: &State) -> Option<Command> {
        let node = state.nodes(..).choose(&mut self.rng)?;
        let choice = self.rng.random_range(0..12);
        Some(match choice {
            _ if choice < 9 && node.eligibility == Eligibility::Ineligible => {
                let undrain = DrainNode { mark_eligible: true, ..DrainNode::new(node.id, None) };
                undrain.into()
            }
            0..7 => {
                let drain = Drain {
                    deadline: Some(self.millis(0, 60_000).into()),
                    ignore_system_jobs: self.rng.random(),
                    ..Drain::default()
                };
                DrainNode::new(node.id, Some(drain)).into()
            }
            7..9 => SetEligibility::new(node.id, Eligibility::Ineligible).into(),
            9 => PurgeNode::new(node.id).into(),
            _ => EvaluateNode::new(node.id).into(),
        })
    }

    fn about_the_cluster(&mut self, id: ServerId, state: &Arc<State>) -> Option<Command> {
        match self.rng.random_range(0..5) {
            0 => Some(ReconcileSummaries::new().into()),
            1 | 2 => {
                let mut config = SchedulerConfig::default();
                config.preemption.service = self.rng.random();
                config.preemption.batch = self.rng.random();
                Some(SetSchedulerConfig::new(config).into())
            }
            _ => {
                let (leader, now) = self.leading(id)?;
                let mut sweep = Sweep::everything(leader.time(now), true);
                while let Some(command) = sweep.next(state) {
                    self.write(id, command);
                }
                None
            }
        }
    }

    /// Takes a lock if it is free, and renews it otherwise.
    fn hold_lock(&mut self, id: ServerId, state: &State) {
        let key = VariableKey::new("default", "lock");
        if state.root_keys().next().is_none() {
            self.write(id, ChangeKeyring::Add(RootKey::default()));
        } else if let Some(held) = state.variable(&key).and_then(|found| found.lock.as_ref()) {
            let (leader, now) = self.leading(id).unwrap();
            if leader.renew_lock(&key, held, now) {
                self.checker.lock_is_renewed(held);
            }
        } else {
            let secret = Secret::new(self.next_serial().to_string());
            let lock = VariableLock::new(secret, LOCK_TTL, Period::ZERO);
            self.write(
                id,
                ChangeVariable::new(key, VariableStep::Acquire(Sealed::default(), lock)),
            );
        }
    }

    pub(super) fn back_up(&mut self, state: &State) {
        if state.lineage().is_some() {
            trace!(self.checker, "backup at index {}", state.index());
            state.write_snapshot(self.operator.backup.insert(Vec::new())).unwrap();
        }
    }

    pub(super) fn restore(&mut self, id: ServerId) {
        let (backup, restore) = (self.operator.backup.clone(), RequestId::random(&mut self.rng));
        for piece in RestorePiece::of(restore, &backup.unwrap_or_default()) {
            self.write(id, piece);
        }
    }

    /// Ends what waits for an operator: pauses, canaries, and nodes that were set aside.
    pub(super) fn tidy_up(&mut self) {
        let Some(id) = self.servers.leader().filter(|_| !self.operator.must_restore) else {
            return;
        };
        let state = self.servers.state(id).unwrap();
        for deployment in state.deployments(..) {
            let is_manual =
                deployment.groups.iter().any(|it| it.awaits_promotion() && !it.auto_promote);
            let step = match deployment.status {
                DeploymentStatus::Paused => DeploymentStep::Resume,
                DeploymentStatus::Running if is_manual => DeploymentStep::Promote(Vec::new()),
                _ => continue,
            };
            self.write(id, StepDeployment::new(deployment.id, step));
        }
        let set_aside = state
            .nodes(..)
            .filter(|node| node.drain.is_none() && node.eligibility == Eligibility::Ineligible);
        for node in set_aside {
            self.write(id, SetEligibility::new(node.id, Eligibility::Eligible));
        }
    }
}
