//! Getting tasks' identities from the servers, showing them to the tasks, and renewing them.

use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::{
    BackgroundTask, HookError, Ownership, Stopwatch, TaskContext, TaskHook, WriteRetry,
};
use drover_model::job::Identity;
use drover_model::{NodeId, Timestamp};
use drover_rpc::calls::{SignIdentity, SignedIdentity};
use drover_rpc::{CallError, ErrorKind, Peer};
use serde::{Deserialize, Serialize};

use crate::retry::wait_for;

const LARGEST_RECORD: u64 = 1 << 20;

/// The servers, as the source of this node's tasks' identities.
#[derive(Clone)]
pub(crate) struct Identities {
    pub(crate) node: NodeId,
    pub(crate) servers: Peer,
}

/// A signed identity, and how long this node has had it.
#[derive(Serialize, Deserialize)]
struct Received {
    #[serde(flatten)]
    signed: SignedIdentity,
    #[serde(default)]
    held_for: Option<Stopwatch>,
}

impl Received {
    /// The time until 1/`divisor` of the identity's TTL has passed; `None` if it does not expire.
    fn left(&self, divisor: u32) -> Option<Duration> {
        let SignedIdentity { issued, expires, .. } = self.signed;
        let life = (expires? - issued).as_duration();
        // Only the wall clock tells how long a machine was off.
        let by_date = || (Timestamp::now() - issued).as_duration();
        let age = self.held_for.and_then(Stopwatch::elapsed).unwrap_or_else(by_date);
        Some((life / divisor).saturating_sub(age))
    }
}

/// Completes after half of its life, which leaves the other half for finding a server. Never for
/// one that does not expire, and soon if there is none.
async fn until_due(current: Option<&Received>) {
    match current.map_or(Some(Duration::ZERO), |current| current.left(2)) {
        Some(left) => tokio::time::sleep(left.max(Duration::from_millis(500))).await,
        None => std::future::pending().await,
    }
}

impl Identities {
    /// The last signed identity. It is kept on disk, so that a task can restart without a server.
    async fn kept(task: &TaskContext, name: &str) -> Option<Received> {
        serde_json::from_slice(
            &task.private_place(&format!("identity-{name}")).read(LARGEST_RECORD).await.ok()??,
        )
        .ok()
    }

    /// The copy only spares a call to the servers, so a full disk is no reason to fail.
    async fn keep(task: &TaskContext, name: &str, signed: &Received) {
        let place = task.private_place(&format!("identity-{name}"));
        let writing =
            async { place.write(serde_json::to_vec(signed)?, Ownership::mode(0o600)).await };
        if let Err(error) = writing.await {
            tracing::warn!(task = task.name(), %error, "cannot keep a copy of identity {name:?}");
            // An older one must not be shown in its place.
            let _may_be_absent = tokio::fs::remove_file(place.path()).await;
        }
    }

    /// Returns an identity that has not expired. It waits for as long as no server can be reached.
    pub(crate) async fn valid(
        &self,
        task: &TaskContext,
        name: &str,
    ) -> Result<SignedIdentity, CallError> {
        Ok(self.kept_or_new(task, name).await?.signed)
    }

    async fn kept_or_new(&self, task: &TaskContext, name: &str) -> Result<Received, CallError> {
        match Self::kept(task, name).await.filter(|kept| kept.left(1) != Some(Duration::ZERO)) {
            Some(kept) => Ok(kept),
            None => {
                let signed = self.sign(task, name).await?;
                Self::keep(task, name, &signed).await;
                Ok(signed)
            }
        }
    }

    async fn sign(&self, task: &TaskContext, name: &str) -> Result<Received, CallError> {
        let alloc = task.alloc_context().alloc().id;
        let call = SignIdentity::new(self.node, alloc, task.name().to_owned(), name.to_owned());
        wait_for(
            &format!("identity {name:?}"),
            |message| task.say("Identity", message),
            |error: &CallError| error.is_transient() || error.kind() == ErrorKind::Internal,
            || self.servers.call(call.clone()),
        )
        .await
        .map(|signed| Received { signed, held_for: Some(Stopwatch::start()) })
    }

    /// `is_shown` says whether the task's file holds `current`.
    async fn keep_fresh(
        self,
        task: TaskContext,
        identity: Identity,
        current: Option<Received>,
        is_shown: bool,
    ) {
        let name = identity.name.as_str();
        let mut retry = WriteRetry::new(&task, "Identity");
        if let Some(signed) = current.as_ref().filter(|_| !is_shown) {
            show_in_time(&task, &identity, signed, &mut retry).await;
        }
        until_due(current.as_ref()).await;
        loop {
            let signed = match self.sign(&task, name).await {
                Ok(signed) => signed,
                Err(error) => {
                    let message = format!("Identity {name:?} is no longer renewed: {error}");
                    return task.say("Identity", message);
                }
            };
            if show_in_time(&task, &identity, &signed, &mut retry).await {
                Self::keep(&task, name, &signed).await;
                let reason = format!("Identity[{name}]: new token acquired");
                task.tell_of_change(identity.change_mode, &identity.change_signal, &reason).await;
                until_due(Some(&signed)).await;
            }
        }
    }
}

/// Tries until it is due for renewal, and says whether the task has it.
async fn show_in_time(
    task: &TaskContext,
    identity: &Identity,
    signed: &Received,
    retry: &mut WriteRetry,
) -> bool {
    tokio::select! {
        biased;
        () = retry.until_written(|| show(task, identity, signed)) => true,
        () = until_due(Some(signed)) => false,
    }
}

async fn show(
    task: &TaskContext,
    identity: &Identity,
    Received { signed, .. }: &Received,
) -> Result<(), HookError> {
    let name = identity.name.as_str();
    let token = signed.token.expose();
    let (variable, usual_file) = match name {
        Identity::DEFAULT => ("NOMAD_TOKEN".to_owned(), "secrets/nomad_token".to_owned()),
        _ => (format!("NOMAD_TOKEN_{name}"), format!("secrets/nomad_{name}.jwt")),
    };
    if identity.env {
        task.set_variable(&variable, token);
    }
    if identity.file {
        let path = if identity.filepath.is_empty() {
            usual_file
        } else {
            task.environment().interpolate(&identity.filepath)
        };
        crate::secret_file::write(task, &path, token).await.map_err(|error| {
            HookError::fatal(format!("cannot write identity {name:?} to {path:?}: {error}"))
        })?;
    }
    Ok(())
}

/// Only the identities that a task is shown are signed here. Hooks that need one ask for themselves.
pub(crate) struct IdentityHook {
    identities: Identities,
    renewals: Vec<BackgroundTask>,
}

impl IdentityHook {
    pub(crate) fn new(identities: Identities) -> Self {
        Self { identities, renewals: Vec::new() }
    }
}

#[async_trait]
impl TaskHook for IdentityHook {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let declared = task.task();
        self.renewals.clear();
        for mut identity in declared
            .identity
            .into_iter()
            .chain(declared.identities)
            .filter(|identity| identity.env || identity.file)
        {
            if identity.name.is_empty() {
                identity.name = Identity::DEFAULT.into();
            }
            let signed = match task.is_running() {
                true => Identities::kept(task, &identity.name).await,
                false => Some(
                    self.identities
                        .kept_or_new(task, &identity.name)
                        .await
                        .map_err(HookError::passing)?,
                ),
            };
            let is_shown = match &signed {
                Some(signed) => match show(task, &identity, signed).await {
                    Err(error) if !task.is_running() => return Err(error),
                    shown => shown.is_ok(),
                },
                None => false,
            };
            let identities = self.identities.clone();
            let renewal = identities.keep_fresh(task.clone(), identity, signed, is_shown);
            self.renewals.push(BackgroundTask::start(renewal));
        }
        Ok(())
    }

    async fn postrun(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.renewals.clear();
        Ok(())
    }
}
