//! Taking connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::PerAddress;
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
        let (mut connections, mut open) = (JoinSet::new(), PerAddress::new(self.max_per_address));
        loop {
            let (socket, address) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an RPC connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            let Some(counted) = open.admit(address.ip()) else {
                tracing::warn!(%address, "refused an RPC connection: limits.rpc_max_conns_per_client is reached");
                continue;
            };
            let (callee, tls) = (callee.handler().clone(), self.tls.clone());
            connections.spawn(async move {
                match keep(socket, address, callee, tls).await {
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        tracing::warn!(%address, %error, "closed an RPC connection")
                    }
                    Err(error) => tracing::debug!(%address, %error, "an RPC connection has ended"),
                    Ok(()) => {}
                }
                drop(counted);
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
