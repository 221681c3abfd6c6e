//! Root keys, and their public halves.

use std::sync::Arc;

use drover_model::{KeyState, RootKey, Variable};
use drover_rpc::CallError;
use drover_rpc::calls::{self, KeyInfo, PublicKeys, Written};
use drover_state::Store;
use drover_state::Topic;
use drover_state::command::{ChangeKeyring, ResealVariables};

use super::redaction;
use super::variables::place;
use crate::ServerConfig;
use crate::keyring::Keyring;
use crate::leader::Leadership;
use crate::log::Log;
use crate::log::request;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

/// About what a log entry should hold at most.
const ENTRY_BYTES: usize = 1 << 20;

uses! {
    struct RootKeys {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        leading: Leadership,
        keyring: Keyring,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(Keyring::hold);
    endpoints.on(Keyring::fetch);
    endpoints.on(RootKeys::rotate);
    endpoints.on(RootKeys::delete);
    endpoints.read(
        |_| Topic::Keyring,
        |state, _: calls::ListRootKeys| {
            let mut keys: Vec<KeyInfo> = state.root_keys().map(|key| info(key)).collect();
            keys.sort_by_key(|key| key.create_index);
            Ok(keys)
        },
    );
    endpoints.on(|parts: RootKeys, _: calls::ListPublicKeys, _| async move {
        // Whoever sets up a verifier asks before the first identity is signed.
        if parts.leading.borrow().is_some() {
            parts.keyring.active_signer().await?;
        }
        let mut public = PublicKeys::default();
        let state = parts.store.snapshot();
        public.issuer.clone_from(&parts.config.oidc_issuer);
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
    KeyInfo {
        id: key.id,
        state: key.state,
        wrapped_by: key.cipher.key,
        create_time: key.create_time,
        publish_time: key.publish_time,
        create_index: key.create_index,
        modify_index: key.modify_index,
    }
}

impl RootKeys {
    async fn delete(
        self,
        call: calls::DeleteRootKey,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Written, CallError> {
        let command = ChangeKeyring::Remove(call.id, call.force);
        let applied = self.log.propose(request(options.request, command.into())).await?;
        let user = || match self.store.snapshot().root_key(call.id).map(|key| key.state) {
            Some(KeyState::Active) => "the cluster, as its active key,".to_owned(),
            _ => "a variable or an identity".to_owned(),
        };
        applied
            .map(Endpoints::written)
            .map_err(|error| redaction::in_use(error, &caller.rights, user))
    }

    async fn rotate(
        self,
        call: calls::RotateRootKey,
        CallContext { options, .. }: CallContext,
    ) -> Result<KeyInfo, CallError> {
        if call.full && call.publish_time.is_some() {
            return Err(CallError::invalid(
                "a key that is only prepublished cannot encrypt the variables, so it does not go with `full`",
            ));
        }
        let key = self.keyring.add(options.request, call.publish_time).await?;
        let state = self.store.snapshot();
        let cipher = self.keyring.open(&state, key.id).await?;
        let outdated: Vec<_> = state
            .variables()
            .filter(|variable| call.full && variable.items.key != key.id)
            .collect();
        let sizes = outdated.iter().map(|variable| variable.items.bytes.len());
        for batch in
            outdated.chunks(ENTRY_BYTES.div_ceil(sizes.fold(Variable::MAX_BYTES, usize::max)))
        {
            let mut resealed = Vec::new();
            for &variable in batch {
                let place = place(&variable.key);
                let mut variable = Variable::clone(variable);
                variable.items = cipher.seal(
                    &self
                        .keyring
                        .open(&state, variable.items.key)
                        .await?
                        .open(&variable.items, &place)?,
                    &place,
                )?;
                resealed.push(variable);
            }
            self.log.write(None, ResealVariables::new(resealed)).await?;
        }
        Ok(info(&key))
    }
}
