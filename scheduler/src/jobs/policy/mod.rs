//! The traits that placement policy is written on, and what they get to see.

mod assigner;
mod candidate;
mod filter;
mod group_rules;
mod packing;
mod scorer;
mod set_rule;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use drover_model::Shortfall;
use smol_str::SmolStr;

pub(crate) use assigner::AssignerFilter;
pub use assigner::{Assigner, Assignment};
pub use candidate::{Ask, Candidate};
pub use filter::Filter;
pub(crate) use group_rules::GroupRules;
pub(crate) use packing::{Packed, add_shapes};
pub use scorer::Scorer;
pub use set_rule::{Census, SetRule};

use crate::jobs::index::Offer;
use crate::{Key, Quota, Rejection};

/// A rule under the name that it was added with.
type Named<T> = (SmolStr, Arc<T>);

/// How far the keys of the rules are believed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Keys {
    /// All rules are built in.
    #[default]
    Trusted,
    /// The rules are asked again about a node that is chosen, and about all when none is.
    SpotChecked,
    /// They are asked again about all nodes, for each group that is placed.
    Checked,
    /// One has been wrong, so no two groups share a ranking.
    Wrong,
}

/// All the rules of one scheduler, each kind in the order added.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    /// The filters that do not say that they depend on usage.
    pub(crate) node_filters: Vec<Named<dyn Filter>>,
    /// Whether one of those has looked at usage all the same.
    has_looked: Arc<AtomicBool>,
    pub(crate) usage_filters: Vec<Named<dyn Filter>>,
    pub(crate) assigners: Vec<Named<dyn Assigner>>,
    pub(crate) scorers: Vec<(SmolStr, Arc<dyn Scorer>, f32)>,
    pub(crate) set_rules: Vec<(SmolStr, Arc<dyn SetRule>, f32)>,
    pub(crate) keys: Keys,
}

impl Policy {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let filters = self.node_filters.iter().chain(&self.usage_filters).map(|(name, _)| name);
        let scorers = self.scorers.iter().map(|(name, ..)| name);
        filters
            .chain(scorers)
            .chain(self.set_rules.iter().map(|(name, ..)| name))
            .map(SmolStr::as_str)
    }

    /// Whether the node as such would do, whatever runs on it.
    pub(crate) fn suits(&self, ask: &Ask<'_>, offer: &Offer) -> Result<(), Rejection> {
        self.node_filters.iter().try_for_each(|(_, filter)| {
            let probe = AtomicBool::new(false);
            let answer = filter.check(&Candidate::bare(ask, offer, Some(&probe)));
            // An answer that came without a look at the usage holds for any usage.
            if probe.into_inner() {
                self.has_looked.store(true, Ordering::Relaxed);
                return Ok(());
            }
            answer
        })
    }

    /// The filters whose answer may depend on what runs on a node.
    fn looking_filters(&self) -> impl Iterator<Item = &dyn Filter> {
        let undeclared =
            if self.has_looked.load(Ordering::Relaxed) { &self.node_filters[..] } else { &[] };
        undeclared.iter().chain(&self.usage_filters).map(|(_, filter)| &**filter)
    }

    /// Whether a node that suits would do beside what runs on it.
    pub(crate) fn fits(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        self.looking_filters().try_for_each(|filter| filter.check(candidate))
    }

    /// Whether an allocation that already has its room on the node may stay there.
    pub(crate) fn lets_stay(&self, ask: &Ask<'_>, offer: &Offer) -> bool {
        let stays = |answer: Result<(), Rejection>| !answer.is_err_and(|no| no.evicts());
        let bare = Candidate::bare(ask, offer, None);
        let probed = |(_, filter): &Named<dyn Filter>| {
            let probe = AtomicBool::new(false);
            stays(filter.check(&Candidate::bare(ask, offer, Some(&probe)))) || probe.into_inner()
        };
        self.node_filters.iter().all(probed)
            && self.usage_filters.iter().all(|(_, filter)| stays(filter.check(&bare)))
    }

    pub(crate) fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        self.looking_filters().flat_map(|filter| filter.shortfalls(candidate)).collect()
    }

    pub(crate) fn scores(
        &self,
        candidate: &Candidate<'_>,
    ) -> impl Iterator<Item = (&SmolStr, f32)> {
        self.scorers.iter().filter_map(|(name, scorer, weight)| {
            Some((name, scorer.score(candidate)? * weight)).filter(|(_, score)| score.is_finite())
        })
    }

    pub(crate) fn quotas(&self, ask: &Ask<'_>) -> (Vec<(SmolStr, Quota)>, Censuses) {
        let mut quotas = Vec::new();
        let mut censuses = Censuses::default();
        for (name, rule, weight) in &self.set_rules {
            let weighted = |quota| (name.clone(), Quota { weight: *weight, ..quota });
            quotas.extend(rule.quotas(ask).into_iter().map(weighted));
            for Census { quota, weigh, key } in rule.censuses(ask) {
                quotas.push(weighted(Quota { census: Some(censuses.weighs.len()), ..quota }));
                censuses.weighs.push(weigh);
                censuses.key.add(name);
                censuses.key.section(|all| match key {
                    Some(key) => all.extend(&key),
                    None => all.add_identity(ask),
                });
            }
        }
        (quotas, censuses)
    }
}

/// How a group's quotas weigh the allocations of all jobs.
#[derive(Default)]
pub(crate) struct Censuses {
    weighs: Vec<set_rule::Weigh>,
    key: Key,
}
