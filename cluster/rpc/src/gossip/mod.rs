//! Which servers there are, in all regions: SWIM over UDP, by foca.

pub(crate) mod identity;
pub(crate) mod packet;
pub(crate) mod swim;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_model::Secret;
use futures_util::future;
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, oneshot, watch};

use self::identity::Identity;
pub use self::identity::{Member, MemberStatus, ServerCard};
use self::packet::Envelope;
use self::swim::{Order, Swim};
use crate::CallError;
use crate::tasks::Watched;

const JOIN_ATTEMPTS: usize = 8;
const JOIN_PATIENCE: Duration = Duration::from_millis(250);

/// A server's gossip handle. Clones share it, and gossip stops when the last is dropped.
#[derive(Clone, Debug)]
pub struct Gossip {
    orders: mpsc::UnboundedSender<Order>,
    members: watch::Receiver<Arc<[Member]>>,
}

impl Gossip {
    /// Gossips on `socket`, which others reach at `address`, with keys as for [`Self::rekey`].
    pub fn start(
        socket: UdpSocket,
        address: SocketAddr,
        card: &ServerCard,
        keys: &[Secret],
        allows_plain: bool,
        owner: &Watched,
    ) -> Self {
        let (orders, queue) = mpsc::unbounded_channel();
        let (swim, members) =
            Swim::new(Identity::new(address, card), Envelope::new(keys, allows_plain));
        owner.spawn(&tokio::runtime::Handle::current(), "gossip", swim.run(socket, queue));
        Self { orders, members }
    }

    /// Encrypts with the first of `keys` and decrypts with any. With no keys, or with
    /// `allows_plain`, it also sends and accepts plain text.
    pub async fn rekey(&self, keys: &[Secret], allows_plain: bool) {
        let (done, is_done) = oneshot::channel();
        let _stopped = self.orders.send(Order::Rekey(Envelope::new(keys, allows_plain), done));
        let _stopped = is_done.await;
    }

    /// Watches the known servers, including this one, sorted by region and name.
    pub fn members(&self) -> watch::Receiver<Arc<[Member]>> {
        self.members.clone()
    }

    /// Joins the servers at `address`, a host and a port. It is an error if none answers.
    pub async fn join(&self, address: &str) -> Result<(), CallError> {
        let refuse = |why: &dyn std::fmt::Display| {
            CallError::unreachable(format!("cannot join {address}: {why}"))
        };
        let found = tokio::net::lookup_host(address).await.map_err(|error| refuse(&error))?;
        let answers = future::join_all(found.map(|address| self.greet(address))).await;
        match answers.iter().flatten().max() {
            Some(true) => Ok(()),
            Some(false) => Err(refuse(&"it is this server")),
            None => Err(refuse(
                &"no server answers; check the gossip port, UDP, the join secret and the `encrypt` key",
            )),
        }
    }

    /// Whether another server is at `address`, if anything answers.
    async fn greet(&self, address: SocketAddr) -> Option<bool> {
        for _ in 0..JOIN_ATTEMPTS {
            let (reply, answer) = oneshot::channel();
            self.orders.send(Order::Greet(address, reply)).ok()?;
            if let Ok(Ok(is_other)) = tokio::time::timeout(JOIN_PATIENCE, answer).await {
                return Some(is_other);
            }
        }
        None
    }

    /// Announces that the server with this full name has left. `forget` also unlists it.
    pub fn force_leave(&self, name: &str, forget: bool) -> Result<(), CallError> {
        let members = self.members.borrow().clone();
        let mut named = members.iter().filter(|member| member.full_name() == name).peekable();
        if named.peek().is_none() {
            let known: Vec<String> = members.iter().map(Member::full_name).collect();
            return Err(CallError::not_found(format!(
                "there is no server {name:?}; there are {known:?}"
            )));
        }
        for member in named {
            let _stopped = self.orders.send(Order::Dismiss { address: member.address, forget });
        }
        Ok(())
    }

    /// Stops gossiping and closes the socket. With `for_good`, first announces that it leaves.
    pub async fn stop(&self, for_good: bool) {
        let _stopped = self.orders.send(Order::Stop { for_good });
        self.orders.closed().await;
    }
}
