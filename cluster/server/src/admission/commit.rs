//! The only way into the log for a command that can add a version of a job, or a child.

use drover_model::acl::{Capability, Rights};
use drover_model::{Diagnostic, Index, Job, Secret};
use drover_rpc::{CallError, Options, Permission};
use drover_state::Store;
use drover_state::command::{DeploymentStep, RegisterJob};
use drover_state::{Applied, ApplyError, Command, Request, State};
use std::sync::Arc;

use super::only_warnings;
use crate::ServerConfig;
use crate::admission::Admissions;
use crate::cluster::Feature;
use crate::log::Log;
use crate::log::{refusal, request};
use crate::parts::uses;
use crate::pipeline::{Caller, Who};
use crate::{consul, vault};

/// Writing to the log that an automatic revert or a timed launch was refused.
pub(crate) const RECORDED_REFUSALS: Feature =
    Feature::new("recording that admission has refused a job", [0, 2, 0]);

/// How much of a refusal is stored with a deployment or a job.
const STORED_CHARS: usize = 500;

/// A request that has passed admission. Only this file makes one.
pub(crate) struct Admitted(Request);

impl Admitted {
    pub(crate) fn into_request(self) -> Request {
        self.0
    }
}

/// Who asks for a new version.
#[derive(Clone, Copy)]
pub(crate) enum Author<'a> {
    /// Chooses what is to run, as by a revert, and so needs the rights that registering it would.
    Submitter { caller: &'a Caller, vault_token: Option<&'a Secret> },
    /// Runs more of a job that is already stored, as by scaling or dispatching.
    Caller(&'a Caller),
    /// Does what the job itself asks for: a timed launch or an automatic revert.
    Leader,
}

impl<'a> Author<'a> {
    fn caller(self) -> Option<&'a Caller> {
        match self {
            Self::Submitter { caller, .. } | Self::Caller(caller) => Some(caller),
            Self::Leader => None,
        }
    }
}

/// Why nothing was committed.
pub(crate) enum CommitError {
    /// Admission has refused the job.
    Refused(CallError),
    /// The command does not suit the state, or the log did not take it.
    Failed(CallError),
}

impl From<CommitError> for CallError {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::Refused(error) | CommitError::Failed(error) => error,
        }
    }
}

impl CommitError {
    /// A refusal as one short line, to be stored.
    pub(crate) fn summary(refusal: &CallError) -> String {
        refusal.to_string().replace('\n', "; ").chars().take(STORED_CHARS).collect()
    }
}

uses! {
    /// Admits jobs, and writes those that pass.
    pub(crate) struct Admitter {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        admissions: Arc<Admissions>,
    }
}

impl Admitter {
    /// Refuses new work while the scheduler's settings say so. Only a management token is exempt.
    pub(crate) fn check_open(&self, state: &State, caller: &Caller) -> Result<(), CallError> {
        // Without access control, every caller has a management token's rights.
        let is_exempt = self.config.acl.is_some() && caller.rights.is_management();
        if state.scheduler_config().reject_job_registration && !is_exempt {
            return Err(CallError::denied(
                "job registration, dispatch and scaling up are disabled by the scheduler's setting `RejectJobRegistration`",
            ));
        }
        Ok(())
    }

    /// Changes a submitted job into what would be stored, and gives its errors and warnings.
    pub(crate) async fn examine(
        &self,
        job: &mut Job,
        caller: &Caller,
        options: &Options,
    ) -> Vec<Diagnostic> {
        job.region.clone_from(&self.config.region);
        let mut found =
            self.admissions.admit(&self.config, job, &self.store.snapshot(), &caller.rights);
        found.extend(self.log.unsupported_in(job));
        if !found.iter().any(Diagnostic::is_error) {
            found
                .extend(vault::check_access(&self.config, job, options.vault_token.as_ref()).await);
        }
        found
    }

    /// Admits and stores a submitted job. Also gives its warnings.
    pub(crate) async fn register(
        &self,
        mut command: RegisterJob,
        caller: &Caller,
        options: &Options,
    ) -> Result<(Applied, Vec<Diagnostic>), CallError> {
        self.check_open(&self.store.snapshot(), caller)?;
        let warnings = only_warnings(self.examine(&mut command.job, caller, options).await)?;
        // A submission that is bound to be refused must not reroute a gateway.
        let is_current = |expected| expected == job_index(&self.store.snapshot(), &command.job);
        if command.expected_index.is_none_or(is_current) {
            consul::write_entries(&self.config.consul, &command.job).await?;
        }
        // What is stored then differs from what has been examined.
        if command.preserve_counts || command.preserve_resources {
            let request = request(options.request, command.into());
            return Ok((self.commit(Author::Caller(caller), request).await?, warnings));
        }
        let admitted = Admitted(request(options.request, command.into()));
        Ok((self.log.propose_admitted(admitted).await?.map_err(refusal)?, warnings))
    }

    /// Applies a controller's proposal. A job that it submits goes through full admission.
    pub(crate) async fn commit_for_leader(
        &self,
        mut request: Request,
    ) -> Result<Applied, CommitError> {
        if let Command::RegisterJob(command) = &mut request.command {
            let leader = Caller { who: Who::Anonymous, rights: Rights::management() };
            let found = self.examine(&mut command.job, &leader, &Options::default()).await;
            only_warnings(found).map_err(CommitError::Refused)?;
            let entries = consul::write_entries(&self.config.consul, &command.job).await;
            entries.map_err(CommitError::Failed)?;
        }
        self.commit(Author::Leader, request).await
    }

    /// Applies `request`, if the version or the child that it makes passes admission.
    pub(crate) async fn commit(
        &self,
        author: Author<'_>,
        request: Request,
    ) -> Result<Applied, CommitError> {
        loop {
            let state = self.store.snapshot();
            let mut attempt = request.clone();
            let is_pinned = match self.judge(&state, author, &request).await {
                Ok(based_on) => based_on.is_some_and(|index| pin(&mut attempt.command, index)),
                // A request retried after an election may fail because it was already applied.
                Err(error) => return state.outcome_of(request.id).cloned().ok_or(error),
            };
            drop(state);
            match self.log.propose_admitted(Admitted(attempt)).await.map_err(CommitError::Failed)? {
                Err(ApplyError::StaleJobIndex { .. }) if is_pinned => {}
                applied => return applied.map_err(|error| CommitError::Failed(refusal(error))),
            }
        }
    }

    /// Gives the index of the version that the new one follows, if the request makes one.
    async fn judge(
        &self,
        state: &State,
        author: Author<'_>,
        request: &Request,
    ) -> Result<Option<Index>, CommitError> {
        let preview =
            state.preview(request).map_err(|error| CommitError::Failed(refusal(error)))?;
        let job = match (&preview, &request.command) {
            (Some(spec), _) => &spec.job,
            // These two add no version now, but might if another write is applied first.
            (None, Command::RegisterJob(command)) => {
                return Ok(Some(job_index(state, &command.job)));
            }
            (None, Command::StepDeployment(command))
                if matches!(command.step, DeploymentStep::FailTo { admitted: Some(_), .. }) =>
            {
                return Err(CommitError::Failed(refusal(ApplyError::StaleDeployment(command.id))));
            }
            (None, _) => return Ok(None),
        };
        let is_scaling_down = matches!(request.command, Command::ScaleJob(_))
            && state.job(&job.key()).is_some_and(|before| job.count() <= before.job().count());
        if !is_scaling_down {
            if let Some(caller) = author.caller() {
                self.check_open(state, caller).map_err(CommitError::Refused)?;
            }
            let verdict = self.review(state, author, job).await;
            verdict.map_err(|error| CommitError::Refused(as_told_to(author, job, error)))?;
        }
        Ok(Some(job_index(state, job)))
    }

    async fn review(&self, state: &State, author: Author<'_>, job: &Job) -> Result<(), CallError> {
        let rights = author.caller().map_or_else(Rights::default, |caller| caller.rights.clone());
        only_warnings(self.admissions.review(&self.config, job, state, &rights))?;
        if let Author::Submitter { caller, vault_token } = author {
            caller.require(state, &Permission::to_mount(job).and(Permission::to_await(job)))?;
            only_warnings(vault::check_access(&self.config, job, vault_token).await)?;
            consul::write_entries(&self.config.consul, job).await?;
        }
        Ok(())
    }
}

/// A refusal quotes the stored job, so a caller that may not read that gets no reasons.
fn as_told_to(author: Author<'_>, job: &Job, error: CallError) -> CallError {
    let may_read =
        |caller: &Caller| caller.rights.in_namespace(&job.namespace, Capability::ReadJob);
    if author.caller().is_none_or(may_read) {
        return error;
    }
    let key = job.key();
    tracing::warn!("job {key} does not pass admission: {}", CommitError::summary(&error));
    CallError::new(
        error.kind(),
        format!(
            "job {key} does not pass admission; the reason is in the leader's log, and is told to a caller with read-job"
        ),
    )
}

fn job_index(state: &State, job: &Job) -> Index {
    state.job(&job.key()).map_or(Index(0), |record| record.current.spec.index)
}

/// Makes the command fail unless the job's newest version is still the one at `index`.
///
/// Two requests that are each within a limit could otherwise exceed it together.
fn pin(command: &mut Command, index: Index) -> bool {
    let expected = match command {
        Command::RegisterJob(command) => &mut command.expected_index,
        Command::ScaleJob(command) => &mut command.expected_index,
        _ => return false,
    };
    let was_free = expected.is_none();
    expected.get_or_insert(index);
    was_free
}
