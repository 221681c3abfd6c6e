//! Vault's secrets, for templates.

use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::TaskContext;
use drover_alloc_runner::templates::{Query, Reading, SourceError, TemplateSource};
use drover_vault::Vault;
use serde_json::Value;

use super::token::{Replacements, of_task, token_mark};

type Names = [(&'static str, &'static str)];

/// Each field as a template and as Vault name it.
const FIELDS: &Names = &[
    ("RequestID", "request_id"),
    ("Data", "data"),
    ("LeaseID", "lease_id"),
    ("LeaseDuration", "lease_duration"),
    ("Renewable", "renewable"),
    ("Warnings", "warnings"),
];
const AUTH_FIELDS: &Names = &[
    ("ClientToken", "client_token"),
    ("Accessor", "accessor"),
    ("Policies", "policies"),
    ("Metadata", "metadata"),
    ("LeaseDuration", "lease_duration"),
    ("Renewable", "renewable"),
];
const WRAPPING_FIELDS: &Names = &[
    ("Token", "token"),
    ("TTL", "ttl"),
    ("CreationTime", "creation_time"),
    ("WrappedAccessor", "wrapped_accessor"),
];

fn for_template(answer: &Value, names: &Names) -> Value {
    let fields = names.iter().map(|(ours, theirs)| (*ours, answer[theirs].clone()));
    if answer.is_null() { Value::Null } else { fields.collect() }
}

fn for_vault(secret: &Value, names: &Names) -> Value {
    names.iter().map(|(ours, theirs)| (*theirs, secret[ours].clone())).collect()
}

pub(super) struct Secrets(pub(super) Vault, pub(super) Replacements);

impl Secrets {
    async fn client(&self, task: &TaskContext) -> Result<Vault, &'static str> {
        of_task(&self.0, task).await.ok_or("the task has no Vault token; it needs a `vault` block")
    }

    /// Keeps `secret`, which was read with the token that has this `mark`, until it is to be read again.
    async fn hold(&self, task: &TaskContext, secret: &Value, mark: u64) -> Result<(), SourceError> {
        let client = self.client(task).await?;
        let mut answer = for_vault(secret, FIELDS);
        answer["auth"] = for_vault(&secret["Auth"], AUTH_FIELDS);
        // Vault ends a token's leases and children with it, however long they had to live.
        let ends_with_token = answer["auth"]["client_token"].is_string()
            || answer["lease_id"].as_str().is_some_and(|id| !id.is_empty());
        tokio::select! {
            () = client.hold(&answer) => {}
            () = self.1.of(task, mark), if ends_with_token => {}
        }
        Ok(())
    }
}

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
        match last.map(|last| (&last.value, last.index)) {
            Some((Some(secret), mark)) => self.hold(task, secret, mark).await?,
            Some((None, _)) => tokio::time::sleep(Duration::from_secs(2)).await,
            None => {}
        }
        let mark = token_mark(task).await;
        let client = self.client(task).await?;
        if query.function == "secrets" {
            return Ok(Reading::new(Some(client.list(query.subject()).await?), mark));
        }
        let fields = query
            .args
            .iter()
            .skip(1)
            .filter(|field| !field.is_empty())
            .map(|field| field.split_once('=').ok_or("an argument is not KEY=VALUE"))
            .collect::<Result<Vec<_>, _>>()?;
        let answer = if query.args.len() > 1 {
            client.write(query.subject(), &fields).await?
        } else {
            client.secret(query.subject(), &[]).await?
        };
        let secret = answer.map(|answer| {
            let mut secret = for_template(&answer, FIELDS);
            // A write may be answered with nothing.
            if !secret.is_null() {
                secret["Auth"] = for_template(&answer["auth"], AUTH_FIELDS);
                secret["WrapInfo"] = for_template(&answer["wrap_info"], WRAPPING_FIELDS);
            }
            secret
        });
        Ok(Reading::new(secret, mark))
    }
}
