//! Each built-in driver against the conformance suite, and what `exec` adds to it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{Docker, Driver, DriverSetup, Exec, RawExec, Stream, conformance};
use drover_model::{AllocId, TaskEventKind};
use serde_json::{Value, json};

use crate::engine::*;
use crate::machine::*;

fn shell(script: &str) -> Value {
    json!({ "command": "/bin/sh", "args": ["-c", script] })
}

fn exec(dir: &Path) -> Exec {
    Exec::configured(DriverSetup::new(dir.join("exec")))
        .unwrap()
        .supervisor(Supervisor::at(SUPERVISOR))
}

#[tokio::test]
async fn raw_exec_conforms() {
    let dir = tempfile::tempdir().unwrap();
    conformance::check_driver(
        dir.path(),
        || RawExec::new(dir.path().join("runs")).supervisor(Supervisor::at(SUPERVISOR)),
        shell,
    )
    .await;
}

#[tokio::test]
async fn exec_conforms() {
    let dir = tempfile::tempdir().unwrap();
    if !is_root() {
        assert!(exec(dir.path()).fingerprint().await.description.contains("root"));
        return eprintln!("skipped without root: exec_conforms");
    }
    conformance::check_driver(dir.path(), || exec(dir.path()), shell).await;
}

#[tokio::test]
async fn exec_reports_a_kill_for_memory_and_leaves_no_cgroup() {
    if !is_root() {
        return eprintln!(
            "skipped without root: exec_reports_a_kill_for_memory_and_leaves_no_cgroup"
        );
    }
    let (machine, id) = (Machine::new(), AllocId::from_u128(u128::from(std::process::id()) << 96));
    let job =
        batch("touch /bin/new || echo read-only; x=a; while :; do x=$x$x; done").task(|task| {
            task.driver = "exec".into();
            task.resources.memory_mb = 16;
        });
    let runner = machine
        .builder()
        .driver("exec", exec(machine.0.path()))
        .build()
        .unwrap()
        .run(job.alloc(id));
    let (report, output) = (soon(runner.wait()).await, stdout(&runner).await);
    assert_eq!(output, "read-only\n", "{}", story(&report));
    assert!(
        report.tasks[0].events.iter().any(|event| matches!(
            event.kind,
            TaskEventKind::Terminated { out_of_memory: true, .. }
        )),
        "{}",
        story(&report)
    );
    runner.destroy().await.unwrap();
    assert_eq!(
        Command::new("find")
            .args(["/sys/fs/cgroup", "-name", &format!("*{id}*")])
            .output()
            .unwrap()
            .stdout,
        b""
    );
}

#[tokio::test]
async fn java_runs_a_class_with_its_options_path_and_arguments() {
    let (machine, wrong) = (Machine::new(), Exec::validate_java(&Default::default()));
    assert!(wrong.unwrap_err().to_string().contains("`jar_path` or `class`"));
    let java = Exec::java(DriverSetup::new(machine.0.path().join("java"))).unwrap();
    let java = java.supervisor(Supervisor::at(SUPERVISOR));
    let status = java.fingerprint().await;
    if !status.healthy {
        return eprintln!("skipped, as {}: java_runs_a_class", status.description);
    }
    assert!(status.attributes.contains_key("driver.java.version"), "{status:?}");
    // Every runtime has this class, so no compiler is needed.
    let config = json!({
        "class": "sun.security.tools.keytool.Main", "class_path": "${NOMAD_TASK_DIR}/lib",
        "jvm_options": ["-XshowSettings:all", "-Dword=sesame"], "args": ["-list", "-help"],
    });
    let job = batch("").task(|task| {
        task.resources.memory_mb = 200;
        task.driver = "java".into();
        task.config = serde_json::from_value(config.clone()).unwrap();
    });
    let runtime = machine.builder().driver("java", java).build().unwrap();
    let runner = runtime.run(job.alloc(AllocId::from_u128(fastrand::u128(..))));
    let report = soon(runner.wait()).await;
    let said = output(&runner, Stream::Stderr, usize::MAX).await;
    runner.destroy().await.unwrap();
    assert_eq!(exit_codes(&report), [0], "{said}{}", story(&report));
    let limit = "Memory Limit: 200.00M";
    for wanted in ["java.class.path = /local/lib", "word = sesame", "keytool -list", limit] {
        assert!(said.contains(wanted), "{said}");
    }
    // The virtual machine looks for its limit by itself, and needs more controllers to find it.
    let heap = said.lines().find(|line| line.contains("Max. Heap Size")).unwrap();
    let mebibytes = heap.rsplit(' ').next().and_then(|size| size.strip_suffix('M')?.parse().ok());
    assert!(mebibytes.is_some_and(|size: f64| size < 200.0), "{heap}");
}

#[tokio::test]
async fn no_nobody_of_the_node_reads_a_container_of_nobody_which_keeps_its_groups() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let dir = machine.0.path();
    let _engine = Engine::start(dir).await;
    let images =
        "mkdir image/etc && echo nobody:x:65534:65534::/home/own:/bin/sh > image/etc/passwd &&
        printf 'other:x:43:some\\nextra:x:44:some,nobody\\n' > image/groups &&
        ln -s /groups image/etc/group &&
        tar -C image -c . | docker import -c 'USER nobody' - named:1 &&
        tar -C image -c . | docker import -c 'USER 65534:65534' - numbered:1";
    assert!(with_engine(dir, images));
    let driver = Docker::configured(docker_setup(dir)).unwrap();
    let runtime = machine.builder().driver("docker", driver).build().unwrap();

    // The image, the job's `user`, the groups that the engine would give, and whether it is closed.
    for (image, user, groups, is_closed) in [
        ("named:1", "", &[44, 45, NOBODY][..], true),
        ("numbered:1", "", &[45, NOBODY], true),
        ("busybox:local", "65534", &[0, 45], true),
        ("named:1", "65534:65534", &[45, NOBODY], false),
    ] {
        let mark = format!("mark-{}", fastrand::u64(..));
        let script = "echo own > /local/file; id -u; id -G; exec sleep 600";
        let config = json!({
            "image": image, "network_mode": "none", "group_add": ["45"], "command": "/bin/sh",
            "args": ["-c", script],
        });
        let job = batch("").env("MARK", &mark).task(|task| {
            task.driver = "docker".into();
            task.config = serde_json::from_value(config.clone()).unwrap();
            task.user = user.into();
            task.kill_signal = "SIGKILL".into();
        });
        let runner = runtime.run(job.alloc(AllocId::from_u128(fastrand::u128(..))));
        let said = output(&runner, Stream::Stdout, 2).await;
        let file = format!("/proc/{}/root/local/file", sleeping_with(&mark).await);
        let by_root = std::fs::read_to_string(&file);
        let by_nobody = Command::new("cat").arg(&file).uid(NOBODY).gid(NOBODY).output().unwrap();
        let events = story(&runner.report());
        runner.destroy().await.unwrap();

        assert_eq!(by_root.ok().as_deref(), Some("own\n"), "{image} {user}: {events}");
        assert_eq!(by_nobody.stdout.is_empty(), is_closed, "{image} {user}");
        let mut ids: Vec<u32> = said.split_whitespace().flat_map(str::parse).collect();
        assert_eq!(ids[0], NOBODY);
        let mut kept = ids.split_off(if is_closed { 2 } else { 1 });
        kept.sort_unstable();
        assert_eq!(kept, groups, "{image} {user}");
    }
    assert!(with_engine(dir, "test -z \"$(docker ps -aq)\""));
}

#[tokio::test]
async fn docker_conforms() {
    if !is_root() {
        return eprintln!("skipped without root: docker_conforms");
    }
    let dir = tempfile::tempdir().unwrap();
    let _engine = Engine::start(dir.path()).await;
    let endpoint = endpoint(dir.path());
    let setup = docker_setup(dir.path());
    let config = |script: &str| {
        json!({
            "image": "busybox:local", "network_mode": "none", "command": "/bin/sh",
            "args": ["-c", script],
        })
    };
    conformance::check_driver(dir.path(), || Docker::configured(setup.clone()).unwrap(), config)
        .await;

    // With a terminal the log has no frames, though a long line is still cut.
    let mut config = config("printf '%40000s\\n' long; printf unended");
    config["tty"] = true.into();
    let job = batch("").task(|task| {
        task.driver = "docker".into();
        task.config = serde_json::from_value(config.clone()).unwrap();
    });
    let machine = Machine::new();
    let builder = machine.builder().driver("docker", Docker::configured(setup).unwrap());
    let runner = builder.build().unwrap().run(job.alloc(ID));
    soon(runner.wait()).await;
    let said = stdout(&runner).await;
    runner.destroy().await.unwrap();
    assert_eq!((said.len(), said.trim_start()), (40_009, "long\r\nunended"));

    let left = Command::new("docker").args(["-H", &endpoint, "ps", "-aq"]).output().unwrap();
    assert!(left.status.success() && left.stdout.is_empty(), "{left:?}");
}

#[tokio::test]
async fn a_container_is_killed_at_its_deadline_without_an_agent() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let dir = machine.0.path();
    let _engine = Engine::start(dir).await;
    let driver = Docker::configured(docker_setup(dir)).unwrap();
    let driver = driver.supervisor(Supervisor::at(SUPERVISOR));
    let config = json!({
        "image": "busybox:local", "network_mode": "none", "command": "/bin/sleep", "args": ["600"],
    });
    let job = service("").task(|task| {
        task.driver = "docker".into();
        task.config = serde_json::from_value(config.clone()).unwrap();
    });
    let runner = machine.builder().driver("docker", driver).build().unwrap().run(job.alloc(ID));
    runner.set_deadline(crate::deadline::after(900));
    running(&runner, 0).await;
    let is_empty = || with_engine(dir, "test -z \"$(docker ps -q)\"");
    assert!(!is_empty());
    crate::deadline::abandon_before_deadline(runner).await;
    eventually(is_empty).await;
}
