//! Taking connections.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::connection::Connection;
use super::dialer::HANDSHAKE_TIMEOUT;
use crate::message::SharedHandler;
use crate::{Origin, Peer, Role, Tls};

/// How long to wait when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Takes other agents' connections.
#[derive(Debug)]
#[must_use]
pub struct Listener {
    socket: TcpListener,
    max_per_address: Option<usize>,
    tls: Option<(Tls, String)>,
}

impl Listener {
    /// Takes them from `socket`.
    pub fn new(socket: TcpListener) -> Self {
        Self { socket, max_per_address: None, tls: None }
    }

    /// Closes at once any connection from an address that has `limit` open.
    pub fn max_per_address(self, limit: Option<usize>) -> Self {
        Self { max_per_address: limit, ..self }
    }

    /// Asks for mutual TLS, as a server of `region`.
    pub fn tls(self, tls: Option<Tls>, region: &str) -> Self {
        Self { tls: tls.map(|tls| (tls, region.to_owned())), ..self }
    }

    /// Gives every call to `callee`. Dropping the future closes all connections.
    pub async fn serve(self, callee: Peer) {
        let mut connections: JoinSet<IpAddr> = JoinSet::new();
        let mut open: HashMap<IpAddr, usize> = HashMap::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(Ok(address)) = connections.join_next() => {
                    if let Some(left @ 2..) = open.remove(&address) {
                        open.insert(address, left - 1);
                    }
                    continue;
                }
            };
            let (socket, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an RPC connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let count = open.entry(address.ip()).or_default();
            if self.max_per_address.is_some_and(|limit| *count >= limit) {
                tracing::warn!(%address, "refused an RPC connection: limits.rpc_max_conns_per_client is reached");
                continue;
            }
            *count += 1;
            let (callee, tls) = (callee.handler().clone(), self.tls.clone());
            connections.spawn(async move {
                match keep(socket, address, callee, tls).await {
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        tracing::warn!(%address, %error, "closed an RPC connection")
                    }
                    Err(error) => tracing::debug!(%address, %error, "an RPC connection has ended"),
                    Ok(()) => {}
                }
                address.ip()
            });
        }
    }
}

async fn keep(
    socket: TcpStream,
    address: SocketAddr,
    callee: SharedHandler,
    tls: Option<(Tls, String)>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let opening = async {
        let (socket, role) = match tls {
            Some((tls, region)) => tls.accept(socket, &region).await?,
            None => (Box::new(socket) as _, Role::Unverified),
        };
        let origin = Origin { address: Some(address), role, callback: None };
        Connection::open(socket, origin, Some(callee)).await
    };
    let (_connection, driver) = tokio::time::timeout(HANDSHAKE_TIMEOUT, opening).await??;
    driver.await
}
