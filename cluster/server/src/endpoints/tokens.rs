//! Tokens, the first of them, and one-time tokens.

use std::sync::Arc;

use drover_model::acl::{Ticket, Token, TokenKind};
use drover_model::{AccessorId, Index, Period, Secret, Timestamp};
use drover_rpc::calls::{self, TokenDetails, Written};
use drover_rpc::{CallError, Permission};
use drover_state::{ApplyError, State, Topic, command};

use crate::AclConfig;
use crate::log::{derived, derived_secret, refusal};
use crate::pipeline::{Asked, Endpoints, Pipeline, Who};
use crate::server::Core;

const TICKET_LIFE: Period = Period::from_secs(600);
/// Whoever can write the last bootstrap's index to this file on the leader may bootstrap again.
const RESET_FILE: &str = "acl-bootstrap-reset";

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(bootstrap);
    endpoints.on(put);
    endpoints.on(delete);
    endpoints.on(issue_ticket);
    endpoints.on(redeem_ticket);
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
    let mut details = TokenDetails::default();
    (details.token, details.roles) =
        (Arc::clone(token), token.roles.iter().filter_map(|&id| state.role(id)).cloned().collect());
    details
}

fn revealed(state: &State, accessor: AccessorId) -> Result<TokenDetails, CallError> {
    let mut details = described(
        state,
        state.token(accessor).ok_or_else(|| CallError::not_found("ACL token not found"))?,
    );
    details.secret = state.token_secret(accessor).cloned();
    Ok(details)
}

fn settings(core: &Core) -> Result<&AclConfig, CallError> {
    core.config.acl.as_ref().ok_or_else(|| CallError::invalid("ACL support disabled"))
}

async fn bootstrap(
    core: Arc<Core>,
    call: calls::Bootstrap,
    Asked { options, .. }: Asked,
) -> Result<TokenDetails, CallError> {
    settings(&core)?;
    if call.secret.as_ref().is_some_and(|secret| secret.expose().parse::<AccessorId>().is_err()) {
        return Err(CallError::invalid("the bootstrap secret must be a UUID"));
    }
    let written = core
        .config
        .data_dir
        .as_ref()
        .and_then(|folder| std::fs::read_to_string(folder.join(RESET_FILE)).ok());
    let reset = Index(written.and_then(|text| text.trim().parse().ok()).unwrap_or(0));
    let mut token = Token::default();
    (token.accessor, token.name) =
        (AccessorId::from_u128(derived(options.request, "bootstrap")), "Bootstrap Token".into());
    (token.kind, token.global) = (TokenKind::Management, true);
    let (accessor, secret) =
        (token.accessor, call.secret.unwrap_or_else(|| Secret::random(&mut rand::rng())));
    core.log.write(options.request, command::PutToken::bootstrap(token, secret, reset)).await?;
    revealed(&core.store.snapshot(), accessor)
}

async fn put(
    core: Arc<Core>,
    calls::PutToken { mut token, role_names, ttl, .. }: calls::PutToken,
    Asked { options, .. }: Asked,
) -> Result<TokenDetails, CallError> {
    let (AclConfig { min_token_ttl: least, max_token_ttl: most, .. }, state, now) =
        (settings(&core)?, core.store.snapshot(), Timestamp::now());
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
    core.log.write(options.request, command).await?;
    revealed(&core.store.snapshot(), accessor)
}

async fn delete(
    core: Arc<Core>,
    call: calls::DeleteToken,
    Asked { mut options, .. }: Asked,
) -> Result<Written, CallError> {
    // One that is not known here may be a global one that has yet to be copied.
    match core
        .config
        .authority()
        .filter(|_| core.store.snapshot().token(call.accessor).is_none_or(|token| token.global))
    {
        Some(region) => {
            (options.region, options.hops) = (Some(region.to_owned()), 1);
            Ok(Pipeline::peer(&core).ask(call, options).await?.reply)
        }
        None => core
            .log
            .write(options.request, command::DeleteTokens::new(vec![call.accessor]))
            .await
            .map(Endpoints::written),
    }
}

async fn issue_ticket(
    core: Arc<Core>,
    _: calls::IssueTicket,
    Asked { options, caller, .. }: Asked,
) -> Result<(Ticket, Secret), CallError> {
    let Who::Token(accessor) = caller.who else {
        return Err(CallError::denied("only a token can have a one-time token"));
    };
    let (mut ticket, secret) = (Ticket::default(), derived_secret(options.request, "ticket"));
    (ticket.accessor, ticket.expires) = (accessor, Timestamp::now() + TICKET_LIFE);
    core.log.write(options.request, command::IssueTicket::new(ticket.clone(), &secret)).await?;
    Ok((ticket, secret))
}

async fn redeem_ticket(
    core: Arc<Core>,
    call: calls::RedeemTicket,
    _: Asked,
) -> Result<TokenDetails, CallError> {
    let accessor = core
        .store
        .snapshot()
        .ticket(&call.secret)
        .ok_or_else(|| refusal(ApplyError::SpentTicket))?
        .accessor;
    // Under an id of its own: with that of an earlier write it would count as done, and last.
    core.log.write(None, command::RedeemTicket::new(&call.secret)).await?;
    let details = revealed(&core.store.snapshot(), accessor)
        .ok()
        .filter(|details| !details.token.has_expired(Timestamp::now()));
    details.ok_or_else(|| CallError::denied("the token that it stands for is gone"))
}
