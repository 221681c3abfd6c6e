//! Learning the mix from the work that runs.

use std::hash::Hash;

use super::{Mix, Shape};
use crate::core::{Cursor, Load, Nodes};

/// About how many of the residents are looked at.
const SAMPLED: u64 = 1024;
/// Up to so many nodes and residents together, learning after each change costs next to nothing.
const SMALL_CLUSTER: u64 = 128;
/// Each new mix has all nodes scored again, so one comes after at least one change for so many nodes.
const NODES_PER_CHANGE: u64 = 64;

/// Chooses residents by their ids, so that it does not matter in which order they come.
#[derive(Clone, Copy)]
pub(crate) struct Sample(u64);

impl Sample {
    pub(crate) fn takes(self, id: u64) -> bool {
        id.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= self.0
    }
}

/// When the mix was learnt. That is due again after three changes for each resident that there was.
#[derive(Clone, Debug, Default)]
pub(crate) struct Learner {
    learnt: Cursor,
    patience: u64,
}

impl Learner {
    /// The mix as it is now, if it is due. With another mix, all scores are void.
    pub(crate) fn follow<I: Clone + Eq + Hash, N, L: Load, R: Clone + Ord>(
        &mut self,
        nodes: &Nodes<I, N, L>,
        shapes: impl Fn(&L, Sample, &mut Vec<Shape<R>>),
    ) -> Option<Mix<R>> {
        if nodes.changes.now().distance(self.learnt) < self.patience.max(1) {
            return None;
        }
        let loads = || nodes.iter().map(|(slot, _)| nodes.load(slot));
        let residents = loads().map(|load| load.len() as u64).sum::<u64>();
        let sample = Sample((u64::MAX / residents.max(1)).saturating_mul(SAMPLED + 1));
        let mut sampled = Vec::new();
        loads().for_each(|load| shapes(load, sample, &mut sampled));
        let size = nodes.len() as u64;
        self.learnt = nodes.changes.now();
        self.patience = match size + residents {
            ..=SMALL_CLUSTER => 1,
            _ => (3 * residents).max(size / NODES_PER_CHANGE),
        };
        Some(Mix::of(sampled))
    }
}
