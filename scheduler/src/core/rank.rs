//! Rankings of the nodes, which are kept up to date and shared by work of the same shape.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::heap::Heaps;
use super::partition::Partition;
use super::{Collocated, Cursor, Key, NodesOf, Quota, Ranked, Rules, Slot};

/// How many rankings are kept, and as many sets of suitable nodes. One takes 20 bytes a node, so a
/// small cluster can have more.
fn kept(nodes: usize) -> usize {
    (1_000_000 / nodes.max(1)).clamp(256, 1024)
}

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

    fn catch_up<R: Rules>(&mut self, nodes: &NodesOf<R>, rules: &R) {
        self.nodes.grow(nodes.len());
        nodes.records.catch_up(&mut self.seen, |slot| {
            self.nodes.set(slot, nodes.node(slot).is_some_and(|node| rules.suits(node)));
        });
    }
}

/// The nodes with room for one shape of work, by score, as work with no copies sees them.
pub(crate) struct Ranking<M> {
    pub(super) partition: Partition,
    heaps: Heaps,
    seen_records: Cursor,
    seen_changes: Cursor,
    /// Why there was no room at that point, which spares a crowd of like work a pass each.
    pub(crate) refusal: Option<(Cursor, M)>,
}

impl<M> Ranking<M> {
    fn new(partition: Partition) -> Self {
        let (heaps, seen_records, seen_changes) = Default::default();
        Self { partition, heaps, seen_records, seen_changes, refusal: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.heaps.len()
    }

    pub(super) fn bucket(&self, bucket: usize) -> &[Ranked] {
        self.heaps.bucket(bucket)
    }

    pub(super) fn get(&self, slot: Slot) -> Option<(usize, Ranked)> {
        self.heaps.get(slot)
    }
}

/// A ranking, with all that it takes to score one of its nodes again.
pub(crate) struct Ranker<'a, R: Rules> {
    pub(crate) ranking: &'a mut Ranking<R::Refusal>,
    pub(crate) suitable: &'a Suitable,
    pub(crate) rules: &'a R,
}

impl<R: Rules> Ranker<'_, R> {
    /// The score of a node that suits the work and has room for it.
    #[inline]
    pub(super) fn score(
        &self,
        nodes: &NodesOf<R>,
        slot: Slot,
        collocated: Collocated,
    ) -> Option<f32> {
        let site = nodes.site(slot, collocated).filter(|_| self.suitable.contains(slot))?;
        self.rules.fits(&site).is_ok().then(|| self.rules.score(&site))
    }

    pub(super) fn rescore(&mut self, nodes: &NodesOf<R>, slot: Slot, collocated: Collocated) {
        self.ranking.partition.recount(self.rules, nodes, slot);
        match self.score(nodes, slot, collocated) {
            Some(score) => {
                let bucket = self.ranking.partition.bucket_of(slot);
                self.ranking.heaps.put(bucket, Ranked::new(slot, nodes.tie(slot), score));
            }
            None => self.ranking.heaps.remove(slot),
        }
    }

    fn catch_up(&mut self, nodes: &NodesOf<R>) {
        let Ranking { partition, seen_records, .. } = &mut *self.ranking;
        nodes.records.catch_up(seen_records, |slot| {
            partition.follow(self.rules, slot, nodes.node(slot), self.suitable.contains(slot));
        });
        let mut seen = self.ranking.seen_changes;
        nodes.changes.catch_up(&mut seen, |slot| self.rescore(nodes, slot, Collocated::default()));
        self.ranking.seen_changes = seen;
    }
}

/// Values by key, of which the one unused for longest gives way.
struct Cache<T> {
    positions: FxHashMap<Key, usize>,
    values: Vec<(u64, T)>,
    clock: u64,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { positions: FxHashMap::default(), values: Vec::new(), clock: 0 }
    }
}

impl<T> Cache<T> {
    fn get(&mut self, key: &Key, nodes: usize, make: impl FnOnce() -> T) -> &mut T {
        let position = self.positions.get(key).copied().unwrap_or_else(|| {
            let mut position = self.values.len();
            if position >= kept(nodes) {
                position = (0..position).min_by_key(|&at| self.values[at].0).unwrap_or(0);
                self.positions.retain(|_, held| *held != position);
            }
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

pub(crate) struct Rankings<M> {
    suitable: Cache<Suitable>,
    rankings: Cache<Ranking<M>>,
    key: Key,
}

impl<M> Default for Rankings<M> {
    fn default() -> Self {
        Self { suitable: Cache::default(), rankings: Cache::default(), key: Key::default() }
    }
}

impl<M> Rankings<M> {
    /// The nodes that suit the work.
    pub(crate) fn suitable<R: Rules>(&mut self, nodes: &NodesOf<R>, rules: &R) -> &Suitable {
        suitable(&mut self.suitable, &mut self.key, nodes, rules)
    }

    /// Something that scores depend on has changed. Each ranking scores all nodes again when it is next used.
    pub(crate) fn forget_scores(&mut self) {
        for (_, ranking) in &mut self.rankings.values {
            ranking.seen_changes = Cursor::default();
            ranking.refusal = None;
        }
    }

    /// The nodes are again as they were at `before`, so what was refused then still is.
    pub(crate) fn keep_refusals(&mut self, before: Cursor, now: Cursor) {
        let refusals = self.rankings.values.iter_mut().filter_map(|(_, it)| it.refusal.as_mut());
        refusals.filter(|(seen, _)| *seen == before).for_each(|(seen, _)| *seen = now);
    }

    /// The ranking for the work, brought up to date.
    pub(super) fn ranker<'a, R: Rules<Refusal = M>>(
        &'a mut self,
        nodes: &NodesOf<R>,
        rules: &'a R,
        quotas: &[(SmolStr, Quota)],
    ) -> Ranker<'a, R> {
        let key = &mut self.key;
        let suitable = suitable(&mut self.suitable, key, nodes, rules);
        rules.ranking_key(key);
        let quotas = || quotas.iter().map(|(_, quota)| quota);
        quotas().for_each(|quota| key.add((&quota.attribute, quota.census)));
        let make = || Ranking::new(Partition::new(quotas()));
        let mut ranker =
            Ranker { ranking: self.rankings.get(key, nodes.len(), make), suitable, rules };
        ranker.catch_up(nodes);
        ranker
    }
}

fn suitable<'a, R: Rules>(
    cache: &'a mut Cache<Suitable>,
    key: &mut Key,
    nodes: &NodesOf<R>,
    rules: &R,
) -> &'a Suitable {
    key.clear();
    rules.suitability_key(key);
    let suitable = cache.get(key, nodes.len(), Suitable::default);
    suitable.catch_up(nodes, rules);
    suitable
}
