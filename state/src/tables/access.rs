//! Policies, roles, tokens and one-time tokens.

use std::sync::Arc;

use drover_model::acl::{OneTimeToken, Policy, Rights, Role, TaskName, Token, TokenKind};
use drover_model::{AccessorId, Delta, Index, RoleId, Secret};
use imbl::OrdMap;
use sha2::{Digest, Sha256};

use super::State;

/// What secrets are looked up by, so that the time of a lookup tells nothing about them.
pub(crate) type Fingerprint = [u8; 32];

pub(crate) fn fingerprint(secret: &Secret) -> Fingerprint {
    Sha256::digest(secret.expose()).into()
}

/// What is kept beside the tokens' table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    pub(crate) secrets: OrdMap<AccessorId, Secret>,
    pub(crate) by_secret: OrdMap<Fingerprint, AccessorId>,
    pub(crate) one_time_tokens: OrdMap<Fingerprint, OneTimeToken>,
    /// The index of the last ACL bootstrap; 0 if there has been none.
    pub(crate) bootstrapped_at: Index,
}

impl State {
    /// The policy with this name.
    pub fn policy(&self, name: &str) -> Option<&Arc<Policy>> {
        self.policies.0.get(name)
    }

    /// All policies, by name.
    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.list()
    }

    /// The role with this id.
    pub fn role(&self, id: RoleId) -> Option<&Arc<Role>> {
        self.get(&id)
    }

    /// All roles, by id.
    pub fn roles(&self) -> impl Iterator<Item = &Arc<Role>> {
        self.list()
    }

    /// The token with this accessor.
    pub fn token(&self, accessor: AccessorId) -> Option<&Arc<Token>> {
        self.tokens.get(&accessor)
    }

    /// All tokens, by accessor.
    pub fn tokens(&self) -> impl Iterator<Item = &Arc<Token>> {
        self.tokens.range(..)
    }

    /// The secret of the token with this accessor.
    pub fn token_secret(&self, accessor: AccessorId) -> Option<&Secret> {
        self.access.secrets.get(&accessor)
    }

    /// The token that has `secret`, expired or not.
    pub fn token_with(&self, secret: &Secret) -> Option<&Arc<Token>> {
        self.token(*self.access.by_secret.get(&fingerprint(secret))?)
    }

    /// The one-time token that has `secret`, expired or not.
    pub fn one_time_token(&self, secret: &Secret) -> Option<&OneTimeToken> {
        self.access.one_time_tokens.get(&fingerprint(secret))
    }

    /// What `token` may do, as long as it has not expired.
    pub fn rights_of_token(&self, token: &Token) -> Rights {
        if token.kind == TokenKind::Management {
            return Rights::management();
        }
        let lent =
            token.roles.iter().filter_map(|&id| self.role(id)).flat_map(|role| &role.policies);
        Rights::of(
            token
                .policies
                .iter()
                .chain(lent)
                .filter_map(|name| self.policy(name))
                .cloned()
                .collect(),
        )
    }

    /// What `task` may do by its identity.
    pub fn rights_of_task(&self, task: TaskName) -> Rights {
        let attached = self
            .policies()
            .filter(|policy| policy.attachment.as_ref().is_some_and(|to| to.covers(&task)));
        Rights::of(attached.cloned().collect()).for_task(task)
    }

    pub(crate) fn put_token(&mut self, token: Arc<Token>, secret: Secret) -> Delta<Token> {
        if let Some(before) = self.access.secrets.insert(token.accessor, secret.clone()) {
            self.access.by_secret.remove(&fingerprint(&before));
        }
        self.access.by_secret.insert(fingerprint(&secret), token.accessor);
        self.tokens.put(token.accessor, token, self.index)
    }

    pub(crate) fn remove_token(&mut self, accessor: AccessorId) -> Option<Delta<Token>> {
        let secret = self.access.secrets.remove(&accessor)?;
        self.access.by_secret.remove(&fingerprint(&secret));
        self.tokens.remove(&accessor, self.index)
    }
}
