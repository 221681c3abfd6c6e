//! Readers of the event stream at different paces.

use drover_rpc::calls::{FollowEvents, PutNodePool};
use drover_rpc::{ErrorKind, Options};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};

use crate::harness::start;

fn pools() -> FollowEvents {
    FollowEvents::new(vec![("NodePool".into(), "*".into())])
}

#[tokio::test]
async fn a_reader_that_falls_behind_is_told_so_and_costs_the_others_nothing() {
    let server = start("a", |_| {}).await;
    let peer = server.peer();
    let mut idle = peer.stream(pools(), Options::default()).await.unwrap();
    let mut quick = peer.stream(pools(), Options::default()).await.unwrap();
    for _ in 0..17 {
        let put = |number: u32| {
            let pool =
                drover_model::NodePool { name: format!("pool-{number}"), ..Default::default() };
            peer.call(PutNodePool::new(pool))
        };
        let mut written: Vec<_> =
            try_join_all((0..500).map(put)).await.unwrap().iter().map(|it| it.index).collect();
        written.sort();
        let read: Vec<_> =
            quick.by_ref().take(500).map_ok(|it| it.index).try_collect().await.unwrap();
        assert_eq!(read, written);
    }
    assert_eq!(idle.next().await.unwrap().unwrap_err().kind(), ErrorKind::Busy);
    assert!(idle.next().await.is_none());

    server.shutdown().await;
    assert!(quick.next().await.unwrap().unwrap_err().to_string().contains("stopped"));
}

#[tokio::test]
async fn a_server_without_events_says_so() {
    let server = start("a", |config| config.keeps_events = false).await;
    let refusal = server.peer().stream(pools(), Options::default()).await.err().unwrap();
    assert!(refusal.to_string().contains("enable_event_broker"));
}
