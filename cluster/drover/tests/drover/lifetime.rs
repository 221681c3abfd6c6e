//! Starting and ending clusters, and what they leave to the program and the machine.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use drover::model::{Diagnostic, Job};
use drover::rpc::Dialer;
use drover::rpc::calls::ListRegions;
use drover::server::Admission;
use drover::state::State;
use drover::{Client, Cluster, ClusterError, FnTask};
use tokio::sync::Notify;

use crate::harness::*;

struct Holds(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

impl Admission for Holds {
    fn admit(&self, _: &mut Job, _: &State) -> Vec<Diagnostic> {
        Vec::new()
    }
}

#[tokio::test]
async fn two_clusters_are_apart_and_leave_nothing_after_a_shutdown_or_a_drop() {
    let held = Arc::new(());
    let holding = || {
        let on_the_server = Holds(Arc::clone(&held));
        let held = Arc::clone(&held);
        builder().admission(on_the_server).function("hold", move |task: FnTask| {
            let held = Arc::clone(&held);
            async move {
                task.stopped().await;
                drop(held);
                Ok(())
            }
        })
    };
    let clusters = [start(holding()).await, start(holding()).await];
    for (cluster, id) in clusters.iter().zip(["first", "second"]) {
        soon(cluster.wait(&cluster.submit(&service(id, "hold")).await.unwrap())).await.unwrap();
        assert_eq!(cluster.jobs().await.unwrap().len(), 1);
    }
    let folders = clusters.each_ref().map(socket_folder);
    let [first, second] = clusters;
    let client = first.client();
    soon(first.shutdown()).await.unwrap();
    drop(second);

    assert!(folders.iter().all(|folder| !folder.parent().unwrap().exists()), "{folders:?}");
    assert!(soon(client.jobs()).await.is_err());
    soon(async {
        while Arc::strong_count(&held) > 1 {
            tokio::task::yield_now().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_folder_keeps_jobs_and_takes_one_cluster_at_a_time() {
    let top = tempfile::tempdir().unwrap();
    // Longer than the path of a socket may be.
    let folder = top.path().join("deep".repeat(40));
    let began = Arc::new(Notify::new());
    let notify = Arc::clone(&began);
    let first = builder().data_dir(&folder).function("work", move |_: FnTask| {
        notify.notify_one();
        std::future::pending()
    });
    let first = start(first).await;
    soon(first.wait(&first.submit(&batch("done", "echo", "")).await.unwrap())).await.unwrap();
    first.submit(&batch("unfinished", "work", "")).await.unwrap();
    soon(began.notified()).await;
    let second = soon(builder().data_dir(&folder).start()).await;
    assert!(matches!(second, Err(ClusterError::FolderInUse { .. })), "{second:?}");
    first.jobs().await.unwrap();
    soon(first.shutdown()).await.unwrap();

    let next = start(builder().data_dir(&folder).function("work", async |_: FnTask| Ok(()))).await;
    next.submit(&batch("new", "echo", "")).await.unwrap();
    for id in ["done", "unfinished", "new"] {
        let allocs = soon(next.wait(id)).await.unwrap().allocations;
        assert_eq!((allocs.len(), allocs[0].task_states["main"].restarts), (1, 0), "{id}");
    }
    drop(next);
    drover::alloc_runner::unmount_secrets(&folder.join("alloc")).unwrap();
}

#[tokio::test]
async fn by_default_nobody_else_can_call_it_and_no_signal_is_taken() {
    let cluster = start(builder()).await;
    assert_eq!(socket_folder(&cluster).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let node = format!("/v1/node/{}", cluster.nodes().await.unwrap()[0].id);
    assert_eq!(cluster.call("GET", &node, None).await.unwrap()["HTTPAddr"], "");

    let rpc = cluster.call("GET", "/v1/status/leader", None).await.unwrap();
    let rpc = rpc.as_str().unwrap();
    assert!(rpc.starts_with("127.0.0.1:"), "{rpc}");
    let without_secret =
        async { Dialer::new().dial(rpc, "global").await?.call(ListRegions::new()).await };
    assert!(soon(without_secret).await.is_err());

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let hup_int_term = 1 << 0 | 1 << 1 | 1 << 14;
    assert_eq!(u64::from_str_radix(caught.trim(), 16).unwrap() & hup_int_term, 0);
}

#[tokio::test]
async fn a_port_is_opened_on_request_and_only_on_loopback() {
    let cluster = start(builder().unauthenticated_http(([127, 0, 0, 1], 0).into())).await;
    assert!(cluster.url().starts_with("http://127.0.0.1:"));
    assert_eq!(Client::new(cluster.url()).nodes().await.unwrap().len(), 1);
    let open = soon(builder().unauthenticated_http(([0, 0, 0, 0], 0).into()).start()).await;
    assert!(open.unwrap_err().to_string().contains("whoever can reach"));
}

#[tokio::test]
async fn a_forgotten_supervisor_is_named() {
    let started = Cluster::builder().raw_exec().start().await;
    assert!(matches!(started, Err(ClusterError::NoSupervisor)), "{started:?}");

    use drover::alloc_runner::RawExec;
    let cluster = start(builder().driver("raw_exec", RawExec::configured, RawExec::validate)).await;
    let file = batch("true", "raw_exec", "config { command = \"true\" }");
    let refusal = cluster.submit(&file).await.unwrap_err().to_string();
    assert!(refusal.contains("run_if_requested"), "{refusal}");
}
