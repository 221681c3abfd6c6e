//! Taking connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::PerAddress;
use super::connection::{Connection, ONE_SIDED, Socket};
use super::dialer::HANDSHAKE_TIMEOUT;
use super::frame::breach;
use super::movable::{Movable, Mover};
use super::tls::Caller;
use crate::join::handshake;
use crate::message::SharedHandler;
use crate::tasks::{Owned, Watched, outcome};
use crate::{Origin, Peer, Registrar, Role, Tls, threads};

/// How long to wait when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How long a connection outlives the trust in it, so that the call which ended that is answered.
const GRACE: Duration = Duration::from_secs(3);
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 22;

/// Takes other agents' connections.
#[must_use]
pub struct Listener {
    socket: TcpListener,
    max_per_address: Option<usize>,
    security: Security,
    calls: Watched,
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener").field("socket", &self.socket).finish_non_exhaustive()
    }
}

#[derive(Clone, Default)]
struct Security {
    tls: Option<(Tls, String)>,
    registrar: Option<Arc<dyn Registrar>>,
    allows_plain: bool,
}

impl Listener {
    /// A listener that accepts connections on `socket`.
    pub fn new(socket: TcpListener) -> Self {
        Self {
            socket,
            max_per_address: None,
            security: Security::default(),
            calls: Watched::default(),
        }
    }

    /// Closes at once any connection from an address that has `limit` open.
    pub fn max_per_address(self, limit: Option<usize>) -> Self {
        Self { max_per_address: limit, ..self }
    }

    /// Asks for mutual TLS, as a server of `region`.
    pub fn tls(mut self, tls: Option<Tls>, region: &str) -> Self {
        self.security.tls = tls.map(|tls| (tls, region.to_owned()));
        self
    }

    /// Lets callers with no certificate ask `registrar` for one.
    pub fn registrar(mut self, registrar: Option<Arc<dyn Registrar>>) -> Self {
        self.security.registrar = registrar;
        self
    }

    /// Also takes connections without TLS, and so from anybody.
    pub fn allow_plain(mut self, is_allowed: bool) -> Self {
        self.security.allows_plain = is_allowed;
        self
    }

    /// Tells `owner` of a panic in a call.
    pub fn watched_by(self, owner: &Watched) -> Self {
        Self { calls: owner.clone(), ..self }
    }

    /// Passes every call to `callee`. Dropping the future closes all connections.
    ///
    /// A panic in a connection's task is resumed in this future.
    pub async fn serve(self, callee: Peer) {
        let mut connections = JoinSet::new();
        let mut open = PerAddress::new(self.max_per_address);
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next().map(|ended| ended.map(outcome)) => continue,
            };
            let (socket, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an RPC connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let Some(counted) = open.admit(address.ip()) else {
                tracing::warn!(%address, "refused an RPC connection: limits.rpc_max_conns_per_client is reached");
                continue;
            };
            let callee = callee.handler().clone();
            let security = self.security.clone();
            let calls = self.calls.clone();
            connections.spawn(async move {
                match keep(socket, address, callee, security, calls).await {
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
    security: Security,
    calls: Watched,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // Before the handshake, so that no change during it is missed.
    let distrust = security.tls.as_ref().map(|(tls, _)| tls.distrust());
    let mover = Mover::default();
    let opening = async {
        match security.authenticate(socket, &mover, address).await? {
            Some((socket, origin)) => {
                Connection::open(socket, origin, Some(callee), calls).await.map(Some)
            }
            None => Ok(None),
        }
    };
    let Some((connection, driver)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, opening).await??
    else {
        return Ok(());
    };
    let driver = async {
        let mut driver = Box::pin(driver);
        tokio::select! {
            ended = &mut driver => return ended,
            () = connection.carries_raft() => mover.release(),
        }
        Owned::spawn(&threads::raft(), driver).await.unwrap_or(Ok(()))
    };
    let Some(mut distrust) = distrust else { return driver.await };
    let distrusted = async {
        let _never_closed = distrust.changed().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        ended = driver => ended,
        () = distrusted => Ok(()),
    }
}

impl Security {
    /// The connection and who is at its other end, unless that only came for a certificate.
    async fn authenticate(
        &self,
        socket: TcpStream,
        mover: &Mover,
        address: SocketAddr,
    ) -> io::Result<Option<(Box<dyn Socket>, Origin)>> {
        let origin = |role, node| Origin { address: Some(address), callback: None, role, node };
        let mut first = [TLS_HANDSHAKE];
        if self.tls.is_some() {
            socket.peek(&mut first).await?;
        }
        let socket = Movable::new(socket, mover);
        let is_plain = first != [TLS_HANDSHAKE];
        let Some((tls, region)) = self.tls.as_ref().filter(|_| !(is_plain && self.allows_plain))
        else {
            return Ok(Some((Box::new(socket), origin(Role::Unverified, None))));
        };
        let (stream, caller) =
            tls.accept(socket, region).await.map_err(|error| match is_plain {
                true => breach(ONE_SIDED.to_owned()),
                false => error,
            })?;
        match (caller, &self.registrar) {
            (Caller::Agent(role, node), _) => Ok(Some((Box::new(stream), origin(role, node)))),
            (Caller::Applicant, Some(registrar)) => {
                handshake::answer(stream, address.ip(), registrar.as_ref()).await.map(|()| None)
            }
            (Caller::Applicant, None) => Err(breach("it shows no certificate".to_owned())),
        }
    }
}
