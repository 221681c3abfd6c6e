//! A hook or a driver that panics fails its own allocation, and no other.

use std::sync::Arc;

use async_trait::async_trait;
use drover_alloc_runner::{
    AllocContext, AllocHook, BackgroundTask, Driver, DriverError, HookError, MemoryDriver, RunId,
    TaskContext, TaskHandle, TaskHook, TaskSpec,
};
use drover_model::{AllocId, ClientStatus, DriverStatus};

use crate::machine::*;

/// A hook and a driver that panic at one step of the allocation [`ID`].
struct Buggy {
    step: &'static str,
    tasks: MemoryDriver,
    background: Option<BackgroundTask>,
}

impl Buggy {
    fn reach(&self, step: &str, alloc: AllocId) {
        assert!(step != self.step || alloc != ID, "a bug in {step}");
    }
}

#[async_trait]
impl AllocHook for Buggy {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.reach("prerun", context.alloc().id);
        Ok(())
    }
    async fn task_started(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.reach("task_started", task.alloc_context().alloc().id);
        Ok(())
    }
    async fn postrun(&mut self, _: &AllocContext) -> Result<(), HookError> {
        Ok(())
    }
}

#[async_trait]
impl TaskHook for Buggy {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.reach("prestart", task.alloc_context().alloc().id);
        Ok(())
    }
    async fn poststart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let id = task.alloc_context().alloc().id;
        self.reach("poststart", id);
        if (self.step, id) == ("companion", ID) {
            self.background = Some(BackgroundTask::start(async { panic!("a bug in companion") }));
        }
        Ok(())
    }
}

#[async_trait]
impl Driver for Buggy {
    async fn fingerprint(&self) -> DriverStatus {
        panic!("a bug in fingerprint")
    }
    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let started = self.tasks.start(spec).await;
        self.reach("start", spec.run.alloc);
        started
    }
    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        self.tasks.adopt(run).await
    }
    async fn destroy(&self, _: &RunId) -> Result<(), DriverError> {
        Ok(())
    }
    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        self.tasks.sweep(alloc).await
    }
}

#[tokio::test]
async fn a_panic_fails_its_allocation_says_why_and_leaves_nothing_running() {
    for step in ["prerun", "prestart", "start", "task_started", "poststart", "companion"] {
        let (machine, tasks) = (Machine::new(), MemoryDriver::default());
        let shared = tasks.clone();
        let buggy = move || Buggy { step, tasks: shared.clone(), background: None };
        let builder = machine.builder().driver("raw_exec", buggy());
        let runtime = builder.alloc_hook(buggy.clone()).task_hook(buggy).build().unwrap();
        let other = runtime.run(service("").alloc(AllocId::from_u128(1)));
        running(&other, 0).await;

        let report = soon(runtime.run(service("").alloc(ID)).wait()).await;
        assert_eq!(report.status, ClientStatus::Failed, "{step}");
        assert!(story(&report).contains(&format!("a bug in {step}")), "{}", story(&report));
        assert_eq!(tasks.running(), [RunId::new(other.id(), "main", 0)], "{step}");
        let driver = &runtime.fingerprint().await["raw_exec"];
        assert!(!driver.healthy && driver.description.contains("a bug in fingerprint"));
    }
}

#[tokio::test]
async fn a_hook_that_cannot_even_be_made_fails_its_allocation() {
    let machine = Machine::new();
    let builder = machine.builder().task_hook(|| -> Buggy { panic!("a bug in new") });
    let report = soon(builder.build().unwrap().run(batch("true").alloc(ID)).wait()).await;
    assert!(report.status == ClientStatus::Failed && story(&report).contains("a bug in new"));
}
