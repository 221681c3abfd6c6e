//! The web server of the example job, so that it needs no other program.

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use clap::Args;
use hyper_util::rt::TokioIo;

use crate::show::say;

#[derive(Args)]
pub(super) struct DemoServer {
    /// Where to listen
    listen: SocketAddr,
    /// What to answer
    greeting: String,
}

impl DemoServer {
    pub(super) async fn run(self) -> Result<u8> {
        let listener = tokio::net::TcpListener::bind(self.listen)
            .await
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        say!("listening on {}", self.listen);
        loop {
            let (socket, from) = listener.accept().await?;
            let greeting = format!("{}\n", self.greeting);
            let greet = hyper::service::service_fn(move |request: http::Request<_>| {
                if request.uri().path() != "/health" {
                    say!("{} {} from {from}", request.method(), request.uri());
                }
                std::future::ready(Ok::<_, Infallible>(http::Response::new(greeting.clone())))
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(socket), greet),
            );
        }
    }
}
