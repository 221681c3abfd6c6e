//! Registering and changing jobs.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_rpc::calls::{self, Written};
use drover_rpc::{CallError, Options, Permission};
use drover_state::Store;
use drover_state::{ApplyError, Command, command};

use super::{job_plan, regions};
use crate::ServerConfig;
use crate::admission::Admitter;
use crate::admission::Author;
use crate::cluster::Feature;
use crate::endpoints::Regions;
use crate::log::Log;
use crate::log::{refusal, request};
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

const RESTART_FAILED: Feature = Feature::new("`job restart -failed`", [0, 2, 0]);

uses! {
    struct JobWrites {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        admitter: Admitter,
        regions: Regions,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    #[cfg(feature = "vault")]
    endpoints.on(crate::vault::VaultTokens::derive);
    job_plan::add(endpoints);
    endpoints.on(JobWrites::register);
    endpoints.on(JobWrites::stop);
    endpoints.write::<calls::EvaluateJob>();
    endpoints.on(JobWrites::restart_failed);
    endpoints.on(JobWrites::revert);
    endpoints.on(JobWrites::mark_stable);
    endpoints.write::<calls::TagVersion>();
    endpoints.on(JobWrites::scale);
    endpoints.on(JobWrites::dispatch);
    endpoints.on(|parts: JobWrites, call: calls::ForceLaunch, CallContext { options, caller, .. }| async move {
        let command = command::LaunchPeriodic::forced(call.job);
        parts.commit(Author::Caller(&caller), &options, command.into()).await
    });
}

impl JobWrites {
    async fn commit(
        &self,
        author: Author<'_>,
        options: &Options,
        command: Command,
    ) -> Result<Written, CallError> {
        let applied = self.admitter.commit(author, request(options.request, command)).await?;
        Ok(Endpoints::written(applied))
    }

    async fn register(
        self,
        call: calls::RegisterJob,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Written, CallError> {
        if call.rollout.is_none() && !regions::of(&call.job).is_empty() {
            self.admitter.check_open(&self.store.snapshot(), &caller)?;
            return self.regions.register(call, options).await;
        }
        let calls::RegisterJob {
            job,
            submission,
            expected_index,
            eval_priority,
            preserve_counts,
            preserve_resources,
            rollout,
        } = call;
        let job = Arc::unwrap_or_clone(job);
        let command = command::RegisterJob {
            job,
            submission,
            expected_index,
            eval_priority,
            preserve_counts,
            preserve_resources,
            rollout,
        };
        let (applied, warnings) = self.admitter.register(command, &caller, &options).await?;
        let mut written = Endpoints::written(applied);
        written.warnings = warnings;
        Ok(written)
    }

    async fn revert(
        self,
        call: calls::RevertJob,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Written, CallError> {
        let author =
            Author::Submitter { caller: &caller, vault_token: options.vault_token.as_ref() };
        self.commit(author, &options, call.into()).await
    }

    async fn restart_failed(
        self,
        call: calls::RestartFailed,
        CallContext { options, .. }: CallContext,
    ) -> Result<Written, CallError> {
        self.log.supports(&RESTART_FAILED)?;
        self.log.write(options.request, call).await.map(Endpoints::written)
    }

    async fn mark_stable(
        self,
        call: calls::MarkStable,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Written, CallError> {
        let state = self.store.snapshot();
        // An automatic revert goes to a stable version, with nobody's rights to check by then.
        let marked = state.job(&call.job).and_then(|record| record.version(call.version));
        if let Some(marked) = marked.filter(|marked| call.stable && !marked.stable) {
            caller.require(&state, &Permission::to_mount(&marked.spec.job)).map_err(|_| {
                CallError::denied(
                    "the request needs the right to mount that version's host volumes",
                )
            })?;
        }
        drop(state);
        self.log.write(options.request, call).await.map(Endpoints::written)
    }

    async fn scale(
        self,
        call: calls::ScaleJob,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Written, CallError> {
        self.commit(Author::Caller(&caller), &options, call.into()).await
    }

    async fn dispatch(
        self,
        call: calls::DispatchJob,
        CallContext { options, caller, .. }: CallContext,
    ) -> Result<Written, CallError> {
        let payload = BASE64_STANDARD
            .decode(call.payload.as_deref().unwrap_or_default())
            .map_err(|error| CallError::invalid(format!("the payload is not Base64: {error}")))?;
        let size = payload.len();
        let limit = self.config.max_payload_bytes;
        if size > limit {
            return Err(CallError::invalid(format!(
                "the payload has {size} bytes, and the limit is {limit} (`limits.dispatch_max_bytes`)"
            )));
        }
        self.commit(Author::Caller(&caller), &options, call.into()).await
    }

    async fn stop(self, call: calls::StopJob, context: CallContext) -> Result<Written, CallError> {
        if call.global {
            self.regions.stop_elsewhere(&call, &context.options).await?;
        }
        let calls::StopJob { job, purge, eval_priority, skip_shutdown_delay, global: _ } = call;
        let command = command::StopJob { job, purge, eval_priority, skip_shutdown_delay };
        match self.log.propose(request(context.options.request, command.into())).await? {
            Err(ApplyError::NoSuchJob(_)) => {
                Ok(Written { index: self.store.snapshot().index(), ..Written::default() })
            }
            applied => applied.map(Endpoints::written).map_err(refusal),
        }
    }
}
