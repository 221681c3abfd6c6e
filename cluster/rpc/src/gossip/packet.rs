//! What goes in a gossip datagram, and its encryption.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use super::identity::Identity;

const PLAIN: u8 = 1;
const SEALED: u8 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) enum Packet {
    /// For foca.
    Swim(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Asks who is at an address. foca only talks to those whose identity it knows.
    Who {
        ticket: u64,
    },
    Me {
        ticket: u64,
        identity: Identity,
    },
}

/// Turns packets into datagrams and back, under the cluster's key if it has one.
pub(crate) struct Envelope(Option<LessSafeKey>);

impl Envelope {
    pub(crate) fn new(secret: Option<&[u8]>) -> Self {
        // Hashing lets a secret of any of the three usual lengths serve one cipher.
        let digest = secret.map(|secret| ring::digest::digest(&ring::digest::SHA256, secret));
        Self(digest.map(|digest| {
            LessSafeKey::new(
                UnboundKey::new(&AES_256_GCM, digest.as_ref()).expect("both are 32 bytes long"),
            )
        }))
    }

    pub(crate) fn seal(&self, packet: &Packet) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        crate::codec::encode(packet, &mut body).ok()?;
        let Some(key) = &self.0 else { return Some([&[PLAIN][..], &body].concat()) };
        let nonce: [u8; NONCE_LEN] = rand::random();
        key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from([SEALED]),
            &mut body,
        )
        .ok()?;
        Some([&[SEALED][..], &nonce, &body].concat())
    }

    pub(crate) fn open(&self, datagram: &mut [u8]) -> Result<Packet, &'static str> {
        const GARBAGE: &str = "it is not Drover's gossip";
        let body = match (datagram, &self.0) {
            ([PLAIN, body @ ..], None) => body,
            ([PLAIN, ..], Some(_)) => {
                return Err("it is not encrypted, and this server has `encrypt` set");
            }
            ([SEALED, ..], None) => {
                return Err("it is encrypted, and this server has no `encrypt` key");
            }
            ([SEALED, rest @ ..], Some(key)) => {
                let (nonce, sealed) = rest.split_first_chunk_mut::<NONCE_LEN>().ok_or(GARBAGE)?;
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from([SEALED]), sealed)
                    .or(Err("it is encrypted with another key"))?
            }
            _ => return Err(GARBAGE),
        };
        crate::codec::decode(body).or(Err(GARBAGE))
    }
}
