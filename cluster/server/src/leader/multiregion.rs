//! A deployment's turn among those of its job's other regions.
//!
//! Each leader reads how far the others are and moves only its own deployment. So there is no
//! message that an election could lose.

use std::time::Duration;

use drover_model::job::Multiregion;
use drover_model::{Deployment, DeploymentStatus, Index, Period, RequestId, Timestamp};
use drover_rpc::calls::{Progress, RolloutProgress};
use drover_rpc::{Answer, CallError, Options};
use drover_state::Topic;
use drover_state::command::DeploymentStep;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::Term;
use super::deployments::Next;
use crate::pipeline::Pipeline;

/// How soon a region that cannot be reached, or lacks its copy, is asked again.
const RETRY: Period = Period::from_secs(1);
const LONGEST_WAIT: Period = Period::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unreachable,
    Unregistered,
    /// It has its copy, and nothing to roll out.
    Settled,
    At(DeploymentStatus),
}

pub(super) async fn next_step(
    term: &Term,
    deployment: &Deployment,
    rollout: RequestId,
    regions: &Multiregion,
    until: Option<Timestamp>,
) -> Next {
    let (peer, own) = (Pipeline::peer(&term.core), &term.core.config.region);
    let ask = |region: &str, after: Index| {
        let mut options = Options::after(after);
        options.region = Some(region.to_owned());
        peer.ask(RolloutProgress::new(deployment.job.clone(), rollout), options)
    };
    let first_look = |region: &str| {
        let asking = tokio::time::timeout(PATIENCE, ask(region, Index(0)));
        async { asking.await.map_err(CallError::unreachable)? }
    };
    let answers: Vec<Result<Answer<Progress>, CallError>> =
        join_all(regions.regions.iter().map(|region| first_look(&region.name))).await;
    let stage = |answer: &Result<Answer<Progress>, CallError>| match answer {
        Ok(Answer { reply, .. }) if reply.is_registered => {
            reply.status.map_or(Stage::Settled, Stage::At)
        }
        Ok(_) => Stage::Unregistered,
        Err(_) => Stage::Unreachable,
    };
    let stages: Vec<(&str, Stage)> = regions
        .regions
        .iter()
        .map(|region| region.name.as_str())
        .zip(answers.iter().map(stage))
        .collect();
    match decide(deployment.status, own, &stages, regions) {
        Some(DeploymentStep::Describe(text)) if text == deployment.description => {}
        Some(step) => return Next::Take(step),
        None => {}
    }

    let is_in_doubt =
        stages.iter().any(|(_, stage)| matches!(stage, Stage::Unreachable | Stage::Unregistered));
    let wait = until.map_or(LONGEST_WAIT, |until| until - Timestamp::now()).min(if is_in_doubt {
        RETRY
    } else {
        LONGEST_WAIT
    });
    let seen = stages
        .iter()
        .zip(&answers)
        .filter_map(|((region, _), answer)| Some((region, answer.as_ref().ok()?.meta.index)));
    let mut elsewhere: FuturesUnordered<_> =
        seen.map(|(region, index)| ask(region, index)).collect();
    let here = Topic::Deployment(deployment.id);
    tokio::select! {
        Some(_) = elsewhere.next() => {}
        _ = term.core.store.changed(&here, deployment.modify_index) => {}
        () = tokio::time::sleep(wait.as_duration()) => {}
    }
    Next::Wait(Some(Timestamp::now()))
}

fn decide(
    status: DeploymentStatus,
    own: &str,
    stages: &[(&str, Stage)],
    regions: &Multiregion,
) -> Option<DeploymentStep> {
    use DeploymentStatus::{Blocked, Cancelled, Failed, Initializing, Pending, Successful};
    let strategy = regions.strategy.clone().unwrap_or_default();
    let earlier = &stages[..stages.iter().position(|(region, _)| *region == own)?];
    let others = || stages.iter().filter(|(region, _)| *region != own);
    let decisive = match strategy.on_failure.as_str() {
        "fail_all" => stages,
        "fail_local" => &[],
        _ => earlier,
    };
    if let Some((region, _)) = decisive.iter().find(|(_, stage)| *stage == Stage::At(Failed)) {
        return Some(DeploymentStep::Fail(format!(
            "Failed because of an error in peer region {region:?}"
        )));
    }
    let is_through =
        |stage: Stage| matches!(stage, Stage::Settled | Stage::At(Blocked | Successful));
    match status {
        Pending => {
            let is_unready = |stage: Stage| {
                matches!(
                    stage,
                    Stage::Unreachable | Stage::Unregistered | Stage::At(Initializing | Cancelled)
                )
            };
            let mut ahead = earlier
                .iter()
                .filter(|(_, stage)| !is_through(*stage) && *stage != Stage::At(Failed));
            let has_no_slot = strategy.max_parallel > 0
                && ahead.clone().count() >= strategy.max_parallel as usize;
            let awaited = others()
                .find(|(_, stage)| is_unready(*stage))
                .or(ahead.next().filter(|_| has_no_slot));
            Some(awaited.map_or(DeploymentStep::Start, |awaited| {
                waiting("Deployment is pending,", awaited)
            }))
        }
        // One that has succeeded has seen all through, or has been unblocked by an operator.
        Blocked if others().any(|(_, stage)| *stage == Stage::At(Successful)) => {
            Some(DeploymentStep::Succeed)
        }
        Blocked => {
            let awaited = others().find(|(_, stage)| !is_through(*stage));
            Some(awaited.map_or(DeploymentStep::Succeed, |awaited| {
                waiting("Deployment is complete but", awaited)
            }))
        }
        _ => None,
    }
}

fn waiting(lead: &str, (region, stage): &(&str, Stage)) -> DeploymentStep {
    let why = match stage {
        Stage::Unreachable => ", which cannot be reached",
        Stage::Unregistered => ", which lacks this version",
        Stage::At(DeploymentStatus::Failed) => ", where it has failed",
        Stage::At(DeploymentStatus::Cancelled) => ", where it was cancelled",
        Stage::Settled | Stage::At(_) => "",
    };
    DeploymentStep::Describe(format!("{lead} waiting for peer region {region:?}{why}"))
}
