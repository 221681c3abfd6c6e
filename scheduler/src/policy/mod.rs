//! The traits that placement policy is written on, and what they get to see.

mod assigner;
mod candidate;
mod filter;
mod key;
mod scorer;
mod set_rule;

use std::sync::Arc;

use drover_model::Shortfall;
use smol_str::SmolStr;

pub(crate) use assigner::AssignerFilter;
pub use assigner::{Assigner, Assignment};
pub(crate) use candidate::CollocatedAllocs;
pub use candidate::{Ask, Candidate};
pub(crate) use filter::RejectionKind;
pub use filter::{Filter, Rejection};
pub use key::Key;
pub use scorer::Scorer;
pub use set_rule::{Quota, Scope, SetRule, Tally};

/// A rule under the name that it was added with.
type Named<T> = (SmolStr, Arc<T>);

/// All the rules of one scheduler, each kind in the order added.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub(crate) node_filters: Vec<Named<dyn Filter>>,
    pub(crate) usage_filters: Vec<Named<dyn Filter>>,
    pub(crate) assigners: Vec<Named<dyn Assigner>>,
    pub(crate) scorers: Vec<Named<dyn Scorer>>,
    pub(crate) set_rules: Vec<Named<dyn SetRule>>,
}

impl Policy {
    /// Whether the node as such would do, whatever runs on it.
    pub(crate) fn suits(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        self.node_filters.iter().try_for_each(|(_, filter)| filter.check(candidate))
    }

    /// Whether it would do beside what runs on it.
    pub(crate) fn fits(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        self.usage_filters.iter().try_for_each(|(_, filter)| filter.check(candidate))
    }

    /// Whether an allocation that already has its room on the node may stay there.
    pub(crate) fn lets_stay(&self, candidate: &Candidate<'_>) -> bool {
        let mut filters = self.node_filters.iter().chain(&self.usage_filters);
        filters.all(|(_, filter)| !filter.check(candidate).is_err_and(|no| no.evicts()))
    }

    pub(crate) fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        self.usage_filters.iter().flat_map(|(_, filter)| filter.shortfalls(candidate)).collect()
    }

    pub(crate) fn scores(
        &self,
        candidate: &Candidate<'_>,
    ) -> impl Iterator<Item = (&SmolStr, f32)> {
        self.scorers.iter().filter_map(|(name, scorer)| {
            Some((name, scorer.score(candidate).filter(|score| score.is_finite())?))
        })
    }

    pub(crate) fn quotas(&self, ask: &Ask<'_>) -> Vec<(SmolStr, Quota)> {
        let mut quotas = Vec::new();
        for (name, rule) in &self.set_rules {
            quotas.extend(rule.quotas(ask).into_iter().map(|quota| (name.clone(), quota)));
        }
        quotas
    }
}
