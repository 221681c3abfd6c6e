//! The join secret.

use std::sync::Arc;

use drover_rpc::{JoinSecret, calls};
use serde_json::json;

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::Api;
use crate::http::request::Verb::{Get, Put};
use crate::http::router::Router;

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/operator/join-secret", show);
    router.on(Put, "/v1/operator/join-secret/rotate", |api| async move {
        let given = api.body().await?.optional::<String>("Secret")?.filter(|text| !text.is_empty());
        let given = given.map(|text| text.parse()).transpose().map_err(Refusal::invalid)?;
        // Made here, so that a call which is sent again does not rotate again.
        let secret = given.unwrap_or_else(JoinSecret::generate);
        api.call(calls::RotateJoinSecret::new(secret)).await?;
        show(api).await
    });
}

async fn show(api: Arc<Api>) -> Answered {
    let secrets = api.call(calls::GetJoinSecrets::new()).await?;
    let view = json!({
        "ServerSecret": secrets.server_secret, "ClientSecret": secrets.client_secret,
        "CACert": secrets.authority,
        "Region": api.options.region.as_ref().unwrap_or(&api.parts.config.region),
        "Address": api.look_up(calls::GetLeader::new()).await?,
    });
    Ok(Reply::json(&view).header("cache-control", "no-store"))
}
