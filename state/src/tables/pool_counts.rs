//! How much of each counted resource the allocations in a pool take, and who waits for it.

use drover_model::Allocation;
use imbl::{OrdMap, OrdSet};

use super::slots::Stage;
use super::{Serial, State};

/// The name of a pool, and that of a counted resource.
pub(crate) type PoolResource = (String, String);

/// The holders of each counted resource, by the pool that their node is in now.
///
/// It is kept whether or not the pool declares the resource, since it may come to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PoolCounts(OrdMap<PoolResource, Holders>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Holders {
    /// What those take that start or run.
    booked: u64,
    /// What those take that stop.
    ending: u64,
    /// Each with what it takes.
    starting: OrdMap<Serial, u64>,
    stopping: OrdSet<Serial>,
}

/// The starting allocations that must wait for a pool's resource. They are always the youngest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Waiters {
    pub(super) first: Serial,
    /// The stopping allocation that they are said to wait for. Any other's end helps as well.
    pub(super) holder: Serial,
}

impl PoolCounts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, pool: &str, serial: Serial, alloc: &Allocation) {
        let Some(stage) = Stage::of(alloc) else { return };
        for (name, count) in alloc.group().custom_demand() {
            let holders = self.0.entry((pool.to_owned(), name.to_owned())).or_default();
            *holders.total_mut(stage) += count;
            match stage {
                Stage::Starting => drop(holders.starting.insert(serial, count)),
                Stage::Running => {}
                Stage::Stopping => drop(holders.stopping.insert(serial)),
            }
        }
    }

    pub(super) fn remove(&mut self, pool: &str, serial: Serial, alloc: &Allocation) {
        let Some(stage) = Stage::of(alloc) else { return };
        for (name, count) in alloc.group().custom_demand() {
            let key = (pool.to_owned(), name.to_owned());
            let Some(holders) = self.0.get_mut(&key) else { continue };
            let total = holders.total_mut(stage);
            *total = total.saturating_sub(count);
            holders.starting.remove(&serial);
            holders.stopping.remove(&serial);
            if holders.booked == 0 && holders.ending == 0 {
                self.0.remove(&key);
            }
        }
    }

    /// The resources that allocations in `pool` take.
    pub(crate) fn used_in<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a PoolResource> {
        let from = self.0.range((pool.to_owned(), String::new())..);
        from.map(|(key, _)| key).take_while(move |(other, _)| other == pool)
    }
}

impl Holders {
    fn total_mut(&mut self, stage: Stage) -> &mut u64 {
        if stage == Stage::Stopping { &mut self.ending } else { &mut self.booked }
    }
}

impl State {
    /// How much of the counted resource `name` is booked on the nodes that are now in `pool`.
    ///
    /// Allocations that have been told to stop do not count.
    pub fn pool_use(&self, pool: &str, name: &str) -> u64 {
        let holders = self.pool_counts.0.get(&(pool.to_owned(), name.to_owned()));
        holders.map_or(0, |holders| holders.booked)
    }

    /// Those that would exceed the pool's count beside all that run or stop, and the older ones that start.
    ///
    /// With nothing stopping, the count has been lowered since the plan, and no wait would help.
    pub(crate) fn waiters(&self, resource: &PoolResource) -> Option<Waiters> {
        let (pool, name) = resource;
        let holders = self.pool_counts.0.get(resource)?;
        // The youngest is likely to end last, so that the waiters seldom need to be told of another.
        let holder = *holders.stopping.get_max()?;
        let count = *self.node_pool(pool)?.custom_resources.get(name)?;
        let mut excess = (holders.booked + holders.ending).saturating_sub(count.into());
        let waiting = holders.starting.iter().rev().take_while(|&(_, &count)| {
            let is_over = excess > 0;
            excess = excess.saturating_sub(count);
            is_over
        });
        waiting.last().map(|(&first, _)| Waiters { first, holder })
    }

    /// Those of the waiters `before` that now may start, or wait for another holder.
    pub(crate) fn waiters_with_news(
        &self,
        resource: &PoolResource,
        before: Waiters,
    ) -> impl Iterator<Item = &Allocation> + use<'_> {
        let unchanged = self.waiters(resource).filter(|now| now.holder == before.holder);
        let until = unchanged.map_or(Serial::MAX, |now| now.first);
        let holders = self.pool_counts.0.get(resource).into_iter();
        holders
            .flat_map(move |holders| holders.starting.range(before.first..))
            .take_while(move |(serial, _)| **serial < until)
            .filter_map(|(serial, _)| self.allocs.get(serial).map(|alloc| &**alloc))
    }
}
