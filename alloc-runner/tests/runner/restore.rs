use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use drover_alloc_runner::{FileStore, MemoryStore, Origin, RunnerStore, StoreError, Stream};
use drover_model::{AllocId, ClientStatus};

use crate::machine::*;

const NOBODY: u32 = 65_534;
const SURVIVOR: &str = "trap 'echo $$' USR1; echo $$; for i in $(seq 999); do sleep .05; done";

/// Is the agent that another test starts and kills. Its first life starts a task, and its second
/// adopts, signals and stops it.
#[tokio::test]
#[ignore = "a process for other tests"]
async fn agent() {
    let Some(dir) = std::env::var_os("AGENT_DIR").map(PathBuf::from) else { return };
    // Its task must not inherit this.
    let _may_lack_root = fs::write("/proc/self/oom_score_adj", "-500")
        .or_else(|_| fs::write("/proc/self/oom_score_adj", "500"));
    let store = FileStore::open(dir.join("records")).unwrap();
    let runtime = builder(&dir, &dir.join("supervisor")).store(store).build().unwrap();
    let mut restored = runtime.restore().await.unwrap();
    let is_second_life = !restored.runners.is_empty() || !restored.unclaimed.is_empty();
    let runner = restored.runners.pop().unwrap_or_else(|| runtime.run(service(SURVIVOR).alloc(ID)));
    if !is_second_life {
        return drop(soon(runner.wait()).await);
    }
    assert_eq!(runner.context().origin(), Origin::Restored);
    running(&runner, 0).await;
    runner.signal(None, "USR1".parse().unwrap()).await.unwrap();
    output(&runner, Stream::Stdout, 2).await;
    runner.stop();
    assert_eq!(soon(runner.wait()).await.status, ClientStatus::Complete);
}

fn start_agent(dir: &Path, user: Option<u32>) -> Child {
    let mut command = Command::new(dir.join("agent"));
    command.args(["--ignored", "--exact", "restore::agent", "--nocapture"]);
    if let Some(user) = user {
        command.uid(user).gid(user);
    }
    command.env("AGENT_DIR", dir).current_dir(dir).stdout(Stdio::null()).spawn().unwrap()
}

fn parent_of(pid: i32) -> i32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap().parse().unwrap()
}

async fn a_task_survives_its_agent(user: Option<u32>) {
    let machine = Machine::new();
    let dir = machine.0.path();
    std::os::unix::fs::chown(dir, user, user).unwrap();
    // Another user may not reach the build folder. A copy made by this process could be held open
    // by a concurrent fork, and would then not start.
    for (from, to) in
        [(std::env::current_exe().unwrap(), "agent"), (SUPERVISOR.into(), "supervisor")]
    {
        assert!(Command::new("cp").arg(from).arg(dir.join(to)).status().unwrap().success());
    }
    let log = dir.join(format!("allocs/{ID}/alloc/logs/main.stdout.0"));
    let logged = || fs::read_to_string(&log).unwrap_or_default();

    let mut agent = start_agent(dir, user);
    eventually(|| logged().ends_with('\n')).await;
    let pid = logged().trim().parse().unwrap();
    let fork_server = parent_of(parent_of(pid));
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(alive(pid));
    if is_root() && user.is_none() {
        assert_eq!(fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap(), "0\n");
    }

    assert!(start_agent(dir, user).wait().unwrap().success());
    assert_eq!(logged(), format!("{pid}\n{pid}\n"));
    assert!(!alive(pid));
    eventually(|| !alive(fork_server)).await;
}

#[tokio::test]
async fn root_adopts_a_task_after_kill_9() {
    if !is_root() {
        return eprintln!("skipped without root: root_adopts_a_task_after_kill_9");
    }
    a_task_survives_its_agent(None).await;
}

#[tokio::test]
async fn a_plain_user_adopts_a_task_after_kill_9() {
    a_task_survives_its_agent(is_root().then_some(NOBODY)).await;
}

#[tokio::test]
async fn an_exit_without_an_agent_is_reported_with_its_code_and_output_and_never_runs_again() {
    let (machine, store) = (Machine::new(), MemoryStore::default());
    let runtime = || machine.builder().store(store.clone()).build().unwrap();
    let job = batch("echo $$; until [ -e go ]; do sleep .02; done; echo alone; exit 7");
    let runner = runtime().run(job.alloc(ID));
    let pid = pids(&runner).await[0];
    runner.detach().await;
    fs::write(runner.context().dirs().task("main").root.join("go"), "").unwrap();
    eventually(|| !alive(pid)).await;

    for _ in 0..2 {
        let runner = runtime().restore().await.unwrap().runners.remove(0);
        let report = soon(runner.wait()).await;
        assert_eq!((report.status, exit_codes(&report)), (ClientStatus::Failed, vec![7]));
        assert_eq!(stdout(&runner).await, format!("{pid}\nalone\n"));
    }
}

#[tokio::test]
async fn a_task_that_started_before_its_record_was_stored_is_not_started_twice() {
    let machine = Machine::new();
    let job = || service("echo $$; exec sleep 600");
    let first = machine.run(job());
    let pid = pids(&first).await[0];
    first.detach().await;

    let runtime = machine.builder().build().unwrap();
    assert_eq!(runtime.restore().await.unwrap().unclaimed, [ID]);
    let second = runtime.run(job().alloc(ID));
    running(&second, 0).await;
    second.stop();
    assert_eq!(stdout(&second).await, format!("{pid}\n"));
    assert!(!alive(pid));
}

#[tokio::test]
async fn a_damaged_record_costs_only_its_allocation() {
    let (machine, store, other) = (Machine::new(), MemoryStore::default(), AllocId::from_u128(8));
    let runtime = || machine.builder().store(store.clone()).build().unwrap();
    let mut tasks = Vec::new();
    for id in [ID, other] {
        let runner = runtime().run(service("echo $$; exec sleep 600").alloc(id));
        tasks.extend(pids(&runner).await);
        runner.detach().await;
    }
    store.put(ID, b"noise".to_vec()).await.unwrap();

    let restored = runtime().restore().await.unwrap();
    assert_eq!((restored.unclaimed, restored.runners[0].id()), (vec![ID], other));
    assert_eq!((alive(tasks[0]), alive(tasks[1])), (false, true));
    restored.runners[0].destroy().await.unwrap();
}

#[tokio::test]
async fn a_record_of_a_newer_release_is_refused() {
    let (machine, store) = (Machine::new(), MemoryStore::default());
    store.put(ID, [&[9][..], &crc32fast::hash(&[9]).to_le_bytes()].concat()).await.unwrap();
    let refusal = machine.builder().store(store).build().unwrap().restore().await.err();
    assert!(matches!(refusal, Some(StoreError::NewerFormat { alloc: ID, found: 9, .. })));
}

#[tokio::test]
async fn records_on_disk_hold_the_last_of_concurrent_writes() {
    let machine = Machine::new();
    let id = |number: u8| AllocId::from_u128((number % 3).into());
    let store = FileStore::open(machine.0.path()).unwrap();
    futures_util::future::try_join_all((0..9).map(|n| store.put(id(n), vec![n]))).await.unwrap();
    store.remove(id(1)).await.unwrap();
    drop(store);
    let reopened = FileStore::open(machine.0.path()).unwrap();
    assert_eq!(reopened.load().await.unwrap(), [(id(0), vec![6]), (id(2), vec![8])]);
}

#[tokio::test]
async fn records_on_disk_stay_small_and_outlast_a_write_that_was_cut_short() {
    let (folder, id) = (tempfile::tempdir().unwrap(), drover_model::AllocId::from_u128);
    let (store, file) = (FileStore::open(folder.path()).unwrap(), folder.path().join("records"));
    store.put(id(1), b"kept".to_vec()).await.unwrap();
    store.put(id(2), b"removed".to_vec()).await.unwrap();
    store.remove(id(2)).await.unwrap();
    for round in 0..100 {
        store.put(id(3), vec![round; 100_000]).await.unwrap();
    }
    store.put(id(1), b"cut short".to_vec()).await.unwrap();
    let bytes = std::fs::read(&file).unwrap();
    assert!(bytes.len() < 2_000_000);
    for cut in [1, 9, 20] {
        std::fs::write(&file, &bytes[..bytes.len() - cut]).unwrap();
        FileStore::open(folder.path()).unwrap().put(id(4), b"later".to_vec()).await.unwrap();
        let records = FileStore::open(folder.path()).unwrap().load().await.unwrap();
        assert!(
            records
                == [
                    (id(1), b"kept".to_vec()),
                    (id(3), vec![99; 100_000]),
                    (id(4), b"later".to_vec())
                ]
        );
    }
}
