//! Reading secrets, and keeping their leases.

use std::time::Duration;

use drover_model::{Secret, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::tokens::{RETRY_PAUSE, seconds};
use crate::{Vault, VaultError};

/// Vault cannot announce a change to a secret that has no lease.
const LOOK_AGAIN: Duration = Duration::from_secs(300);

fn if_found(answer: Result<Value, VaultError>) -> Result<Option<Value>, VaultError> {
    match answer {
        // A 404 with a message is an error about the path, such as a missing mount.
        Err(VaultError::Refused { status: 404, answer, .. }) if answer.is_empty() => Ok(None),
        answer => answer.map(Some),
    }
}

/// How long a secret that has no lease is good for. `life` is what Vault says beside its `data`.
fn time_without_lease(data: &Value, life: Duration) -> Duration {
    let id_life = seconds(&data["secret_id_ttl"]);
    match data["expiration"].as_i64().filter(|_| data["certificate"].is_string()) {
        Some(end) => seconds(&(end - Timestamp::now().as_secs()).into()).mul_f64(0.85),
        None if data["secret_id"].is_string() && !id_life.is_zero() => id_life.mul_f64(0.85),
        None if data["last_vault_rotation"].is_string() => {
            seconds(&data["ttl"]) + Duration::from_secs(1)
        }
        None if life.is_zero() => LOOK_AGAIN,
        None => LOOK_AGAIN.min(life.mul_f64(0.85)),
    }
}

impl Vault {
    /// The mount of the versioned key-value store that `path` is in, and the rest of `path`.
    async fn versioned<'a>(&self, path: &'a str) -> Result<Option<(String, &'a str)>, VaultError> {
        let path = path.trim_start_matches('/');
        let mount = match self.get(&format!("sys/internal/ui/mounts/{path}")).await {
            Err(error) if error.is_outage() => return Err(error),
            answer => answer.unwrap_or_default(),
        };
        let start =
            mount["data"]["path"].as_str().filter(|_| mount["data"]["options"]["version"] == "2");
        Ok(start.and_then(|start| {
            let is_whole = path == start.trim_end_matches('/');
            Some((start.to_owned(), path.strip_prefix(start).or(is_whole.then_some(""))?))
        }))
    }

    /// Inserts `part` after the mount of a versioned key-value store, if `path` leaves it out. Also
    /// returns whether the resulting path is below `part`.
    async fn full_path(&self, path: &str, part: &str) -> Result<(String, bool), VaultError> {
        let has_part =
            |rest: &str| ["data/", "metadata/", "subkeys/"].iter().any(|one| rest.starts_with(one));
        Ok(match self.versioned(path).await? {
            Some((_, rest)) if has_part(rest) => (path.to_owned(), rest.starts_with(part)),
            Some((mount, rest)) => (format!("{mount}{part}{rest}"), true),
            None => (path.to_owned(), false),
        })
    }

    /// Reads the secret at `path`, if any. With `fields` it writes, as when issuing a certificate.
    pub async fn secret(
        &self,
        path: &str,
        fields: &[(&str, &str)],
    ) -> Result<Option<Value>, VaultError> {
        if !fields.is_empty() {
            return self.write(path, fields).await;
        }
        if_found(self.get(&self.full_path(path, "data/").await?.0).await)
    }

    /// Writes `fields`, which may be empty, to `path`, and returns Vault's response.
    pub async fn write(
        &self,
        path: &str,
        fields: &[(&str, &str)],
    ) -> Result<Option<Value>, VaultError> {
        let (full, is_versioned) = self.full_path(path, "data/").await?;
        let body: Value = fields.iter().copied().collect();
        if_found(self.put(&full, if is_versioned { json!({ "data": body }) } else { body }).await)
    }

    /// The names below `path`.
    pub async fn list(&self, path: &str) -> Result<Value, VaultError> {
        let (full, _) = self.full_path(path, "metadata/").await?;
        let found = if_found(self.get(&format!("{full}?list=true")).await)?;
        Ok(found.map_or(json!([]), |answer| answer["data"]["keys"].clone()))
    }

    /// Keeps renewing the lease of a secret just read. Returns when the secret must be read again.
    pub async fn hold(&self, answer: &Value) {
        if let Some(token) = answer["auth"]["client_token"].as_str() {
            // A token that may not even look itself up is still valid for its initial TTL.
            let least = (seconds(&answer["auth"]["lease_duration"]) / 2).max(RETRY_PAUSE);
            let own = self.with_token(Secret::new(token));
            tokio::join!(own.keep_alive(), sleep(least));
            return;
        }
        let data = &answer["data"];
        let mut life = seconds(&answer["lease_duration"]);
        let Some(lease) =
            answer["lease_id"].as_str().filter(|id| !id.is_empty() && !life.is_zero())
        else {
            return sleep(time_without_lease(data, life).max(RETRY_PAUSE)).await;
        };
        let whole = life;
        let mut since = Instant::now();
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
