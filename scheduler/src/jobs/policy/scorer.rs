//! Choosing among the nodes that are left.

use crate::{Ask, Candidate, Key};

/// Says how good a node is. The node with the highest sum of scores wins.
///
/// Scores are cached until the node or its allocations change, so they must depend only on the
/// [`Candidate`].
///
/// ```
/// # use drover_scheduler::{Candidate, Scheduler, Scorer};
/// struct Quiet;
/// impl Scorer for Quiet {
///     fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
///         Some(1.0 / (1 + candidate.residents().len()) as f32)
///     }
/// }
/// let builder = Scheduler::builder().scorer("quiet", Quiet);
/// ```
pub trait Scorer: Send + Sync {
    /// About -1 (avoid) to 1 (prefer); `None` for no opinion. Bin packing gives 0 to 1.
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32>;

    /// Adds to `key` all that `score` reads of `ask`, on a node with no allocations of the job.
    ///
    /// The default is always right, and costs each new job a pass over the cluster.
    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add_identity(ask);
    }
}
