//! `pkiCert`: a secret that is kept, also over a restart of the agent, until it is due for renewal.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_model::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

use super::source::{Query, Reading, SourceError, TemplateSource};
use crate::{Ownership, TaskContext};

/// It holds private keys, so it is where the task's own are: in memory, and gone with the allocation.
const STORE: &str = "secrets/.certificates";
const LARGEST_STORE: u64 = 4 << 20;
const MOST_KEPT: usize = 32;

/// Answers `pkiCert` through the first of its sources that answers `secret`.
pub(super) struct Certificates {
    sources: Vec<Arc<dyn TemplateSource>>,
    /// Two templates of a task may each add to its store.
    storing: Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    args: Vec<String>,
    secret: Value,
    index: u64,
    /// In seconds since 1970.
    due: i64,
}

impl Kept {
    fn time_left(&self) -> Option<Duration> {
        let seconds = self.due.saturating_sub(Timestamp::now().as_secs());
        Some(Duration::from_secs(seconds.try_into().ok()?)).filter(|left| !left.is_zero())
    }
}

fn as_secret(query: &Query) -> Query {
    Query { function: "secret", args: query.args.clone() }
}

/// Those that are not due. A store that cannot be read has none.
async fn load(task: &TaskContext) -> Vec<Kept> {
    let bytes = async { task.place(STORE).ok()?.read(LARGEST_STORE).await.ok()? };
    let all = bytes.await.and_then(|bytes| serde_json::from_slice::<Vec<Kept>>(&bytes).ok());
    all.into_iter().flatten().filter(|kept| kept.time_left().is_some()).collect()
}

impl Certificates {
    pub(super) fn new(sources: Vec<Arc<dyn TemplateSource>>) -> Self {
        Self { sources, storing: Mutex::default() }
    }

    async fn store(&self, task: &TaskContext, new: Kept) -> std::io::Result<()> {
        let _alone = self.storing.lock().await;
        let mut all = load(task).await;
        all.retain(|kept| kept.args != new.args);
        all.insert(0, new);
        all.truncate(MOST_KEPT);
        task.write_file(&task.place(STORE)?, serde_json::to_vec(&all)?, Ownership::mode(0o600))
            .await
    }
}

#[async_trait]
impl TemplateSource for Certificates {
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String> {
        let has_source =
            || self.sources.iter().any(|one| one.audience(task, &as_secret(query)).is_some());
        (query.function == "pkiCert" && has_source())
            .then(|| task.dirs().local.display().to_string())
    }

    async fn read(
        &self,
        task: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        let secret = as_secret(query);
        let source = self.sources.iter().find(|one| one.audience(task, &secret).is_some());
        let source = source.ok_or("this node has no source of secrets")?;
        let kept = load(task).await.into_iter().find(|kept| kept.args == query.args);
        let reading = match (kept, last) {
            (Some(kept), None) => return Ok(Reading::new(Some(kept.secret), kept.index)),
            // The source may know of an earlier end, such as that of a lease.
            (Some(kept), Some(_)) => {
                let left = kept.time_left().unwrap_or_default();
                match tokio::time::timeout(left, source.read(task, &secret, last)).await {
                    Ok(read) => read?,
                    Err(_is_due) => source.read(task, &secret, None).await?,
                }
            }
            (None, _) => source.read(task, &secret, last).await?,
        };
        let Some(value) = &reading.value else { return Ok(reading) };
        if !value["Data"]["certificate"].is_string() {
            return Err("the answer holds no certificate".into());
        }
        let now = Timestamp::now().as_secs();
        let life = value["Data"]["expiration"].as_i64().unwrap_or(now).saturating_sub(now);
        let due = now.saturating_add(life - life / 10);
        let kept =
            Kept { args: query.args.clone(), secret: value.clone(), index: reading.index, due };
        if let Err(error) = self.store(task, kept).await {
            tracing::warn!(task = task.name(), %error, "cannot keep a certificate for a restart");
        }
        Ok(reading)
    }
}
