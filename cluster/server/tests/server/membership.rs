//! Who joins whom, and what a region's versions allow.

use drover_model::{Secret, testing};
use drover_rpc::calls::{JoinServer, RegisterJob};
use drover_server::{Feature, ServerConfig};

use crate::harness::{gossip_of, members, start, until, voters};

#[tokio::test(flavor = "multi_thread")]
async fn a_feature_waits_for_the_servers_of_its_own_region_only() {
    const TELEPORT: Feature = Feature::new("teleport", [1, 10, 0]);
    let first = start("first", |config| config.version = "1.10.0".into()).await;
    let join = gossip_of(&first).await;
    let old = |config: &mut ServerConfig| {
        config.version = "1.9.7".into();
        config.join = join.clone();
    };
    let abroad = start("abroad", |config| {
        old(config);
        config.region = "west".into()
    })
    .await;
    until(async || members(&first).await, 2).await;
    assert!(first.supports(&TELEPORT).is_ok() && abroad.supports(&TELEPORT).is_err());

    let laggard = start("laggard", |config| {
        old(config);
        config.bootstrap_expect = 0
    })
    .await;
    let _third = start("third", |config| {
        config.version = "2.0.0-rc1".into();
        config.join = join.clone();
        config.bootstrap_expect = 0;
    })
    .await;
    until(async || voters(&first).await, 3).await;
    assert!(first.supports(&TELEPORT).unwrap_err().to_string().ends_with(": laggard has 1.9.7"));
    laggard.leave().await;
    until(async || first.supports(&TELEPORT).is_ok(), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_server_catches_up_from_a_snapshot_once_the_log_is_compacted() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let first = start("first", |config| config.data_dir = Some(folders[0].path().into())).await;
    let has_snapshot = |number: usize| {
        folders[number].path().join("raft/snapshots").read_dir().is_ok_and(|mut files| {
            files.any(|file| file.unwrap().metadata().unwrap().len() > 1 << 20)
        })
    };
    for number in 0..24 {
        let job = testing::service_job(&format!("job-{number}"))
            .count(0)
            .env("BALLAST", &"x".repeat(1 << 20))
            .build();
        first.peer().call(RegisterJob::new(job.into())).await.unwrap();
    }
    until(async || has_snapshot(0), true).await;
    let join = gossip_of(&first).await;
    let second = start("second", |config| {
        config.data_dir = Some(folders[1].path().into());
        config.join = join;
        config.bootstrap_expect = 0;
    })
    .await;
    until(async || (voters(&first).await, second.store().snapshot().jobs(..).count()), (2, 24))
        .await;
    assert!(has_snapshot(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_clusters_that_meet_do_not_merge() {
    let (ours, theirs) = (start("ours", |_| {}).await, start("theirs", |_| {}).await);
    theirs
        .peer()
        .call(RegisterJob::new(testing::service_job("theirs").build().into()))
        .await
        .unwrap();
    let join = gossip_of(&ours).await;
    theirs.peer().call(JoinServer::new(join[0].clone())).await.unwrap();
    // Whichever leader wins this one has by then looked at the other cluster's server too.
    let _newcomer = start("newcomer", |config| {
        config.join = join;
        config.bootstrap_expect = 0;
    })
    .await;
    until(async || voters(&ours).await + voters(&theirs).await, 3).await;
    assert_eq!([&ours, &theirs].map(|server| server.store().snapshot().jobs(..).count()), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn gossip_with_another_key_or_none_is_not_heard() {
    let with = |key: Option<&str>| {
        let key = key.map(Secret::new);
        |config: &mut ServerConfig| {
            config.gossip_key = key;
            config.bootstrap_expect = 0;
        }
    };
    let first = start("first", with(Some("ours"))).await;
    for (key, is_heard) in [(Some("theirs"), false), (None, false), (Some("ours"), true)] {
        let other = start("other", with(key)).await;
        assert_eq!(
            other.peer().call(JoinServer::new(gossip_of(&first).await.remove(0))).await.is_ok(),
            is_heard
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_of_another_region_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    start("east", |config| {
        config.data_dir = Some(folder.path().into());
        config.region = "east".into();
    })
    .await
    .shutdown()
    .await;
    let mut config = ServerConfig::default();
    config.data_dir = Some(folder.path().into());
    let sockets = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap(),
    );
    let error =
        drover_server::Server::builder().start(config, sockets.0, sockets.1).await.err().unwrap();
    assert!(error.to_string().contains("a server of region \"east\""), "{error}");
}
