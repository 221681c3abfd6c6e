//! Counting every job's allocations anew.

use drover_model::write::ReconcileSummaries;
use drover_model::{GroupSummary, JobRecord};

use super::{Applied, Apply, ApplyError};
use crate::txn::{Txn, summary_of};

impl Apply for ReconcileSummaries {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let state = txn.state.clone();
        for before in state.jobs(..) {
            let job = before.job();
            let blank = |old: &GroupSummary| GroupSummary {
                group: old.group.clone(),
                queued: old.queued,
                ..GroupSummary::default()
            };
            let mut counted = JobRecord {
                summary: before.summary.iter().map(blank).collect(),
                ..JobRecord::default()
            };
            let key = job.key();
            for alloc in state
                .job_allocs(&key)
                .filter(|alloc| alloc.spec.create_index == before.current.spec.create_index)
            {
                *summary_of(&mut counted, &alloc.group().name).count_mut(alloc.status) += 1;
            }
            counted.children = state.count_children(job);
            if (&counted.summary, &counted.children) != (&before.summary, &before.children)
                && let Some(record) = txn.job_mut(&key)
            {
                record.summary = counted.summary;
                record.children = counted.children;
            }
        }
        Ok(())
    }
}
