//! A client's connection to its servers, with failover.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use rand::seq::SliceRandom;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::{Dialer, lock};
use crate::Call;
use crate::calls::{Heartbeat, WatchServers};
use crate::{CallError, ErrorKind, Handler, Options, Peer, Request, Response};

/// Longer than a server holds a call for an election, and short enough for a node to find another
/// server within its grace.
const HEARTBEAT_PATIENCE: Duration = Duration::from_secs(6);

/// Sends calls to one of a region's servers, and to another once that one is gone.
///
/// It learns of the other servers from the one that it talks to. Clones share the connection.
#[derive(Clone)]
pub struct ServerList(Arc<Shared>);

impl std::fmt::Debug for ServerList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerList").field("region", &self.0.region).finish_non_exhaustive()
    }
}

struct Shared {
    dialer: Dialer,
    /// Keeps the connection, so that heartbeats do not depend on the threads of a request.
    home: Option<Handle>,
    region: String,
    configured: Mutex<Vec<String>>,
    learnt: watch::Sender<Vec<String>>,
    removal: watch::Sender<Option<CallError>>,
    /// Locked while dialling, so that callers share one attempt.
    current: tokio::sync::Mutex<Option<Link>>,
}

struct Link {
    address: String,
    peer: Peer,
    learner: AbortHandle,
    /// Whether another server is to be tried first, though the connection is open.
    is_spent: bool,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.learner.abort();
    }
}

impl ServerList {
    /// Begins with `addresses`, each a host and a port. Nothing is dialled before the first call.
    pub fn new(dialer: Dialer, region: impl Into<String>, addresses: Vec<String>) -> Self {
        let region = region.into();
        let configured = Mutex::new(addresses);
        Self(Arc::new(Shared {
            dialer,
            home: Handle::try_current().ok(),
            region,
            configured,
            learnt: watch::Sender::default(),
            removal: watch::Sender::default(),
            current: Default::default(),
        }))
    }

    /// The region's servers as last reported by one of them, or else the initial addresses.
    pub fn addresses(&self) -> Vec<String> {
        let learnt = self.0.learnt.borrow().clone();
        if learnt.is_empty() { lock(&self.0.configured).clone() } else { learnt }
    }

    /// Forgets all servers but `addresses`.
    pub async fn replace(&self, addresses: Vec<String>) {
        *self.0.current.lock().await = None;
        self.0.learnt.send_replace(Vec::new());
        *lock(&self.0.configured) = addresses;
    }

    /// Adds `addresses` from an earlier run, to try until a server reports the current ones.
    pub fn remember(&self, addresses: Vec<String>) {
        self.0.learnt.send_replace(addresses);
    }

    /// Watches the addresses that the servers have reported.
    pub fn learnt(&self) -> watch::Receiver<Vec<String>> {
        self.0.learnt.subscribe()
    }

    /// Has a server issue a new certificate, if the dialer gets its own that way.
    pub async fn renew_certificate(&self) -> Result<(), CallError> {
        let mut outcome = Err(no_servers());
        for address in self.candidates() {
            outcome = self.0.dialer.renew(&address, &self.0.region).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Returns once a server has said that the node of this list's certificate has been removed.
    pub async fn removed(&self) -> CallError {
        let mut removal = self.0.removal.subscribe();
        loop {
            if let Some(error) = removal.borrow_and_update().clone() {
                return error;
            }
            let _never_closed = removal.changed().await;
        }
    }

    fn note(&self, error: CallError) -> CallError {
        if error.kind() == ErrorKind::Removed {
            self.0.removal.send_replace(Some(error.clone()));
        }
        error
    }

    /// In a random order, so that a dead server's clients spread over the others.
    fn candidates(&self) -> Vec<String> {
        let learnt = self.0.learnt.borrow().clone();
        let mut addresses = [learnt, lock(&self.0.configured).clone()].concat();
        addresses.sort();
        addresses.dedup();
        addresses.shuffle(&mut rand::rng());
        addresses
    }

    async fn connected(&self) -> Result<Peer, CallError> {
        let mut current = self.0.current.lock().await;
        if let Some(link) = current.as_ref().filter(|link| !link.peer.is_closed() && !link.is_spent)
        {
            return Ok(link.peer.clone());
        }
        let failed = current.take().map(|link| link.address.clone());
        let mut addresses = self.candidates();
        addresses.sort_by_key(|address| Some(address) == failed.as_ref());

        let mut error = no_servers();
        let dialer = &self.0.dialer;
        let home = self.0.home.clone().unwrap_or_else(Handle::current);
        for address in addresses {
            match dialer.dial_on(&home, &address, &self.0.region).await {
                Ok(peer) => {
                    let learning = learn(Arc::downgrade(&self.0), peer.clone());
                    let learner = dialer.tasks().spawn(&home, "the list of servers", learning);
                    return Ok(current
                        .insert(Link { address, peer, learner, is_spent: false })
                        .peer
                        .clone());
                }
                Err(cause) => error = self.note(cause),
            }
        }
        Err(error)
    }
}

fn no_servers() -> CallError {
    CallError::unreachable("no servers are known; name some in `client.servers`")
}

async fn learn(shared: Weak<Shared>, server: Peer) {
    let options = Options {
        region: shared.upgrade().map(|shared| shared.region.clone()),
        ..Options::default()
    };
    let Ok(mut lists) = server.stream(WatchServers::new(), options).await else { return };
    while let (Some(Ok(addresses)), Some(shared)) = (lists.next().await, shared.upgrade()) {
        shared.learnt.send_replace(addresses);
    }
}

#[async_trait]
impl Handler for ServerList {
    async fn handle(&self, mut request: Request) -> Result<Response, CallError> {
        request.context.options.region.get_or_insert_with(|| self.0.region.clone());
        let server = self.connected().await?;
        let patience =
            if request.name == Heartbeat::NAME { HEARTBEAT_PATIENCE } else { Duration::MAX };
        let answer = tokio::time::timeout(patience, server.handler().handle(request)).await;
        let is_silent = answer.is_err();
        let answer = answer.unwrap_or_else(|_| Err(CallError::unreachable("the server is silent")));
        let answer = answer.map_err(|error| self.note(error));
        // A server that is cut off from the leader is of no use while another may not be.
        let is_cut_off = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::NoLeader);
        if is_silent || (is_cut_off && self.addresses().len() > 1) {
            let mut current = self.0.current.lock().await;
            if let Some(link) =
                current.as_mut().filter(|link| Arc::ptr_eq(link.peer.handler(), server.handler()))
            {
                link.is_spent = true;
            }
        }
        answer
    }
}
