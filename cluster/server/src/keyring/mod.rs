//! Root keys, which encrypt variables and sign identities, and the wrapping keys that seal them.

mod cipher;
pub(crate) mod identity;
mod keystore;

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{KeyId, KeyState, RequestId, RootKey, Signer, Timestamp};
use drover_rpc::CallError;
use drover_state::State;
use drover_state::Store;
use drover_state::command::ChangeKeyring;
use rsa::PrivateKey;
use rsa::pkcs1::EncodeRsaPrivateKey;
use rsa::traits::PublicKeyParts;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(crate) use cipher::Cipher;
pub(crate) use keystore::Keystore;

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::cluster::Forming;
use crate::log::Log;
use crate::log::derived;
use crate::parts::uses;

const RSA_BITS: usize = 2048;

/// The wrapping keys that the root keys of `state` are sealed with.
pub(crate) fn wrapping_keys(state: &State) -> BTreeSet<KeyId> {
    state.root_keys().map(|key| key.cipher.key).collect()
}

/// The wrapping keys needed to read or write a variable, or to sign an identity.
pub(crate) fn needed_wrapping_keys(state: &State) -> BTreeSet<KeyId> {
    let in_use: BTreeSet<KeyId> = state.variables().map(|variable| variable.items.key).collect();
    let needed =
        state.root_keys().filter(|key| key.state != KeyState::Inactive || in_use.contains(&key.id));
    needed.map(|key| key.cipher.key).collect()
}

uses! {
    /// Makes, finds and uses the root keys.
    pub(crate) struct Keyring {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        directory: Arc<Directory>,
        forming: Arc<Forming>,
        keystore: Arc<Keystore>,
    }
}

impl Keyring {
    /// The cipher of the root key `id`.
    pub(crate) async fn open(&self, state: &State, id: KeyId) -> Result<Cipher, CallError> {
        let key = state
            .root_key(id)
            .ok_or_else(|| CallError::internal(format!("root key {id} is gone")))?;
        Cipher::new(id, &self.obtain(key.cipher.key).await?.open(&key.cipher, &id.to_string())?)
    }

    /// The active key, which is made if there is none. Only the leader can do that.
    pub(crate) async fn active(&self) -> Result<Arc<RootKey>, CallError> {
        let current = || self.store.snapshot().active_key().cloned();
        if let Some(key) = current() {
            return Ok(key);
        }
        let _alone = self.keystore.making.lock().await;
        match current() {
            Some(key) => Ok(key),
            None => self.add(None, None).await,
        }
    }

    /// Like [`Self::active`], but also makes the key's signer if it has none.
    pub(crate) async fn active_signer(&self) -> Result<Arc<RootKey>, CallError> {
        let key = self.active().await?;
        if key.signer.is_some() {
            return Ok(key);
        }
        // A task of its own, so that callers who give up do not each begin another search for primes.
        let keyring = self.clone();
        let id = key.id;
        let (answer, answered) = oneshot::channel();
        let making = async move {
            let _alone = keyring.keystore.making.lock().await;
            if keyring.stored(id)?.signer.is_none() {
                let signer = new_signer(&keyring.obtain(key.cipher.key).await?, id).await?;
                keyring.log.write(None, ChangeKeyring::AddSigner(id, signer)).await?;
            }
            keyring.stored(id)
        };
        let making = async move { drop(answer.send(making.await)) };
        self.directory.tasks().spawn(&Handle::current(), "making a signing key", making);
        answered.await.map_err(CallError::internal)?
    }

    /// Makes a key that is active now, or from `publish_time` on.
    pub(crate) async fn add(
        &self,
        request: Option<RequestId>,
        publish_time: Option<Timestamp>,
    ) -> Result<Arc<RootKey>, CallError> {
        let before = self.store.snapshot().active_key().cloned();
        let wrapper = self.spread(before.as_ref().map(|key| key.cipher.key)).await?;
        let mut key = RootKey::default();
        key.id = KeyId::from_u128(derived(request, "root key"));
        key.cipher = wrapper.seal(&Cipher::random_key(), &key.id.to_string())?;
        if let Some(time) = publish_time {
            key.state = KeyState::Prepublished;
            key.publish_time = time;
        }
        if publish_time.is_some() || before.is_some_and(|key| key.signer.is_some()) {
            key.signer = Some(new_signer(&wrapper, key.id).await?);
        }
        let id = key.id;
        self.log.write(request, ChangeKeyring::Add(key)).await?;
        self.stored(id)
    }

    fn stored(&self, id: KeyId) -> Result<Arc<RootKey>, CallError> {
        self.store
            .snapshot()
            .root_key(id)
            .cloned()
            .ok_or_else(|| CallError::not_found(format!("root key {id} not found")))
    }
}

async fn new_signer(wrapper: &Cipher, id: KeyId) -> Result<Signer, CallError> {
    let search = tokio::task::spawn_blocking(|| PrivateKey::new(&mut rand::rng(), RSA_BITS));
    let pair = search.await.map_err(CallError::internal)?.map_err(CallError::internal)?;
    Ok(Signer {
        private: wrapper
            .seal(pair.to_pkcs1_der().map_err(CallError::internal)?.as_bytes(), &id.to_string())?,
        modulus: pair.n_bytes().into(),
        exponent: pair.e_bytes().into(),
    })
}
