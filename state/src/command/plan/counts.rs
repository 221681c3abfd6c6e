//! Whether a plan's counted resources are declared, and whether their pools have enough left.

use std::collections::BTreeMap;

use drover_model::Allocation;

use super::{PlanRefusal, Stopped};
use crate::State;

/// What a node itself has left is for its ledger to say.
pub(super) fn check(
    state: &State,
    stopped: &Stopped<'_>,
    placements: &[Allocation],
) -> Result<(), PlanRefusal> {
    let mut used: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for alloc in placements {
        for (name, wanted) in alloc.group().custom_demand() {
            let id = alloc.node_id;
            let node = state.node(id).ok_or(PlanRefusal::NodeUnavailable(id))?;
            let pool = node.pool.as_str();
            match state.node_pool(pool).and_then(|pool| pool.custom_resources.get(name)) {
                Some(&count) => {
                    let kept = || kept(state, stopped, pool, name);
                    let used = used.entry((pool, name)).or_insert_with(kept);
                    *used += wanted;
                    if *used > count.into() {
                        return Err(PlanRefusal::PoolFull(pool.to_owned(), name.to_owned()));
                    }
                }
                None if node.custom_resources.contains_key(name) => {}
                None => return Err(PlanRefusal::Undeclared(id, name.to_owned())),
            }
        }
    }
    Ok(())
}

/// How much of `name` stays booked in `pool` once the plan's stops are made.
fn kept(state: &State, stopped: &Stopped<'_>, pool: &str, name: &str) -> u64 {
    let is_inside =
        |alloc: &&&Allocation| state.node(alloc.node_id).is_some_and(|it| it.pool == pool);
    let demands = stopped.values().filter(is_inside).flat_map(|it| it.group().custom_demand());
    let freed = demands.filter(|(held, _)| *held == name).map(|(_, count)| count).sum();
    state.pool_use(pool, name).saturating_sub(freed)
}
