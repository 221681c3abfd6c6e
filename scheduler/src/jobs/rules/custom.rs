//! Counted resources, which a node or its whole pool has so many of.

use std::collections::BTreeMap;

use drover_model::Shortfall;

use crate::{Ask, Candidate, Census, Filter, Key, Quota, Rejection, Resident, SetRule, Tally};

/// As a filter it holds each node to its own counts, and as a set rule each pool.
pub(super) struct CustomResources;

impl Filter for CustomResources {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let ask = candidate.ask();
        let mut verdict = Ok(());
        for &(name, wanted) in ask.custom() {
            match candidate.free_count(name) {
                Some(free) if free < wanted => {
                    verdict = verdict.and(Err(Rejection::exhausted(name)))
                }
                None if ask.pools_with(name).all(|(pool, _)| pool != candidate.node().pool) => {
                    return Err(Rejection::unavailable(format!("missing custom resource {name}")));
                }
                _ => {}
            }
        }
        verdict
    }

    fn depends_on_usage(&self) -> bool {
        true
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        for (name, wanted) in ask.custom() {
            key.add((name, wanted));
            ask.pools_with(name).for_each(|(pool, _)| key.add(pool));
        }
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        let lack = |&(name, wanted): &(&str, u64)| {
            let free = candidate.free_count(name).filter(|&free| free < wanted)?;
            Some(Shortfall::amount(name, "", wanted, free))
        };
        candidate.ask().custom().iter().filter_map(lack).collect()
    }
}

impl SetRule for CustomResources {
    fn quotas(&self, _: &Ask<'_>) -> Vec<Quota> {
        Vec::new()
    }

    fn censuses(&self, ask: &Ask<'_>) -> Vec<Census> {
        let census = |&(name, wanted): &(&str, u64)| {
            let pools = ask.pools_with(name).map(|(pool, all)| (pool.to_owned(), all));
            let pools = Some(BTreeMap::from_iter(pools)).filter(|pools| !pools.is_empty())?;
            let counted = name.to_owned();
            let weigh = move |resident: &Resident| {
                let held = resident.group().map_or(0, |group| group.custom_demand_of(&counted));
                held.try_into().unwrap_or(u32::MAX)
            };
            let shown = name.to_owned();
            let judge = move |tally: &Tally<'_>| {
                let Some((pool, all)) = tally.value.and_then(|pool| pools.get_key_value(pool))
                else {
                    return Ok(0.0);
                };
                match all.saturating_sub(tally.count) {
                    free if u64::from(free) >= wanted => Ok(0.0),
                    free => Err(Rejection::unavailable(format!(
                        "{shown} of node pool {pool:?}: {wanted} wanted, {free} of {all} free"
                    ))),
                }
            };
            Some(Census::new("${node.pool}", weigh, judge).keyed(name))
        };
        ask.custom().iter().filter_map(census).collect()
    }
}
