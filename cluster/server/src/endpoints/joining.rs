//! Showing and rotating the join secret.

use std::sync::Arc;
use std::time::Duration;

use drover_rpc::calls::{self, RotationStep};
use drover_rpc::{CallError, JoinError, JoinSecret, MemberStatus};
use futures_util::future::join_all;

use crate::cluster::Certificates;
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

/// How long one server may take over one step.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints
        .on(|core, _: calls::GetJoinSecrets, _| async move { Certificates::of(&core)?.secrets() });
    endpoints.on(rotate);
    endpoints.on(|core, calls::StepJoinSecret { secret, step, .. }, _| async move {
        check_mode(&core)?;
        Certificates::of(&core)?.step(&core, secret, step).await
    });
    endpoints.on(|core, _: calls::Introduce, _| async move {
        let mut introduction = Certificates::of(&core)?.introduction();
        introduction.members = core.directory.members().to_vec();
        Ok(introduction)
    });
}

/// In that mode anybody could ask for a step, or read the new secret on its way.
fn check_mode(core: &Core) -> Result<(), CallError> {
    match core.config.rpc_upgrade_mode {
        true => Err(CallError::invalid(format!(
            "the join secret cannot be rotated while {} has `rpc_upgrade_mode`",
            core.config.name
        ))),
        false => Ok(()),
    }
}

async fn rotate(core: Arc<Core>, call: calls::RotateJoinSecret, _: Asked) -> Result<(), CallError> {
    let _rotating = Certificates::of(&core)?.rotating.lock().await;
    check_mode(&core)?;
    if !call.secret.admits_servers() {
        return Err(CallError::invalid(JoinError::OnlyForClients));
    }
    let absent = absent_servers(&core);
    if !absent.is_empty() {
        return Err(CallError::invalid(format!(
            "a server that misses the rotation is locked out, and these do not answer: {}. Start them, or remove them with `server force-leave`",
            absent.join(", ")
        )));
    }
    for step in [RotationStep::Accept, RotationStep::Use, RotationStep::Retire] {
        step_everywhere(&core, &call.secret, step).await.map_err(|cause| {
            CallError::invalid(format!(
                "the rotation has stopped, and the old secret may still work; rotate again: {cause}"
            ))
        })?;
    }
    Ok(())
}

fn absent_servers(core: &Core) -> Vec<String> {
    let members = core.directory.members();
    let failed = members.iter().filter(|member| member.status == MemberStatus::Failed);
    let voters = core.log.members();
    let unheard = voters.keys().filter(|&&id| core.directory.member(id).is_none());
    failed.map(|member| member.full_name()).chain(unheard.map(ToString::to_string)).collect()
}

async fn step_everywhere(
    core: &Core,
    secret: &JoinSecret,
    step: RotationStep,
) -> Result<(), String> {
    // This server first, so that a secret which it refuses reaches no other.
    let own = async { Certificates::of(core)?.step(core, secret.clone(), step).await };
    own.await.map_err(|error| error.to_string())?;
    let others = core.directory.others().into_iter().map(|card| async move {
        let asking = async {
            let peer = core.directory.dial_address(&card.rpc_address, &card.region).await?;
            peer.call(calls::StepJoinSecret::new(secret.clone(), step)).await
        };
        let answer = tokio::time::timeout(PATIENCE, asking).await.map_err(CallError::unreachable);
        answer.flatten().map_err(|error| format!("{}: {error}", card.name))
    });
    join_all(others).await.into_iter().collect()
}
