//! Running the failed steps of batch work again, and those after them.

use std::collections::BTreeSet;

use drover_model::write::RestartFailed;
use drover_model::{ClientStatus, DependencyPhase, DesiredStatus, RunState, StopReason, Trigger};

use super::job::{evaluate, find};
use super::{Applied, Apply, ApplyError};
use crate::dependencies;
use crate::txn::Txn;

impl Apply for RestartFailed {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let record = find(txn, &self.job)?;
        let spec = &record.current.spec;
        let refuse = |reason| Err(ApplyError::CannotRestart { job: self.job.clone(), reason });
        if spec.job.is_template() {
            return refuse("it only launches other jobs; name one of its runs");
        } else if !spec.job.kind.is_batch() {
            return refuse("it is not batch work; submit it again");
        } else if spec.job.stop {
            return refuse("it is stopped");
        }
        let progress = txn.state.progress(&record);
        let mut again: BTreeSet<&str> = BTreeSet::new();
        let mut later: BTreeSet<&str> = BTreeSet::new();
        for group in &progress.groups {
            let is_later = group.after.iter().any(|name| again.contains(name.as_str()));
            later.extend(is_later.then_some(group.group.as_str()));
            again.extend((is_later || group.state == RunState::Failed).then_some(&*group.group));
        }
        if again.is_empty() {
            return refuse("none of its groups has failed");
        }
        let last = txn.state.job_allocs(&self.job).filter(|alloc| {
            let name = alloc.group().name.as_str();
            alloc.spec.index == spec.index
                && again.contains(name)
                && (later.contains(name) || !alloc.has_finished_its_work())
                && (alloc.history().next.is_none() || alloc.has_finished_its_work())
        });
        for id in Vec::from_iter(last.map(|alloc| alloc.id)) {
            txn.direct_alloc(id, |alloc| {
                let has_failed =
                    (alloc.desired, alloc.status) == (DesiredStatus::Run, ClientStatus::Failed);
                if !has_failed {
                    // As `alloc stop` leaves it, so that it no longer counts as work done.
                    alloc.desired = DesiredStatus::Stop;
                    alloc.history_mut().stop_reason = Some(StopReason::Migrated);
                }
                let history = alloc.history_mut();
                history.migrate = false;
                history.replace_now = has_failed || !spec.job.kind.is_system();
            });
        }
        dependencies::renew(txn, &self.job, |it| {
            let is_unmet = matches!(it.phase, DependencyPhase::Failed | DependencyPhase::Skipped);
            again.contains(it.dependency.group.as_str())
                || (is_unmet && (it.group.is_empty() || again.contains(it.group.as_str())))
        });
        evaluate(txn, &spec.job, Trigger::Dependency, None);
        applied.job_index = spec.index;
        Ok(())
    }
}
