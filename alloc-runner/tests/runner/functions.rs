//! Tasks that are calls of an async function.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use drover_alloc_runner::{AllocRunner, Driver, FileStore, FnDriver, FnTask, Runtime, Stream};
use drover_model::testing::{self, JobBuilder};
use drover_model::{ClientStatus, Period};
use serde_json::{Value, json};

use crate::machine::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Greeting {
    name: String,
}

fn job(config: Value) -> JobBuilder {
    batch("").task(|task| {
        task.driver = "function".into();
        task.config = serde_json::from_value(config.clone()).unwrap();
        task.kill_timeout = Period::from_millis(50);
    })
}

fn run(machine: &Machine, driver: impl Driver + 'static, job: JobBuilder) -> AllocRunner {
    machine.builder().driver("function", driver).build().unwrap().run(job.alloc(ID))
}

fn greeter() -> FnDriver<Greeting> {
    FnDriver::new(async |task: FnTask<Greeting>| {
        task.log(format_args!("hello, {}", task.config.name));
        Ok(())
    })
}

#[tokio::test]
async fn a_function_gets_its_resolved_config_and_writes_its_log() {
    let machine = Machine::new();
    let runner = run(&machine, greeter(), job(json!({ "name": "${NOMAD_TASK_NAME}" })));
    assert_eq!(soon(runner.wait()).await.status, ClientStatus::Complete);
    assert_eq!(stdout(&runner).await, "hello, main\n");
}

#[tokio::test]
async fn a_wrong_config_or_a_user_fails_the_task_by_name() {
    let wrong = job(json!({ "nome": "you" }));
    let config = wrong.clone().build().groups[0].tasks[0].config.clone();
    assert!(FnDriver::<Greeting>::validate(&config).unwrap_err().to_string().contains("nome"));
    let as_user = job(json!({ "name": "you" })).task(|task| task.user = "root".into());
    for (job, word) in [(wrong, "nome"), (as_user, "user")] {
        let machine = Machine::new();
        let report = soon(run(&machine, greeter(), job).wait()).await;
        assert_eq!(report.status, ClientStatus::Failed);
        assert!(story(&report).contains(word), "{}", story(&report));
    }
}

#[tokio::test]
async fn an_error_and_a_panic_are_exits_that_the_restart_policy_judges() {
    let driver = FnDriver::new(async |task: FnTask| match task.run.number {
        0 => Err("no luck".into()),
        1 => panic!("a bug"),
        _ => Ok(()),
    });
    let machine = Machine::new();
    let runner = run(&machine, driver, restarts(job(json!({})), 2));
    let report = soon(runner.wait()).await;
    assert_eq!((report.status, exit_codes(&report)), (ClientStatus::Complete, vec![1, 101, 0]));
    assert_eq!(output(&runner, Stream::Stderr, 2).await, "no luck\npanicked: a bug\n");
}

#[tokio::test]
async fn a_stopped_function_may_return_and_is_dropped_if_it_does_not() {
    for (listens, timeout_ms, code) in [(true, 30_000, 0), (false, 50, 137)] {
        let driver = FnDriver::new(move |task: FnTask| async move {
            if listens {
                task.stopped().await
            } else {
                std::future::pending().await
            }
            Ok(())
        });
        let machine = Machine::new();
        let job = job(json!({})).task(|task| task.kill_timeout = Period::from_millis(timeout_ms));
        let runner = run(&machine, driver, job);
        running(&runner, 0).await;
        assert!(runner.signal(None, "SIGHUP".parse().unwrap()).await.is_err());
        runner.stop();
        assert_eq!(exit_codes(&soon(runner.wait()).await), [code]);
    }
}

#[tokio::test]
async fn a_restored_task_calls_its_function_again_and_counts_no_restart() {
    let machine = Machine::new();
    let calls = Arc::new(AtomicU32::new(0));
    let node = || {
        let calls = Arc::clone(&calls);
        let driver = FnDriver::new(move |_: FnTask| {
            let calls = Arc::clone(&calls);
            async move {
                if calls.fetch_add(1, Ordering::SeqCst) == 0 {
                    std::future::pending::<()>().await;
                }
                Ok(())
            }
        });
        let store = FileStore::open(machine.0.path().join("records")).unwrap();
        let builder = Runtime::builder(testing::node(1), machine.0.path().join("allocs"));
        builder.driver("function", driver).store(store).build().unwrap()
    };
    let runner = node().run(job(json!({})).alloc(ID));
    running(&runner, 0).await;
    eventually(|| calls.load(Ordering::SeqCst) == 1).await;
    runner.detach().await;
    drop(runner);
    // The first call ends with its driver, and with it go the other references.
    eventually(|| Arc::strong_count(&calls) == 1).await;

    let report = soon(node().restore().await.unwrap().runners[0].wait()).await;
    assert_eq!((report.status, report.tasks[0].restarts), (ClientStatus::Complete, 0));
}
