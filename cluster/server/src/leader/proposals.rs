//! Carrying out what a controller has proposed.

use std::time::Instant;

use drover_control::{Outcome, Proposal, ProposalError, Time};
use drover_model::RequestId;
use drover_rpc::{CallError, ErrorKind};
use drover_state::{Applied, Command, Request};

use super::Term;
use crate::admission::{CommitError, RECORDED_REFUSALS};
use crate::cluster::Feature;
use crate::log::refusal;
use crate::metrics::SUBMITTING;

const LEADER_TIME: Feature = Feature::new("counting time on the leader's own clock", [0, 2, 0]);

pub(super) async fn carry_out(term: &Term, proposal: Proposal, time: Time) -> Outcome {
    let done = match proposal {
        Proposal::Write(command) => {
            let id = RequestId::random(&mut rand::rng());
            write(term, time.request(id, command)).await
        }
        Proposal::Membership(id, change) => {
            let changed = term.leader.group.change(id, change).await;
            changed.map(|()| Applied::default())
        }
    };
    done.map_err(|error| match error {
        CommitError::Refused(why) => ProposalError::Refused(CommitError::summary(&why)),
        CommitError::Failed(error) if error.kind() == ErrorKind::Unsupported => {
            ProposalError::Unsupported(error.to_string())
        }
        CommitError::Failed(error) => ProposalError::Failed(error.to_string()),
    })
}

async fn write(term: &Term, request: Request) -> Result<Applied, CommitError> {
    let leader = &term.leader;
    let append = async |request| leader.log.propose(request).await?.map_err(refusal);
    let written: Result<Applied, CallError> = match &request.command {
        Command::StepDeployment(command) => {
            leader.admitter.step_deployment((**command).clone(), None, Some(term.number)).await
        }
        command if command.needs_admission() => {
            return leader.admitter.commit_for_leader(request).await;
        }
        Command::LaunchPeriodic(_) => {
            leader.log.supports(&RECORDED_REFUSALS).map_err(CommitError::Failed)?;
            append(request).await
        }
        Command::Tick(_) if !leader.store.snapshot().has_clock() => {
            leader.log.supports(&LEADER_TIME).map_err(CommitError::Failed)?;
            append(request).await
        }
        Command::ApplyPlans(_) => {
            let started = Instant::now();
            let written = append(request).await;
            metrics::histogram!(SUBMITTING).record(started.elapsed());
            written
        }
        _ => append(request).await,
    };
    written.map_err(CommitError::Failed)
}
