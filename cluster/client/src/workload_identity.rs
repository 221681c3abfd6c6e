//! Getting tasks' identities from the servers, showing them to the tasks, and renewing them.

use async_trait::async_trait;
use drover_alloc_runner::{Companion, HookError, Ownership, TaskContext, TaskHook};
use drover_model::job::Identity;
use drover_model::{NodeId, Period, Timestamp};
use drover_rpc::calls::{SignIdentity, SignedIdentity};
use drover_rpc::{CallError, ErrorKind, Peer};

use crate::backoff::wait_for;

const LARGEST_RECORD: u64 = 1 << 20;

/// The servers, as the source of this node's tasks' identities.
#[derive(Clone)]
pub(crate) struct Identities {
    pub(crate) node: NodeId,
    pub(crate) servers: Peer,
}

/// Half of its life, which leaves the other half for finding a server.
fn renewal_time(signed: &SignedIdentity) -> Option<Timestamp> {
    signed
        .expires
        .map(|end| signed.issued + Period::from_nanos((end - signed.issued).as_nanos() / 2))
}

impl Identities {
    /// The one that was last signed. It is kept on disk, so that a task can restart without a server.
    async fn kept(task: &TaskContext, name: &str) -> Option<SignedIdentity> {
        serde_json::from_slice(
            &task.private_place(&format!("identity-{name}")).read(LARGEST_RECORD).await.ok()??,
        )
        .ok()
    }

    /// One that has not expired. It waits for as long as no server can be reached.
    pub(crate) async fn valid(
        &self,
        task: &TaskContext,
        name: &str,
    ) -> Result<SignedIdentity, CallError> {
        match Self::kept(task, name)
            .await
            .filter(|kept| kept.expires.is_none_or(|end| Timestamp::now() < end))
        {
            Some(kept) => Ok(kept),
            None => self.fresh(task, name).await,
        }
    }

    pub(crate) async fn fresh(
        &self,
        task: &TaskContext,
        name: &str,
    ) -> Result<SignedIdentity, CallError> {
        let alloc = task.alloc_context().alloc().id;
        let call = SignIdentity::new(self.node, alloc, task.name().to_owned(), name.to_owned());
        let signed = wait_for(
            &format!("identity {name:?}"),
            |message| task.say("Identity", message),
            |error: &CallError| error.is_passing() || error.kind() == ErrorKind::Internal,
            || self.servers.call(call.clone()),
        )
        .await?;
        let record = serde_json::to_vec(&signed).map_err(CallError::internal)?;
        task.private_place(&format!("identity-{name}"))
            .write(record, Ownership::mode(0o600))
            .await
            .map_err(CallError::internal)?;
        Ok(signed)
    }

    async fn keep_fresh(
        self,
        task: TaskContext,
        identity: Identity,
        mut current: Option<SignedIdentity>,
    ) {
        let name = identity.name.as_str();
        while let Some(due) = current.as_ref().map_or(Some(Timestamp::default()), renewal_time) {
            tokio::time::sleep(
                (due - Timestamp::now()).max(Period::from_millis(500)).as_duration(),
            )
            .await;
            let renewing = async {
                let signed = self.fresh(&task, name).await.map_err(HookError::fatal)?;
                show(&task, &identity, &signed).await.map(|()| signed)
            };
            match renewing.await {
                Ok(signed) => current = Some(signed),
                Err(error) => {
                    return task.say(
                        "Identity",
                        format!("Identity {name:?} is no longer renewed: {error}"),
                    );
                }
            }
            task.tell_of_change(
                identity.change_mode,
                &identity.change_signal,
                &format!("Identity[{name}]: new token acquired"),
            )
            .await;
        }
    }
}

async fn show(
    task: &TaskContext,
    identity: &Identity,
    signed: &SignedIdentity,
) -> Result<(), HookError> {
    let (name, token) = (identity.name.as_str(), signed.token.expose());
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
    renewals: Vec<Companion>,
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
                        .valid(task, &identity.name)
                        .await
                        .map_err(HookError::passing)?,
                ),
            };
            if let Some(signed) = &signed {
                show(task, &identity, signed).await?;
            }
            self.renewals.push(Companion::start(self.identities.clone().keep_fresh(
                task.clone(),
                identity,
                signed,
            )));
        }
        Ok(())
    }

    async fn postrun(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.renewals.clear();
        Ok(())
    }
}
