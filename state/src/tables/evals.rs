//! Evaluations, by id and by job.

use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::{Delta, EvalId, Evaluation, JobKey};

use super::State;

impl State {
    /// The evaluation with this id.
    pub fn eval(&self, id: EvalId) -> Option<&Arc<Evaluation>> {
        self.evals.get(&id)
    }

    /// The evaluations in a range of ids.
    pub fn evals<R: RangeBounds<EvalId>>(
        &self,
        ids: R,
    ) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_, R> {
        self.evals.range(ids)
    }

    /// The evaluations of a job, oldest first.
    pub fn job_evals(&self, job: &JobKey) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_> {
        self.by_job
            .get(job)
            .into_iter()
            .flat_map(|of| &of.evals)
            .filter_map(|(_, id)| self.evals.get(id))
    }

    /// The evaluations of a job that are pending or blocked.
    pub fn open_evals(&self, job: &JobKey) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_> {
        self.by_job
            .get(job)
            .into_iter()
            .flat_map(|of| &of.open_evals)
            .filter_map(|id| self.evals.get(id))
    }

    pub(crate) fn put_eval(&mut self, eval: Arc<Evaluation>) -> Delta<Evaluation> {
        let delta = self.evals.put(eval.id, eval, self.index);
        self.follow_eval(&delta);
        delta
    }

    pub(crate) fn remove_eval(&mut self, id: EvalId) -> Option<Delta<Evaluation>> {
        let delta = self.evals.remove(&id, self.index)?;
        self.follow_eval(&delta);
        self.drop_members_if_empty(&delta.latest().job);
        Some(delta)
    }

    fn follow_eval(&mut self, delta: &Delta<Evaluation>) {
        let index = self.index;
        let eval = delta.latest();
        match delta {
            Delta::Added(_) => self.evals_by_age.insert((eval.create_index, eval.id)),
            Delta::Removed(_) => self.evals_by_age.remove(&(eval.create_index, eval.id)),
            Delta::Changed { .. } => None,
        };
        let members = self.members_mut(eval.job.clone());
        members.evals_index = index;
        match delta {
            Delta::Added(_) => members.evals.insert((eval.create_index, eval.id)),
            Delta::Removed(_) => members.evals.remove(&(eval.create_index, eval.id)),
            Delta::Changed { .. } => None,
        };
        // Kept in the order of their ids, so that a restored replica lists them as the others do.
        let is_open = delta.after().is_some_and(|after| !after.status.is_terminal());
        match (members.open_evals.binary_search(&eval.id), is_open) {
            (Err(position), true) => members.open_evals.insert(position, eval.id),
            (Ok(position), false) => drop(members.open_evals.remove(position)),
            _ => {}
        }
    }
}
