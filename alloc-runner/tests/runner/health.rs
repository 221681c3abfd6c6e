use drover_alloc_runner::health::{CheckReading, Trial, Verdict};
use drover_model::job::OnUpdate;
use drover_model::testing::JobBuilder;
use drover_model::{
    Allocation, CheckStatus, DeploymentId, Period, TaskPhase, TaskState, Timestamp,
};

use crate::machine::*;

fn deployed(job: JobBuilder, min_healthy_time: Period, deployment: u128) -> Allocation {
    let job = job.group(|group| group.update.as_mut().unwrap().min_healthy_time = min_healthy_time);
    let mut alloc = job.alloc(ID);
    alloc.deployment_id = Some(DeploymentId::from_u128(deployment));
    alloc
}

#[test]
fn a_failing_check_starts_the_wait_again_and_is_named_at_the_deadline() {
    let at = |seconds| Timestamp::default() + Period::from_secs(seconds);
    let alloc = deployed(service(""), Period::from_secs(10), 1);
    let mut task = TaskState::new("main");
    (task.phase, task.started_at) = (TaskPhase::Running, Some(at(0)));
    let mut trial = Trial::begin(&alloc, at(0)).unwrap();
    let mut observe = |status, now| {
        let check = CheckReading { name: "up".into(), status, on_update: OnUpdate::RequireHealthy };
        trial.observe(alloc.group(), &[task.clone()], &[check], at(now))
    };
    assert_eq!(observe(CheckStatus::Passing, 1), Verdict::Undecided(at(11)));
    assert_eq!(observe(CheckStatus::Critical, 5), Verdict::Undecided(at(300)));
    assert_eq!(observe(CheckStatus::Passing, 7), Verdict::Undecided(at(17)));
    assert_eq!(observe(CheckStatus::Passing, 17), Verdict::Healthy);
    let late = observe(CheckStatus::Critical, 300);
    assert!(matches!(late, Verdict::Unhealthy(why) if why.contains("check \"up\"")));
}

#[tokio::test]
async fn each_deployment_gets_a_verdict_of_its_own() {
    let machine = Machine::new();
    let version = |number| deployed(service("exec sleep 600"), Period::from_millis(10), number);
    let runner = machine.builder().build().unwrap().run(version(1));
    for number in 1..=2 {
        runner.update(version(number));
        let report = soon(runner.wait_for(|report| report.health.is_some())).await;
        assert_eq!(report.deployment_id, Some(DeploymentId::from_u128(number)));
        assert!(report.health.unwrap().healthy);
    }
    runner.destroy().await.unwrap();
}

#[tokio::test]
async fn the_last_report_of_a_failed_allocation_says_that_it_is_unhealthy() {
    let machine = Machine::new();
    let alloc = deployed(service("false"), Period::from_secs(100), 1);
    let report = soon(machine.builder().build().unwrap().run(alloc).wait()).await;
    assert!(!report.health.unwrap().healthy);
}
