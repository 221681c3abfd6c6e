//! The `affinity` blocks.

use super::operator::Comparer;
use crate::{Ask, Candidate, Key, Scorer};

#[derive(Default)]
pub(super) struct Affinities(Comparer);

impl Scorer for Affinities {
    /// The weight of the affinities that match, as a share of the total weight.
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        let mut met = 0.0;
        let mut all = 0.0;
        for affinity in candidate.ask().affinities() {
            let weight = f32::from(affinity.weight);
            all += weight.abs();
            if self.0.holds(
                candidate.node(),
                &affinity.attribute,
                affinity.operator,
                &affinity.value,
            ) {
                met += weight;
            }
        }
        (met != 0.0).then(|| met / all)
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.affinities().for_each(|affinity| key.add(affinity));
    }
}
