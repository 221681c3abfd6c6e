//! Keeps the services of a group and of its tasks registered while they can answer.

use std::collections::BTreeSet;
use std::net::IpAddr;

use async_trait::async_trait;
use drover_model::job::Provider;

use super::workload::{services, workload_id, workloads};
use super::{AllocHook, HookError, TaskHook, TaskRestart};
use crate::{AllocContext, TaskContext};

/// The providers that hold a workload. At first all are assumed to, since the agent may have
/// registered it before a restart.
#[derive(Default)]
struct Registered(Option<BTreeSet<Provider>>);

impl Registered {
    async fn announce(
        &mut self,
        alloc: &AllocContext,
        task: Option<&str>,
    ) -> Result<(), HookError> {
        let wanted = workloads(alloc, task)?;
        self.keep_only(wanted.keys().copied().collect(), alloc, task).await?;
        for (provider, workload) in wanted {
            let registry = alloc.registry(provider).ok_or_else(|| {
                HookError::fatal(format!("this node has no service provider \"{provider}\""))
            })?;
            registry.register(workload).await.map_err(HookError::fatal)?;
        }
        Ok(())
    }

    async fn withdraw(
        &mut self,
        alloc: &AllocContext,
        task: Option<&str>,
    ) -> Result<(), HookError> {
        self.keep_only(BTreeSet::new(), alloc, task).await
    }

    async fn keep_only(
        &mut self,
        kept: BTreeSet<Provider>,
        context: &AllocContext,
        task: Option<&str>,
    ) -> Result<(), HookError> {
        let alloc = context.alloc();
        let named = || services(&alloc, task).iter().map(|service| service.provider).collect();
        let held = self.0.get_or_insert_with(named);
        for registry in held.difference(&kept).filter_map(|&provider| context.registry(provider)) {
            registry.deregister(&workload_id(&alloc, task)).await.map_err(HookError::fatal)?;
        }
        *held = kept;
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct GroupServices {
    registered: Registered,
    /// The tasks whose requested restart keeps the group out of discovery.
    restarting: BTreeSet<String>,
    stopped: bool,
    /// The allocation's own, when they were last announced.
    address: Option<IpAddr>,
}

impl GroupServices {
    async fn announce_if_up(&mut self, alloc: &AllocContext) -> Result<(), HookError> {
        if self.stopped || !self.restarting.is_empty() {
            return Ok(());
        }
        self.address = alloc.address();
        self.registered.announce(alloc, None).await
    }
}

#[async_trait]
impl AllocHook for GroupServices {
    async fn prerun(&mut self, alloc: &AllocContext) -> Result<(), HookError> {
        self.announce_if_up(alloc).await
    }

    async fn update(&mut self, alloc: &AllocContext) -> Result<(), HookError> {
        self.announce_if_up(alloc).await
    }

    /// Registering anew resets the checks, whose results were those of the old process.
    async fn pre_task_restart(&mut self, restart: &TaskRestart) -> Result<(), HookError> {
        let alloc = restart.task.alloc_context();
        self.registered.withdraw(alloc, None).await?;
        if restart.requested {
            self.restarting.insert(restart.task.name().to_owned());
        }
        self.announce_if_up(alloc).await
    }

    /// Its network may just have been made anew.
    async fn pre_task_start(&mut self, task: &TaskContext) -> Result<(), HookError> {
        if self.address == task.alloc_context().address() {
            return Ok(());
        }
        self.announce_if_up(task.alloc_context()).await
    }

    async fn task_started(&mut self, task: &TaskContext) -> Result<(), HookError> {
        if !self.restarting.remove(task.name()) {
            return Ok(());
        }
        self.announce_if_up(task.alloc_context()).await
    }

    async fn pre_stop(&mut self, alloc: &AllocContext) -> Result<(), HookError> {
        self.stopped = true;
        self.registered.withdraw(alloc, None).await
    }
}

#[derive(Default)]
pub(crate) struct TaskServices(Registered);

#[async_trait]
impl TaskHook for TaskServices {
    async fn poststart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.0.announce(task.alloc_context(), Some(task.name())).await
    }

    async fn update(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.poststart(task).await
    }

    async fn pre_stop(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.exited(task).await
    }

    async fn exited(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.0.withdraw(task.alloc_context(), Some(task.name())).await
    }
}
