//! The secret that admits an agent, and the keys that follow from it.

use std::ops::RangeInclusive;
use std::str::FromStr;

use drover_model::Secret;
use hex::FromHex;
use ring::hkdf::{HKDF_SHA256, Salt};
use serde::{Deserialize, Serialize};

use super::authority::{Fingerprint, fingerprint};
use super::{Authority, JoinError};

const FOR_SERVERS: &str = "drover-server-";
const FOR_CLIENTS: &str = "drover-client-";

/// What an agent must know to join a cluster. `Debug` hides it.
///
/// The servers' secret is any long random text, and admits servers and clients. The clients'
/// secret follows from it, and admits only clients.
///
/// ```
/// use drover_rpc::JoinSecret;
///
/// let for_servers = JoinSecret::generate();
/// let for_clients: JoinSecret = for_servers.for_clients()?.expose().parse()?;
/// assert!(for_servers.admits_servers() && !for_clients.admits_servers());
/// # Ok::<(), drover_rpc::JoinError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Secret")]
pub struct JoinSecret(Secret);

/// What the clients' secret holds.
pub(super) struct ClientKey {
    /// Names the authority, so that one client cannot pose as a server to another.
    pub(super) authority: Fingerprint,
    pub(super) key: [u8; 16],
}

impl JoinSecret {
    /// The allowed lengths of a secret, in bytes.
    pub const LENGTHS: RangeInclusive<usize> = 24..=512;

    /// A new secret for servers.
    pub fn generate() -> Self {
        Self(Secret::new(format!("{FOR_SERVERS}{}", hex::encode(rand::random::<[u8; 32]>()))))
    }

    /// The secret itself, for showing or storing it.
    pub fn expose(&self) -> &str {
        self.0.expose()
    }

    /// Whether it is the servers' secret.
    pub fn admits_servers(&self) -> bool {
        !self.expose().starts_with(FOR_CLIENTS)
    }

    /// The clients' secret of the same cluster.
    pub fn for_clients(&self) -> Result<Self, JoinError> {
        let ClientKey { authority, key } = self.client_key()?;
        Ok(Self(Secret::new(format!("{FOR_CLIENTS}{}", hex::encode([authority, key].concat())))))
    }

    /// Whether `authority`, a certificate in PEM, is that of this secret's cluster.
    pub fn is_of(&self, authority: &str) -> bool {
        let found = fingerprint(authority).ok();
        self.client_key().is_ok_and(|own| Some(own.authority) == found)
    }

    /// The key for gossip between the servers that share this secret.
    pub fn gossip_key(&self) -> Secret {
        Secret::new(hex::encode(self.derive("gossip")))
    }

    /// A digest that identifies this secret without revealing it.
    pub fn digest(&self) -> String {
        hex::encode(self.derive("digest"))
    }

    pub(super) fn client_key(&self) -> Result<ClientKey, JoinError> {
        let Some(digits) = self.expose().strip_prefix(FOR_CLIENTS) else {
            return Ok(Authority::of(self)?.client_key());
        };
        let (authority, key) = digits.split_at_checked(32).ok_or(JoinError::Damaged)?;
        let bytes = |digits| <[u8; 16]>::from_hex(digits).or(Err(JoinError::Damaged));
        Ok(ClientKey { authority: bytes(authority)?, key: bytes(key)? })
    }

    /// Every version must derive the same keys, or its servers would not know the others.
    pub(super) fn derive(&self, purpose: &str) -> [u8; 32] {
        let mut key = [0; 32];
        Salt::new(HKDF_SHA256, b"drover join secret 1")
            .extract(self.expose().as_bytes())
            .expand(&[purpose.as_bytes()], HKDF_SHA256)
            .and_then(|output| output.fill(&mut key))
            .expect("SHA-256 gives 32 bytes");
        key
    }
}

/// Ignores what files and pasting add: a byte order mark, surrounding space, and quotes around a
/// secret that Drover generated.
impl FromStr for JoinSecret {
    type Err = JoinError;

    fn from_str(text: &str) -> Result<Self, JoinError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let unquoted = text.trim_matches(['"', '\'']);
        let is_made_by_drover =
            [FOR_SERVERS, FOR_CLIENTS].iter().any(|start| unquoted.starts_with(start));
        let secret = Self(Secret::new(if is_made_by_drover { unquoted } else { text }));
        if !secret.admits_servers() {
            secret.client_key()?;
        } else if let Some(digits) = secret.expose().strip_prefix(FOR_SERVERS) {
            <[u8; 32]>::from_hex(digits).or(Err(JoinError::Damaged))?;
        } else if !Self::LENGTHS.contains(&secret.expose().len()) {
            return Err(JoinError::Length);
        }
        Ok(secret)
    }
}

impl TryFrom<Secret> for JoinSecret {
    type Error = JoinError;

    fn try_from(text: Secret) -> Result<Self, JoinError> {
        text.expose().parse()
    }
}
