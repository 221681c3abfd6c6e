//! Trying a command out, to see the version of a job that it would make.

use std::sync::Arc;

use drover_model::{Change, Index, JobVersion, RequestId};

use super::{Applied, ApplyError, Command, Request};
use crate::State;
use crate::txn::Txn;

impl Command {
    /// Whether it can add a version of a job, or a child, that may run something.
    ///
    /// A server lets such a command into its log only through admission.
    pub fn needs_admission(&self) -> bool {
        match self {
            Self::RegisterJob(_)
            | Self::RevertJob(_)
            | Self::ScaleJob(_)
            | Self::DispatchJob(_) => true,
            Self::LaunchPeriodic(launch) => launch.may_launch(),
            Self::StepDeployment(command) => command.step.may_revert(),
            // The version that it adds runs nothing.
            Self::StopJob(_) => false,
            Self::MarkStable(_)
            | Self::TagVersion(_)
            | Self::EvaluateJob(_)
            | Self::ReconcileSummaries(_)
            | Self::RegisterNode(_)
            | Self::SetNodeStatus(_)
            | Self::SetEligibility(_)
            | Self::EvaluateNode(_)
            | Self::PurgeNode(_)
            | Self::SetDrain(_)
            | Self::AdvanceDrains(_)
            | Self::ApplyPlans(_)
            | Self::ReportAllocs(_)
            | Self::ReplaceAlloc(_)
            | Self::Collect(_)
            | Self::PutNamespace(_)
            | Self::DeleteNamespace(_)
            | Self::PutNodePool(_)
            | Self::DeleteNodePool(_)
            | Self::SetSchedulerConfig(_)
            | Self::RestorePiece(_)
            | Self::PutPolicy(_)
            | Self::DeletePolicy(_)
            | Self::PutRole(_)
            | Self::DeleteRole(_)
            | Self::PutToken(_)
            | Self::DeleteTokens(_)
            | Self::IssueTicket(_)
            | Self::RedeemTicket(_)
            | Self::ChangeVariable(_)
            | Self::ResealVariables(_)
            | Self::ChangeKeyring(_)
            | Self::NameCluster(_)
            | Self::Tick(_) => false,
        }
    }
}

impl State {
    /// The version of a job, or the child, that `request` would add now. Nothing is changed.
    ///
    /// A launch counts even if another child would hold it back, since that one may be gone by the
    /// time the request is applied.
    pub fn preview(&self, request: &Request) -> Result<Option<Arc<JobVersion>>, ApplyError> {
        let mut command = request.command.clone();
        if let Command::DispatchJob(dispatch) = &mut command {
            dispatch.idempotency_token.clear();
        } else if let Command::LaunchPeriodic(launch) = &mut command {
            launch.force();
        }
        let index = Index(self.index.0 + 1);
        let mut scratch = self.clone();
        scratch.index = index;
        let mut changes = Vec::new();
        let mut txn = Txn::new(&mut scratch, request.id, request.time, request.rules, &mut changes);
        command.apply(&mut txn, &mut Applied::default())?;
        txn.commit();
        Ok(changes.iter().find_map(|change| {
            let Change::Job(delta) = change else { return None };
            Some(&delta.after()?.current.spec).filter(|spec| spec.index == index).cloned()
        }))
    }

    /// What the request `id` did, if it was applied not long ago. This looks through all those.
    pub fn outcome_of(&self, id: RequestId) -> Option<&Applied> {
        self.requests.iter().rev().find(|outcome| outcome.0 == id).map(|outcome| &outcome.1)
    }
}
