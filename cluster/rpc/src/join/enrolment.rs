//! A client's certificate from its cluster.

use std::sync::Arc;
use std::{fmt, io};

use drover_model::{NodeId, Secret};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::secret::ClientKey;
use super::{JoinError, JoinSecret, handshake};
use crate::Tls;

/// Gets a client its certificate whenever a [`Dialer`](crate::Dialer) finds that it has none that works.
///
/// Clones share the certificate.
#[derive(Clone)]
pub struct Enrolment(Arc<Shared>);

struct Shared {
    join_key: Option<ClientKey>,
    node: watch::Sender<Option<(NodeId, Secret)>>,
    tls: Tls,
}

impl Enrolment {
    /// Stores certificates in `tls`, which may hold one. A registered node needs no `secret`.
    pub fn new(secret: Option<&JoinSecret>, tls: Tls) -> Result<Self, JoinError> {
        let join_key = secret.map(JoinSecret::client_key).transpose()?;
        Ok(Self(Arc::new(Shared { join_key, node: watch::Sender::new(None), tls })))
    }

    /// Says which node the certificate is for. Nothing is dialled until then.
    pub fn identify(&self, node: NodeId, secret: Secret) {
        self.0.node.send_replace(Some((node, secret)));
    }

    /// Where the certificate is kept.
    pub fn tls(&self) -> &Tls {
        &self.0.tls
    }

    /// Waits until the node has been named.
    pub(crate) async fn node(&self) -> io::Result<(NodeId, Secret)> {
        let mut identified = self.0.node.subscribe();
        let node = identified.wait_for(Option::is_some).await.ok().and_then(|node| node.clone());
        node.ok_or_else(|| io::Error::other("the node has no id"))
    }

    /// Asks the server at the other end of `socket` for a new certificate, and puts that to use.
    pub(crate) async fn apply(&self, socket: TcpStream, region: &str) -> io::Result<()> {
        let node = self.node().await?;
        let issued = handshake::apply(socket, region, &node, self.0.join_key.as_ref()).await?;
        self.0.tls.install(&issued).map_err(io::Error::other)
    }
}

impl fmt::Debug for Enrolment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enrolment").finish_non_exhaustive()
    }
}
