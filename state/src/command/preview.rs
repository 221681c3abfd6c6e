//! Trying a command out, to see the version of a job that it would make.

use std::sync::Arc;

use drover_model::{Change, Index, JobVersion, RequestId};

use super::{Applied, ApplyError, Command, Request};
use crate::State;
use crate::txn::Txn;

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

    /// The outcome of the request `id`, if it was applied recently. Scans all recent outcomes.
    pub fn outcome_of(&self, id: RequestId) -> Option<&Applied> {
        self.requests.iter().rev().find(|outcome| outcome.0 == id).map(|outcome| &outcome.1)
    }
}
