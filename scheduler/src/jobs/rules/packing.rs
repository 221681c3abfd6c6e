//! The `binpack` and `spread` algorithms.

use drover_model::Algorithm;

use crate::{Ask, Candidate, Key, Scorer};

pub(super) struct Packing;

impl Scorer for Packing {
    /// From 0 for a node that stays empty to 1 for one that is filled, or the reverse.
    ///
    /// Each free share counts as a power of ten, so that a node with processor time and memory
    /// both half used beats one that has run out of one and wastes the other.
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        let all = candidate.allocatable();
        let left = candidate.free() - candidate.demand();
        let waste = |left: u64, all: u64| {
            (left as f32 / all.max(1) as f32 * std::f32::consts::LOG2_10).exp2()
        };
        let waste = waste(left.cpu_mhz, all.cpu_mhz) + waste(left.memory_mb, all.memory_mb);
        let fullness = ((20.0 - waste) / 18.0).clamp(0.0, 1.0);
        Some(match candidate.ask().config().algorithm {
            Algorithm::Spread => 1.0 - fullness,
            _ => fullness,
        })
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add((ask.config().algorithm, ask.demand(), ask.cores()));
    }
}
