use drover_alloc_runner::restart::{Attempts, Verdict};
use drover_model::job::{RestartMode, RestartPolicy};
use drover_model::{ClientStatus, Period, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::machine::*;

#[tokio::test]
async fn a_failing_task_is_restarted_as_often_as_allowed_and_then_fails() {
    let machine = Machine::new();
    let runner = machine.run(restarts(batch("echo try; exit 3"), 2));
    let report = soon(runner.wait()).await;
    assert_eq!((report.status, report.tasks[0].restarts), (ClientStatus::Failed, 2));
    assert!(report.tasks[0].failed && exit_codes(&report).iter().all(|&code| code == 3));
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_interval_allows_exactly_its_attempts(
        (attempts, interval, delay, waits) in (0..5_u32, 5..100_u64, 0..20_u64, any::<bool>()),
        exits in prop::collection::vec((0..40_u64, any::<u64>()), 0..50),
    ) {
        let (interval, delay) = (Period::from_secs(interval), Period::from_secs(delay));
        let mut policy = RestartPolicy::default();
        (policy.attempts, policy.interval, policy.delay) = (attempts, interval, delay);
        policy.mode = if waits { RestartMode::Delay } else { RestartMode::Fail };
        let mut now = Timestamp::default();
        let (mut tracker, mut end, mut granted) = (Attempts::new(now), now + interval, 0);
        for (lifetime, jitter) in exits {
            now = now + Period::from_secs(lifetime);
            if now >= end {
                (end, granted) = (now + interval, 0);
            }
            match tracker.next(&policy, now, jitter) {
                Verdict::Restart(wait) => {
                    granted += 1;
                    prop_assert!(granted <= attempts);
                    prop_assert!(delay <= wait && wait.saturating_mul(4) <= delay.saturating_mul(5));
                    now = now + wait;
                }
                Verdict::WaitOutInterval(wait) => {
                    now = now + wait;
                    prop_assert_eq!((waits, granted, now), (true, attempts, end));
                }
                Verdict::GiveUp => prop_assert_eq!((waits, granted), (false, attempts)),
            }
        }
    }
}
