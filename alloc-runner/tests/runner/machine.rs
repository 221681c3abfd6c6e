//! A node in a temporary folder, and ways to wait for what happens on it.

use std::path::Path;
use std::time::Duration;

use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{AllocRunner, LogStart, RawExec, Runtime, RuntimeBuilder, Stream};
use drover_model::job::Task;
use drover_model::testing::{self, JobBuilder};
use drover_model::{AllocId, AllocReport, Period, TaskEventKind, TaskPhase};
use tempfile::TempDir;

pub(crate) const SUPERVISOR: &str = env!("CARGO_BIN_EXE_drover-supervisor");
pub(crate) const ID: AllocId = AllocId::from_u128(7 << 96);
pub(crate) const NOBODY: u32 = 65_534;
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Machine(pub TempDir);

impl Machine {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn builder(&self) -> RuntimeBuilder {
        builder(self.0.path(), SUPERVISOR.as_ref())
    }

    pub(crate) fn run(&self, job: JobBuilder) -> AllocRunner {
        self.builder().build().unwrap().run(job.alloc(ID))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _may_have_failed = drover_alloc_runner::unmount_secrets(&self.0.path().join("allocs"));
    }
}

pub(crate) fn builder(dir: &Path, supervisor: &Path) -> RuntimeBuilder {
    let driver = RawExec::new(dir.join("runs")).supervisor(Supervisor::at(supervisor));
    Runtime::builder(testing::node(1), dir.join("allocs")).driver("raw_exec", driver)
}

pub(crate) fn batch(script: &str) -> JobBuilder {
    restarts(testing::batch_job("job").script(script), 0)
}

pub(crate) fn service(script: &str) -> JobBuilder {
    restarts(testing::service_job("job").script(script), 0)
}

pub(crate) fn restarts(job: JobBuilder, attempts: u32) -> JobBuilder {
    job.task(|task| {
        task.restart.attempts = attempts;
        task.restart.delay = Period::from_millis(1);
    })
}

/// Adds a task like the first, with its own name and script.
pub(crate) fn and_task(
    job: JobBuilder,
    name: &str,
    script: &str,
    change: impl Fn(&mut Task),
) -> JobBuilder {
    let config = batch(script).build().groups[0].tasks[0].config.clone();
    job.group(|group| {
        let mut task = group.tasks[0].clone();
        task.name = name.into();
        task.config = config.clone();
        change(&mut task);
        group.tasks.push(task);
    })
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub(crate) async fn eventually(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub(crate) async fn running(runner: &AllocRunner, restarts: u32) -> AllocReport {
    soon(runner.wait_for(|report| {
        (report.tasks[0].phase, report.tasks[0].restarts) == (TaskPhase::Running, restarts)
    }))
    .await
}

/// Follows the output of `main` until it has `lines` lines or the task has ended.
pub(crate) async fn output(runner: &AllocRunner, stream: Stream, lines: usize) -> String {
    let mut reader = runner.logs("main", stream, LogStart::FromStart(0), true).await.unwrap();
    let mut text = String::new();
    while text.matches('\n').count() < lines
        && let Some(chunk) = soon(reader.next()).await.unwrap()
    {
        text.push_str(str::from_utf8(&chunk.data).unwrap());
    }
    text
}

pub(crate) async fn stdout(runner: &AllocRunner) -> String {
    output(runner, Stream::Stdout, usize::MAX).await
}

/// The process ids in the first line of output.
pub(crate) async fn pids(runner: &AllocRunner) -> Vec<i32> {
    let text = output(runner, Stream::Stdout, 1).await;
    text.lines().next().unwrap().split(' ').map(|pid| pid.parse().unwrap()).collect()
}

/// The id of the `sleep` that has `mark` in its environment.
pub(crate) async fn sleeping_with(mark: &str) -> i32 {
    let is_it = |pid: &i32| {
        let read =
            |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("comm") == "sleep\n" && read("environ").contains(mark)
    };
    let mut found = None;
    eventually(|| {
        let entries = std::fs::read_dir("/proc").unwrap().flatten();
        found = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_it);
        found.is_some()
    })
    .await;
    found.unwrap()
}

pub(crate) fn alive(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) fn titles(report: &AllocReport, task: usize) -> Vec<&str> {
    report.tasks[task].events.iter().map(|event| event.kind.title()).collect()
}

pub(crate) fn exit_codes(report: &AllocReport) -> Vec<i32> {
    let code = |kind: &TaskEventKind| match kind {
        TaskEventKind::Terminated { exit_code, .. } => Some(*exit_code),
        _ => None,
    };
    report.tasks[0].events.iter().filter_map(|event| code(&event.kind)).collect()
}

pub(crate) fn story(report: &AllocReport) -> String {
    report.tasks[0].events.iter().map(|event| format!("{}\n", event.kind)).collect()
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Says so under the test's name, which is that of its thread.
pub(crate) fn skipped_without_root() -> bool {
    if !is_root() {
        eprintln!("skipped without root: {}", std::thread::current().name().unwrap_or_default());
    }
    !is_root()
}

/// Runs this test again with a network, mounts, a `/run` and a process table of its own, after the
/// commands `prelude`, and is true only in that run.
pub(crate) fn is_isolated_after(prelude: &str) -> bool {
    const MARK: &str = "DROVER_TEST_IS_ISOLATED";
    if std::env::var_os(MARK).is_some() {
        return true;
    } else if skipped_without_root() {
        return false;
    }
    let script = format!("set -e; ip link set lo up; mount -t tmpfs none /run\n{prelude}\n\"$@\"");
    let mut command = std::process::Command::new("unshare");
    command.args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child"]).env(MARK, "");
    command.args(["bash", "-c", &script, "isolated"]).arg(std::env::current_exe().unwrap());
    let done = command.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
    let said = [done.stdout, done.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    assert!(said.contains("ok. 1 passed"), "{said}");
    false
}

/// That file of the process's cgroup, under either version.
pub(crate) fn cgroup_file(pid: i32, controller: &str, name: &str) -> Option<String> {
    let membership = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_it = controllers.is_empty() || controllers.split(',').any(|one| one == controller);
        let file = is_it.then(|| format!("/sys/fs/cgroup/{controllers}{path}/{name}"))?;
        Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
    })
}
