//! How `raw_exec` keeps to a task's `resources`, and where it cannot.

use std::process::Command;

use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{DriverSetup, RawExec};
use drover_model::{ClientStatus, ReservedCores, TaskEventKind};
use serde_json::{Value, json};

use crate::machine::*;

/// Holds 64 MiB.
const HUNGRY: &str = "x=a; for _ in $(seq 26); do x=$x$x; done";

fn configured(machine: &Machine, settings: Value) -> RawExec {
    let mut setup = DriverSetup::new(machine.0.path().join("runs"));
    setup.config = serde_json::from_value(settings).unwrap();
    RawExec::configured(setup).unwrap().supervisor(Supervisor::at(SUPERVISOR))
}

#[tokio::test]
async fn a_task_is_killed_at_its_memory_and_says_so() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let report = soon(machine.run(batch(HUNGRY).resources(100, 16)).wait()).await;
    let is_killed = |kind: &TaskEventKind| {
        matches!(kind, TaskEventKind::Terminated { out_of_memory: true, .. })
    };
    assert!(
        report.tasks[0].events.iter().any(|event| is_killed(&event.kind)),
        "{}",
        story(&report)
    );
}

#[tokio::test]
async fn a_task_may_use_its_memory_max() {
    let machine = Machine::new();
    let job = batch(HUNGRY).resources(100, 16).task(|task| task.resources.memory_max_mb = 1024);
    let mut alloc = job.alloc(ID);
    alloc.oversubscribed = true;
    let report = soon(machine.builder().build().unwrap().run(alloc).wait()).await;
    assert_eq!(report.status, ClientStatus::Complete, "{}", story(&report));
}

#[tokio::test]
async fn a_task_has_its_share_and_cannot_leave_its_core_and_its_cgroups_go_with_it() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let job = service("echo $$; taskset ffff nproc; exec sleep 600").resources(0, 64);
    let mut alloc = job.task(|task| task.resources.cores = 1).alloc(ID);
    let cores = ReservedCores { ids: vec![0], ..ReservedCores::default() };
    alloc.cores = Some(cores.into());
    let runner = machine.builder().build().unwrap().run(alloc);
    let pid = pids(&runner).await[0];
    let said = output(&runner, drover_alloc_runner::Stream::Stdout, 2).await;
    let share = cgroup_file(pid, "cpu", "cpu.shares").or(cgroup_file(pid, "cpu", "cpu.weight"));
    let membership = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    runner.destroy().await.unwrap();

    assert_eq!(said, format!("{pid}\n1\n"));
    // One of two cores of 4,000 MHz in all, under either version.
    assert!(matches!(share.as_deref(), Some("2000" | "77")), "{share:?}");
    let mut names = membership.lines().filter_map(|line| line.rsplit('/').next());
    let name = names.find(|name| name.starts_with("drover-")).unwrap();
    let left = Command::new("find").args(["/sys/fs/cgroup", "-name", name]).output().unwrap();
    assert_eq!(left.stdout, b"");
}

#[tokio::test]
async fn a_task_runs_without_limits_if_the_operator_says_so_or_no_cgroup_can_be_made() {
    // Every cgroup has a file of that name, so no folder can have it.
    for settings in [json!({ "no_cgroups": true }), json!({ "cgroup_parent": "cgroup.procs" })] {
        let machine = Machine::new();
        let builder = machine.builder().driver("raw_exec", configured(&machine, settings));
        let runner = builder.build().unwrap().run(batch(HUNGRY).resources(100, 16).alloc(ID));
        let report = soon(runner.wait()).await;
        assert_eq!(report.status, ClientStatus::Complete, "{}", story(&report));
    }
}
