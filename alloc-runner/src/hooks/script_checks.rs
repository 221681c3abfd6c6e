//! Runs the script checks that belong in a task, and tells their registry the results.

use std::sync::Arc;

use async_trait::async_trait;
use drover_model::job::CheckType;
use drover_model::{CheckInstance, CheckResult, CheckStatus, ServiceRegistry, Timestamp};

use super::{BackgroundTask, HookError, TaskHook, workloads};
use crate::TaskContext;

#[derive(Default)]
pub(crate) struct ScriptChecks(Vec<BackgroundTask>);

#[async_trait]
impl TaskHook for ScriptChecks {
    async fn poststart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let context = task.alloc_context();
        let mut running = Vec::new();
        let is_alone = context.alloc().group().tasks.len() == 1;
        for (provider, workload) in
            workloads(context, Some(task.name()))?.into_iter().chain(workloads(context, None)?)
        {
            let Some(registry) = context.registry(provider) else { continue };
            for service in &workload.services {
                let is_here = |check: &CheckInstance| {
                    workload.task.is_some()
                        || [&check.check.task, &service.service.task]
                            .into_iter()
                            .find(|name| !name.is_empty())
                            .map_or(is_alone, |name| name == task.name())
                };
                let scripts = service
                    .checks
                    .iter()
                    .filter(|check| check.check.kind == Some(CheckType::Script) && is_here(check));
                running.extend(scripts.map(|check| {
                    BackgroundTask::start(repeat(
                        task.clone(),
                        Arc::clone(&registry),
                        check.clone(),
                    ))
                }));
            }
        }
        self.0 = running;
        Ok(())
    }

    async fn update(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.poststart(task).await
    }

    async fn exited(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.0.clear();
        Ok(())
    }
}

async fn repeat(
    task: TaskContext,
    registry: Arc<dyn ServiceRegistry>,
    CheckInstance { id, check, .. }: CheckInstance,
) {
    loop {
        let env = task.environment();
        let mut result = CheckResult::default();
        let args: Vec<String> =
            check.args.iter().map(|argument| env.interpolate(argument)).collect();
        (result.status, result.output) = match task
            .run_script(&env.interpolate(&check.command), &args, check.timeout.as_duration())
            .await
        {
            Ok((0, output)) => (CheckStatus::Passing, output),
            Ok((1, output)) => (CheckStatus::Warning, output),
            Ok((code, output)) if output.is_empty() => {
                (CheckStatus::Critical, format!("exit code {code}"))
            }
            Ok((_, output)) => (CheckStatus::Critical, output),
            Err(error) => (CheckStatus::Critical, error.to_string()),
        };
        result.id = id.clone();
        result.time = Timestamp::now();
        registry.report_check(result).await;
        tokio::time::sleep(check.interval.as_duration()).await;
    }
}
