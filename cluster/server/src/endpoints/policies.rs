//! Policies and roles, and what other regions copy.

use std::sync::Arc;

use drover_model::RoleId;
use drover_model::acl::Role;
use drover_rpc::calls::{self, GlobalRecords};
use drover_rpc::{CallError, Permission};
use drover_state::{State, Topic, command};

use crate::log::derived;
use crate::pipeline::{Asked, Caller, Endpoints, Who};
use crate::server::Core;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(|_, _: calls::Authorise, _| async { Ok(()) });
    endpoints.watch(
        |_| Topic::Access,
        |state, calls::ListPolicies { name, own, .. }, caller| {
            let is_own = |name: &str| caller.rights.policies().iter().any(|held| held.name == name);
            if name.as_ref().is_some_and(|name| !is_own(name)) {
                caller.require(state, &Permission::Management)?;
            }
            let visible = state
                .policies()
                .filter(|policy| caller.rights.is_management() && !own || is_own(&policy.name));
            Ok(visible
                .filter(|policy| name.as_ref().is_none_or(|name| *name == policy.name))
                .cloned()
                .collect())
        },
    );
    endpoints.write(|call: calls::PutPolicy| command::PutPolicy::new(call.policy));
    endpoints.write(|call: calls::DeletePolicy| command::DeletePolicy::new(call.name));
    endpoints.watch(|_| Topic::Access, roles);
    endpoints.on(put_role);
    endpoints.write(|call: calls::DeleteRole| command::DeleteRole::new(call.id));
    endpoints.read(
        |_| Topic::Global,
        |state, _: calls::ReadGlobal| {
            let mut all = GlobalRecords::default();
            (all.policies, all.roles) =
                (state.policies().cloned().collect(), state.roles().cloned().collect());
            (all.namespaces, all.pools) =
                (state.namespaces().cloned().collect(), state.node_pools().cloned().collect());
            all.tokens = state
                .tokens()
                .filter(|token| token.global)
                .filter_map(|token| {
                    Some((Arc::clone(token), state.token_secret(token.accessor)?.clone()))
                })
                .collect();
            Ok(all)
        },
    );
}

fn roles(
    state: &State,
    calls::ListRoles { only, .. }: calls::ListRoles,
    caller: &Caller,
) -> Result<Vec<Arc<Role>>, CallError> {
    let is_visible = |role: &&Arc<Role>| {
        caller.rights.is_management()
            || matches!(caller.who, Who::Token(own) if state.token(own).is_some_and(|token| token.roles.contains(&role.id)))
    };
    let is_wanted = |role: &&Arc<Role>| {
        only.as_ref().is_none_or(|only| *only == role.name || *only == role.id.to_string())
    };
    let found: Vec<_> = state.roles().filter(is_visible).filter(is_wanted).cloned().collect();
    if only.is_some() && found.is_empty() {
        caller.require(state, &Permission::Management)?;
    }
    Ok(found)
}

async fn put_role(
    core: Arc<Core>,
    calls::PutRole { mut role, .. }: calls::PutRole,
    Asked { options, .. }: Asked,
) -> Result<Arc<Role>, CallError> {
    let stored = |id: RoleId| {
        core.store
            .snapshot()
            .role(id)
            .cloned()
            .ok_or_else(|| CallError::not_found(format!("ACL role {id} not found")))
    };
    role.id = if role.id == RoleId::default() {
        RoleId::from_u128(derived(options.request, "role"))
    } else {
        stored(role.id)?.id
    };
    let id = role.id;
    core.log.write(options.request, command::PutRole::new(role)).await?;
    stored(id)
}
