//! Placing like copies one after another, from one ranking.

use smol_str::SmolStr;

use super::preempt::Evictions;
use super::rank::Ranker;
use super::tallies::Tallies;
use super::{
    Collocated, GroupCounts, NodesOf, Quota, Rankings, Rejection, ResidentId, Rules, Slot,
    TopScores,
};

/// The placing of like copies. The caller changes the loads, and tells of each change.
pub(crate) struct Run<'a, R: Rules> {
    pub(crate) ranker: Ranker<'a, R>,
    group_counts: &'a mut GroupCounts,
    /// The number of the work's group in `group_counts`.
    group: usize,
    tallies: Tallies,
    evictions: Evictions<ResidentId<R>>,
    /// The nodes that had copies at the start, and are ranked as this work alone sees them.
    occupied: Vec<Slot>,
}

impl<'a, R: Rules> Run<'a, R> {
    pub(crate) fn begin(
        rankings: &'a mut Rankings<R::Refusal>,
        nodes: &NodesOf<R>,
        rules: &'a R,
        quotas: Vec<(SmolStr, Quota)>,
        (group_counts, group): (&'a mut GroupCounts, usize),
    ) -> Self {
        let mut ranker = rankings.ranker(nodes, rules, &quotas);
        let tallies = Tallies::new(quotas, &ranker.ranking.partition, group_counts, group);
        let occupied: Vec<Slot> = group_counts.slots().collect();
        for &slot in &occupied {
            ranker.rescore(nodes, slot, group_counts.collocated(slot, group));
        }
        Self { ranker, group_counts, group, tallies, evictions: Evictions::default(), occupied }
    }

    /// Leaves the ranking fit for other work. Nodes whose load has changed are scored again anyway.
    pub(crate) fn end(mut self, nodes: &NodesOf<R>) {
        for slot in self.occupied {
            self.ranker.rescore(nodes, slot, Collocated::default());
        }
    }

    pub(crate) fn collocated(&self, slot: Slot) -> Collocated {
        self.group_counts.collocated(slot, self.group)
    }

    /// Whether other work of this shape would see the nodes just so.
    pub(crate) fn is_typical(&self) -> bool {
        self.group_counts.is_empty() && self.tallies.is_empty()
    }

    pub(crate) fn rescore(&mut self, nodes: &NodesOf<R>, slot: Slot, has_failed: bool) {
        self.ranker.rescore(nodes, slot, Collocated { has_failed, ..self.collocated(slot) });
    }

    /// Notes that a node has gained or lost a copy.
    pub(crate) fn count(&mut self, nodes: &NodesOf<R>, slot: Slot, step: i32) {
        self.group_counts.count(slot, self.group, step);
        self.tallies.count(&self.ranker.ranking.partition, slot, step);
        self.rescore(nodes, slot, false);
    }

    /// Has the quotas judge the counts as they stand, for the methods below.
    pub(crate) fn judge(&mut self) {
        self.tallies.judge(&self.ranker.ranking.partition);
    }

    /// The node to take, and then up to two runners-up.
    pub(crate) fn best(&self) -> Option<TopScores> {
        self.tallies.best(self.ranker.ranking)
    }

    /// That node, if it will do.
    pub(crate) fn only(&self, slot: Slot) -> Option<TopScores> {
        self.tallies.only(self.ranker.ranking, slot)
    }

    /// Why a quota rules the node out.
    pub(crate) fn quota_rejection(&self, slot: Slot) -> Option<Rejection> {
        self.tallies.rejection(&self.ranker.ranking.partition, slot)
    }

    /// What each quota adds to the node's score.
    pub(crate) fn quota_scores(&self, slot: Slot) -> impl Iterator<Item = (&SmolStr, f32)> {
        self.tallies.parts(&self.ranker.ranking.partition, slot)
    }

    /// The node, of all or `only` one, whose victims are the least urgent and then the fewest.
    pub(crate) fn cheapest_eviction(
        &mut self,
        nodes: &NodesOf<R>,
        only: Option<Slot>,
    ) -> Option<(Slot, Vec<ResidentId<R>>)> {
        let mut evictions = std::mem::take(&mut self.evictions);
        let cheapest = evictions.cheapest(nodes, self, only);
        self.evictions = evictions;
        cheapest
    }

    /// Whether the rules, asked again about every node, give other answers than those that are kept.
    pub(crate) fn is_stale(&self, nodes: &NodesOf<R>) -> bool {
        let Ranker { ranking, suitable, rules } = &self.ranker;
        nodes.iter().any(|(slot, node)| {
            let kept = ranking.get(slot).map(|(_, ranked)| ranked.score);
            rules.suits(node) != suitable.contains(slot)
                || self.ranker.score(nodes, slot, self.collocated(slot)) != kept
        })
    }
}
