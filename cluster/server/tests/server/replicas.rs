//! Restores that go wrong, and replicas that differ.

use std::future::poll_fn;
use std::path::Path;
use std::task::Poll;

use drover_model::{Period, testing};
use drover_rpc::calls::{GetAutopilot, RegisterJob, RestoreSnapshot, SaveSnapshot};
use drover_rpc::{CallError, Options, Reading, Request, Response};
use drover_server::{Server, ServerConfig};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::harness::{gossip_of, start, until, voters};

async fn register(server: &Server, name: &str, ballast: &str) {
    let job = testing::service_job(name).count(0).env("BALLAST", ballast).build();
    server.peer().call(RegisterJob::new(job.into())).await.unwrap();
}

async fn save(server: &Server) -> Vec<u8> {
    let chunks = server.peer().stream(SaveSnapshot::new(), Options::default()).await.unwrap();
    chunks.map_ok(|chunk| chunk.data).try_concat().await.unwrap()
}

async fn restore(server: &Server, file: Vec<u8>) -> Result<Response, CallError> {
    let request = Request::new(RestoreSnapshot::new(), Options::default());
    server.peer().send(request.with_upload(Some(stream::iter([Ok(file)]).boxed()))).await
}

#[tokio::test]
async fn a_restore_whose_caller_hangs_up_is_dropped() {
    let server = start("only", |_| {}).await;
    register(&server, "large", &"x".repeat(3 << 20)).await;
    let is_restoring = || server.store().snapshot().is_restoring();

    let mut restoring = restore(&server, save(&server).await).boxed();
    poll_fn(|context| match is_restoring() {
        true => Poll::Ready(()),
        false => restoring.poll_unpin(context).map(|_| panic!("it came in one piece")),
    })
    .await;
    drop(restoring);

    until(async || is_restoring(), false).await;
    assert_eq!(server.store().snapshot().rewound_at().0, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_not_restored_while_a_server_is_too_old_to_read_it() {
    let new = start("new", |_| {}).await;
    let (file, join) = (save(&new).await, gossip_of(&new).await);
    let _old = start("old", |config| {
        config.version = "0.1.0".into();
        config.join = join;
        config.bootstrap_expect = 0;
    })
    .await;
    until(async || voters(&new).await, 2).await;

    let refusal = restore(&new, file).await.err().unwrap().to_string();
    assert!(refusal.ends_with("old has 0.1.0"), "{refusal}");
}

/// Changes `from` to `to` in a server's Raft snapshot, which is one chunk, and mends its checksums.
fn alter_snapshot(folder: &Path, from: &[u8], to: &[u8]) {
    let path = folder.join("raft/snapshots").read_dir().unwrap().map(|file| file.unwrap().path());
    let path = path.max().unwrap();
    let index: u64 = path.file_stem().unwrap().to_str().unwrap().parse().unwrap();
    let mut file = std::fs::read(&path).unwrap();
    let (at, end) = (file.windows(from.len()).position(|part| part == from).unwrap(), file.len());
    file[at..at + to.len()].copy_from_slice(to);
    let chunk = [&index.to_be_bytes()[..], &file[16..20], &file[24..end - 8]].concat();
    file[20..24].copy_from_slice(&crc32fast::hash(&chunk).to_be_bytes());
    file[end - 4..]
        .copy_from_slice(&crc32fast::hash(&[&chunk[..], &[0; 4]].concat()).to_be_bytes());
    std::fs::write(path, file).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_whose_state_differs_is_named_until_a_restore_mends_it() {
    let often = |config: &mut ServerConfig| config.digest_interval = Period::from_millis(50);
    let first = start("first", often).await;
    register(&first, "web", "as it was written").await;
    let (join, folder) = (gossip_of(&first).await, tempfile::tempdir().unwrap());
    let joining = |config: &mut ServerConfig| {
        often(config);
        config.join = join.clone();
        config.bootstrap_expect = 0;
        config.min_voters = 3;
    };
    let on_disk = |config: &mut ServerConfig| {
        joining(config);
        config.data_dir = Some(folder.path().into());
    };
    let (_second, third) = (start("second", joining).await, start("third", on_disk).await);
    until(async || voters(&first).await, 3).await;

    third.shutdown().await;
    drop(third);
    alter_snapshot(folder.path(), b"as it was written", b"as it was altered");
    let _third = start("third", on_disk).await;

    let diverged = async || {
        let found = first.peer().call(GetAutopilot::new()).await.unwrap_or_default();
        let named = found.servers.iter().filter(|(peer, _)| found.diverged.contains_key(&peer.id));
        named.filter_map(|(peer, _)| peer.name.clone()).collect::<Vec<_>>().join(" ")
    };
    until(&diverged, "third.global".to_owned()).await;
    let metric =
        first.metrics().into_iter().find(|metric| metric.name == "nomad.raft.divergedPeers");
    assert!(!first.is_leader() || matches!(metric.unwrap().reading, Reading::Gauge(1.0)));

    restore(&first, save(&first).await).await.unwrap();
    until(&diverged, String::new()).await;
}
