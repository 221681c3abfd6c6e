//! Making connections.

use std::io;
use std::time::Duration;

use drover_model::{NodeId, Secret};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::connection::{Connection, ONE_SIDED, Socket};
use super::frame::breach;
use crate::join::handshake::Purged;
use crate::tasks::{Owned, Watched};
use crate::{
    Authority, CallError, Enrolment, ErrorKind, JoinError, JoinSecret, MAX_CERTIFICATE_TTL, Origin,
    Peer, Tls,
};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to servers.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    tls: Option<Tls>,
    enrolment: Option<Enrolment>,
    allows_plain: bool,
    tasks: Watched,
}

impl Dialer {
    /// A dialer that uses plain TCP.
    pub fn new() -> Self {
        Self::default()
    }

    /// A dialer for a program other than an agent, whose servers authenticate by a join secret.
    ///
    /// With the clients' secret it can make every call that a token allows.
    pub fn with_join_secret(secret: &JoinSecret, region: &str) -> Result<Self, JoinError> {
        let tls = Tls::issued_by_cluster(true);
        if secret.admits_servers() {
            let issued =
                Authority::of(secret)?.issue_for_server(region, &[], MAX_CERTIFICATE_TTL)?;
            tls.install(&issued).map_err(|error| JoinError::Certificate(error.to_string()))?;
            return Ok(Self::new().tls(Some(tls)));
        }
        let enrolment = Enrolment::new(Some(secret), tls)?;
        enrolment.identify(NodeId::random(&mut rand::rng()), Secret::random(&mut rand::rng()));
        Ok(Self::new().enrolment(enrolment))
    }

    /// Uses mutual TLS, if `tls` is given.
    #[must_use]
    pub fn tls(self, tls: Option<Tls>) -> Self {
        Self { tls, enrolment: None, ..self }
    }

    /// Uses mutual TLS, with a certificate that `enrolment` gets from the servers.
    #[must_use]
    pub fn enrolment(self, enrolment: Enrolment) -> Self {
        Self { tls: Some(enrolment.tls().clone()), enrolment: Some(enrolment), ..self }
    }

    /// Allows falling back to plain TCP if TLS fails, which trusts whoever answers.
    #[must_use]
    pub fn allow_plain(self, is_allowed: bool) -> Self {
        Self { allows_plain: is_allowed, ..self }
    }

    /// Connects to the server of `region` at `address`, a host and a port.
    ///
    /// The connection ends when the peer, its clones and its streams have been dropped.
    pub async fn dial(&self, address: &str, region: &str) -> Result<Peer, CallError> {
        let connecting = async {
            match self.connect(address, region).await {
                Err(_) if self.allows_plain && self.tls.is_some() => {
                    self.open(address, region, None).await
                }
                connected => connected,
            }
        };
        in_time(address, region, connecting).await
    }

    /// Like [`Self::dial`], but the connection runs on `threads`, not the caller's runtime.
    pub async fn dial_on(
        &self,
        threads: &Handle,
        address: &str,
        region: &str,
    ) -> Result<Peer, CallError> {
        let dialer = self.clone();
        let address = address.to_owned();
        let region = region.to_owned();
        let dialled = Owned::spawn(threads, async move { dialer.dial(&address, &region).await });
        dialled.await.unwrap_or_else(|| Err(CallError::unreachable("this agent has stopped")))
    }

    /// The tasks that keep its connections.
    pub fn tasks(&self) -> &Watched {
        &self.tasks
    }

    /// Has the server at `address` issue a new certificate, if this one gets its own that way.
    pub(super) async fn renew(&self, address: &str, region: &str) -> Result<(), CallError> {
        let Some(enrolment) = &self.enrolment else { return Ok(()) };
        in_time(address, region, async { enrolment.apply(tcp(address).await?, region).await }).await
    }

    async fn connect(&self, address: &str, region: &str) -> io::Result<Peer> {
        let tls = self.tls.as_ref();
        let Some(enrolment) = &self.enrolment else { return self.open(address, region, tls).await };
        enrolment.node().await?;
        // The certificate may have expired, or be of an authority that the servers no longer have.
        if enrolment.tls().has_certificate()
            && let Ok(peer) = self.open(address, region, tls).await
        {
            return Ok(peer);
        }
        enrolment.apply(tcp(address).await?, region).await?;
        self.open(address, region, tls).await
    }

    async fn open(&self, address: &str, region: &str, tls: Option<&Tls>) -> io::Result<Peer> {
        let socket = tcp(address).await?;
        let origin = Origin { address: Some(socket.peer_addr()?), ..Origin::default() };
        let socket: Box<dyn Socket> = match tls {
            Some(tls) => Box::new(tls.connect(socket, region).await?),
            None => Box::new(socket),
        };
        let (connection, driver) =
            Connection::open(socket, origin, None, self.tasks.clone()).await?;
        let address = address.to_owned();
        self.tasks.spawn(&Handle::current(), "a connection to a server", async move {
            if let Err(error) = driver.await {
                tracing::debug!(address, %error, "a connection to a server has ended");
            }
        });
        Ok(Peer::shared(connection))
    }
}

async fn in_time<T>(
    address: &str,
    region: &str,
    work: impl Future<Output = io::Result<T>>,
) -> Result<T, CallError> {
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, work).await;
    outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
        if error.get_ref().is_some_and(|cause| cause.is::<Purged>()) {
            return CallError::new(ErrorKind::Removed, error);
        }
        let error = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(_)) => breach(ONE_SIDED.to_owned()),
            _ => error,
        };
        CallError::unreachable(format!(
            "cannot reach the server {address} of region {region:?}: {error}"
        ))
    })
}

async fn tcp(address: &str) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
