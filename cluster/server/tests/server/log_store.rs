//! A log in an embedder's own store.

use std::path::Path;

use drover_model::testing::service_job;
use drover_rpc::calls::{GetJob, RegisterJob};
use drover_server::{LogBackend, Server, ServerBuilder, ServerConfig};
use drover_state::raft::MemoryStore;
use tokio::net::{TcpListener, UdpSocket};

use crate::harness::start_with;

fn on(store: &MemoryStore) -> ServerBuilder {
    Server::builder().log_store(store.clone())
}

async fn start_in(folder: &Path, builder: ServerBuilder) -> Server {
    start_with(builder, "one", |config| config.data_dir = Some(folder.into())).await
}

async fn refusal(
    builder: ServerBuilder,
    folder: Option<&Path>,
    backend: Option<LogBackend>,
) -> String {
    let mut config = ServerConfig::default();
    config.data_dir = folder.map(Into::into);
    config.log_backend = backend;
    let rpc = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gossip = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    builder.start(config, rpc, gossip).await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_server_starts_again_and_recovers_from_its_own_store_and_from_no_other() {
    let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::default());
    let folder = folder.path();
    let job = service_job("web").build();
    let server = start_in(folder, on(&store)).await;
    server.peer().call(RegisterJob::new(job.clone().into())).await.unwrap();
    server.shutdown().await;

    assert!(refusal(Server::builder(), Some(folder), None).await.contains("own `log_store`"));
    assert!(refusal(on(&MemoryStore::default()), Some(folder), None).await.contains("is empty"));
    assert!(refusal(on(&store), None, None).await.contains("another server's log"));
    assert!(drover_server::recover_alone(folder).is_err());
    assert!(!folder.join("raft").exists());

    for _ in 0..2 {
        let server = start_in(folder, on(&store)).await;
        assert!(server.peer().call(GetJob::new(job.key())).await.unwrap().is_some());
        server.shutdown().await;
        drover_server::recover_alone_with(folder, store.clone()).unwrap();
    }
}

#[tokio::test]
async fn a_store_or_a_backend_that_would_not_be_used_is_refused() {
    let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::default());
    start_in(folder.path(), Server::builder()).await.shutdown().await;
    let wal = Some(LogBackend::Wal);

    assert!(refusal(on(&store), Some(folder.path()), None).await.contains("log is here"));
    assert!(refusal(on(&store), None, wal).await.contains("not both"));
    assert!(refusal(Server::builder(), None, wal).await.contains("needs a `data_dir`"));
}
