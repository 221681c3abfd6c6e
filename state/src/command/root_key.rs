//! The keyring.

use std::sync::Arc;

use drover_model::{Change, KeyId, KeyState, RootKey, Signer};
use serde::{Deserialize, Serialize};

use super::{Applied, ApplyError};
use crate::State;
use crate::txn::Txn;

/// Changes the keyring, which has one active key from its first on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ChangeKeyring {
    /// Adds a key. An active one retires the one that was.
    Add(RootKey),
    /// Makes a prepublished key the active one.
    Activate(KeyId),
    /// Gives a key its signer, unless it has one.
    AddSigner(KeyId, Signer),
    /// Removes a key that no variable needs, and no identity either unless this is `true`.
    Remove(KeyId, bool),
}

impl ChangeKeyring {
    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let index = txn.index();
        let known = |id: KeyId| {
            txn.state
                .root_key(id)
                .map(|key| RootKey::clone(key))
                .ok_or_else(|| ApplyError::missing("root key", &id))
        };
        let key = match self {
            Self::Add(mut key) => {
                (key.create_index, key.create_time) = (index, txn.now);
                key
            }
            Self::Activate(id) => {
                let mut key = known(id)?;
                key.state = KeyState::Active;
                key
            }
            Self::AddSigner(id, signer) => {
                let mut key = known(id)?;
                key.signer.get_or_insert(signer);
                key
            }
            Self::Remove(id, force) => {
                if let Some(user) = txn.state.user_of_key(&known(id)?, !force) {
                    return Err(ApplyError::InUse { kind: "root key", name: id.to_string(), user });
                }
                let removed = txn.state.root_keys.remove(&id, index);
                removed.into_iter().for_each(|delta| txn.announce(Change::RootKey(delta)));
                return Ok(());
            }
        };
        if let Some(before) = txn
            .state
            .active_key()
            .filter(|before| key.state == KeyState::Active && before.id != key.id)
        {
            let mut before = RootKey::clone(before);
            (before.state, before.retire_time) = (KeyState::Inactive, txn.now);
            put(txn, before);
        }
        put(txn, key);
        Ok(())
    }
}

fn put(txn: &mut Txn<'_>, mut key: RootKey) {
    let index = txn.index();
    key.modify_index = index;
    let delta = txn.state.root_keys.put(key.id, Arc::new(key), index);
    txn.announce(Change::RootKey(delta));
}

impl State {
    /// Names something that needs `key`. With `identities`, so may any allocation that it could have signed for.
    #[doc(hidden)] // For the server's collection of keys.
    pub fn user_of_key(&self, key: &RootKey, identities: bool) -> Option<String> {
        if key.state == KeyState::Active {
            return Some("the cluster, as its active key,".into());
        }
        let variable = self.variables().find(|variable| variable.items.key == key.id);
        variable.map(|variable| format!("variable {:?}", variable.key.path)).or_else(|| {
            key.signer.as_ref().filter(|_| identities)?;
            let alloc = self.allocs().find(|alloc| {
                !alloc.status.is_terminal() && alloc.create_time <= key.retire_time
            })?;
            Some(format!("an identity of allocation {}", alloc.id.short()))
        })
    }
}
