//! Feeds a health trial with what tasks and checks do, and reports its verdict.

use std::sync::Arc;

use async_trait::async_trait;
use drover_model::{
    CheckResult, DeploymentId, ServiceRegistry, TaskEventKind, TaskPhase, Timestamp, Workload,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::JoinSet;

use super::{AllocHook, HookError, workloads};
use crate::health::{CheckReading, HealthStatus, Trial};
use crate::{AllocContext, clock, panics};

#[derive(Default)]
pub(crate) struct HealthHook {
    /// Dropping it cancels the trial.
    trial: JoinSet<()>,
    deployment: Option<DeploymentId>,
}

#[async_trait]
impl AllocHook for HealthHook {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.trial = JoinSet::new();
        self.deployment = context.alloc().deployment_id;
        if let Some(trial) = open_trial(context) {
            self.trial.spawn(panics::owned(judge(context.clone(), self.deployment, trial)));
        }
        Ok(())
    }

    async fn update(&mut self, context: &AllocContext) -> Result<(), HookError> {
        if context.alloc().deployment_id == self.deployment {
            return Ok(());
        }
        self.prerun(context).await
    }

    /// The failure that ends an allocation must be in its last report, however the trial lags.
    async fn pre_stop(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.trial.shutdown().await;
        let alloc = context.alloc();
        let tasks = context.report().tasks;
        if !context.is_told_to_stop()
            && let Some(mut trial) = open_trial(context)
            && let HealthStatus::Unhealthy(reason) =
                trial.observe(alloc.group(), &tasks, &[], clock::steady())
        {
            condemn(context, alloc.deployment_id, &reason);
        }
        Ok(())
    }
}

fn open_trial(context: &AllocContext) -> Option<Trial> {
    Trial::begin(&context.alloc(), clock::steady()).filter(|_| context.report().health.is_none())
}

fn condemn(context: &AllocContext, deployment: Option<DeploymentId>, reason: &str) {
    context.emit(&TaskEventKind::Unhealthy(reason.into()));
    context.set_health(deployment, false);
}

async fn judge(context: AllocContext, deployment: Option<DeploymentId>, mut trial: Trial) {
    loop {
        let changed = context.changed();
        let tasks = context.report().tasks;
        let mut watched = Vec::new();
        if trial.counts_checks() {
            let running = tasks.iter().filter(|task| task.phase == TaskPhase::Running);
            for task in running.map(|task| Some(task.name.as_str())).chain([None]) {
                watched.extend(Watched::all(&context, task).await);
            }
        }
        let checks: Vec<_> = watched.iter().flat_map(Watched::readings).collect();
        let now = clock::steady();
        let again = match trial.observe(context.alloc().group(), &tasks, &checks, now) {
            HealthStatus::Healthy => return context.set_health(deployment, true),
            HealthStatus::Unhealthy(reason) => return condemn(&context, deployment, &reason),
            HealthStatus::Undecided(again) => again,
        };
        let mut check_changes: FuturesUnordered<_> = watched
            .iter()
            .map(|one| one.registry.check_results(&one.workload.id, Some(&one.results)))
            .collect();
        tokio::select! {
            () = changed => {}
            () = tokio::time::sleep((shared_moment(again, now) - now).as_duration()) => {}
            Some(_) = check_changes.next() => {}
        }
    }
}

/// `due`, or up to a fortieth of the wait later: allocations that started together then reach their
/// verdicts together, and share the syncs of their records and of their reports.
fn shared_moment(due: Timestamp, now: Timestamp) -> Timestamp {
    const LONGEST_STEP: u64 = 1 << 28;
    let step = 1_u64 << ((due - now).as_nanos() / 40).clamp(1, LONGEST_STEP).ilog2();
    Timestamp::from_nanos(due.as_nanos().saturating_add_unsigned(step - 1) & -step.cast_signed())
}

struct Watched {
    registry: Arc<dyn ServiceRegistry>,
    workload: Workload,
    results: Vec<CheckResult>,
}

impl Watched {
    async fn all(context: &AllocContext, task: Option<&str>) -> Vec<Self> {
        let mut all = Vec::new();
        // A service that cannot be resolved or has no registry fails its task, and so the trial.
        for (provider, workload) in workloads(context, task).unwrap_or_default() {
            if let Some(registry) = context.registry(provider) {
                let results = registry.check_results(&workload.id, None).await;
                all.push(Self { registry, workload, results });
            }
        }
        all
    }

    /// A check that the registry does not know yet is pending.
    fn readings(&self) -> impl Iterator<Item = CheckReading> {
        self.workload.services.iter().flat_map(|service| &service.checks).map(|instance| {
            let result = self.results.iter().find(|result| result.id == instance.id);
            CheckReading {
                name: instance.check.name.clone(),
                status: result.map(|result| result.status).unwrap_or_default(),
                on_update: instance.check.on_update.unwrap_or_default(),
            }
        })
    }
}
