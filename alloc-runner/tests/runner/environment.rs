//! The variables that a task's process gets.

use std::os::unix::fs::PermissionsExt;

use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{DriverSetup, RawExec, Runtime};
use drover_model::testing::{self, JobBuilder};
use drover_model::{AssignedPort, ReservedCores};
use serde_json::json;

use crate::machine::*;

/// Each `NAME=VALUE` of a `raw_exec` task, on a node whose plugin denies `PLUGIN_*`.
async fn variables(job: JobBuilder) -> Vec<String> {
    let machine = Machine::new();
    let dir = machine.0.path();
    std::fs::set_permissions(dir, PermissionsExt::from_mode(0o755)).unwrap();
    let mut setup = DriverSetup::new(dir.join("runs"));
    setup.config.insert("denied_envvars".into(), json!(["PLUGIN_*"]));
    let driver = RawExec::configured(setup).unwrap().supervisor(Supervisor::at(SUPERVISOR));
    let inherited =
        ["HOME", "USER", "LOGNAME", "PLUGIN_KEY", "SITE_A_KEY", "SITE_B", "KEY", "KEYS"];
    let runtime = Runtime::builder(testing::node(1), dir.join("allocs"))
        .host_env(inherited.map(|name| (name.into(), "agent".into())).into())
        .driver("raw_exec", driver);
    let mut alloc = job
        .task(|task| drop(task.config.insert("command".into(), json!("/usr/bin/env"))))
        .task(|task| drop(task.config.remove("args")))
        .alloc(ID);
    let mut port = drover_model::job::Port::default();
    port.label = "a-b".into();
    alloc.ports.push(AssignedPort::new(None, &port, [127, 0, 0, 1].into(), 20_000));
    let cores = ReservedCores { ids: vec![0], cpu_mhz: 2000 };
    alloc.cores = Some(cores.into());
    stdout(&runtime.build().unwrap().run(alloc)).await.lines().map(Into::into).collect()
}

fn has(variables: &[String], start: &str) -> bool {
    variables.iter().any(|variable| variable.starts_with(start))
}

#[tokio::test]
async fn the_node_and_the_task_can_each_deny_variables() {
    let denied = json!(["S*_*_KEY", "KEY", "*_DC"]);
    let job = batch("").env("PLUGIN_OWN", "1");
    let all =
        variables(job.task(|it| drop(it.config.insert("denied_envvars".into(), denied.clone()))))
            .await;
    let left =
        ["PLUGIN_", "SITE_A", "SITE_B=", "KEY=", "KEYS=", "NOMAD_DC"].map(|it| has(&all, it));
    assert_eq!(left, [false, false, true, false, true, false]);
}

#[tokio::test]
async fn home_user_and_logname_are_those_of_the_tasks_user_unless_the_job_sets_them() {
    assert!(has(&variables(batch("")).await, "HOME=agent"));
    if skipped_without_root() {
        return;
    }
    let job = batch("").env("LOGNAME", "own").env("CACHE", "${HOME}/cache");
    let all = variables(job.task(|task| task.user = "daemon".into())).await;
    let users = std::fs::read_to_string("/etc/passwd").unwrap();
    let entry = users.lines().find(|line| line.starts_with("daemon:")).unwrap();
    let home = entry.split(':').nth(5).unwrap();
    for wanted in ["USER=daemon", "LOGNAME=own", &format!("HOME={home}"), &format!("CACHE={home}/")]
    {
        assert!(has(&all, wanted), "{wanted}");
    }
}

#[tokio::test]
async fn names_and_limits_are_as_on_nomad() {
    let job = batch("").env("x-y", "1").task(|it| {
        it.resources.cores = 1;
        it.resources.cpu_mhz = 0;
    });
    let all = variables(job).await;
    for wanted in ["x-y=1", "NOMAD_PORT_a_b=", "NOMAD_HOST_IP_a-b=", "NOMAD_CPU_LIMIT=2000"] {
        assert!(has(&all, wanted), "{wanted}");
    }
    assert!(!has(&all, "NOMAD_PORT_a-b"));
}
