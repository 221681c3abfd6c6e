//! Accepting connections, with or without TLS, and a limit for each address.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_rpc::Tls;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{Door, router};
use crate::agent::Parts;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(300);
/// After a failure to accept, which mostly means that descriptors have run out.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TOO_MANY: &[u8] = b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\n\r\nthis address has more connections than `limits.http_max_conns_per_client` allows";

pub(crate) async fn serve(parts: Arc<Parts>, listener: TcpListener, tls: Option<Tls>) {
    // Each connection holds a clone of its address's token, so the count survives a panic.
    let (mut connections, mut tokens) = (JoinSet::new(), HashMap::<IpAddr, Arc<()>>::new());
    loop {
        let (socket, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        if tokens.len() == tokens.capacity() {
            tokens.retain(|_, token| Arc::strong_count(token) > 1);
        }
        let token = Arc::clone(tokens.entry(from.ip()).or_default());
        if parts
            .config
            .max_http_connections
            .is_some_and(|limit| Arc::strong_count(&token) - 1 > limit)
        {
            connections.spawn(turn_away(socket));
            continue;
        }
        let (parts, tls, door) = (Arc::clone(&parts), tls.clone(), Door::Network(from.ip()));
        connections.spawn(async move {
            let (_token, _best_effort) = (token, socket.set_nodelay(true));
            let Some(tls) = tls else { return converse(parts, door, socket).await };
            match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept_https(socket)).await {
                Ok(Ok(secured)) => converse(parts, door, secured).await,
                Ok(Err(error)) => {
                    tracing::warn!("the TLS handshake with {from} has failed: {error}")
                }
                Err(_) => tracing::debug!("the TLS handshake with {from} has taken too long"),
            }
        });
    }
}

async fn turn_away(mut socket: TcpStream) {
    let _gone_either_way =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, socket.write_all(TOO_MANY)).await;
}

pub(crate) async fn converse(
    parts: Arc<Parts>,
    door: Door,
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let service = hyper::service::service_fn(move |request| {
        let parts = Arc::clone(&parts);
        async move { Ok::<_, Infallible>(router::answer(parts, door, request).await) }
    });
    let socket: Box<dyn Socket> = Box::new(socket);
    let mut builder = http1::Builder::new();
    let connection = builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    if let Err(error) = connection.await {
        tracing::debug!("an HTTP connection has ended: {error}");
    }
}

/// So that hyper is compiled once for both kinds of connection.
trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}
