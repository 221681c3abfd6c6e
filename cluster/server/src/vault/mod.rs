//! The leader's part in giving tasks Vault tokens.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::job::{self, Identity, Task};
use drover_model::{Diagnostic, Job, Period, Secret};
use drover_rpc::CallError;
use drover_rpc::calls::DeriveVaultToken;
use drover_state::Store;
use drover_vault::{Vault, VaultError};
use serde_json::json;

use crate::ServerConfig;
use crate::admission::{require, tasks};
use crate::parts::uses;
use crate::pipeline::CallContext;

/// A server's settings for Vault.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VaultConfig {
    /// Its client, with the server's token if it makes tokens.
    pub client: Vault,
    /// What tasks log in with, unless they have an identity `vault_default`.
    pub default_identity: Option<Identity>,
    /// The token role from which tokens are made for `policies`.
    pub create_from_role: Option<String>,
    /// The entity alias of those tokens, unless a task names one.
    pub create_with_entity_alias: String,
    /// Whether a job may name `policies` without a Vault token that proves access to them.
    pub allow_unauthenticated: bool,
    /// The TTL of tasks' tokens, unless the role sets one.
    pub task_token_ttl: Period,
}

impl VaultConfig {
    /// Settings with no default identity and no token role.
    pub fn new(client: Vault) -> Self {
        Self {
            client,
            default_identity: None,
            create_from_role: None,
            create_with_entity_alias: String::new(),
            allow_unauthenticated: true,
            task_token_ttl: Period::from_secs(72 * 3600),
        }
    }

    /// The role that makes the task's token, unless it logs in.
    fn role_for(&self, wanted: &job::Vault) -> Option<&str> {
        self.create_from_role.as_deref().filter(|_| !wanted.policies.is_empty())
    }
}

/// Gives the tasks that use Vault their identity and constraint.
pub(crate) fn admit(server: &ServerConfig, job: &mut Job) {
    let config = server.vault.as_ref();
    for group in
        job.groups.iter_mut().filter(|group| group.tasks.iter().any(|task| task.vault.is_some()))
    {
        require(&mut group.constraints, "${attr.vault.version}", "semver", ">= 0.6.1");
        for task in group
            .tasks
            .iter_mut()
            .filter(|task| task.identities.iter().all(|identity| identity.name != Identity::VAULT))
        {
            let default = config
                .zip(task.vault.as_ref())
                .filter(|(config, wanted)| config.role_for(wanted).is_none())
                .and_then(|(config, _)| config.default_identity.clone());
            task.identities.extend(default.map(|mut identity| {
                identity.name = Identity::VAULT.into();
                identity
            }));
        }
    }
}

/// The problems that would keep the job's tasks from getting Vault tokens.
pub(crate) fn check(server: &ServerConfig, job: &Job) -> Vec<Diagnostic> {
    let config = server.vault.as_ref();
    tasks(job).filter_map(|(at, task)| Some(problem(config, task)?.at(at.field("Vault")))).collect()
}

fn problem(config: Option<&VaultConfig>, task: &Task) -> Option<Diagnostic> {
    let wanted = task.vault.as_ref()?;
    let Some(config) = config.filter(|_| wanted.cluster == "default") else {
        let message = format!("Vault {:?} is not enabled on the servers", wanted.cluster);
        return Some(Diagnostic::error(message));
    };
    Some(match config.role_for(wanted) {
        Some(_) if wanted.policies.iter().any(|name| name.trim().eq_ignore_ascii_case("root")) => {
            Diagnostic::error("a task cannot have Vault's `root` policy")
        }
        Some(_) if !wanted.role.is_empty() => {
            Diagnostic::error("`role` is for logging in, and does not go with `policies`")
        }
        None if !wanted.entity_alias.is_empty() => Diagnostic::error(
            "`entity_alias` needs `policies`, and servers with `create_from_role`",
        ),
        None if task.identities.iter().all(|identity| identity.name != Identity::VAULT) => {
            let task = &task.name;
            let name = Identity::VAULT;
            Diagnostic::error(format!("task {task:?} has no identity to log in to Vault with"))
                .help(format!("add one named {name:?}, or give the servers a `default_identity`"))
        }
        None if !wanted.policies.is_empty() => Diagnostic::warning(
            "`policies` are not used, as the servers have no `create_from_role`; the task logs in with its identity and gets its role's",
        ),
        _ => return None,
    })
}

/// Asks Vault whether the job may have the aliases and policies that it names.
pub(crate) async fn check_access(
    server: &ServerConfig,
    job: &Job,
    submitter: Option<&Secret>,
) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut asked = BTreeSet::new();
    for (at, wanted) in
        tasks(job).filter_map(|(at, task)| Some((at, task.vault.as_ref()?))).collect::<Vec<_>>()
    {
        if let Some((config, role)) =
            server.vault.as_ref().and_then(|config| Some((config, config.role_for(wanted)?)))
            && asked.insert((&wanted.namespace, &wanted.entity_alias, &wanted.policies))
        {
            let objection = objection(config, role, wanted, submitter)
                .await
                .unwrap_or_else(|error| Some(error.to_string()));
            found.extend(objection.map(|problem| Diagnostic::error(problem).at(at.field("Vault"))));
        }
    }
    found
}

fn alias<'a>(config: &'a VaultConfig, wanted: &'a job::Vault) -> &'a str {
    if wanted.entity_alias.is_empty() {
        &config.create_with_entity_alias
    } else {
        &wanted.entity_alias
    }
}

async fn objection(
    config: &VaultConfig,
    role: &str,
    wanted: &job::Vault,
    submitter: Option<&Secret>,
) -> Result<Option<String>, VaultError> {
    let vault = config.client.within(&wanted.namespace);
    let alias = alias(config, wanted);
    if !alias.is_empty() && !vault.role_allows(role, alias).await? {
        return Ok(Some(format!(
            "the servers' Vault role {role:?} does not allow the entity alias {alias:?}"
        )));
    }
    if wanted.entity_alias.is_empty() && config.allow_unauthenticated {
        return Ok(None);
    }
    let Some(submitter) = submitter else {
        return Ok(Some(
            "this job needs its submitter's Vault token; give it with -vault-token or VAULT_TOKEN"
                .into(),
        ));
    };
    let token = vault.with_token(submitter.clone()).look_up().await?;
    if !wanted.entity_alias.is_empty()
        && (token.role.is_empty() || !vault.role_allows(&token.role, alias).await?)
    {
        return Ok(Some(format!(
            "the submitter's Vault token is not of a role that allows the entity alias {alias:?}"
        )));
    }
    let lacking = wanted.policies.iter().find(|name| {
        !config.allow_unauthenticated
            && !token.policies.iter().any(|held| held == *name || held == "root")
    });
    Ok(lacking.map(|name| format!("the submitter's Vault token lacks the policy {name:?}")))
}

uses! {
    /// Makes tasks' Vault tokens, and renews the server's own.
    pub(crate) struct VaultTokens { config: Arc<ServerConfig>, store: Store }
}

impl VaultTokens {
    /// What the token is to be comes from the job in the state, so a node gets only those of what it runs.
    pub(crate) async fn derive(
        self,
        call: DeriveVaultToken,
        _: CallContext,
    ) -> Result<Option<Secret>, CallError> {
        let alloc = crate::endpoints::running_on(&self.store.snapshot(), call.node, call.alloc)?;
        let Some((config, wanted)) = self
            .config
            .vault
            .as_ref()
            .zip(alloc.group().task(&call.task).and_then(|task| task.vault.as_ref()))
        else {
            return Ok(None);
        };
        let Some(role) = config.role_for(wanted) else { return Ok(None) };
        let meta = json!({
            "AllocationID": alloc.id, "JobID": alloc.job().id, "Namespace": alloc.job().namespace,
            "NodeID": call.node, "Task": call.task, "TaskGroup": alloc.group().name,
        });
        let token = config
            .client
            .within(&wanted.namespace)
            .derive(role, &wanted.policies, alias(config, wanted), config.task_token_ttl, meta)
            .await;
        token.map(Some).map_err(|error| {
            if error.is_outage() { CallError::internal(error) } else { CallError::invalid(error) }
        })
    }

    pub(crate) async fn keep_own_token(self) {
        if let Some(config) =
            self.config.vault.as_ref().filter(|config| config.create_from_role.is_some())
        {
            config.client.keep_alive().await;
            tracing::error!(
                "the server's Vault token cannot be renewed, so tasks with `policies` will get no tokens; give it a periodic one"
            );
        }
    }
}
