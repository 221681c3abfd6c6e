//! The `binpack` and `spread` algorithms.

use drover_model::Algorithm;

use crate::core::packing::rounded_copies;
use crate::{Ask, Candidate, Key, Scorer};

pub(super) struct Packing;

impl Scorer for Packing {
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        Some(match candidate.ask().config().algorithm {
            Algorithm::Binpack => candidate.packing().score,
            Algorithm::Spread => emptiness(candidate),
        })
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add((ask.config().algorithm, ask.demand(), ask.cores(), ask.custom()));
        key.add(rounded_copies(ask.group().count));
        for (_, block) in ask.group().devices() {
            key.add((block.kind(), block.count, block.share_of_each()));
        }
    }
}

/// Lets a group's copies share a node rather than leave a device without processor time or memory.
pub(super) struct StrandedDevices;

/// The cost of stranding a whole device. It outweighs keeping copies apart.
const ONE_DEVICE: f32 = 1.5;

impl StrandedDevices {
    /// Packing alone decides for a single copy, and a job's own affinities come first.
    fn applies(ask: &Ask<'_>) -> bool {
        ask.group().count > 1
            && ask.config().algorithm == Algorithm::Binpack
            && ask.affinities().next().is_none()
    }
}

impl Scorer for StrandedDevices {
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        if !candidate.has_devices() || !Self::applies(candidate.ask()) {
            return None;
        }
        let stranded = candidate.packing().stranded_devices.min(1.0);
        (stranded > 0.0).then_some(-ONE_DEVICE * stranded)
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add(Self::applies(ask));
        Packing.key(ask, key);
    }
}

/// From 1 for a node that stays empty to 0 for one that is filled.
///
/// Each free share counts as a power of ten, so that one of them nearly whole outweighs two halves.
fn emptiness(candidate: &Candidate<'_>) -> f32 {
    let all = candidate.allocatable();
    let left = candidate.free() - candidate.demand();
    let power =
        |left: u64, all: u64| (left as f32 / all.max(1) as f32 * std::f32::consts::LOG2_10).exp2();
    let sum = power(left.cpu_mhz, all.cpu_mhz) + power(left.memory_mb, all.memory_mb);
    ((sum - 2.0) / 18.0).clamp(0.0, 1.0)
}
