//! Policies and roles.

use std::sync::Arc;

use drover_model::RoleId;
use drover_model::acl::Role;
use drover_rpc::calls;
use drover_rpc::{CallError, Permission};
use drover_state::Store;
use drover_state::{State, Topic, command};

use crate::log::Log;
use crate::log::derived;
use crate::parts::uses;
use crate::pipeline::{CallContext, Caller, Endpoints, Who};

uses! {
    struct Roles { store: Store, log: Arc<Log> }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(|(), _: calls::Authorise, _| async { Ok(()) });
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
    endpoints.write::<calls::PutPolicy>();
    endpoints.write::<calls::DeletePolicy>();
    endpoints.watch(|_| Topic::Access, roles);
    endpoints.on(Roles::put_role);
    endpoints.write::<calls::DeleteRole>();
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

impl Roles {
    async fn put_role(
        self,
        calls::PutRole { mut role, .. }: calls::PutRole,
        CallContext { options, .. }: CallContext,
    ) -> Result<Arc<Role>, CallError> {
        let stored = |id: RoleId| {
            self.store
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
        self.log.write(options.request, command::PutRole::new(role)).await?;
        stored(id)
    }
}
