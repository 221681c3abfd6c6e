//! Whether a plan's placements are near the jobs that their hard affinities name.
//!
//! The scheduler may have counted on the allocations of another plan, which has since been refused.

use std::collections::BTreeSet;

use drover_model::Allocation;

use super::PlanRefusal;
use crate::State;
use crate::tables::Stage;

pub(super) fn check(state: &State, placements: &[Allocation]) -> Result<(), PlanRefusal> {
    let version = |alloc: &Allocation| (alloc.spec.index, alloc.group_position);
    for copies in placements.chunk_by(|this, that| version(this) == version(that)) {
        let (job, group) = (copies[0].job(), copies[0].group());
        // The first copy of a group that gathers its own may go anywhere.
        let rules = group.job_affinities.iter();
        for rule in rules.filter(|rule| rule.is_hard() && !rule.selects(job, job, group)) {
            let place = |alloc: &Allocation| {
                let node = state.node(alloc.node_id);
                node.and_then(|node| rule.domain(node)).ok_or(alloc.node_id)
            };
            // What this plan stops still counts, since it was there when the copy was placed.
            let stages = [Stage::Starting, Stage::Running].into_iter();
            let held = stages
                .flat_map(|stage| state.family_in(rule.target_key(job), stage))
                .map(|it| &**it);
            let named = held.chain(placements).filter(|it| rule.selects(job, it.job(), it.group()));
            let places = BTreeSet::from_iter(named.map(place));
            if let Some(alone) = copies.iter().find(|copy| !places.contains(&place(copy))) {
                return Err(PlanRefusal::Affinity(alone.node_id, rule.target(job).to_owned()));
            }
        }
    }
    Ok(())
}
