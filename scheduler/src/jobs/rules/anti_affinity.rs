//! Keeping a job away from its own allocations and from where it has failed.

use crate::{Ask, Candidate, Key, Scorer};

/// The share of a group on one node beyond which no gain in packing is worth the risk.
const MOST_ON_A_NODE: f32 = 0.25;

pub(super) struct JobAntiAffinity;

impl Scorer for JobAntiAffinity {
    /// Grows with the square of the node's share, so that a large group still packs tightly. The
    /// linear part keeps growing after that, so that a small cluster is filled evenly.
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        (candidate.siblings() > 0).then(|| {
            let count = candidate.ask().group().count.max(1);
            let share = (candidate.siblings() + 1) as f32 / count as f32;
            -((share / MOST_ON_A_NODE).powi(2).min(1.0) + share / 4.0)
        })
    }

    fn key(&self, _: &Ask<'_>, _: &mut Key) {}
}

pub(super) struct ReschedulePenalty;

impl Scorer for ReschedulePenalty {
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        candidate.has_failed_here().then_some(-1.0)
    }

    fn key(&self, _: &Ask<'_>, _: &mut Key) {}
}
