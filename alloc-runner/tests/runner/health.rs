use drover_model::testing::JobBuilder;
use drover_model::{Allocation, DeploymentId, Period};

use crate::machine::*;

fn deployed(job: JobBuilder, min_healthy_time: Period, deployment: u128) -> Allocation {
    let job = job.group(|group| group.update.as_mut().unwrap().min_healthy_time = min_healthy_time);
    let mut alloc = job.alloc(ID);
    alloc.deployment_id = Some(DeploymentId::from_u128(deployment));
    alloc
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
