//! Rankings of the nodes, kept between evaluations and shared by groups of the same shape.

mod heap;
mod partition;

use std::collections::HashMap;

use drover_model::PlacementFailure;
use fixedbitset::FixedBitSet;
use smol_str::SmolStr;

use heap::Heaps;
pub(crate) use heap::Ranked;
pub(crate) use partition::{Partition, Values};

use crate::index::{Cursor, NodeIndex, Slot};
use crate::policy::{CollocatedAllocs, Policy};
use crate::{Ask, Key, Quota};

/// How many rankings are kept, and as many sets of suitable nodes. One takes 20 bytes a node.
const KEPT: usize = 256;

/// The nodes that pass the filters that do not depend on usage.
#[derive(Default)]
pub(crate) struct Suitable {
    nodes: FixedBitSet,
    seen: Cursor,
}

impl Suitable {
    pub(crate) fn contains(&self, slot: Slot) -> bool {
        self.nodes.contains(slot)
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.nodes.ones()
    }

    fn catch_up(&mut self, index: &NodeIndex, policy: &Policy, ask: &Ask<'_>) {
        self.nodes.grow(index.len());
        index.records.catch_up(&mut self.seen, |slot| {
            let candidate = index.bare_candidate(slot, ask);
            let suits =
                candidate.is_some_and(|it| it.node.is_schedulable() && policy.suits(&it).is_ok());
            self.nodes.set(slot, suits);
        });
    }
}

/// The nodes with room for one shape of group, by score, as a job with no allocations sees them.
#[derive(Default)]
pub(crate) struct Ranking {
    pub(crate) partition: Partition,
    heaps: Heaps,
    seen_records: Cursor,
    seen_changes: Cursor,
    /// Why there was no room at that point, which spares a crowd of like jobs a pass each.
    pub(crate) refusal: Option<(Cursor, PlacementFailure)>,
}

impl Ranking {
    pub(crate) fn len(&self) -> usize {
        self.heaps.len()
    }

    pub(crate) fn bucket(&self, bucket: usize) -> &[Ranked] {
        self.heaps.bucket(bucket)
    }

    pub(crate) fn get(&self, slot: Slot) -> Option<(usize, Ranked)> {
        self.heaps.get(slot)
    }
}

/// A ranking, with all that it takes to score one of its nodes again.
pub(crate) struct Ranker<'a> {
    pub(crate) ranking: &'a mut Ranking,
    pub(crate) suitable: &'a Suitable,
    pub(crate) policy: &'a Policy,
    pub(crate) ask: &'a Ask<'a>,
}

impl Ranker<'_> {
    pub(crate) fn rescore(&mut self, index: &NodeIndex, slot: Slot, collocated: CollocatedAllocs) {
        let candidate = index.candidate(slot, self.ask, collocated);
        match candidate.filter(|it| self.suitable.contains(slot) && self.policy.fits(it).is_ok()) {
            Some(candidate) => {
                let score = self.policy.scores(&candidate).map(|(_, score)| score).sum();
                let bucket = self.ranking.partition.bucket_of(slot);
                self.ranking.heaps.put(bucket, Ranked::new(slot, index.id(slot), score));
            }
            None => self.ranking.heaps.remove(slot),
        }
    }

    fn catch_up(&mut self, index: &NodeIndex) {
        let Ranking { partition, seen_records, .. } = &mut *self.ranking;
        index.records.catch_up(seen_records, |slot| {
            partition.follow(
                slot,
                index.node(slot).map(AsRef::as_ref),
                self.suitable.contains(slot),
            );
        });
        let mut seen = self.ranking.seen_changes;
        index
            .changes
            .catch_up(&mut seen, |slot| self.rescore(index, slot, CollocatedAllocs::default()));
        self.ranking.seen_changes = seen;
    }
}

/// Values by key, of which the one unused for longest gives way.
struct Cache<T> {
    positions: HashMap<Key, usize>,
    values: Vec<(u64, T)>,
    clock: u64,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { positions: HashMap::new(), values: Vec::new(), clock: 0 }
    }
}

impl<T> Cache<T> {
    fn get(&mut self, key: &Key, make: impl FnOnce() -> T) -> &mut T {
        let position = self.positions.get(key).copied().unwrap_or_else(|| {
            let oldest = (0..self.values.len()).min_by_key(|&position| self.values[position].0);
            let position =
                oldest.filter(|_| self.values.len() >= KEPT).unwrap_or(self.values.len());
            self.positions.retain(|_, held| *held != position);
            self.positions.insert(key.clone(), position);
            match self.values.get_mut(position) {
                Some((_, value)) => *value = make(),
                None => self.values.push((0, make())),
            }
            position
        });
        self.clock += 1;
        let (used, value) = &mut self.values[position];
        *used = self.clock;
        value
    }
}

#[derive(Default)]
pub(crate) struct Rankings {
    suitable: Cache<Suitable>,
    rankings: Cache<Ranking>,
    key: Key,
}

impl Rankings {
    /// The nodes that take new allocations and suit `ask`.
    pub(crate) fn suitable(
        &mut self,
        index: &NodeIndex,
        policy: &Policy,
        ask: &Ask<'_>,
    ) -> &Suitable {
        suitable(&mut self.suitable, &mut self.key, index, policy, ask)
    }

    /// The ranking for `ask`, brought up to date.
    pub(crate) fn ranker<'a>(
        &'a mut self,
        index: &NodeIndex,
        policy: &'a Policy,
        ask: &'a Ask<'a>,
        quotas: &[(SmolStr, Quota)],
    ) -> Ranker<'a> {
        let key = &mut self.key;
        let suitable = suitable(&mut self.suitable, key, index, policy, ask);
        policy.usage_filters.iter().for_each(|(_, filter)| key.section(|key| filter.key(ask, key)));
        policy.scorers.iter().for_each(|(_, scorer)| key.section(|key| scorer.key(ask, key)));
        let attributes = || quotas.iter().map(|(_, quota)| quota.attribute.as_str());
        attributes().for_each(|attribute| key.add(attribute));
        let make = || Ranking { partition: Partition::new(attributes()), ..Ranking::default() };
        let mut ranker = Ranker { ranking: self.rankings.get(key, make), suitable, policy, ask };
        ranker.catch_up(index);
        ranker
    }
}

fn suitable<'a>(
    cache: &'a mut Cache<Suitable>,
    key: &mut Key,
    index: &NodeIndex,
    policy: &Policy,
    ask: &Ask<'_>,
) -> &'a Suitable {
    key.clear();
    policy.node_filters.iter().for_each(|(_, filter)| key.section(|key| filter.key(ask, key)));
    let suitable = cache.get(key, Suitable::default);
    suitable.catch_up(index, policy, ask);
    suitable
}
