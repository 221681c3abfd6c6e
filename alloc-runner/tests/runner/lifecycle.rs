use drover_model::ClientStatus;
use drover_model::job::{Lifecycle, LifecycleHook, Task};

use crate::machine::*;

const ORDER: &str = "$NOMAD_ALLOC_DIR/data/order";

fn role(hook: LifecycleHook, sidecar: bool) -> impl Fn(&mut Task) {
    move |task| {
        let lifecycle = task.lifecycle.insert(Lifecycle::default());
        lifecycle.hook = hook;
        lifecycle.sidecar = sidecar;
    }
}

#[tokio::test]
async fn tasks_start_in_the_order_of_their_roles_and_sidecars_end_with_the_main_task() {
    let machine = Machine::new();
    let mut job = batch(&format!(
        "until grep -q poststart {ORDER}; do sleep .02; done; echo main >> {ORDER}"
    ));
    for hook in [LifecycleHook::Poststop, LifecycleHook::Poststart, LifecycleHook::Prestart] {
        job = and_task(job, hook.as_str(), &format!("echo {hook} >> {ORDER}"), role(hook, false));
    }
    let runner =
        machine.run(and_task(job, "side", "exec sleep 600", role(LifecycleHook::Prestart, true)));
    let report = soon(runner.wait()).await;
    assert_eq!(report.status, ClientStatus::Complete);
    let order = runner.files().read("alloc/data/order", 0, 999).await.unwrap();
    assert_eq!(String::from_utf8(order).unwrap(), "prestart\npoststart\nmain\npoststop\n");
    assert!(titles(&report, 4).contains(&"Main Tasks Dead"));
}

#[tokio::test]
async fn a_failed_prestart_task_keeps_the_main_task_from_starting() {
    let machine = Machine::new();
    let job = and_task(service("true"), "prepare", "false", role(LifecycleHook::Prestart, false));
    let report = soon(machine.run(job).wait()).await;
    assert_eq!(report.status, ClientStatus::Failed);
    assert_eq!(titles(&report, 0), ["Received", "Task Setup", "Sibling Task Failed"]);
}

#[tokio::test]
async fn the_end_of_the_leader_stops_the_others() {
    let machine = Machine::new();
    let job = and_task(batch("exec sleep 600"), "boss", "true", |task| task.leader = true);
    let report = soon(machine.run(job).wait()).await;
    assert_eq!(report.status, ClientStatus::Complete);
    assert!(titles(&report, 0).contains(&"Leader Task Dead"));
}

#[tokio::test]
async fn a_restart_of_all_tasks_runs_a_finished_prestart_task_again() {
    let machine = Machine::new();
    let job = service("exec sleep 600");
    let runner =
        machine.run(and_task(job, "prepare", "true", role(LifecycleHook::Prestart, false)));
    running(&runner, 0).await;
    runner.restart_all().unwrap();
    let report = running(&runner, 1).await;
    assert_eq!(report.tasks[1].restarts, 1);
    assert!(report.tasks[1].finished_at.unwrap() <= report.tasks[0].started_at.unwrap());
    runner.destroy().await.unwrap();
}

#[tokio::test]
async fn a_poststop_task_runs_though_no_other_task_could_start() {
    let machine = Machine::new();
    let job = batch("true").task(|task| task.user = "no-such-user".into());
    let runner = machine.run(and_task(job, "sweep", &format!("echo swept > {ORDER}"), |task| {
        role(LifecycleHook::Poststop, false)(task);
        task.user.clear();
    }));
    assert_eq!(soon(runner.wait()).await.status, ClientStatus::Failed);
    assert_eq!(runner.files().read("alloc/data/order", 0, 99).await.unwrap(), b"swept\n");
}
