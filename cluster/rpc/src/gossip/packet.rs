//! What goes in a gossip datagram, and its encryption.

use drover_model::Secret;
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
        one_time_token: u64,
    },
    Me {
        one_time_token: u64,
        identity: Identity,
    },
}

/// Turns packets into datagrams and back, under the cluster's keys if it has any.
#[derive(Debug)]
pub(crate) struct Envelope {
    /// The first seals, and any opens.
    keys: Vec<LessSafeKey>,
    allows_plain: bool,
}

impl Envelope {
    /// With `allows_plain` it also speaks without a key, for the servers that have none yet.
    pub(crate) fn new(secrets: &[Secret], allows_plain: bool) -> Self {
        let key = |secret: &Secret| {
            // Hashing lets a secret of any length serve one cipher.
            let digest = ring::digest::digest(&ring::digest::SHA256, secret.expose().as_bytes());
            LessSafeKey::new(
                UnboundKey::new(&AES_256_GCM, digest.as_ref()).expect("both are 32 bytes long"),
            )
        };
        Self {
            keys: secrets.iter().map(key).collect(),
            allows_plain: allows_plain || secrets.is_empty(),
        }
    }

    pub(crate) fn seal(&self, packet: &Packet) -> Vec<Vec<u8>> {
        let mut body = Vec::new();
        if crate::codec::encode(packet, &mut body).is_err() {
            return Vec::new();
        }
        let plain = self.allows_plain.then(|| [&[PLAIN][..], &body].concat());
        let sealed = self.keys.first().and_then(|key| {
            let nonce: [u8; NONCE_LEN] = rand::random();
            let unique = Nonce::assume_unique_for_key(nonce);
            key.seal_in_place_append_tag(unique, Aad::from([SEALED]), &mut body).ok()?;
            Some([&[SEALED][..], &nonce, &body].concat())
        });
        plain.into_iter().chain(sealed).collect()
    }

    pub(crate) fn open(&self, datagram: &[u8]) -> Result<Packet, &'static str> {
        const GARBAGE: &str = "it is not Drover's gossip";
        let decode = |body: &[u8]| crate::codec::decode(body).or(Err(GARBAGE));
        match datagram {
            [PLAIN, body @ ..] if self.allows_plain => decode(body),
            [PLAIN, ..] => {
                Err("it is not encrypted; its sender lacks the join secret or the `encrypt` key")
            }
            [SEALED, ..] if self.keys.is_empty() => {
                Err("it is encrypted, and this server has no join secret and no `encrypt` key")
            }
            [SEALED, rest @ ..] => {
                let (nonce, sealed) = rest.split_first_chunk::<NONCE_LEN>().ok_or(GARBAGE)?;
                let opened = self.keys.iter().find_map(|key| {
                    // A failed attempt spoils its buffer.
                    let mut buffer = sealed.to_vec();
                    let nonce = Nonce::assume_unique_for_key(*nonce);
                    Some(decode(key.open_in_place(nonce, Aad::from([SEALED]), &mut buffer).ok()?))
                });
                opened.unwrap_or(Err(
                    "it is encrypted with another key; its sender has another join secret or `encrypt` key",
                ))
            }
            _ => Err(GARBAGE),
        }
    }
}
