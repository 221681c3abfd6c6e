//! What a node has of Vault: attributes, tokens for its tasks, and secrets for their templates.

mod secrets;
mod token;

use std::sync::Arc;
use std::time::Duration;

use drover_alloc_runner::templates::TemplateSource;
use drover_model::job::Labels;

use self::token::{Replacements, VaultHook};
use crate::ClientConfig;
use crate::workload_identity::Identities;

const PATIENCE: Duration = Duration::from_secs(2);

/// What makes each task's hook, and the source for templates if Vault is enabled.
pub(crate) fn for_tasks(
    config: &ClientConfig,
    identities: &Identities,
) -> (impl Fn() -> VaultHook + use<>, Option<Arc<dyn TemplateSource>>) {
    let replacements = Replacements::default();
    let hook = VaultHook::new(config, identities.clone(), replacements.clone());
    let source = config.vault.clone().map(|vault| secrets::Secrets(vault, replacements));
    (move || hook.fresh(), source.map(|source| Arc::new(source) as _))
}

/// `None` unless Vault is enabled and answers.
pub(crate) async fn attributes(config: &ClientConfig) -> Option<Labels> {
    let health =
        tokio::time::timeout(PATIENCE, config.vault.as_ref()?.health()).await.ok()?.ok()?;
    let told = ["version", "cluster_id", "cluster_name"].map(|name| {
        let value = health[name].as_str().unwrap_or_default().trim_start_matches("Vault ");
        (format!("vault.{name}"), value.to_owned())
    });
    Some(told.into_iter().chain([("vault.accessible".into(), "true".into())]).collect())
}
