use drover_model::{ClientStatus, Period};

use crate::machine::*;

#[tokio::test]
async fn a_failing_task_is_restarted_as_often_as_allowed_and_then_fails() {
    let machine = Machine::new();
    let runner = machine.run(restarts(batch("echo try; exit 3"), 2));
    let report = soon(runner.wait()).await;
    assert_eq!((report.status, report.tasks[0].restarts), (ClientStatus::Failed, 2));
    assert!(report.tasks[0].failed);
    assert_eq!(exit_codes(&report), [3; 3]);
    assert_eq!(stdout(&runner).await, "try\n".repeat(3));
}

#[tokio::test]
async fn a_service_that_exits_with_success_is_restarted_too() {
    let machine = Machine::new();
    let report = soon(machine.run(restarts(service("true"), 1)).wait()).await;
    assert_eq!((report.status, exit_codes(&report)), (ClientStatus::Failed, vec![0, 0]));
}

#[tokio::test]
async fn a_requested_restart_uses_no_attempt() {
    let machine = Machine::new();
    let runner = machine.run(service("exec sleep 600"));
    for restarts in 0..2 {
        running(&runner, restarts).await;
        runner.restart(None).unwrap();
    }
    assert!(!running(&runner, 2).await.tasks[0].failed);
    runner.destroy().await.unwrap();
}

#[tokio::test]
async fn a_stop_cuts_the_delay_short() {
    let machine = Machine::new();
    let job =
        restarts(service("false"), 1).task(|task| task.restart.delay = Period::from_secs(900));
    let runner = machine.run(job);
    soon(runner.wait_for(|report| titles(report, 0).contains(&"Restarting"))).await;
    runner.stop();
    assert_eq!(soon(runner.wait()).await.status, ClientStatus::Complete);
}

#[tokio::test]
async fn a_policy_updated_in_place_takes_effect() {
    let machine = Machine::new();
    let runner = machine.run(service("exec sleep 600"));
    running(&runner, 0).await;
    runner.update(restarts(service("exec sleep 600"), 1).alloc(ID));
    runner.signal(None, "KILL".parse().unwrap()).await.unwrap();
    assert_eq!(exit_codes(&running(&runner, 1).await), [137]);
    runner.destroy().await.unwrap();
}
