//! Showing and rotating the join secret.

use std::sync::Arc;
use std::time::Duration;

use drover_rpc::calls::{self, RotationStep};
use drover_rpc::{CallError, JoinError, JoinSecret, MemberStatus};
use futures_util::future::join_all;

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::cluster::Issuer;
use crate::log::Log;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

/// How long one server may take over one step.
const PATIENCE: Duration = Duration::from_secs(10);

uses! {
    struct SecretRotation {
        config: Arc<ServerConfig>,
        log: Arc<Log>,
        directory: Arc<Directory>,
        issuer: Issuer,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(|parts: SecretRotation, _: calls::GetJoinSecrets, _| async move {
        parts.issuer.certificates()?.secrets()
    });
    endpoints.on(SecretRotation::rotate);
    endpoints.on(
        |parts: SecretRotation, calls::StepJoinSecret { secret, step, .. }, _| async move {
            parts.check_mode()?;
            parts.issuer.certificates()?.step(&parts.issuer, secret, step).await
        },
    );
    endpoints.on(|parts: SecretRotation, _: calls::Introduce, _| async move {
        let mut introduction = parts.issuer.certificates()?.introduction();
        introduction.members = parts.directory.members().to_vec();
        Ok(introduction)
    });
}

impl SecretRotation {
    /// In `rpc_upgrade_mode` anybody could request a step, or read the new secret in transit.
    fn check_mode(&self) -> Result<(), CallError> {
        match self.config.rpc_upgrade_mode {
            true => Err(CallError::invalid(format!(
                "the join secret cannot be rotated while {} has `rpc_upgrade_mode`",
                self.config.name
            ))),
            false => Ok(()),
        }
    }

    async fn rotate(self, call: calls::RotateJoinSecret, _: CallContext) -> Result<(), CallError> {
        let _rotating = self.issuer.certificates()?.rotating.lock().await;
        self.check_mode()?;
        if !call.secret.admits_servers() {
            return Err(CallError::invalid(JoinError::OnlyForClients));
        }
        let absent = self.absent_servers();
        if !absent.is_empty() {
            return Err(CallError::invalid(format!(
                "a server that misses the rotation is locked out, and these do not answer: {}. Start them, or remove them with `server force-leave`",
                absent.join(", ")
            )));
        }
        for step in [RotationStep::Accept, RotationStep::Use, RotationStep::Retire] {
            self.step_everywhere(&call.secret, step).await.map_err(|cause| {
            CallError::invalid(format!(
                "the rotation has stopped, and the old secret may still work; rotate again: {cause}"
            ))
        })?;
        }
        Ok(())
    }

    fn absent_servers(&self) -> Vec<String> {
        let members = self.directory.members();
        let failed = members.iter().filter(|member| member.status == MemberStatus::Failed);
        let voters = self.log.members();
        let unheard = voters.keys().filter(|&&id| self.directory.member(id).is_none());
        failed.map(|member| member.full_name()).chain(unheard.map(ToString::to_string)).collect()
    }

    async fn step_everywhere(&self, secret: &JoinSecret, step: RotationStep) -> Result<(), String> {
        // This server first, so that a secret which it refuses reaches no other.
        let own =
            async { self.issuer.certificates()?.step(&self.issuer, secret.clone(), step).await };
        own.await.map_err(|error| error.to_string())?;
        let others = self.directory.others().into_iter().map(|card| async move {
            let asking = async {
                let peer = self.directory.dial_address(&card.rpc_address, &card.region).await?;
                peer.call(calls::StepJoinSecret::new(secret.clone(), step)).await
            };
            let answer =
                tokio::time::timeout(PATIENCE, asking).await.map_err(CallError::unreachable);
            answer.flatten().map_err(|error| format!("{}: {error}", card.name))
        });
        join_all(others).await.into_iter().collect()
    }
}
