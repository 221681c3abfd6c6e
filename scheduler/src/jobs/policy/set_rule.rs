//! Rules about a set of placements, which no single node can answer.

use crate::{Ask, Quota};

/// Judges nodes by how many of the job's allocations already share one of their attributes.
///
/// ```
/// # use drover_scheduler::{Ask, Quota, Rejection, Scheduler, Scope, SetRule};
/// struct TenToACircuit;
/// impl SetRule for TenToACircuit {
///     fn quotas(&self, _: &Ask<'_>) -> Vec<Quota> {
///         vec![Quota::new("${meta.circuit}", Scope::Job, |tally| match tally.count {
///             ..10 => Ok(0.0),
///             _ => Err(Rejection::unsuitable("ten to a circuit")),
///         })]
///     }
/// }
/// let builder = Scheduler::builder().set_rule("circuits", TenToACircuit);
/// ```
pub trait SetRule: Send + Sync {
    /// The attributes to count this group's allocations by, each with its scoring function.
    fn quotas(&self, ask: &Ask<'_>) -> Vec<Quota>;
}
