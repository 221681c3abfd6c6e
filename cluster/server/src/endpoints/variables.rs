//! Variables, which are encrypted before they enter the log, and their locks.

use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{Namespace, Period, Sealed, Secret, Variable, VariableKey};
use drover_rpc::calls::{self, OpenVariable, VariableAction, VariableItems, VariableOutcome};
use drover_rpc::{CallError, Permission, Response};
use drover_state::Store;
use drover_state::command::{ChangeVariable, VariableStep};
use drover_state::{ApplyError, State, Topic};

use crate::ServerConfig;
use crate::keyring::Keyring;
use crate::leader::Leadership;
use crate::leader::Leading;
use crate::log::Log;
use crate::log::{derived_secret, refusal, request};
use crate::parts::uses;
use crate::pipeline::{CallContext, Caller, Endpoints};

const LOCK_TTLS: [Period; 2] = [Period::from_secs(10), Period::from_secs(24 * 3600)];

uses! {
    struct Variables {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        leading: Leadership,
        keyring: Keyring,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(Variables::get);
    endpoints.raw(Variables::change);
    endpoints.watch(
        |_| Topic::Variables,
        |state, call: calls::ListVariables, caller| {
            Ok(listable(state, call.namespace.as_ref(), &call.prefix, caller)
                .map(|found| Arc::new(outside(found, caller)))
                .collect())
        },
    );
}

/// The associated data for encrypting a variable, so its items cannot be moved to another.
pub(super) fn place(key: &VariableKey) -> String {
    format!("variable {}/{}", key.namespace, key.path)
}

pub(super) fn listable<'a>(
    state: &'a State,
    namespace: Option<&'a Namespace>,
    prefix: &'a str,
    caller: &'a Caller,
) -> impl Iterator<Item = &'a Arc<Variable>> {
    let namespaces = state
        .namespaces()
        .filter(move |found| namespace.is_none_or(|wanted| *wanted == found.name));
    namespaces
        .flat_map(move |found| state.variables_in(&found.name, prefix))
        .filter(move |found| may(state, caller, &found.key, Capability::List))
}

fn may(state: &State, caller: &Caller, key: &VariableKey, capability: Capability) -> bool {
    caller.require(state, &Permission::on_variable(key, capability)).is_ok()
}

/// The variable without its items.
fn outside(variable: &Variable, caller: &Caller) -> OpenVariable {
    OpenVariable {
        key: variable.key.clone(),
        lock: variable.lock.clone().filter(|_| caller.rights.is_management()),
        create_time: variable.create_time,
        modify_time: variable.modify_time,
        create_index: variable.create_index,
        modify_index: variable.modify_index,
        ..OpenVariable::default()
    }
}

impl Variables {
    async fn opened(
        &self,
        state: &State,
        variable: &Variable,
        caller: &Caller,
    ) -> Result<OpenVariable, CallError> {
        let mut open = outside(variable, caller);
        if may(state, caller, &variable.key, Capability::Read) {
            let plain = self
                .keyring
                .open(state, variable.items.key)
                .await?
                .open(&variable.items, &place(&variable.key))?;
            open.items = Some(
                serde_json::from_slice(&plain)
                    .map_err(|_| CallError::internal("the variable's items are damaged"))?,
            );
        }
        Ok(open)
    }

    async fn sealed(&self, key: &VariableKey, items: &VariableItems) -> Result<Sealed, CallError> {
        let size: usize = items.iter().map(|(name, value)| name.len() + value.expose().len()).sum();
        let limit = self.config.max_variable_bytes;
        if size > limit {
            return Err(CallError::invalid(format!(
                "the variable has {size} bytes, and the limit is {} KiB (`limits.variable_max_bytes`)",
                limit as f64 / 1024.0
            )));
        }
        let root = self.keyring.active().await?;
        self.keyring
            .open(&self.store.snapshot(), root.id)
            .await?
            .seal(&serde_json::to_vec(items).map_err(CallError::internal)?, &place(key))
    }

    async fn get(
        self,
        call: calls::GetVariable,
        asked: CallContext,
    ) -> Result<Response, CallError> {
        let topic = Topic::Variable(call.key.clone());
        let (state, caller) = asked.wait(&self.config, &self.store, &call, &topic).await?;
        let mut response = Response::one(match state.variable(&call.key) {
            Some(variable) => Some(self.opened(&state, variable, &caller).await?),
            None => None,
        });
        response.meta.index = state.index_of(&topic);
        Ok(response)
    }

    async fn change(
        self,
        calls::ChangeVariable { key, action, expected_index, .. }: calls::ChangeVariable,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Response, CallError> {
        key.problem().map_or(Ok(()), |problem| Err(CallError::invalid(problem)))?;
        let (step, items, lock) = match action {
            VariableAction::Put(items) if items.is_empty() => {
                return Err(CallError::invalid("a variable needs at least one item"));
            }
            VariableAction::Put(items) => {
                (VariableStep::Put(self.sealed(&key, &items).await?), Some(items), None)
            }
            VariableAction::Acquire(items, mut lock) => {
                let [least, most] = LOCK_TTLS;
                if lock.ttl < least || lock.ttl > most {
                    return Err(CallError::invalid(format!(
                        "a lock's TTL must be from {least} to {most}"
                    )));
                } else if lock.id.expose().is_empty() {
                    lock.id = derived_secret(options.request, "lock");
                }
                (
                    VariableStep::Acquire(self.sealed(&key, &items).await?, lock.clone()),
                    Some(items),
                    Some(lock),
                )
            }
            VariableAction::Renew(id) => {
                return self.renew(key, &id, &caller).await.map(Response::one);
            }
            VariableAction::Release(id) => (VariableStep::Release(id), None, None),
            VariableAction::Delete => (VariableStep::Delete, None, None),
        };
        let mut command = ChangeVariable::new(key.clone(), step);
        command.expected_index = expected_index;
        command.region.clone_from(&self.config.region);
        let applied = self.log.propose(request(options.request, command.into())).await?;
        let mut outcome = VariableOutcome::default();
        let state = self.store.snapshot();
        let current = state.variable(&key);
        let variable = &mut outcome.variable;
        let index = match applied {
            Ok(applied) => {
                *variable = current.map(|current| outside(current, &caller)).unwrap_or_default();
                // Another write may have followed this one already.
                variable.items = items;
                variable.lock = lock;
                variable.modify_index = applied.index;
                applied.index
            }
            Err(ApplyError::VariableConflict(_)) => {
                // `destroy` alone does not include a look at the variable.
                if let Some(current) =
                    current.filter(|_| may(&state, &caller, &key, Capability::List))
                {
                    *variable = self.opened(&state, current, &caller).await?;
                }
                outcome.is_conflict = true;
                state.index()
            }
            Err(error) => return Err(refusal(error)),
        };
        outcome.variable.key = key;
        let mut response = Response::one(outcome);
        response.meta.index = index;
        Ok(response)
    }

    /// Writes nothing, but a leader that has been deposed must not promise more time.
    async fn renew(
        &self,
        key: VariableKey,
        id: &Secret,
        caller: &Caller,
    ) -> Result<VariableOutcome, CallError> {
        self.log.read_barrier().await?;
        let state = self.store.snapshot();
        let variable =
            state.variable(&key).ok_or_else(|| CallError::not_found("variable not found"))?;
        let mut outcome =
            VariableOutcome { variable: outside(variable, caller), ..VariableOutcome::default() };
        outcome.variable.lock = match variable.lock.as_ref().filter(|held| held.id == *id) {
            Some(held) if Leading::of(&self.leading)?.renew_lock(&key, held)? => Some(held.clone()),
            _ => None,
        };
        outcome.is_conflict = outcome.variable.lock.is_none();
        Ok(outcome)
    }
}
