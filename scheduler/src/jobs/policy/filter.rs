//! Ruling nodes out.

use drover_model::Shortfall;

use crate::{Ask, Candidate, Key, Rejection};

/// Rules nodes out before they are scored. A rejection appears in the plan's explanation.
///
/// Results are cached, so they must depend only on the [`Candidate`].
///
/// ```
/// # use drover_scheduler::{Candidate, Filter, Rejection, Scheduler};
/// struct MainsPower;
/// impl Filter for MainsPower {
///     fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
///         match candidate.node().meta.get("power").map(String::as_str) {
///             Some("battery") => Err(Rejection::unsuitable("mains power")),
///             _ => Ok(()),
///         }
///     }
/// }
/// let builder = Scheduler::builder().filter("mains-power", MainsPower);
/// ```
pub trait Filter: Send + Sync {
    /// Whether the allocation may go on this node.
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection>;

    /// Whether `check` looks at what runs on the node. The default is always right: a filter is
    /// tried on the empty node, and asked again about the real one if it turns out to look.
    fn depends_on_usage(&self) -> bool {
        false
    }

    /// Adds to `key` all that `check` reads of `ask`, on a node with no allocations of the job.
    ///
    /// The default is always right, and costs each new job a pass over the cluster. One that leaves
    /// something out is [found out](crate::SchedulerBuilder::check_keys).
    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add_identity(ask);
    }

    /// All that the node lacks, with amounts. Asked of filters that depend on usage.
    fn shortfalls(&self, _candidate: &Candidate<'_>) -> Vec<Shortfall> {
        Vec::new()
    }
}
