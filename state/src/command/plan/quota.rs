//! Whether a plan stays within the quota of its job's namespace.

use drover_model::{Allocation, QuotaUsage};

use super::{PlanRefusal, Stopped};
use crate::State;

/// An update in place changes no amount, so only placements and stops count.
pub(super) fn check(
    state: &State,
    stopped: &Stopped<'_>,
    placements: &[Allocation],
) -> Result<(), PlanRefusal> {
    let Some(job) = placements.first().map(Allocation::job) else { return Ok(()) };
    let Some(quota) = state.quota_of(&job.namespace) else { return Ok(()) };
    let [mut freed, mut taken] = <[QuotaUsage; 2]>::default();
    placements.iter().for_each(|alloc| taken += &QuotaUsage::of_group(alloc.group()));
    // Those that it evicts may be of any namespace.
    for alloc in stopped.values() {
        if state.quota_of(&alloc.job().namespace).is_some_and(|it| it.name == quota.name) {
            freed += &QuotaUsage::of_group(alloc.group());
        }
    }
    let excess = state.quota_excess(quota, &job.region, &freed, &taken);
    excess.map_or(Ok(()), |excess| Err(PlanRefusal::QuotaExhausted(quota.name.clone(), excess)))
}
