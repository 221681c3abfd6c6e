use std::sync::Arc;

use async_trait::async_trait;
use drover_alloc_runner::{
    AllocContext, AllocHook, Exit, HookError, MemoryDriver, RuntimeBuilder, TaskContext, TaskHook,
    TaskRestart,
};
use drover_model::job::{Provider, Service};
use drover_model::{CheckResult, ClientStatus, Period, RegistryError, ServiceRegistry, Workload};
use tokio::sync::watch;

use crate::machine::*;

/// A hook and a registry that write down each call, and fail the one called `failing`.
#[derive(Clone, Default)]
struct Journal {
    name: &'static str,
    failing: &'static str,
    calls: watch::Sender<Vec<String>>,
}

impl Journal {
    fn note(&self, call: &str) -> Result<(), HookError> {
        let call = format!("{}{call}", self.name);
        self.calls.send_modify(|calls| calls.push(call.clone()));
        if call == self.failing { Err(HookError::fatal("out of luck")) } else { Ok(()) }
    }

    fn named(&self, name: &'static str) -> impl Fn() -> Self + use<> {
        let hook = Self { name, ..self.clone() };
        move || hook.clone()
    }

    /// Waits for a call and returns all that came since the last time.
    async fn through(&self, last: &str) -> String {
        let mut calls = self.calls.subscribe();
        soon(calls.wait_for(|calls| calls.iter().any(|call| call == last))).await.unwrap();
        self.calls.send_replace(Vec::new()).join(" ")
    }
}

#[async_trait]
impl AllocHook for Journal {
    async fn prerun(&mut self, _: &AllocContext) -> Result<(), HookError> {
        self.note(".prerun")
    }
    async fn update(&mut self, _: &AllocContext) -> Result<(), HookError> {
        self.note(".update")
    }
    async fn pre_task_restart(&mut self, restart: &TaskRestart) -> Result<(), HookError> {
        self.note(if restart.requested { ".asked_restart" } else { ".restart" })
    }
    async fn pre_stop(&mut self, _: &AllocContext) -> Result<(), HookError> {
        self.note(".pre_stop")
    }
    async fn postrun(&mut self, _: &AllocContext) -> Result<(), HookError> {
        self.note(".postrun")
    }
}

#[async_trait]
impl TaskHook for Journal {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        task.set_variable("FROM_HOOK", self.name);
        self.note(".prestart")
    }
    async fn poststart(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.note(".poststart")
    }
    async fn exited(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.note(".exited")
    }
}

#[async_trait]
impl ServiceRegistry for Journal {
    async fn register(&self, workload: Workload) -> Result<(), RegistryError> {
        let _ = self.note(&format!("+{}", workload.services[0].service.name));
        Ok(())
    }
    async fn deregister(&self, _: &str) -> Result<(), RegistryError> {
        let _ = self.note("-");
        Ok(())
    }
    async fn check_results(&self, _: &str, _: Option<&[CheckResult]>) -> Vec<CheckResult> {
        std::future::pending().await
    }
}

fn hooked(machine: &Machine, journal: &Journal) -> RuntimeBuilder {
    let builder = machine.builder().alloc_hook(journal.named("a")).alloc_hook(journal.named("b"));
    builder.task_hook(journal.named("s")).task_hook(journal.named("t"))
}

#[tokio::test]
async fn hooks_start_in_order_see_every_restart_and_stop_in_reverse() {
    const START: &str = "s.prestart t.prestart s.poststart t.poststart";
    let (machine, journal, driver) = (Machine::new(), Journal::default(), MemoryDriver::default());
    let runtime = hooked(&machine, &journal).driver("raw_exec", driver.clone()).build().unwrap();
    let runner = runtime.run(restarts(service(""), 1).alloc(ID));
    assert_eq!(journal.through("t.poststart").await, format!("a.prerun b.prerun {START}"));

    driver.finish("main", Exit::code(1)).await;
    let calls = journal.through("t.poststart").await;
    assert_eq!(calls, format!("t.exited s.exited a.restart b.restart {START}"));

    runner.restart(Some("main")).unwrap();
    let calls = journal.through("t.poststart").await;
    assert_eq!(calls, format!("a.asked_restart b.asked_restart t.exited s.exited {START}"));

    runner.update(service("").alloc(ID));
    assert_eq!(journal.through("b.update").await, "a.update b.update");

    runner.stop();
    let calls = journal.through("a.postrun").await;
    assert_eq!(calls, "b.pre_stop a.pre_stop t.exited s.exited b.postrun a.postrun");
}

#[tokio::test]
async fn a_failed_prerun_fails_the_allocation_and_every_hook_still_cleans_up() {
    let (machine, journal) =
        (Machine::new(), Journal { failing: "a.prerun", ..Journal::default() });
    let runner = hooked(&machine, &journal).build().unwrap().run(batch("true").alloc(ID));
    let report = soon(runner.wait()).await;
    assert!(report.status == ClientStatus::Failed && story(&report).contains("out of luck"));
    let calls = journal.through("a.postrun").await;
    assert_eq!(calls, "a.prerun b.pre_stop a.pre_stop b.postrun a.postrun");
}

#[tokio::test]
async fn a_variable_from_a_hook_reaches_the_task() {
    let machine = Machine::new();
    let runtime = hooked(&machine, &Journal::default()).build().unwrap();
    assert_eq!(stdout(&runtime.run(batch("echo $FROM_HOOK").alloc(ID))).await, "t\n");
}

#[tokio::test]
async fn a_service_is_registered_anew_on_a_restart_and_leaves_before_the_shutdown_delay() {
    let (machine, journal, driver) = (Machine::new(), Journal::default(), MemoryDriver::default());
    let builder = machine.builder().registry(Provider::Consul, Arc::new(journal.clone()));
    let mut shop = Service::default();
    shop.name = "${NOMAD_JOB_NAME}-shop".into();
    let job = restarts(service(""), 1).group(|group| {
        group.services = vec![shop.clone()];
        group.shutdown_delay = Some(Period::from_secs(900));
    });
    let runner = builder.driver("raw_exec", driver.clone()).build().unwrap().run(job.alloc(ID));
    assert_eq!(journal.through("+job-shop").await, "+job-shop");

    driver.finish("main", Exit::code(1)).await;
    assert_eq!(journal.through("+job-shop").await, "- +job-shop");

    running(&runner, 1).await;
    runner.stop();
    assert_eq!(journal.through("-").await, "-");
    soon(runner.wait_for(|report| story(report).contains("shutdown_delay"))).await;
    assert_eq!(driver.running().len(), 1);
    soon(runner.destroy()).await.unwrap();
}
