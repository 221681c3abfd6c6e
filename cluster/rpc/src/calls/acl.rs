//! Policies, roles and tokens.

use std::sync::Arc;

use drover_model::acl::{OneTimeToken, Policy, Role, Token};
use drover_model::write::{DeletePolicy, DeleteRole, PutPolicy};
use drover_model::{AccessorId, Period, Secret};

use super::Written;
use crate::Permission::{self, Anyone, Identified, Management, Public};
use crate::Route::{AnyServer, Global, Read, Write};
use crate::call::{calls, impl_calls, records};

impl_calls! {
    PutPolicy "acl.policy.put" => Written, |_| (Global, Management);
    DeletePolicy "acl.policy.delete" => Written, |_| (Global, Management);
    DeleteRole "acl.role.delete" => Written, |_| (Global, Management);
}

calls! {
    /// Succeeds if the caller has a permission. An agent asks this before it answers by itself.
    Authorise "acl.check" {
        /// The permission.
        permission: Permission,
    } -> (), |call| (AnyServer, call.permission.clone());

    /// Makes the first management token.
    Bootstrap "acl.bootstrap" {;
        /// Its secret, if not a random one.
        secret: Option<Secret>,
    } -> TokenDetails, |_| (Global, Public);

    /// Lists ACL policies: all for a management token, and otherwise only the caller's own.
    ListPolicies "acl.policy.list" {;
        /// Only the policy with this name.
        name: Option<String>,
        /// Only the caller's own policies, even for a management token.
        own: bool,
    } -> Vec<Arc<Policy>>, |_| (Read, Anyone);

    /// Lists ACL roles: all for a management token, and otherwise only the caller's own.
    ListRoles "acl.role.list" {;
        /// Only the one with this id or name.
        only: Option<String>,
    } -> Vec<Arc<Role>>, |_| (Read, Identified);

    /// Changes a role, or adds one if its id is the default.
    PutRole "acl.role.put" {
        /// The role.
        role: Role,
    } -> Arc<Role>, |_| (Global, Management);

    /// Lists the tokens, without their secrets.
    ListTokens "acl.token.list" {} -> Vec<Arc<TokenDetails>>, |_| (Read, Management);

    /// Reads a token with its secret. Any but the caller's own takes a management token.
    GetToken "acl.token.get" {;
        /// The token; by default the caller's.
        accessor: Option<AccessorId>,
    } -> Option<TokenDetails>, |_| (Read, Anyone);

    /// Changes a token, or adds one if its accessor is the default.
    PutToken "acl.token.put" {
        /// The token.
        token: Token;
        /// Further roles, by name.
        role_names: Vec<String>,
        /// How long a new token lasts, in place of its `expires`.
        ttl: Option<Period>,
    } -> TokenDetails, |call| (if call.token.global { Global } else { Write }, Management);

    /// Removes a token.
    DeleteToken "acl.token.delete" {
        /// Its accessor.
        accessor: AccessorId,
    } -> Written, |_| (Write, Management);

    /// Makes a one-time token that stands for the caller's, in this region.
    IssueOneTimeToken "acl.ticket.issue" {} -> (OneTimeToken, Secret), |_| (Write, Identified);

    /// Exchanges a one-time token.
    RedeemOneTimeToken "acl.ticket.redeem" {
        /// Its secret.
        secret: Secret,
    } -> TokenDetails, |_| (Write, Public);
}

records! {
    /// A token as its users see it.
    TokenDetails {
        /// The token.
        token: Arc<Token>,
        /// Its secret, unless it is in a list.
        secret: Option<Secret>,
        /// Those of its roles that still exist.
        roles: Vec<Arc<Role>>,
    }
}
