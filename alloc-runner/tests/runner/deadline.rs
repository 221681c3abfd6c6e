//! An allocation ends at its deadline, with or without its agent.

use std::time::{Duration, Instant};

use drover_alloc_runner::{AllocRunner, Deadline, MemoryStore};
use drover_model::{ClientStatus, Period};

use crate::machine::*;

pub(crate) fn after(seconds: u64) -> Option<Deadline> {
    let time = Instant::now() + Duration::from_secs(seconds);
    Some(Deadline::new(time, time))
}

/// Gives `runner` a near deadline, and lets go of it as a dying agent would.
pub(crate) async fn abandon_before_deadline(runner: AllocRunner) {
    runner.set_deadline(after(2));
    // The test's runtime has one thread, on which the runner now passes the deadline on.
    tokio::task::yield_now().await;
    runner.detach().await;
}

#[tokio::test]
async fn a_deadline_cuts_delays_short_and_batch_work_is_then_lost() {
    let machine = Machine::new();
    let long = Period::from_secs(900);
    let job = batch("trap '' INT; echo $$; exec sleep 600").task(|task| {
        task.shutdown_delay = long;
        task.kill_timeout = long;
    });
    let runner = machine.builder().max_kill_timeout(long).build().unwrap().run(job.alloc(ID));
    let task = pids(&runner).await[0];
    runner.set_deadline(after(0));
    let report = soon(runner.wait()).await;
    assert!(report.status == ClientStatus::Lost && !alive(task), "{}", story(&report));
    assert!(story(&report).contains("stop_on_client_after"));
}

#[tokio::test]
async fn the_supervisor_keeps_the_deadline_and_the_next_agent_restarts_nothing() {
    let (machine, store) = (Machine::new(), MemoryStore::default());
    let runtime = || machine.builder().store(store.clone()).build().unwrap();
    let runner = runtime().run(restarts(service("echo $$; exec sleep 600"), 5).alloc(ID));
    let task = pids(&runner).await[0];
    running(&runner, 0).await;
    abandon_before_deadline(runner).await;
    eventually(|| !alive(task)).await;

    let runner = runtime().restore().await.unwrap().runners.remove(0);
    let report = soon(runner.wait()).await;
    assert_eq!((report.status, report.tasks[0].restarts), (ClientStatus::Complete, 0));
}
