//! Tokens, the first of them, and one-time tokens.

use std::sync::Arc;

use drover_model::acl::{Policy, Token};
use drover_model::{Secret, Timestamp};
use drover_rpc::calls::{self, TokenDetails};
use drover_rpc::{Answer, CallError, Credential};
use serde_json::{Value, json};

use super::indexed;
use crate::http::Entrance;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Delete, Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{Date, acl};

pub(super) fn add(router: &mut Router) {
    router
        .on(Put, "/v1/acl/bootstrap", |api| async move {
            check_is_local(&api)?;
            let call = calls::Bootstrap {
                secret: api
                    .body()
                    .await?
                    .optional::<String>("BootstrapSecret")?
                    .filter(|secret| !secret.is_empty())
                    .map(Secret::new),
            };
            api.call(call).await.map(made)
        })
        .public();
    router.on(Get, "/v1/acl/tokens", |api| async move {
        let Answer { mut reply, meta, .. } = api.ask(calls::ListTokens::new()).await?;
        let only_global = api.flag("global")?;
        reply.retain(|found| found.token.global || !only_global);
        let next = Paging::of(&api)?
            .cut_keyed(&mut reply, |found| found.token.accessor.to_string(), acl::token_details)
            .await?;
        Ok(next
            .on(Reply::json(
                &reply.iter().map(|found| acl::token_details(found)).collect::<Value>(),
            ))
            .meta(meta))
    });
    router.on(Get, "/v1/acl/token/self", |api| async move {
        let Answer { reply, meta, .. } = api.ask(calls::GetToken::new()).await?;
        let anonymous = json!({
            "AccessorID": "anonymous", "Name": "Anonymous Token", "Type": "client",
            "Policies": [Policy::ANONYMOUS], "Global": false,
        });
        Ok(Reply::found(
            "ACL token",
            reply
                .as_ref()
                .map(acl::token_details)
                .or(Some(anonymous).filter(|_| api.options.credential == Credential::Anonymous)),
        )
        .meta(meta))
    });
    router.on(Get, "/v1/acl/token/:token", |api| async move {
        let call = calls::GetToken { accessor: Some(api.id("token")?) };
        let Answer { reply, meta, .. } = api.ask(call).await?;
        Ok(Reply::found("ACL token", reply.as_ref().map(acl::token_details)).meta(meta))
    });
    router.on(Put, "/v1/acl/token", put);
    router.on(Put, "/v1/acl/token/:token", put);
    router.on(Delete, "/v1/acl/token/:token", |api| async move {
        api.call(calls::DeleteToken::new(api.id("token")?)).await.map(indexed)
    });
    router.on(Put, "/v1/acl/token/onetime", |api| async move {
        let Answer { reply: (one_time_token, secret), meta, .. } =
            api.ask(calls::IssueOneTimeToken::new()).await?;
        let token = json!({
            "AccessorID": one_time_token.accessor, "OneTimeSecretID": secret,
            "ExpiresAt": Date(one_time_token.expires), "CreateIndex": meta.index, "ModifyIndex": meta.index,
        });
        Ok(Reply::json(&json!({ "OneTimeToken": token, "Index": meta.index })).index(meta.index))
    });
    router
        .on(Put, "/v1/acl/token/onetime/exchange", |api| async move {
            let call =
                calls::RedeemOneTimeToken::new(api.body().await?.required("OneTimeSecretID")?);
            let Answer { reply, meta, .. } = api.ask(call).await?;
            let answer = json!({ "Token": acl::token_details(&reply), "Index": meta.index });
            Ok(Reply::json(&answer).index(meta.index))
        })
        .public();
}

fn made(details: TokenDetails) -> Reply {
    Reply::json(&acl::token_details(&details)).index(details.token.modify_index)
}

async fn put(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let mut call = calls::PutToken::new(Token::default());
    let accessor = body.agreed("AccessorID", api.part("token"))?;
    let token = &mut call.token;
    if accessor.is_empty() {
        body.refuse(&["SecretID"])?;
    } else {
        token.accessor = accessor.parse().map_err(Refusal::invalid)?;
    }
    token.name = body.take("Name")?;
    token.kind = body.required("Type")?;
    token.policies = body.take("Policies")?;
    token.global = body.take("Global")?;
    let end = body
        .optional::<String>("ExpirationTime")?
        .map(|text| text.parse::<jiff::Timestamp>())
        .transpose()
        .map_err(|error| Refusal::invalid(format!("`ExpirationTime` is wrong: {error}")))?;
    // Go writes a time that is not set as the year 1.
    token.expires = end
        .filter(|end| end.as_second() > 0)
        .map(|end| Timestamp::from_nanos(end.as_nanosecond().try_into().unwrap_or(i64::MAX)));
    for mut link in body.each("Roles")? {
        match link.take::<String>("ID")? {
            id if id.is_empty() => call.role_names.push(link.required("Name")?),
            id => token.roles.push(id.parse().map_err(Refusal::invalid)?),
        }
    }
    call.ttl = body.period("ExpirationTTL")?;
    api.call(call).await.map(made)
}

/// The first token goes to whoever asks first, which must not be anybody on the network.
fn check_is_local(api: &Api) -> Result<(), Refusal> {
    let is_local = match api.entrance {
        Entrance::Network(address) => {
            let is_own = |found: &if_addrs::Interface| found.ip() == address.to_canonical();
            !api.parts.config.relies_on_acl_for(address)
                || if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(is_own))
        }
        Entrance::Owner => true,
        Entrance::Task => false,
    };
    let reason = "the first token is given out only on the agent's own machine, or under `verify_https_client`";
    is_local.then_some(()).ok_or_else(|| CallError::denied(reason).into())
}
