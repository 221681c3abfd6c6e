//! Which servers there are, and the connections to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use drover_model::Period;
use drover_rpc::tasks::Watched;
use drover_rpc::{CallError, Dialer, Gossip, Member, Peer, ServerCard, threads};
use drover_state::raft::{Members, ServerId};
use tokio::net::UdpSocket;
use tokio::runtime::Handle;

use super::{Certificates, gossip_keys};
use crate::server::lock;
use crate::{ServerConfig, ServerError};

/// Locked while dialling, so that callers share one attempt.
type Connection = Arc<tokio::sync::Mutex<Option<Peer>>>;

pub(crate) struct Directory {
    pub(crate) id: ServerId,
    pub(crate) address: String,
    pub(crate) region: String,
    pub(crate) gossip: Gossip,
    dialer: Dialer,
    /// The threads that keep connections, whoever has asked for one.
    home: Handle,
    /// By address, and by whether they are for heartbeats.
    connections: Mutex<HashMap<(String, bool), Connection>>,
    /// Addresses from the log and from Raft traffic, for servers not yet seen in gossip.
    heard: Mutex<HashMap<ServerId, String>>,
    leader_heard_at: Mutex<Instant>,
}

impl Directory {
    pub(crate) fn start(
        config: &ServerConfig,
        id: ServerId,
        address: String,
        socket: UdpSocket,
        certificates: Option<&Certificates>,
    ) -> Result<Self, ServerError> {
        let card = ServerCard {
            id: id.get(),
            name: config.name.clone(),
            region: config.region.clone(),
            datacenter: config.datacenter.clone(),
            rpc_address: address.clone(),
            version: config.version.clone(),
            expect: config.bootstrap_expect,
        };
        let advertised = config
            .advertise_gossip
            .map_or_else(|| socket.local_addr(), Ok)
            .map_err(ServerError::socket)?;
        let (keys, allows_plain) = gossip_keys(config, certificates);
        let dialer = Dialer::new().tls(config.tls.clone()).allow_plain(config.rpc_upgrade_mode);
        let gossip = Gossip::start(socket, advertised, &card, &keys, allows_plain, dialer.tasks());
        let (connections, heard) = Default::default();
        Ok(Self {
            id,
            address,
            region: card.region,
            gossip,
            dialer,
            home: Handle::current(),
            connections,
            heard,
            leader_heard_at: Mutex::new(Instant::now()),
        })
    }

    /// The server's tasks that outlive the call that has started them.
    pub(crate) fn tasks(&self) -> &Watched {
        self.dialer.tasks()
    }

    pub(crate) fn members(&self) -> Arc<[Member]> {
        Arc::clone(&self.gossip.members().borrow())
    }

    pub(crate) fn member(&self, id: ServerId) -> Option<Member> {
        self.members()
            .iter()
            .filter(|member| member.card.id == id.get())
            .max_by_key(|member| member.is_alive())
            .cloned()
    }

    /// The live servers of all regions, except this one.
    pub(crate) fn others(&self) -> Vec<ServerCard> {
        let is_wanted = |member: &&Member| member.is_alive() && member.card.id != self.id.get();
        self.members().iter().filter(is_wanted).map(|member| member.card.clone()).collect()
    }

    /// The live servers of `region`, except this one.
    pub(crate) fn others_in(&self, region: &str) -> Vec<ServerCard> {
        self.others().into_iter().filter(|card| card.region == region).collect()
    }

    pub(crate) fn address_of(&self, id: ServerId) -> Option<String> {
        if id == self.id {
            return Some(self.address.clone());
        }
        let alive = self.member(id).filter(Member::is_alive).map(|member| member.card.rpc_address);
        alive.or_else(|| lock(&self.heard).get(&id).cloned())
    }

    pub(crate) fn hear_of(&self, id: ServerId, address: &str) {
        lock(&self.heard).insert(id, address.to_owned());
    }

    pub(crate) fn hear_of_members(&self, members: &Members) {
        let mut heard = lock(&self.heard);
        for (&id, member) in members {
            heard.entry(id).or_insert_with(|| member.address.clone());
        }
    }

    pub(crate) fn hear_from_leader(&self) {
        *lock(&self.leader_heard_at) = Instant::now();
    }

    pub(crate) fn since_leader(&self) -> Period {
        lock(&self.leader_heard_at).elapsed().into()
    }

    pub(crate) async fn connect(&self, address: &str, region: &str) -> Result<Peer, CallError> {
        self.shared_connection(address, region, false).await
    }

    /// Heartbeats have a connection of their own, which no number of other calls can fill.
    pub(crate) async fn connect_for(&self, call: &str, id: ServerId) -> Result<Peer, CallError> {
        let address = self.known_address(id)?;
        self.shared_connection(&address, &self.region, threads::is_heartbeat(call)).await
    }

    async fn shared_connection(
        &self,
        address: &str,
        region: &str,
        is_for_heartbeats: bool,
    ) -> Result<Peer, CallError> {
        let key = (address.to_owned(), is_for_heartbeats);
        let connection = Arc::clone(lock(&self.connections).entry(key).or_default());
        let mut connection = connection.lock().await;
        match connection.as_ref().filter(|peer| !peer.is_closed()) {
            Some(peer) => Ok(peer.clone()),
            None => Ok(connection
                .insert(self.dialer.dial_on(&self.home, address, region).await?)
                .clone()),
        }
    }

    pub(crate) async fn connect_to(&self, id: ServerId) -> Result<Peer, CallError> {
        self.connect(&self.known_address(id)?, &self.region).await
    }

    /// A connection for Raft alone, so that no large answer delays a heartbeat.
    pub(crate) async fn dial(&self, id: ServerId) -> Result<Peer, CallError> {
        self.dial_address(&self.known_address(id)?, &self.region).await
    }

    /// A new connection, whose other end has passed a handshake just now.
    pub(crate) async fn dial_address(
        &self,
        address: &str,
        region: &str,
    ) -> Result<Peer, CallError> {
        self.dialer.dial(address, region).await
    }

    fn known_address(&self, id: ServerId) -> Result<String, CallError> {
        let unknown = || CallError::unreachable(format!("the address of server {id} is not known"));
        self.address_of(id).ok_or_else(unknown)
    }
}
