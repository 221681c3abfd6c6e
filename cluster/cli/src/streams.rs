//! The answers that go on: logs, files, terminals, and lists that have further pages.

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::api::{Error, Request};
use crate::show;

/// The commands' own ways to read an answer.
pub(crate) trait Answers {
    /// Gives `take` each piece of the answer as it comes.
    async fn stream(self, take: impl FnMut(&[u8])) -> Result<()>;

    /// Copies the answer to standard output as it comes.
    async fn print(self) -> Result<()>;

    /// The answer. If it is a page that others follow, standard error says how to get the next.
    async fn page(self) -> Result<Value, Error>;

    async fn websocket(self) -> Result<WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>>;
}

impl Answers for Request<'_> {
    async fn stream(self, mut take: impl FnMut(&[u8])) -> Result<()> {
        let mut response = self.send().await?;
        while let Some(piece) = response.chunk().await.context("the answer was cut off")? {
            take(&piece);
        }
        Ok(())
    }

    async fn print(self) -> Result<()> {
        self.stream(show::bytes).await
    }

    async fn page(self) -> Result<Value, Error> {
        let response = self.send().await?;
        if let Some(token) = response.header("x-nomad-nexttoken") {
            show::complain(format_args!("There are more: -page-token={token:?}"));
        }
        response.json().await
    }

    async fn websocket(self) -> Result<WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>> {
        let request = self
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", generate_key());
        let socket = request.send().await?.upgrade().await?;
        Ok(WebSocketStream::from_raw_socket(socket, Role::Client, None).await)
    }
}
