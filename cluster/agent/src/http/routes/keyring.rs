//! Root keys, and what verifies identities.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use drover_model::Timestamp;
use drover_rpc::Answer;
use drover_rpc::calls::{self, KeyInfo};
use serde_json::{Value, json};

use super::indexed;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::Api;
use crate::http::request::Verb::{Delete, Get, Put};
use crate::http::router::Router;

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/operator/keyring/keys", |api| async move {
        let Answer { reply, meta, .. } = api.ask(calls::ListRootKeys::new()).await?;
        Ok(Reply::json(&reply.iter().map(view).collect::<Value>()).meta(meta))
    });
    router.on(Put, "/v1/operator/keyring/rotate", |api| async move {
        let mut call = calls::RotateRootKey::new();
        if api.text("algo").is_some_and(|name| name != "aes256-gcm") {
            return Err(Refusal::invalid("the only `algo` is aes256-gcm"));
        }
        call.full = api.flag("full")?;
        call.publish_time =
            api.parse("publish_time")?.filter(|&nanos| nanos > 0).map(Timestamp::from_nanos);
        let key = api.call(call).await?;
        Ok(Reply::json(&json!({ "Key": view(&key), "Index": key.create_index }))
            .index(key.create_index))
    });
    router.on(Delete, "/v1/operator/keyring/key/:key", |api| async move {
        let call = calls::DeleteRootKey { id: api.id("key")?, force: api.flag("force")? };
        api.call(call).await.map(indexed)
    });
    router.on(Get, "/.well-known/jwks.json", public_keys).public();
    router.on(Get, "/.well-known/openid-configuration", discovery).public();
}

async fn public_keys(api: Arc<Api>) -> Answered {
    let keys = api.call(calls::ListPublicKeys::new()).await?.keys.into_iter();
    let keys = keys.map(|(id, modulus, exponent)| {
        let [modulus, exponent] = [modulus, exponent].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        json!({ "kid": id, "kty": "RSA", "alg": "RS256", "use": "sig", "n": modulus, "e": exponent })
    });
    Ok(Reply::json(&json!({ "keys": keys.collect::<Value>() }))
        .header("cache-control", "max-age=900"))
}

async fn discovery(api: Arc<Api>) -> Answered {
    let absent = || Refusal::not_found("the servers have no `oidc_issuer`, so OIDC discovery is");
    let issuer = api.call(calls::ListPublicKeys::new()).await?.issuer.ok_or_else(absent)?;
    let keys = format!("{}/.well-known/jwks.json", issuer.trim_end_matches('/'));
    Ok(Reply::json(&json!({
        "issuer": issuer, "jwks_uri": keys, "id_token_signing_alg_values_supported": ["RS256"],
        "response_types_supported": ["code"], "subject_types_supported": ["public"],
    })))
}

fn view(key: &KeyInfo) -> Value {
    json!({
        "KeyID": key.id, "State": key.state, "Algorithm": "aes256-gcm",
        "WrappingKeyID": key.wrapped_by,
        "CreateTime": key.create_time, "PublishTime": key.publish_time,
        "CreateIndex": key.create_index, "ModifyIndex": key.modify_index,
    })
}
