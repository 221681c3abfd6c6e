//! The records that operators manage by name, and what other regions copy.

use std::sync::Arc;

use drover_model::{Managed, Operation, Record, tables};
use drover_rpc::CallError;
use drover_rpc::calls::{self, GlobalRecords, Written};
use drover_state::{Command, State, Stored, Topic};

use super::redaction;
use crate::Feature;
use crate::log::{Log, request};
use crate::pipeline::{CallContext, Caller, Endpoints};

/// The records that `caller` may read, or only the one with `name`.
pub(super) fn visible<'a, R: Managed + Stored>(
    state: &'a State,
    caller: &'a Caller,
    name: Option<R::Key>,
) -> impl Iterator<Item = &'a Arc<R>> {
    state.list::<R>().filter(move |record| {
        name.as_ref().is_none_or(|name| *name == record.key())
            && caller.require(state, &R::permission(Operation::Read, record.name())).is_ok()
    })
}

async fn write<R: Managed>(
    log: &Log,
    command: Command,
    CallContext { options, caller, .. }: CallContext,
) -> Result<Written, CallError> {
    // A server whose version is not known yet is at least of the first release.
    if R::SINCE > [0, 1, 0] {
        log.supports(&Feature::new(R::NOUN, R::SINCE))?;
    }
    log.supports_record(&command)?;
    let applied = log.propose(request(options.request, command)).await?;
    let user = || "another record".to_owned();
    applied.map(Endpoints::written).map_err(|error| redaction::in_use(error, &caller.rights, user))
}

macro_rules! managed_endpoints {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {
        pub(super) fn add(endpoints: &mut Endpoints) {
            $(
                endpoints.watch(
                    |_| Topic::$topic,
                    |state, calls::$list { name }, caller| Ok(visible(state, caller, name).cloned().collect()),
                );
                endpoints.on(|log: Arc<Log>, call: calls::$put, asked| async move {
                    write::<$record>(&log, call.into(), asked).await
                });
                endpoints.on(|log: Arc<Log>, call: calls::$delete, asked| async move {
                    write::<$record>(&log, call.into(), asked).await
                });
            )*
            endpoints.read(|_| Topic::Global, |state, _: calls::ReadGlobal| Ok(global_records(state)));
        }

        fn global_records(state: &State) -> GlobalRecords {
            let tokens = state.tokens().filter(|token| token.global);
            GlobalRecords {
                policies: state.list().cloned().collect(),
                roles: state.list().cloned().collect(),
                tokens: tokens
                    .filter_map(|token| Some((Arc::clone(token), state.token_secret(token.accessor)?.clone())))
                    .collect(),
                $($field: state.list().take_while(|_| <$record>::IS_GLOBAL).cloned().collect(),)*
            }
        }
    };
}

tables!(managed => managed_endpoints);
