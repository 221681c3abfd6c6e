//! A driver whose tasks exist only in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::{AllocId, DriverStatus};
use tokio::sync::watch;

use super::{Driver, DriverError, Exit, RunId, TaskHandle, TaskSpec};
use crate::{Signal, Uptime};

/// Runs nothing, for tests and simulated nodes. Its clones share their tasks.
///
/// A task whose `config` has an `exit_code` ends with it at once. Any other runs until it gets a
/// signal or [`finish`](Self::finish) ends it.
#[derive(Clone, Debug, Default)]
pub struct MemoryDriver {
    runs: watch::Sender<BTreeMap<RunId, Arc<Run>>>,
}

#[derive(Debug)]
struct Run(watch::Sender<Option<Exit>>);

impl MemoryDriver {
    /// Waits until a task called `task` runs, and ends it with `exit`.
    pub async fn finish(&self, task: &str, exit: Exit) {
        let mut runs = self.runs.subscribe();
        let ends = |(id, run): (&RunId, &Arc<Run>)| id.task == task && run.end(&exit);
        let _ = runs.wait_for(|runs| runs.iter().any(ends)).await;
    }

    /// The runs that have not ended.
    pub fn running(&self) -> Vec<RunId> {
        let runs = self.runs.borrow();
        runs.iter().filter(|(_, run)| run.0.borrow().is_none()).map(|(id, _)| id.clone()).collect()
    }
}

impl Run {
    /// Returns whether it was still running.
    fn end(&self, exit: &Exit) -> bool {
        self.0.send_if_modified(|ended| ended.is_none() && ended.replace(exit.clone()).is_none())
    }
}

#[async_trait]
impl Driver for MemoryDriver {
    async fn fingerprint(&self) -> DriverStatus {
        DriverStatus {
            detected: true,
            healthy: true,
            description: "Healthy".into(),
            ..DriverStatus::default()
        }
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let code = spec.config().get("exit_code").and_then(|code| code.as_i64()?.try_into().ok());
        let run = Arc::new(Run(watch::Sender::new(code.map(Exit::code))));
        self.runs.send_modify(|runs| drop(runs.insert(spec.run.clone(), run.clone())));
        Ok(run)
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        Ok(self.runs.borrow().get(run).map(|run| run.clone() as _))
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        self.runs.send_modify(|runs| drop(runs.remove(run)));
        Ok(())
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        self.runs.send_modify(|runs| runs.retain(|id, _| id.alloc != alloc));
        Ok(())
    }
}

#[async_trait]
impl TaskHandle for Run {
    async fn wait(&self) -> Exit {
        let mut ended = self.0.subscribe();
        ended.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone()).unwrap_or_default()
    }

    /// It cannot outlive the agent.
    async fn kill_at(&self, _: Option<Uptime>) -> Result<(), DriverError> {
        Ok(())
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        self.end(&Exit::signaled(signal.number().into()));
        Ok(())
    }
}
