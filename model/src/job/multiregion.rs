//! A job that runs in several regions.

use super::Labels;
use super::check::Check;
use crate::block::job_block;

job_block! {
    /// The regions that each get a copy of a job.
    pub struct Multiregion {
        /// How a new version is rolled out across the regions.
        strategy "Strategy": Option<MultiregionStrategy>,
        /// The regions, in rollout order.
        regions "Regions": Vec<Region>,
    }
}

job_block! {
    /// How a new version moves through regions.
    pub struct MultiregionStrategy {
        /// How many deploy at a time; 0 for all.
        max_parallel "MaxParallel": u32,
        /// Which regions fail when one does: `fail_all`, `fail_local`, or if empty the later ones.
        on_failure "OnFailure": String,
    }
}

job_block! {
    /// What differs in one region's copy of a job.
    pub struct Region {
        /// The region.
        name "Name": String,
        /// The count of groups that have a count of 0.
        count "Count": u32 = 1,
        /// Its datacenters.
        datacenters "Datacenters": Vec<String>,
        /// Its node pool.
        node_pool "NodePool": String,
        /// The region's `meta`, which overrides the job's.
        meta "Meta": Labels,
    }
}

impl Multiregion {
    pub(super) fn check(&self, check: &mut Check<'_>) {
        check.some("Strategy", self.strategy.as_ref(), |strategy, check| {
            let is_known = matches!(strategy.on_failure.as_str(), "" | "fail_all" | "fail_local");
            check.require("OnFailure", is_known, "`on_failure` is \"fail_all\" or \"fail_local\"");
        });
        check.distinct("Regions", "region", self.regions.iter().map(|region| region.name.as_str()));
    }
}
