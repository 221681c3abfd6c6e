//! ACL tokens, ACL bootstrap and one-time tokens.

use std::sync::Arc;

use drover_model::acl::{OneTimeToken, Token, TokenKind};
use drover_model::{AccessorId, Change, Index, Secret};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError};
use crate::tables::{Fingerprint, fingerprint};
use crate::txn::Txn;

const MAX_NAME_CHARS: usize = 256;

/// Makes or changes a token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutToken {
    token: Token,
    occasion: Occasion,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Occasion {
    New(Secret),
    First { secret: Secret, reset: Index },
    Change,
    Copy(Secret),
}

impl PutToken {
    /// Makes `token`.
    pub fn new(token: Token, secret: Secret) -> Self {
        Self { token, occasion: Occasion::New(secret) }
    }

    /// Creates the bootstrap token. To bootstrap again, `reset` must be the last bootstrap's index.
    pub fn bootstrap(token: Token, secret: Secret, reset: Index) -> Self {
        Self { token, occasion: Occasion::First { secret, reset } }
    }

    /// Changes the name and the rights of a token that exists.
    pub fn change(token: Token) -> Self {
        Self { token, occasion: Occasion::Change }
    }

    /// Stores a `token` that another region has made.
    pub fn copy(token: Token, secret: Secret) -> Self {
        Self { token, occasion: Occasion::Copy(secret) }
    }
}

impl Apply for PutToken {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let Self { mut token, occasion } = self;
        let index = txn.index();
        let before = txn.state.token(token.accessor).cloned();
        if !matches!(occasion, Occasion::Copy(_)) {
            check(&token, txn)?;
            token.create_time = before.as_ref().map_or(txn.now, |before| before.create_time);
        }
        let is_first = matches!(occasion, Occasion::First { .. });
        let secret = match occasion {
            Occasion::First { reset, .. }
                if ![Index(0), reset].contains(&txn.state.access.bootstrapped_at) =>
            {
                return Err(ApplyError::Bootstrapped(txn.state.access.bootstrapped_at));
            }
            Occasion::New(secret) | Occasion::First { secret, .. }
                if before.is_some() || txn.state.token_with(&secret).is_some() =>
            {
                return Err(ApplyError::Invalid(
                    "a token with that accessor or secret already exists".into(),
                ));
            }
            Occasion::New(secret) | Occasion::First { secret, .. } | Occasion::Copy(secret) => {
                secret
            }
            Occasion::Change => {
                let known = before.as_ref().zip(txn.state.token_secret(token.accessor));
                let (before, secret) =
                    known.ok_or_else(|| ApplyError::missing("ACL token", &token.accessor))?;
                if before.global != token.global
                    || token.expires.is_some_and(|end| Some(end) != before.expires)
                {
                    return Err(ApplyError::Invalid(
                        "a token's expiry, and whether it is global, cannot be changed".into(),
                    ));
                }
                token.expires = before.expires;
                secret.clone()
            }
        };
        if is_first {
            txn.state.access.bootstrapped_at = index;
        }
        token.create_index = before.map_or(index, |before| before.create_index);
        token.modify_index = index;
        let delta = txn.state.put_token(Arc::new(token), secret);
        txn.announce(Change::Token(delta));
        Ok(())
    }
}

fn check(token: &Token, txn: &Txn<'_>) -> Result<(), ApplyError> {
    let is_bare = token.policies.is_empty() && token.roles.is_empty();
    let problem = match token.roles.iter().find(|&&id| txn.state.role(id).is_none()) {
        Some(id) => format!("there is no role {id}"),
        None if token.name.chars().count() > MAX_NAME_CHARS => {
            format!("a token's name is limited to {MAX_NAME_CHARS} characters")
        }
        None if token.kind == TokenKind::Client && is_bare => {
            "a client token needs a policy or a role".into()
        }
        None if token.kind == TokenKind::Management && !is_bare => {
            "a management token has all rights, so it takes no policy or role".into()
        }
        None => return Ok(()),
    };
    Err(ApplyError::Invalid(problem))
}

/// Removes tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTokens {
    accessors: Vec<AccessorId>,
}

impl DeleteTokens {
    /// Removes the tokens with these `accessors`. At least one must exist.
    pub fn new(accessors: Vec<AccessorId>) -> Self {
        Self { accessors }
    }
}

impl Apply for DeleteTokens {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let removed: Vec<_> = self
            .accessors
            .iter()
            .filter_map(|&accessor| txn.state.remove_token(accessor))
            .collect();
        if let Some(accessor) = self.accessors.first().filter(|_| removed.is_empty()) {
            return Err(ApplyError::missing("ACL token", accessor));
        }
        removed.into_iter().for_each(|delta| txn.announce(Change::Token(delta)));
        Ok(())
    }
}

/// Creates a one-time token, and removes expired ones and any earlier one for the same token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssueOneTimeToken {
    fingerprint: Fingerprint,
    #[serde(rename = "ticket")]
    one_time_token: OneTimeToken,
}

impl IssueOneTimeToken {
    /// Stores `one_time_token`, but not its `secret`.
    pub fn new(one_time_token: OneTimeToken, secret: &Secret) -> Self {
        Self { fingerprint: fingerprint(secret), one_time_token }
    }
}

impl Apply for IssueOneTimeToken {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let one_time_tokens = &mut txn.state.access.one_time_tokens;
        let now = txn.now;
        *one_time_tokens = std::mem::take(one_time_tokens)
            .into_iter()
            .filter(|(_, held)| held.expires > now && held.accessor != self.one_time_token.accessor)
            .collect();
        one_time_tokens.insert(self.fingerprint, self.one_time_token);
        Ok(())
    }
}

/// Uses a one-time token up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RedeemOneTimeToken {
    fingerprint: Fingerprint,
}

impl RedeemOneTimeToken {
    /// Removes the one-time token with `secret`, which must not have expired.
    pub fn new(secret: &Secret) -> Self {
        Self { fingerprint: fingerprint(secret) }
    }
}

impl Apply for RedeemOneTimeToken {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let one_time_tokens = &mut txn.state.access.one_time_tokens;
        one_time_tokens
            .get(&self.fingerprint)
            .filter(|one_time_token| one_time_token.expires > txn.now)
            .ok_or(ApplyError::SpentOneTimeToken)?;
        one_time_tokens.remove(&self.fingerprint);
        Ok(())
    }
}
