//! How servers reach each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{ReceiveError, Replica, ServerId};

/// Carries bytes to other servers. Peers are trusted, so it must authenticate them.
///
/// A server that waits to be joined has to answer a leader that is not yet among its members.
pub trait Transport: Send + Sync + 'static {
    /// Sends a message for the peer's [`Replica::receive`], without blocking. It may be lost,
    /// repeated or overtaken.
    fn send(&self, to: ServerId, message: Vec<u8>);

    /// Sends a message with entries, which may be large. These should keep their order.
    ///
    /// Give them a connection of their own, or else heartbeats wait behind them.
    fn send_entries(&self, to: ServerId, message: Vec<u8>) {
        self.send(to, message);
    }

    /// Streams a snapshot to the peer's [`Replica::install_snapshot`], and waits for that call to
    /// return. It is called on a thread of its own, and must give up on a peer that stalls.
    fn send_snapshot(&self, to: ServerId, snapshot: &mut (dyn Read + Send)) -> io::Result<()>;
}

/// The transport of a server that stays alone.
#[derive(Clone, Copy, Debug)]
pub struct NoPeers;

impl Transport for NoPeers {
    fn send(&self, _: ServerId, _: Vec<u8>) {}

    fn send_snapshot(&self, _: ServerId, _: &mut (dyn Read + Send)) -> io::Result<()> {
        Err(io::ErrorKind::HostUnreachable.into())
    }
}

/// Joins replicas within one process.
#[derive(Clone, Default)]
pub struct MemoryNetwork(Arc<Mutex<Links>>);

impl fmt::Debug for MemoryNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryNetwork").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Links {
    peers: BTreeMap<ServerId, Arc<dyn Peer>>,
    isolated: BTreeSet<ServerId>,
}

impl MemoryNetwork {
    /// The transport through which `from` sends.
    pub fn transport(&self, from: ServerId) -> impl Transport + use<> {
        Endpoint { network: self.clone(), from }
    }

    /// Delivers to `replica` what is sent to its id. This keeps it running until it is shut down.
    pub fn attach<O: Send + 'static>(&self, replica: &Replica<O>) {
        self.links().peers.insert(replica.id(), Arc::new(replica.clone()));
    }

    /// Drops everything to and from `server`.
    pub fn isolate(&self, server: ServerId) {
        self.links().isolated.insert(server);
    }

    /// Ends every isolation.
    pub fn heal(&self) {
        self.links().isolated.clear();
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A replica, whatever its machine yields.
trait Peer: Send + Sync {
    fn message(&self, message: &[u8]) -> Result<(), ReceiveError>;
    fn snapshot(&self, stream: &mut dyn Read) -> Result<(), ReceiveError>;
}

impl<O: Send + 'static> Peer for Replica<O> {
    fn message(&self, message: &[u8]) -> Result<(), ReceiveError> {
        self.receive(message)
    }

    fn snapshot(&self, stream: &mut dyn Read) -> Result<(), ReceiveError> {
        self.install_snapshot(stream)
    }
}

struct Endpoint {
    network: MemoryNetwork,
    from: ServerId,
}

impl Endpoint {
    fn reach(&self, to: ServerId) -> Option<Arc<dyn Peer>> {
        let links = self.network.links();
        let cut = links.isolated.contains(&self.from) || links.isolated.contains(&to);
        links.peers.get(&to).filter(|_| !cut).cloned()
    }
}

impl Transport for Endpoint {
    fn send(&self, to: ServerId, message: Vec<u8>) {
        if let Some(Err(error)) = self.reach(to).map(|peer| peer.message(&message)) {
            tracing::warn!(%to, "{error}");
        }
    }

    fn send_snapshot(&self, to: ServerId, snapshot: &mut (dyn Read + Send)) -> io::Result<()> {
        let peer = self.reach(to).ok_or(io::ErrorKind::HostUnreachable)?;
        peer.snapshot(snapshot).map_err(io::Error::other)
    }
}
