//! Who a gossiping server is.

use std::net::SocketAddr;

use drover_model::Timestamp;
use serde::{Deserialize, Serialize};

use crate::call::records;

records! {
    /// What a server tells all others about itself. It does not change while the server runs.
    ServerCard {
        /// Its id in its region's Raft group.
        #[serde(rename = "i")]
        id: u64,
        /// Its name, without the region.
        #[serde(rename = "n")]
        name: String,
        /// Its region.
        #[serde(rename = "r")]
        region: String,
        /// Its datacenter.
        #[serde(rename = "d")]
        datacenter: String,
        /// Where it takes calls.
        #[serde(rename = "a")]
        rpc_address: String,
        /// The version of Drover that it runs.
        #[serde(rename = "v")]
        version: String,
        /// Its `bootstrap_expect`; 0 if it only joins an existing cluster.
        #[serde(rename = "e")]
        expect: u16,
    }
}

/// A server as gossip knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// What it says about itself.
    pub card: ServerCard,
    /// Where it gossips.
    pub address: SocketAddr,
    /// Whether it is alive, has failed or has left.
    pub status: MemberStatus,
}

impl Member {
    /// Its name and region, which together are unique: `alpha.global`.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.card.name, self.card.region)
    }

    /// Whether it answers.
    pub fn is_alive(&self) -> bool {
        self.status == MemberStatus::Alive
    }
}

/// Whether a server is alive, has failed or has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberStatus {
    /// It answers.
    Alive,
    /// It has stopped answering, and may come back.
    Failed,
    /// It, or an operator, has said that it is gone for good.
    Left,
}

/// A farewell travels as a newer identity, so that it spreads as surely as a failure does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Departure {
    Staying,
    Left,
    Forgotten,
}

/// foca encodes this by position, so all that may gain fields is in `card`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) address: SocketAddr,
    generation: i64,
    pub(crate) standing: Departure,
    #[serde(with = "serde_bytes")]
    card: Vec<u8>,
}

impl Identity {
    pub(crate) fn new(address: SocketAddr, card: &ServerCard) -> Self {
        let mut bytes = Vec::new();
        let _a_card_always_encodes = crate::codec::encode(card, &mut bytes);
        Self {
            address,
            generation: Timestamp::now().as_nanos(),
            standing: Departure::Staying,
            card: bytes,
        }
    }

    pub(crate) fn successor(&self, standing: Departure) -> Self {
        Self { generation: self.generation.saturating_add(1), standing, ..self.clone() }
    }

    pub(crate) fn member(&self, is_down: bool) -> Option<Member> {
        let status = match self.standing {
            Departure::Forgotten => return None,
            Departure::Left => MemberStatus::Left,
            Departure::Staying if is_down => MemberStatus::Failed,
            Departure::Staying => MemberStatus::Alive,
        };
        Some(Member { card: crate::codec::decode(&self.card).ok()?, address: self.address, status })
    }
}

impl foca::Identity for Identity {
    type Addr = SocketAddr;

    fn renew(&self) -> Option<Self> {
        // Two ahead, to outbid a farewell that an operator has made in this server's name.
        let generation = Timestamp::now().as_nanos().max(self.generation.saturating_add(2));
        (self.standing == Departure::Staying).then(|| Self { generation, ..self.clone() })
    }

    fn addr(&self) -> SocketAddr {
        self.address
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        self.generation > other.generation
    }
}
