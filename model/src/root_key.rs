//! The keys that encrypt variables and sign identities, as they are stored.

use crate::block::{block, words};
use crate::{Index, KeyId, Timestamp};

/// Bytes that are encrypted.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Sealed {
    /// The key that decrypts the bytes.
    pub key: KeyId,
    /// A nonce, the AES-256-GCM ciphertext and its tag.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Sealed {
    /// `bytes`, which `key` has sealed.
    pub fn new(key: KeyId, bytes: Vec<u8>) -> Self {
        Self { key, bytes }
    }
}

words! {
    /// What a root key is used for.
    pub enum KeyState {
        /// Encrypts and signs all new data. Exactly one key is active.
        Active = "active",
        /// Not used yet, but published so that verifiers of identities learn of it in advance.
        Prepublished = "prepublished",
        /// Used only to decrypt and verify existing data.
        Inactive = "inactive",
    }
}

block! {
    /// A root key. Its secret parts are sealed with a wrapping key, which is never in the log.
    pub struct RootKey {
        /// Identifies it.
        id "KeyID": KeyId,
        /// What it is used for.
        state "State": KeyState = KeyState::Active,
        /// The key that encrypts variables.
        cipher "Cipher": Sealed,
        /// The key that signs identities. It is slow to make, so that waits until one is needed.
        signer "Signer": Option<Signer>,
        /// When it was made.
        create_time "CreateTime": Timestamp,
        /// When a prepublished key becomes active.
        publish_time "PublishTime": Timestamp,
        /// When it stopped being active.
        retire_time "RetireTime": Timestamp,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

block! {
    /// An RSA key pair.
    pub struct Signer {
        /// The private key, as PKCS #1.
        private "Private": Sealed,
        /// The public modulus, big-endian.
        modulus "N": Vec<u8>,
        /// The public exponent, big-endian.
        exponent "E": Vec<u8>,
    }
}

impl crate::Record for RootKey {
    type Key = KeyId;

    fn key(&self) -> KeyId {
        self.id
    }
}
