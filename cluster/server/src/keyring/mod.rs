//! Root keys, which encrypt variables and sign identities, and the wrapping keys that seal them.

mod cipher;
pub(crate) mod identity;
mod keystore;

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{KeyId, KeyState, RequestId, RootKey, Signer, Timestamp};
use drover_rpc::CallError;
use drover_state::State;
use drover_state::command::ChangeKeyring;
use rsa::PrivateKey;
use rsa::pkcs1::EncodeRsaPrivateKey;
use rsa::traits::PublicKeyParts;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(crate) use cipher::Cipher;
pub(crate) use keystore::{Keystore, fetch, find, hold, keep_wrapping_keys, replicate};

use crate::log::derived;
use crate::server::Core;

const RSA_BITS: usize = 2048;

/// The wrapping keys that the root keys of `state` are sealed with.
pub(crate) fn wrapping_keys(state: &State) -> BTreeSet<KeyId> {
    state.root_keys().map(|key| key.cipher.key).collect()
}

/// Those of them without which a variable cannot be read or written, or an identity signed.
pub(crate) fn needed_wrapping_keys(state: &State) -> BTreeSet<KeyId> {
    let in_use: BTreeSet<KeyId> = state.variables().map(|variable| variable.items.key).collect();
    let needed =
        state.root_keys().filter(|key| key.state != KeyState::Inactive || in_use.contains(&key.id));
    needed.map(|key| key.cipher.key).collect()
}

/// The cipher of the root key `id`.
pub(crate) async fn open(core: &Core, state: &State, id: KeyId) -> Result<Cipher, CallError> {
    let key =
        state.root_key(id).ok_or_else(|| CallError::internal(format!("root key {id} is gone")))?;
    Cipher::new(
        id,
        &keystore::obtain(core, key.cipher.key).await?.open(&key.cipher, &id.to_string())?,
    )
}

/// The active key, which is made if there is none. Only the leader can do that.
pub(crate) async fn active(core: &Core) -> Result<Arc<RootKey>, CallError> {
    let current = || core.store.snapshot().active_key().cloned();
    if let Some(key) = current() {
        return Ok(key);
    }
    let _alone = core.keystore.making.lock().await;
    match current() {
        Some(key) => Ok(key),
        None => add(core, None, None).await,
    }
}

/// The same, with its signer.
pub(crate) async fn active_signer(core: &Arc<Core>) -> Result<Arc<RootKey>, CallError> {
    let key = active(core).await?;
    if key.signer.is_some() {
        return Ok(key);
    }
    // A task of its own, so that callers who give up do not each begin another search for primes.
    let (core, id) = (Arc::clone(core), key.id);
    let (directory, (answer, answered)) = (Arc::clone(&core.directory), oneshot::channel());
    let making = async move {
        let _alone = core.keystore.making.lock().await;
        if stored(&core, id)?.signer.is_none() {
            let signer = new_signer(&keystore::obtain(&core, key.cipher.key).await?, id).await?;
            core.log.write(None, ChangeKeyring::AddSigner(id, signer)).await?;
        }
        stored(&core, id)
    };
    let making = async move { drop(answer.send(making.await)) };
    directory.tasks().spawn(&Handle::current(), "making a signing key", making);
    answered.await.map_err(CallError::internal)?
}

/// Makes a key that is active now, or from `publish_time` on.
pub(crate) async fn add(
    core: &Core,
    request: Option<RequestId>,
    publish_time: Option<Timestamp>,
) -> Result<Arc<RootKey>, CallError> {
    let before = core.store.snapshot().active_key().cloned();
    let wrapper = keystore::spread(core, before.as_ref().map(|key| key.cipher.key)).await?;
    let mut key = RootKey::default();
    key.id = KeyId::from_u128(derived(request, "root key"));
    key.cipher = wrapper.seal(&Cipher::random_key(), &key.id.to_string())?;
    if let Some(time) = publish_time {
        (key.state, key.publish_time) = (KeyState::Prepublished, time);
    }
    if publish_time.is_some() || before.is_some_and(|key| key.signer.is_some()) {
        key.signer = Some(new_signer(&wrapper, key.id).await?);
    }
    let id = key.id;
    core.log.write(request, ChangeKeyring::Add(key)).await?;
    stored(core, id)
}

fn stored(core: &Core, id: KeyId) -> Result<Arc<RootKey>, CallError> {
    core.store
        .snapshot()
        .root_key(id)
        .cloned()
        .ok_or_else(|| CallError::not_found(format!("root key {id} not found")))
}

async fn new_signer(wrapper: &Cipher, id: KeyId) -> Result<Signer, CallError> {
    let search = tokio::task::spawn_blocking(|| PrivateKey::new(&mut rand::rng(), RSA_BITS));
    let pair = search.await.map_err(CallError::internal)?.map_err(CallError::internal)?;
    let mut signer = Signer::default();
    signer.private = wrapper
        .seal(pair.to_pkcs1_der().map_err(CallError::internal)?.as_bytes(), &id.to_string())?;
    (signer.modulus, signer.exponent) = (pair.n_bytes().into(), pair.e_bytes().into());
    Ok(signer)
}
