//! The keys that encrypt variables and sign identities.

use drover_model::acl::Capability::{KeyringDelete, KeyringRead, KeyringRotate};
use drover_model::acl::Scope::Operator;
use drover_model::{Index, KeyId, KeyState, Timestamp};

use super::Written;
use crate::Permission::{Over, Public};
use crate::Route::{Read, Write};
use crate::call::{calls, records};

calls! {
    /// Lists the root keys, oldest first.
    ListRootKeys "keyring.list" {} -> Vec<KeyInfo>, |_| (Read, Over(Operator, KeyringRead));

    /// Makes a new root key.
    RotateRootKey "keyring.rotate" {;
        /// Whether every variable is encrypted with it before the answer.
        full: bool,
        /// When it becomes active, if not now.
        publish_time: Option<Timestamp>,
    } -> KeyInfo, |_| (Write, Over(Operator, KeyringRotate));

    /// Removes a root key that nothing needs.
    DeleteRootKey "keyring.delete" {
        /// The key.
        id: KeyId;
        /// Even if a running task's identity may have been signed with it.
        force: bool,
    } -> Written, |_| (Write, Over(Operator, KeyringDelete));

    /// Lists the public keys that verify workload identities.
    ListPublicKeys "keyring.public" {} -> PublicKeys, |_| (Read, Public);
}

records! {
    /// A root key's metadata, without the key material.
    KeyInfo {
        /// Identifies it.
        id: KeyId,
        /// What it is used for.
        state: KeyState,
        /// The wrapping key that it needs.
        wrapped_by: KeyId,
        /// When it was made.
        create_time: Timestamp,
        /// When it becomes active, if it was prepublished.
        publish_time: Timestamp,
        /// The write that made it.
        create_index: Index,
        /// The write that last changed it.
        modify_index: Index,
    }

    /// The public keys that verify workload identities.
    PublicKeys {
        /// The `iss` of identities, if they have one.
        issuer: Option<String>,
        /// Each RSA key's id, modulus and exponent.
        keys: Vec<(KeyId, Vec<u8>, Vec<u8>)>,
    }
}
