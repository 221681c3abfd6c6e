//! Reading secrets, and keeping their leases.

use std::time::Duration;

use drover_model::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::tokens::{RETRY_PAUSE, seconds};
use crate::{Vault, VaultError};

/// Vault cannot announce a change to a secret that has no lease.
const LOOK_AGAIN: Duration = Duration::from_secs(300);

fn if_found(answer: Result<Value, VaultError>) -> Result<Option<Value>, VaultError> {
    match answer {
        Err(VaultError::Refused { status: 404, .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

impl Vault {
    /// In a versioned key-value store, a path may leave out the `data/` or `metadata/` after its mount.
    async fn full_path(&self, path: &str, part: &str) -> Result<String, VaultError> {
        let path = path.trim_start_matches('/');
        let mount = match self.get(&format!("sys/internal/ui/mounts/{path}")).await {
            Err(error) if error.is_outage() => return Err(error),
            answer => answer.unwrap_or_default(),
        };
        let start =
            mount["data"]["path"].as_str().filter(|_| mount["data"]["options"]["version"] == "2");
        let short = start.and_then(|start| {
            Some((
                start,
                path.strip_prefix(start).or((path == start.trim_end_matches('/')).then_some(""))?,
            ))
        });
        Ok(short
            .filter(|(_, rest)| {
                !["data/", "metadata/", "subkeys/"].iter().any(|known| rest.starts_with(known))
            })
            .map_or(path.to_owned(), |(start, rest)| format!("{start}{part}/{rest}")))
    }

    /// Vault's answer for `path`, if there is a secret. With `fields` it is a write, such as issuing a certificate.
    pub async fn secret(
        &self,
        path: &str,
        fields: &[(&str, &str)],
    ) -> Result<Option<Value>, VaultError> {
        let full = self.full_path(path, "data").await?;
        if_found(match fields {
            [] => self.get(&full).await,
            _ => self.put(&full, fields.iter().copied().collect()).await,
        })
    }

    /// The names below `path`.
    pub async fn list(&self, path: &str) -> Result<Value, VaultError> {
        let found = if_found(
            self.get(&format!("{}?list=true", self.full_path(path, "metadata").await?)).await,
        )?;
        Ok(found.map_or(json!([]), |answer| answer["data"]["keys"].clone()))
    }

    /// Keeps up the lease of an answer that has just been read. It returns when it is time to read again.
    pub async fn hold(&self, answer: &Value) {
        let (data, mut life) = (&answer["data"], seconds(&answer["lease_duration"]));
        let Some(lease) =
            answer["lease_id"].as_str().filter(|id| !id.is_empty() && !life.is_zero())
        else {
            let pause =
                match data["expiration"].as_i64().filter(|_| data["certificate"].is_string()) {
                    Some(end) => seconds(&(end - Timestamp::now().as_secs()).into()).mul_f64(0.85),
                    None if data["last_vault_rotation"].is_string() => {
                        seconds(&data["ttl"]) + Duration::from_secs(1)
                    }
                    None if life.is_zero() => LOOK_AGAIN,
                    None => LOOK_AGAIN.min(life.mul_f64(0.85)),
                };
            return sleep(pause.max(RETRY_PAUSE)).await;
        };
        let (whole, mut since) = (life, Instant::now());
        while answer["renewable"] == true && life > whole / 2 {
            sleep(life / 2).await;
            life = loop {
                match self.put("sys/leases/renew", json!({ "lease_id": lease })).await {
                    Ok(renewed) => break seconds(&renewed["lease_duration"]),
                    Err(error) if error.is_outage() && since.elapsed() < life => {
                        sleep(RETRY_PAUSE).await
                    }
                    Err(_) => return,
                }
            };
            since = Instant::now();
        }
        sleep(life.mul_f64(0.85)).await;
    }
}
