//! The checks that every driver should pass. They panic at the first that it fails.
//!
//! ```no_run
//! # use drover_alloc_runner::{RawExec, conformance};
//! # async fn test(dir: &std::path::Path) {
//! let shell = |script: &str| serde_json::json!({ "command": "/bin/sh", "args": ["-c", script] });
//! conformance::check_driver(dir, || RawExec::new(dir.join("runs")), shell).await;
//! # }
//! ```

use std::path::Path;
use std::time::Duration;

use drover_model::{AllocId, ClientStatus, Period, TaskEventKind, TaskPhase, testing};
use serde_json::Value;

use crate::{AllocRunner, Driver, ExecInput, ExecOutput, FileStore, LogStart, Runtime, Stream};

const LOOP: &str = "echo up; while :; do sleep 0.1; done";

async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future)
        .await
        .unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

async fn expect_output(runner: &AllocRunner, stream: Stream, wanted: &str) {
    let mut reader = runner.logs("main", stream, LogStart::FromStart(0), true).await.expect("logs");
    let mut seen = Vec::new();
    while seen.len() < wanted.len()
        && let Some(chunk) = soon(wanted, reader.next()).await.expect("a log")
    {
        seen.extend(chunk.data);
    }
    assert_eq!(String::from_utf8_lossy(&seen), wanted, "{:?}", runner.report().tasks);
}

async fn expect_exit(runner: &AllocRunner, wanted: i32) {
    let report = soon("the end", runner.wait()).await;
    let codes = report.tasks[0].events.iter().filter_map(|event| {
        if let TaskEventKind::Terminated { exit_code, .. } = event.kind {
            Some(exit_code)
        } else {
            None
        }
    });
    assert_eq!(codes.collect::<Vec<_>>(), [wanted], "{:?}", report.tasks);
    runner.destroy().await.expect("cleaning up");
}

/// Runs tasks on drivers from `make`, which must share their folder as those of a restarted agent
/// do. `shell` gives the `config` that runs a shell script, and `dir` is an empty folder.
pub async fn check_driver<D: Driver + 'static>(
    dir: &Path,
    make: impl Fn() -> D,
    shell: impl Fn(&str) -> Value,
) {
    let status = make().fingerprint().await;
    assert!(status.detected && status.healthy, "{}", status.description);
    let node = || {
        Runtime::builder(testing::node(1), dir.join("allocs"))
            .driver("it", make())
            .store(FileStore::open(dir.join("records")).expect("a store"))
            .build()
            .expect("a runtime")
    };
    let alloc = |script: &str| {
        let config =
            serde_json::from_value::<drover_model::job::Opaque>(shell(script)).expect("a `config`");
        let job = testing::batch_job("job").task(|task| {
            task.driver = "it".into();
            task.config = config.clone();
            task.kill_signal = "SIGTERM".into();
            task.restart.attempts = 0;
            task.kill_timeout = Period::from_secs(1);
            task.env.insert("WORD".into(), "two words".into());
        });
        job.alloc(AllocId::from_u128(fastrand::u128(..)))
    };

    // The environment, the folders, both streams and the exit code.
    let runtime = node();
    let runner = runtime.run(alloc("echo $WORD; echo aside >&2; for dir in $NOMAD_ALLOC_DIR/data $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR; do echo kept > $dir/note || exit 1; done; exit 7"));
    assert_eq!(soon("the end", runner.wait()).await.status, ClientStatus::Failed);
    expect_output(&runner, Stream::Stdout, "two words\n").await;
    expect_output(&runner, Stream::Stderr, "aside\n").await;
    assert_eq!(
        runner.files().read("main/local/note", 0, 9).await.expect("the task's file"),
        b"kept\n"
    );
    expect_exit(&runner, 7).await;

    // A signal, a command inside with and without a terminal, and the kill after the timeout.
    let runner = runtime.run(alloc(&format!("trap 'echo hangup' HUP; trap '' TERM; {LOOP}")));
    expect_output(&runner, Stream::Stdout, "up\n").await;
    soon("the start", runner.wait_for(|report| report.tasks[0].phase == TaskPhase::Running)).await;
    runner.signal(None, "SIGHUP".parse().expect("a signal")).await.expect("signalling");
    expect_output(&runner, Stream::Stdout, "up\nhangup\n").await;
    for terminal in [false, true] {
        let words = ["/bin/sh", "-c", "read line; test -t 0; echo $line $WORD $?; exit 3"]
            .map(String::from);
        let mut session =
            runner.context().task("main").exec(&words, terminal).await.expect("a command");
        let mut seen = Vec::new();
        session.input().send(ExecInput::Data(b"typed\n".to_vec())).await.expect("typing");
        let last = loop {
            match soon("the command", session.next()).await {
                Some(ExecOutput::Stdout(bytes)) => seen.extend(bytes),
                other => break other,
            }
        };
        let seen = String::from_utf8_lossy(&seen);
        assert!(
            seen.contains(&format!("typed two words {}", u8::from(!terminal)))
                && last == Some(ExecOutput::Exited(3)),
            "{seen:?} {last:?}"
        );
    }
    runner.stop();
    expect_exit(&runner, 137).await;

    // Adoption: of a task that runs on, and of one that ends while no agent is there.
    let script = "echo up; until [ -e $NOMAD_ALLOC_DIR/data/go ]; do sleep 0.1; done; echo down; echo > $NOMAD_ALLOC_DIR/data/gone; exit 9";
    let runners = [(); 2].map(|()| runtime.run(alloc(script)));
    let data = runners.each_ref().map(|runner| runner.context().dirs().shared.join("data"));
    for runner in &runners {
        expect_output(runner, Stream::Stdout, "up\n").await;
        runner.detach().await;
    }
    drop((runners, runtime));
    std::fs::write(data[0].join("go"), "").expect("a file");
    soon("the exit", async {
        while !data[0].join("gone").exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    let runners = node().restore().await.expect("restoring").runners;
    std::fs::write(data[1].join("go"), "").expect("a file");
    assert_eq!(runners.len(), 2);
    for runner in runners {
        soon("the end", runner.wait()).await;
        expect_output(&runner, Stream::Stdout, "up\ndown\n").await;
        expect_exit(&runner, 9).await;
    }
    assert_eq!(dir.join("allocs").read_dir().expect("the folder").count(), 0);
}
