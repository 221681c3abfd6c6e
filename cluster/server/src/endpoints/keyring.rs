//! Root keys, and their public halves.

use std::sync::Arc;

use drover_model::{KeyState, RootKey, Variable};
use drover_rpc::CallError;
use drover_rpc::calls::{self, KeyInfo, PublicKeys, Written};
use drover_state::Topic;
use drover_state::command::{ChangeKeyring, ResealVariables};

use super::redaction;
use super::variables::place;
use crate::keyring;
use crate::log::request;
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

/// About what a log entry should hold at most.
const ENTRY_BYTES: usize = 1 << 20;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(keyring::hold);
    endpoints.on(keyring::fetch);
    endpoints.on(rotate);
    endpoints.on(delete);
    endpoints.read(
        |_| Topic::Keyring,
        |state, _: calls::ListRootKeys| {
            let mut keys: Vec<KeyInfo> = state.root_keys().map(|key| info(key)).collect();
            keys.sort_by_key(|key| key.create_index);
            Ok(keys)
        },
    );
    endpoints.on(|core, _: calls::ListPublicKeys, _| async move {
        // Whoever sets up a verifier asks before the first identity is signed.
        if core.leading.borrow().is_some() {
            keyring::active_signer(&core).await?;
        }
        let (mut public, state) = (PublicKeys::default(), core.store.snapshot());
        public.issuer.clone_from(&core.config.oidc_issuer);
        public.keys = state
            .root_keys()
            .filter_map(|key| {
                key.signer
                    .as_ref()
                    .map(|signer| (key.id, signer.modulus.clone(), signer.exponent.clone()))
            })
            .collect();
        Ok(public)
    });
}

fn info(key: &RootKey) -> KeyInfo {
    let mut info = KeyInfo::default();
    (info.id, info.state, info.wrapped_by) = (key.id, key.state, key.cipher.key);
    (info.create_time, info.publish_time, info.create_index, info.modify_index) =
        (key.create_time, key.publish_time, key.create_index, key.modify_index);
    info
}

async fn delete(
    core: Arc<Core>,
    call: calls::DeleteRootKey,
    Asked { options, caller, .. }: Asked,
) -> Result<Written, CallError> {
    let command = ChangeKeyring::Remove(call.id, call.force);
    let applied = core.log.propose(request(options.request, command.into())).await?;
    let user = || match core.store.snapshot().root_key(call.id).map(|key| key.state) {
        Some(KeyState::Active) => "the cluster, as its active key,".to_owned(),
        _ => "a variable or an identity".to_owned(),
    };
    applied.map(Endpoints::written).map_err(|error| redaction::in_use(error, &caller.rights, user))
}

async fn rotate(
    core: Arc<Core>,
    call: calls::RotateRootKey,
    Asked { options, .. }: Asked,
) -> Result<KeyInfo, CallError> {
    if call.full && call.publish_time.is_some() {
        return Err(CallError::invalid(
            "a key that is only prepublished cannot encrypt the variables, so it does not go with `full`",
        ));
    }
    let key = keyring::add(&core, options.request, call.publish_time).await?;
    let state = core.store.snapshot();
    let cipher = keyring::open(&core, &state, key.id).await?;
    let outdated: Vec<_> =
        state.variables().filter(|variable| call.full && variable.items.key != key.id).collect();
    let sizes = outdated.iter().map(|variable| variable.items.bytes.len());
    for batch in outdated.chunks(ENTRY_BYTES.div_ceil(sizes.fold(Variable::MAX_BYTES, usize::max)))
    {
        let mut resealed = Vec::new();
        for &variable in batch {
            let (mut variable, place) = (Variable::clone(variable), place(&variable.key));
            variable.items = cipher.seal(
                &keyring::open(&core, &state, variable.items.key)
                    .await?
                    .open(&variable.items, &place)?,
                &place,
            )?;
            resealed.push(variable);
        }
        core.log.write(None, ResealVariables::new(resealed)).await?;
    }
    Ok(info(&key))
}
