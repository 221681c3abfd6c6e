//! Restarts tasks whose checks keep failing. Each start of a task arms it again.

use std::collections::BTreeMap;

use async_trait::async_trait;
use drover_model::job::Provider;
use drover_model::{CheckInstance, CheckStatus};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{AllocHook, BackgroundTask, HookError, TaskRestart, workloads};
use crate::{AllocContext, TaskContext};

/// The watchers of each task's checks, and under `None` those of the group's.
#[derive(Default)]
pub(crate) struct CheckRestarts(BTreeMap<Option<String>, Vec<BackgroundTask>>);

impl CheckRestarts {
    fn arm(&mut self, context: &AllocContext, task: Option<&str>) {
        let mut watchers = Vec::new();
        for (provider, workload) in workloads(context, task).unwrap_or_default() {
            for (service, check) in workload
                .services
                .iter()
                .flat_map(|service| service.checks.iter().map(move |check| (service, check)))
            {
                if check.check.check_restart.as_ref().is_some_and(|rule| rule.limit > 0) {
                    let target = task.or([&check.check.task, &service.service.task]
                        .into_iter()
                        .map(String::as_str)
                        .find(|name| !name.is_empty()));
                    watchers.push(BackgroundTask::start(watch(
                        context.clone(),
                        provider,
                        workload.id.clone(),
                        check.clone(),
                        target.map(str::to_owned),
                    )));
                }
            }
        }
        self.0.insert(task.map(str::to_owned), watchers);
    }
}

#[async_trait]
impl AllocHook for CheckRestarts {
    async fn task_started(&mut self, task: &TaskContext) -> Result<(), HookError> {
        [None, Some(task.name())]
            .into_iter()
            .for_each(|owner| self.arm(task.alloc_context(), owner));
        Ok(())
    }

    async fn update(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let armed: Vec<Option<String>> = self.0.keys().cloned().collect();
        armed.iter().for_each(|owner| self.arm(context, owner.as_deref()));
        Ok(())
    }

    async fn pre_task_restart(&mut self, restart: &TaskRestart) -> Result<(), HookError> {
        self.0.retain(|owner, _| owner.as_ref().is_some_and(|task| task != restart.task.name()));
        Ok(())
    }

    async fn pre_stop(&mut self, _: &AllocContext) -> Result<(), HookError> {
        self.0.clear();
        Ok(())
    }
}

/// With no `target`, all that run are restarted.
async fn watch(
    context: AllocContext,
    provider: Provider,
    workload: String,
    CheckInstance { id, check, .. }: CheckInstance,
    target: Option<String>,
) {
    let Some((registry, rule)) = context.registry(provider).zip(check.check_restart) else {
        return;
    };
    sleep_until(Instant::now() + rule.grace.as_duration()).await;
    let patience = check.interval.saturating_mul(u64::from(rule.limit) - 1).as_duration();
    let mut results = registry.check_results(&workload, None).await;
    let mut deadline = None;
    loop {
        let status = results.iter().find(|result| result.id == id).map(|result| result.status);
        let is_failing = status == Some(CheckStatus::Critical)
            || status == Some(CheckStatus::Warning) && !rule.ignore_warnings;
        deadline = is_failing.then(|| deadline.unwrap_or_else(|| Instant::now() + patience));
        let changed = registry.check_results(&workload, Some(&results));
        results = match deadline {
            None => changed.await,
            Some(deadline) => match timeout_at(deadline, changed).await {
                Ok(results) => results,
                Err(_) => break,
            },
        };
    }
    let cause = HookError::passing(format!("healthcheck: check {:?} unhealthy", check.name))
        .titled("Restart Signaled");
    let alloc = context.alloc();
    alloc
        .group()
        .tasks
        .iter()
        .filter(|task| target.as_ref().is_none_or(|name| *name == task.name))
        .for_each(|task| context.task(&task.name).interrupt(cause.clone()));
}
