//! Starting servers, and waiting on them.

use std::fmt::Debug;
use std::time::Duration;

use drover_model::Period;
use drover_rpc::calls::{ListMembers, ListRaftPeers};
use drover_server::{Server, ServerBuilder, ServerConfig};
use tokio::net::{TcpListener, UdpSocket};

pub(crate) async fn start_with(
    builder: ServerBuilder,
    name: &str,
    change: impl FnOnce(&mut ServerConfig),
) -> Server {
    let mut config = ServerConfig::default();
    config.name = name.into();
    config.stabilization_time = Period::ZERO;
    config.join_interval = Period::from_millis(50);
    change(&mut config);
    builder
        .start(
            config,
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            UdpSocket::bind("127.0.0.1:0").await.unwrap(),
        )
        .await
        .unwrap()
}

pub(crate) async fn start(name: &str, change: impl FnOnce(&mut ServerConfig)) -> Server {
    start_with(Server::builder(), name, change).await
}

/// What `ServerConfig::join` needs to reach `server`.
pub(crate) async fn gossip_of(server: &Server) -> Vec<String> {
    let known = server.peer().call(ListMembers::new()).await.unwrap();
    known
        .members
        .iter()
        .filter(|member| member.card.id == known.viewer)
        .map(|member| member.address.to_string())
        .collect()
}

pub(crate) async fn members(server: &Server) -> usize {
    server
        .peer()
        .call(ListMembers::new())
        .await
        .unwrap()
        .members
        .iter()
        .filter(|member| member.is_alive())
        .count()
}

pub(crate) async fn voters(server: &Server) -> usize {
    server
        .peer()
        .call(ListRaftPeers::new())
        .await
        .unwrap_or_default()
        .iter()
        .filter(|peer| peer.is_voter)
        .count()
}

pub(crate) async fn until<T: Debug + PartialEq>(probe: impl AsyncFn() -> T, wanted: T) {
    let waiting = async {
        while probe().await != wanted {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    if tokio::time::timeout(Duration::from_secs(90), waiting).await.is_err() {
        assert_eq!(probe().await, wanted);
    }
}
