//! A task's Vault token, from its login to its revocation.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use async_trait::async_trait;
use drover_alloc_runner::{
    BackgroundTask, HookError, Ownership, Place, TaskContext, TaskHook, WriteRetry,
};
use drover_model::Secret;
use drover_rpc::ErrorKind;
use drover_rpc::calls::DeriveVaultToken;
use drover_vault::Vault;
use tokio::sync::watch;

use crate::ClientConfig;
use crate::retry::wait_for;
use crate::secret_file::give;
use crate::workload_identity::Identities;

/// The agent's own copy, which outlasts it and which the task cannot change.
fn record(task: &TaskContext) -> Place {
    task.private_place("vault-token")
}

async fn kept(task: &TaskContext) -> Option<Secret> {
    String::from_utf8(record(task).read(1 << 16).await.ok()??)
        .ok()
        .filter(|token| !token.is_empty())
        .map(Secret::new)
}

/// `vault` as the task calls it, once it has a token.
pub(super) async fn of_task(vault: &Vault, task: &TaskContext) -> Option<Vault> {
    Some(vault.within(&task.task().vault?.namespace).with_token(kept(task).await?))
}

/// Tells that some task of the node has had its token replaced.
#[derive(Clone, Default)]
pub(super) struct Replacements(watch::Sender<()>);

/// A fingerprint of the task's current token, to detect its replacement.
pub(super) async fn token_mark(task: &TaskContext) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    hasher.hash_one(kept(task).await.as_ref().map(Secret::expose))
}

impl Replacements {
    /// Waits until the task's token is not the one with this [`token_mark`].
    pub(super) async fn of(&self, task: &TaskContext, mark: u64) {
        let mut replacements = self.0.subscribe();
        while token_mark(task).await == mark && replacements.changed().await.is_ok() {}
    }
}

#[derive(Clone)]
struct Logins {
    vault: Vault,
    path: String,
    identities: Identities,
    replacements: Replacements,
}

impl Logins {
    /// Requests a token once. The error is marked `passing` if it is transient.
    async fn ask(&self, task: &TaskContext) -> Result<Secret, HookError> {
        let failure = |is_outage: bool, error: String| {
            if is_outage { HookError::passing(error) } else { HookError::fatal(error) }
        };
        let wanted = task.task().vault.unwrap_or_default();
        let Identities { node, servers } = &self.identities;
        if !wanted.policies.is_empty() {
            let derived = servers
                .call(DeriveVaultToken::new(
                    *node,
                    task.alloc_context().alloc().id,
                    task.name().to_owned(),
                ))
                .await;
            if let Some(token) = derived.map_err(|error| {
                failure(
                    error.is_transient() || error.kind() == ErrorKind::Internal,
                    error.to_string(),
                )
            })? {
                return Ok(token);
            }
        }
        let identity = self
            .identities
            .valid(task, drover_model::job::Identity::VAULT)
            .await
            .map_err(HookError::fatal)?;
        self.vault
            .within(&wanted.namespace)
            .login(&self.path, &wanted.role, &identity.token)
            .await
            .map_err(|error| failure(error.is_outage(), error.to_string()))
    }

    /// Waits out an outage. What to do about a refusal is the restart policy's to say.
    async fn obtain(&self, task: &TaskContext) -> Result<Secret, HookError> {
        let say = |message| task.say("Vault", message);
        wait_for("a Vault token", say, |error: &HookError| error.passing, || self.ask(task))
            .await
            .map_err(|error| HookError::passing(format!("cannot get a Vault token: {error}")))
    }

    /// Makes `token` the one that the agent uses for the task.
    async fn keep(&self, task: &TaskContext, token: &Secret) -> Result<(), HookError> {
        let had_one = kept(task).await.is_some();
        record(task).write(token.expose(), Ownership::mode(0o600)).await.map_err(|error| {
            HookError::fatal(format!("cannot write the agent's copy of the Vault token: {error}"))
        })?;
        if had_one {
            self.replacements.0.send_replace(());
        }
        Ok(())
    }

    async fn show(&self, task: &TaskContext, token: &Secret) -> Result<(), HookError> {
        let Some(wanted) = task.task().vault else { return Ok(()) };
        if wanted.env {
            task.set_variable("VAULT_TOKEN", token.expose());
            Some(self.vault.within(&wanted.namespace).namespace())
                .filter(|name| !name.is_empty())
                .inspect(|name| task.set_variable("VAULT_NAMESPACE", name));
        }
        if !wanted.disable_file {
            give(task, "vault_token", token.expose()).await?;
        }
        Ok(())
    }

    /// Renews `token` until it must be replaced, and runs `work` meanwhile.
    async fn renew(&self, task: &TaskContext, token: &Secret, work: impl Future<Output = ()>) {
        let wanted = task.task().vault.unwrap_or_default();
        let renewing = async {
            if wanted.allow_token_expiration {
                return std::future::pending().await;
            }
            // A role whose tokens cannot even be looked up must not make the logins spin.
            let pause = tokio::time::sleep(std::time::Duration::from_secs(1));
            let own = self.vault.within(&wanted.namespace).with_token(token.clone());
            tokio::join!(own.keep_alive(), pause);
        };
        let mut renewing = std::pin::pin!(renewing);
        tokio::select! {
            () = work => renewing.await,
            () = &mut renewing => {}
        }
    }

    /// `is_shown` says whether the task's file holds `current`.
    async fn keep_valid(self, task: TaskContext, current: Option<Secret>, is_shown: bool) {
        let mut retry = WriteRetry::new(&task, "Vault");
        if let Some(token) = &current {
            let showing = async {
                if !is_shown {
                    retry.until_written(|| self.show(&task, token)).await;
                }
            };
            self.renew(&task, token, showing).await;
        }
        while task.task().vault.is_some_and(|wanted| !wanted.allow_token_expiration) {
            let token = match self.obtain(&task).await {
                Ok(token) => token,
                Err(error) => return task.interrupt(error),
            };
            let write = || async {
                self.show(&task, &token).await?;
                self.keep(&task, &token).await
            };
            let handing_over = async {
                retry.until_written(write).await;
                let wanted = task.task().vault.unwrap_or_default();
                let reason = "Vault: new Vault token acquired";
                task.tell_of_change(wanted.change_mode, &wanted.change_signal, reason).await;
            };
            self.renew(&task, &token, handing_over).await;
        }
    }
}

pub(crate) struct VaultHook {
    logins: Option<Logins>,
    renewal: Option<BackgroundTask>,
}

impl VaultHook {
    pub(super) fn new(
        config: &ClientConfig,
        identities: Identities,
        replacements: Replacements,
    ) -> Self {
        Self {
            logins: config.vault.clone().map(|vault| Logins {
                vault,
                path: config.vault_login_path.clone(),
                identities,
                replacements,
            }),
            renewal: None,
        }
    }

    pub(super) fn fresh(&self) -> Self {
        Self { logins: self.logins.clone(), renewal: None }
    }
}

#[async_trait]
impl TaskHook for VaultHook {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        if task.task().vault.is_none() {
            return Ok(());
        }
        let logins = self
            .logins
            .as_ref()
            .ok_or_else(|| HookError::fatal("Vault is not enabled on this node"))?;
        self.renewal = None;
        let is_valid = task.is_running()
            || match of_task(&logins.vault, task).await {
                Some(own) => !own.look_up().await.is_err_and(|error| !error.is_outage()),
                None => false,
            };
        if !is_valid {
            logins.keep(task, &logins.obtain(task).await?).await?;
        }
        let token = kept(task).await;
        let is_shown = match &token {
            Some(token) => match logins.show(task, token).await {
                Err(error) if !task.is_running() => return Err(error),
                shown => shown.is_ok(),
            },
            None => false,
        };
        let renewal = logins.clone().keep_valid(task.clone(), token, is_shown);
        self.renewal = Some(BackgroundTask::start(renewal));
        Ok(())
    }

    async fn postrun(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.renewal = None;
        if let Some(logins) = &self.logins
            && let Some(own) = of_task(&logins.vault, task).await
            && let Ok(Err(error)) =
                tokio::time::timeout(std::time::Duration::from_secs(5), own.revoke()).await
            && error.is_outage()
        {
            task.say("Vault", format!("The token was not revoked, and is left to expire: {error}"));
        }
        Ok(())
    }
}
