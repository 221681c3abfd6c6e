//! The keyring.

use drover_model::{KeyId, KeyState, RootKey, Signer};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError};
use crate::State;
use crate::txn::Txn;

/// Changes the keyring. Once it has any key, exactly one is active.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChangeKeyring {
    /// Adds a key. If it is active, the previous active key becomes inactive.
    Add(RootKey),
    /// Makes a prepublished key the active one.
    Activate(KeyId),
    /// Gives a key its signer, unless it has one.
    AddSigner(KeyId, Signer),
    /// Removes a key that no variable needs. `true` forces this even if identities may need it.
    Remove(KeyId, bool),
}

impl Apply for ChangeKeyring {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let known = |id: KeyId| {
            txn.state
                .root_key(id)
                .map(|key| RootKey::clone(key))
                .ok_or_else(|| ApplyError::missing("root key", &id))
        };
        let key = match self {
            Self::Add(mut key) => {
                key.create_time = txn.now;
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
                txn.remove::<RootKey>(&id);
                return Ok(());
            }
        };
        if let Some(before) = txn
            .state
            .active_key()
            .filter(|before| key.state == KeyState::Active && before.id != key.id)
        {
            let mut before = RootKey::clone(before);
            before.state = KeyState::Inactive;
            before.retire_time = txn.now;
            txn.put(before);
        }
        txn.put(key);
        Ok(())
    }
}

impl State {
    /// Describes something that still needs `key`, if anything does. With `identities`, live
    /// allocations whose identity it may have signed count too.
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
