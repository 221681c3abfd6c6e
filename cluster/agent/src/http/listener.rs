//! Accepting connections, with or without TLS, and a limit for each address.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use drover_rpc::tasks::outcome;
use drover_rpc::{PerAddress, Tls};
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{Entrance, router};
use crate::agent::Parts;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(300);
/// After a failure to accept, which mostly means that descriptors have run out.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TOO_MANY: &str =
    "this address has more connections than `limits.http_max_conns_per_client` allows";

/// What counts a connection towards its limit. A WebSocket takes it over.
#[derive(Clone)]
pub(crate) struct ConnectionSlot {
    _held: Arc<dyn Send + Sync>,
}

impl ConnectionSlot {
    pub(crate) fn new(held: impl Send + Sync + 'static) -> Self {
        Self { _held: Arc::new(held) }
    }
}

/// A panic in a request goes on here.
pub(crate) async fn serve(parts: Arc<Parts>, listener: TcpListener, tls: Option<Tls>) {
    let mut connections = JoinSet::new();
    let mut open = PerAddress::new(parts.config.max_http_connections);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next().map(|ended| ended.map(outcome)) => continue,
        };
        let (socket, from) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Some(counted) = open.admit(from.ip()) else {
            connections.spawn(turn_away(socket));
            continue;
        };
        let parts = Arc::clone(&parts);
        let tls = tls.clone();
        let entrance = Entrance::Network(from.ip());
        connections.spawn(async move {
            let place = ConnectionSlot::new(counted);
            let _best_effort = socket.set_nodelay(true);
            let Some(tls) = tls else { return converse(parts, entrance, place, socket).await };
            match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept_https(socket)).await {
                Ok(Ok(secured)) => converse(parts, entrance, place, secured).await,
                Ok(Err(error)) => {
                    tracing::warn!("the TLS handshake with {from} has failed: {error}")
                }
                Err(_) => tracing::debug!("the TLS handshake with {from} has taken too long"),
            }
        });
    }
}

async fn turn_away(mut socket: TcpStream) {
    let answer = format!(
        "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{TOO_MANY}",
        TOO_MANY.len()
    );
    let _gone_either_way =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, socket.write_all(answer.as_bytes())).await;
}

pub(crate) async fn converse(
    parts: Arc<Parts>,
    entrance: Entrance,
    place: ConnectionSlot,
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let service = hyper::service::service_fn(move |mut request: http::Request<_>| {
        if request.extensions().get::<OnUpgrade>().is_some() {
            request.extensions_mut().insert(place.clone());
        }
        let parts = Arc::clone(&parts);
        async move { Ok::<_, Infallible>(router::answer(parts, entrance, request).await) }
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
