//! ACL tokens, bootstrapping, and one-time tokens.

use std::sync::Arc;

use drover_model::acl::{OneTimeToken, Token, TokenKind};
use drover_model::{AccessorId, Index, Period, Secret, Timestamp};
use drover_rpc::calls::{self, TokenDetails, Written};
use drover_rpc::{CallError, Permission};
use drover_state::Store;
use drover_state::{ApplyError, State, Topic, command};

use crate::AclConfig;
use crate::ServerConfig;
use crate::log::Log;
use crate::log::{derived, derived_secret, refusal};
use crate::parts::uses;
use crate::pipeline::OwnPeer;
use crate::pipeline::{CallContext, Endpoints, Who};

const ONE_TIME_TOKEN_LIFE: Period = Period::from_secs(600);
/// Whoever can write the last bootstrap's index to this file on the leader may bootstrap again.
const RESET_FILE: &str = "acl-bootstrap-reset";

uses! {
    struct Tokens { config: Arc<ServerConfig>, store: Store, log: Arc<Log>, own: OwnPeer }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(Tokens::bootstrap);
    endpoints.on(Tokens::put);
    endpoints.on(Tokens::delete);
    endpoints.on(Tokens::issue_one_time_token);
    endpoints.on(Tokens::redeem_one_time_token);
    endpoints.read(
        |_| Topic::Access,
        |state, _: calls::ListTokens| {
            Ok(state.tokens().map(|token| Arc::new(described(state, token))).collect())
        },
    );
    endpoints.watch(
        |_| Topic::Access,
        |state, calls::GetToken { accessor, .. }, caller| {
            let own = if let Who::Token(own) = caller.who { Some(own) } else { None };
            if accessor.is_some() && accessor != own {
                caller.require(state, &Permission::Management)?;
            }
            Ok(accessor.or(own).and_then(|accessor| revealed(state, accessor).ok()))
        },
    );
}

fn described(state: &State, token: &Arc<Token>) -> TokenDetails {
    TokenDetails {
        token: Arc::clone(token),
        roles: token.roles.iter().filter_map(|&id| state.role(id)).cloned().collect(),
        ..TokenDetails::default()
    }
}

fn revealed(state: &State, accessor: AccessorId) -> Result<TokenDetails, CallError> {
    let mut details = described(
        state,
        state.token(accessor).ok_or_else(|| CallError::not_found("ACL token not found"))?,
    );
    details.secret = state.token_secret(accessor).cloned();
    Ok(details)
}

impl Tokens {
    fn settings(&self) -> Result<&AclConfig, CallError> {
        self.config.acl.as_ref().ok_or_else(|| CallError::invalid("ACL support disabled"))
    }

    async fn bootstrap(
        self,
        call: calls::Bootstrap,
        CallContext { options, .. }: CallContext,
    ) -> Result<TokenDetails, CallError> {
        self.settings()?;
        if call.secret.as_ref().is_some_and(|secret| secret.expose().parse::<AccessorId>().is_err())
        {
            return Err(CallError::invalid("the bootstrap secret must be a UUID"));
        }
        let written = self
            .config
            .data_dir
            .as_ref()
            .and_then(|folder| std::fs::read_to_string(folder.join(RESET_FILE)).ok());
        let reset = Index(written.and_then(|text| text.trim().parse().ok()).unwrap_or(0));
        let token = Token {
            accessor: AccessorId::from_u128(derived(options.request, "bootstrap")),
            name: "Bootstrap Token".into(),
            kind: TokenKind::Management,
            global: true,
            ..Token::default()
        };
        let accessor = token.accessor;
        let secret = call.secret.unwrap_or_else(|| Secret::random(&mut rand::rng()));
        self.log.write(options.request, command::PutToken::bootstrap(token, secret, reset)).await?;
        revealed(&self.store.snapshot(), accessor)
    }

    async fn put(
        self,
        calls::PutToken { mut token, role_names, ttl, .. }: calls::PutToken,
        CallContext { options, .. }: CallContext,
    ) -> Result<TokenDetails, CallError> {
        let AclConfig { min_token_ttl: least, max_token_ttl: most, .. } = self.settings()?;
        let state = self.store.snapshot();
        let now = Timestamp::now();
        for name in role_names {
            token.roles.push(
                state
                    .roles()
                    .find(|role| role.name == name)
                    .ok_or_else(|| CallError::invalid(format!("there is no role {name:?}")))?
                    .id,
            );
        }
        token.roles.sort();
        token.roles.dedup();
        let is_new = token.accessor == AccessorId::default();
        if is_new {
            token.accessor = AccessorId::from_u128(derived(options.request, "accessor"));
            token.expires = ttl.map(|ttl| now + ttl).or(token.expires);
            if let Some(life) =
                token.expires.map(|end| end - now).filter(|life| life < least || life > most)
            {
                return Err(CallError::invalid(format!(
                    "a token that expires must last from {least} to {most}, not {life}"
                )));
            }
        }
        let accessor = token.accessor;
        let command = if is_new {
            command::PutToken::new(token, Secret::random(&mut rand::rng()))
        } else {
            command::PutToken::change(token)
        };
        self.log.write(options.request, command).await?;
        revealed(&self.store.snapshot(), accessor)
    }

    async fn delete(
        self,
        call: calls::DeleteToken,
        CallContext { mut options, .. }: CallContext,
    ) -> Result<Written, CallError> {
        // A token that is unknown here may be a global one that is not yet replicated.
        match self
            .config
            .authority()
            .filter(|_| self.store.snapshot().token(call.accessor).is_none_or(|token| token.global))
        {
            Some(region) => {
                options.region = Some(region.to_owned());
                options.hops = 1;
                Ok(self.own.peer().ask(call, options).await?.reply)
            }
            None => self
                .log
                .write(options.request, command::DeleteTokens::new(vec![call.accessor]))
                .await
                .map(Endpoints::written),
        }
    }

    async fn issue_one_time_token(
        self,
        _: calls::IssueOneTimeToken,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<(OneTimeToken, Secret), CallError> {
        let Who::Token(accessor) = caller.who else {
            return Err(CallError::denied("only a token can have a one-time token"));
        };
        let secret = derived_secret(options.request, "ticket");
        let one_time_token =
            OneTimeToken { accessor, expires: Timestamp::now() + ONE_TIME_TOKEN_LIFE };
        self.log
            .write(
                options.request,
                command::IssueOneTimeToken::new(one_time_token.clone(), &secret),
            )
            .await?;
        Ok((one_time_token, secret))
    }

    async fn redeem_one_time_token(
        self,
        call: calls::RedeemOneTimeToken,
        _: CallContext,
    ) -> Result<TokenDetails, CallError> {
        let accessor = self
            .store
            .snapshot()
            .one_time_token(&call.secret)
            .ok_or_else(|| refusal(ApplyError::SpentOneTimeToken))?
            .accessor;
        // A fresh request id: a reused one would be deduplicated, leaving the token valid.
        self.log.write(None, command::RedeemOneTimeToken::new(&call.secret)).await?;
        let details = revealed(&self.store.snapshot(), accessor)
            .ok()
            .filter(|details| !details.token.has_expired(Timestamp::now()));
        details.ok_or_else(|| CallError::denied("the token that it stands for is gone"))
    }
}
