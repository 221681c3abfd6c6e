//! Counting every job's allocations anew.

use drover_model::{GroupSummary, JobRecord};
use serde::{Deserialize, Serialize};

use super::{Applied, ApplyError};
use crate::txn::{Txn, summary_of};

/// Makes every job's summary agree with the allocations and children that there are now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReconcileSummaries {}

impl ReconcileSummaries {
    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let state = txn.state.clone();
        for before in state.jobs(..) {
            let (job, mut counted) = (before.job(), JobRecord::default());
            let blank = |old: &GroupSummary| {
                let mut summary = GroupSummary::default();
                (summary.group, summary.queued) = (old.group.clone(), old.queued);
                summary
            };
            counted.summary = before.summary.iter().map(blank).collect();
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
                (record.summary, record.children) = (counted.summary, counted.children);
            }
        }
        Ok(())
    }
}
