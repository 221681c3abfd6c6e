//! Records in creation order from any index on, so that listing a page reads only that page.

use std::ops::RangeInclusive;
use std::sync::Arc;

use drover_model::{Allocation, Deployment, DeploymentId, EvalId, Evaluation, Index};

use super::{Serial, State};

impl State {
    /// The allocations created at an index in `writes`, oldest first.
    pub fn allocs_made_in(
        &self,
        writes: RangeInclusive<Index>,
    ) -> impl DoubleEndedIterator<Item = &Arc<Allocation>> {
        let start = self.first_serial_past(|made| made < *writes.start());
        let end = self.first_serial_past(|made| made <= *writes.end());
        self.allocs.range(start..end.max(start))
    }

    /// The evaluations created at an index in `writes`, oldest first.
    pub fn evals_made_in(
        &self,
        writes: RangeInclusive<Index>,
    ) -> impl DoubleEndedIterator<Item = &Arc<Evaluation>> {
        let keys = (*writes.start(), EvalId::from_u128(0))..=(*writes.end(), EvalId::MAX);
        self.evals_by_age.range(keys).filter_map(|(_, id)| self.evals.get(id))
    }

    /// The deployments created at an index in `writes`, oldest first.
    pub fn deployments_made_in(
        &self,
        writes: RangeInclusive<Index>,
    ) -> impl DoubleEndedIterator<Item = &Arc<Deployment>> {
        let keys =
            (*writes.start(), DeploymentId::from_u128(0))..=(*writes.end(), DeploymentId::MAX);
        self.deployments_by_age.range(keys).filter_map(|(_, id)| self.deployments.get(id))
    }

    /// A binary search, since serials rise with the write that made the allocation.
    fn first_serial_past(&self, is_before: impl Fn(Index) -> bool) -> Serial {
        let mut low = 0;
        let mut high = self.next_serial + 1;
        while low < high {
            let middle = low.midpoint(high);
            match self.allocs.first_from(&middle) {
                Some((serial, alloc)) if is_before(alloc.create_index) => low = serial + 1,
                _ => high = middle,
            }
        }
        low
    }
}
