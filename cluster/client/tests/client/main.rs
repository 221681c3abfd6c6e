//! A client without real servers.

use async_trait::async_trait;
use drover_client::{Client, ClientConfig};
use drover_rpc::{CallError, Handler, Peer, Request, Response};

struct Buggy;

#[async_trait]
impl Handler for Buggy {
    async fn handle(&self, _: Request) -> Result<Response, CallError> {
        panic!("a bug in the session")
    }
}

#[tokio::test]
async fn a_panic_in_a_loop_stops_the_client_with_its_message() {
    let data = tempfile::tempdir().unwrap();
    let starting = Client::builder().start(ClientConfig::new(data.path()), Peer::new(Buggy));
    let client = starting.await.unwrap();
    let cause = client.failed().await.to_string();
    assert!(
        cause.contains("loop for the session") && cause.contains("a bug in the session"),
        "{cause}"
    );
    client.shutdown().await;
}
