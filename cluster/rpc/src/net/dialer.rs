//! Making connections.

use std::io;
use std::time::Duration;

use tokio::net::TcpStream;

use super::connection::Connection;
use crate::{CallError, Origin, Peer, Tls};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to servers.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    tls: Option<Tls>,
}

impl Dialer {
    /// One that uses plain TCP.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has it use mutual TLS.
    #[must_use]
    pub fn tls(self, tls: Option<Tls>) -> Self {
        Self { tls }
    }

    /// Connects to the server of `region` at `address`, a host and a port.
    ///
    /// The connection ends when the peer, its clones and its streams have been dropped.
    pub async fn dial(&self, address: &str, region: &str) -> Result<Peer, CallError> {
        let connected =
            tokio::time::timeout(HANDSHAKE_TIMEOUT, self.connect(address, region)).await;
        let connected = connected.unwrap_or_else(|elapsed| Err(elapsed.into()));
        connected.map_err(|error| {
            CallError::unreachable(format!(
                "cannot reach the server {address} of region {region:?}: {error}"
            ))
        })
    }

    async fn connect(&self, address: &str, region: &str) -> io::Result<Peer> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let origin = Origin { address: Some(socket.peer_addr()?), ..Origin::default() };
        let socket = match &self.tls {
            Some(tls) => tls.connect(socket, region).await?,
            None => Box::new(socket),
        };
        let (connection, driver) = Connection::open(socket, origin, None).await?;
        let address = address.to_owned();
        tokio::spawn(async move {
            if let Err(error) = driver.await {
                tracing::debug!(address, %error, "a connection to a server has ended");
            }
        });
        Ok(Peer::shared(connection))
    }
}
