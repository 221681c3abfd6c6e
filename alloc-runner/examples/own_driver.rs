//! Runs async functions as tasks, with a driver and a restart hook of its own.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::{
    AllocHook, Driver, DriverError, Exit, HookError, RunId, Runtime, Settings, Signal, TaskHandle,
    TaskRestart, TaskSpec,
};
use drover_model::{AllocId, DriverStatus, Period, testing};
use tokio::sync::watch;

/// Its tasks end with the program, so it has nothing to adopt and nothing to clean up.
struct Functions;

struct Running(watch::Sender<Option<Exit>>);

/// Fails until it has been run `failures` times.
async fn greet(name: String, run: u32, failures: u32) -> Exit {
    tokio::time::sleep(Duration::from_millis(100)).await;
    println!("hello, {name}");
    Exit::code(i32::from(run < failures))
}

#[async_trait]
impl Driver for Functions {
    async fn fingerprint(&self) -> DriverStatus {
        DriverStatus { detected: true, healthy: true, ..DriverStatus::default() }
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let (name, failures) = Settings::read("functions", spec.config(), |settings| {
            (settings.required("name"), settings.parsed("failures", "a count"))
        })?;
        let exit = watch::Sender::new(None);
        let work = greet(name, spec.run.number, failures.unwrap_or(0));
        let ended = exit.clone();
        let mut stopped = exit.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                outcome = work => drop(ended.send_replace(Some(outcome))),
                _ = stopped.changed() => {}
            }
        });
        Ok(Arc::new(Running(exit)))
    }

    async fn adopt(&self, _: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        Ok(None)
    }

    async fn destroy(&self, _: &RunId) -> Result<(), DriverError> {
        Ok(())
    }

    async fn sweep(&self, _: AllocId) -> Result<(), DriverError> {
        Ok(())
    }
}

#[async_trait]
impl TaskHandle for Running {
    async fn wait(&self) -> Exit {
        self.0
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| exit.clone())
            .unwrap_or_default()
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        self.0.send_modify(|exit| {
            *exit = exit.take().or(Some(Exit::signaled(signal.number().into())))
        });
        Ok(())
    }
}

struct Announce;

#[async_trait]
impl AllocHook for Announce {
    async fn pre_task_restart(&mut self, restart: &TaskRestart) -> Result<(), HookError> {
        println!("restarting {}", restart.task.name());
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let runtime = Runtime::builder(testing::node(1), dir.path())
        .driver("functions", Functions)
        .alloc_hook(|| Announce)
        .build()?;
    let job = testing::batch_job("greeter").task(|task| {
        task.driver = "functions".into();
        task.restart.delay = Period::from_millis(200);
        task.config =
            [("name".into(), "${NOMAD_ALLOC_NAME}".into()), ("failures".into(), 2.into())].into();
    });
    println!(
        "the allocation is {}",
        runtime.run(job.alloc(AllocId::from_u128(1))).wait().await.status
    );
    Ok(())
}
