//! Vault's secrets, for templates.

use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::TaskContext;
use drover_alloc_runner::templates::{Query, Reading, SourceError, TemplateSource};
use drover_vault::Vault;
use serde_json::json;

/// Each field as a template and as Vault name it.
const FIELDS: [(&str, &str); 5] = [
    ("Data", "data"),
    ("LeaseID", "lease_id"),
    ("LeaseDuration", "lease_duration"),
    ("Renewable", "renewable"),
    ("Warnings", "warnings"),
];

pub(super) struct Secrets(pub(super) Vault);

#[async_trait]
impl TemplateSource for Secrets {
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String> {
        matches!(query.function, "secret" | "secrets")
            .then(|| format!("{}/{}", task.alloc_context().alloc().id, task.name()))
    }

    async fn read(
        &self,
        task: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        let own = async || {
            crate::vault::of_task(&self.0, task)
                .await
                .ok_or("the task has no Vault token; it needs a `vault` block")
        };
        match last.map(|last| &last.value) {
            Some(Some(held)) => {
                own()
                    .await?
                    .hold(
                        &FIELDS
                            .iter()
                            .map(|(ours, theirs)| (*theirs, held[ours].clone()))
                            .collect(),
                    )
                    .await
            }
            Some(None) => tokio::time::sleep(Duration::from_secs(2)).await,
            None => {}
        }
        if query.function == "secrets" {
            return Ok(Reading::new(Some(own().await?.list(query.subject()).await?), 0));
        }
        let fields = query
            .args
            .iter()
            .skip(1)
            .map(|field| field.split_once('=').ok_or("an argument is not KEY=VALUE"))
            .collect::<Result<Vec<_>, _>>()?;
        let secret = own().await?.secret(query.subject(), &fields).await?.map(|answer| {
            let mut secret: serde_json::Value =
                FIELDS.iter().map(|(ours, theirs)| (*ours, answer[theirs].clone())).collect();
            secret["Auth"] = json!({
                "ClientToken": answer["auth"]["client_token"],
                "Accessor": answer["auth"]["accessor"], "Policies": answer["auth"]["policies"],
            });
            secret
        });
        Ok(Reading::new(secret, 0))
    }
}
