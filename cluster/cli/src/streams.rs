//! The answers that go on: logs, files and terminals.

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::api::{Client, Request};

impl Client {
    /// A task's `stdout` or `stderr`, as plain bytes.
    pub(crate) fn log(&self, alloc: &str, task: &str, stream: &str) -> Request<'_> {
        self.get(&format!("client/fs/logs/{alloc}"))
            .with("task", task)
            .with("type", stream)
            .with("plain", true)
    }
}

impl Request<'_> {
    /// Gives `take` each piece of the answer as it comes.
    pub(crate) async fn stream(self, mut take: impl FnMut(&[u8])) -> Result<()> {
        let client = self.client;
        let mut body = self.send().await?.into_body();
        while let Some(frame) = client.while_alive(body.frame()).await? {
            take(&frame.context("the answer was cut off")?.into_data().unwrap_or_default());
        }
        Ok(())
    }

    /// Copies the answer to standard output as it comes.
    pub(crate) async fn print(self) -> Result<()> {
        self.stream(crate::show::bytes).await
    }

    pub(crate) async fn websocket(mut self) -> Result<WebSocketStream<TokioIo<Upgraded>>> {
        self.headers = vec![
            ("connection", "Upgrade".into()),
            ("upgrade", "websocket".into()),
            ("sec-websocket-version", "13".into()),
            ("sec-websocket-key", generate_key()),
        ];
        let socket = TokioIo::new(hyper::upgrade::on(self.send().await?).await?);
        Ok(WebSocketStream::from_raw_socket(socket, Role::Client, None).await)
    }
}
