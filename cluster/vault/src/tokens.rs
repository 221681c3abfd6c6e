//! Obtaining, renewing and revoking Vault tokens.

use std::time::Duration;

use drover_model::{Period, Secret, fits_wildcards};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Vault, VaultError};

pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// What Vault says of a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenInfo {
    /// The token role that it was made from; empty if none.
    pub role: String,
    /// Its policies, and those of its entity.
    pub policies: Vec<String>,
    /// The remaining time to live; zero if the token never expires.
    pub ttl: Duration,
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.to_owned()))
}

pub(crate) fn seconds(value: &Value) -> Duration {
    Duration::from_secs(value.as_u64().unwrap_or(0).min(u32::MAX.into()))
}

impl Vault {
    async fn issue(&self, path: String, body: Value) -> Result<Secret, VaultError> {
        let answer = self.put(&path, body).await?;
        answer["auth"]["client_token"].as_str().map(Secret::new).ok_or(VaultError::Refused {
            path,
            status: 200,
            answer: "the answer holds no token".into(),
        })
    }

    /// Exchanges a JWT for a token at the auth method `mount`. An empty `role` means the default.
    pub async fn login(&self, mount: &str, role: &str, jwt: &Secret) -> Result<Secret, VaultError> {
        self.issue(format!("auth/{mount}/login"), json!({ "role": role, "jwt": jwt.expose() }))
            .await
    }

    /// Makes a token from the token role `role`, for the entity with `alias` unless that is empty.
    pub async fn derive(
        &self,
        role: &str,
        policies: &[String],
        alias: &str,
        ttl: Period,
        meta: Value,
    ) -> Result<Secret, VaultError> {
        self.issue(
            format!("auth/token/create/{role}"),
            json!({
                "policies": policies, "entity_alias": alias,
                "ttl": format!("{}s", ttl.as_duration().as_secs()), "meta": meta,
                "display_name": "drover",
            }),
        )
        .await
    }

    /// Looks up this client's token.
    pub async fn look_up(&self) -> Result<TokenInfo, VaultError> {
        let data = &self.get("auth/token/lookup-self").await?["data"];
        // In its last moment a token has a `ttl` of 0 too.
        let least = Duration::from_secs(data["expire_time"].is_string().into());
        Ok(TokenInfo {
            role: data["role"].as_str().unwrap_or_default().into(),
            policies: texts(&data["policies"]).chain(texts(&data["identity_policies"])).collect(),
            ttl: seconds(&data["ttl"]).max(least),
        })
    }

    /// Whether the token role `role` may make tokens for the entity with `alias`.
    pub async fn role_allows(&self, role: &str, alias: &str) -> Result<bool, VaultError> {
        let answer = self.get(&format!("auth/token/roles/{role}")).await?;
        let alias = alias.to_lowercase();
        let mut allowed = texts(&answer["data"]["allowed_entity_aliases"]);
        Ok(allowed.any(|pattern| fits_wildcards(&pattern, &alias)))
    }

    /// Revokes this client's token and its leases.
    pub async fn revoke(&self) -> Result<(), VaultError> {
        self.put("auth/token/revoke-self", json!({})).await.map(drop)
    }

    /// Renews this client's token for as long as possible, and returns when a new one is needed.
    pub async fn keep_alive(&self) {
        let mut longest = Duration::ZERO;
        loop {
            let renewed = match self.put("auth/token/renew-self", json!({})).await {
                Ok(answer) => Ok((seconds(&answer["auth"]["lease_duration"]), true)),
                Err(error) if error.is_outage() => Err(error),
                Err(_) => self.look_up().await.map(|token| (token.ttl, false)),
            };
            match renewed {
                Ok((Duration::ZERO, false)) => std::future::pending().await,
                Ok((ttl, true)) if ttl > longest / 2 => {
                    longest = longest.max(ttl);
                    sleep(ttl / 2).await;
                }
                Ok((ttl, _)) => return sleep(ttl.mul_f64(0.8)).await,
                Err(error) if error.is_outage() => sleep(RETRY_PAUSE).await,
                Err(_) => return,
            }
        }
    }
}
