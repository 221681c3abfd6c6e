//! Rules about a set of placements, which no single node can answer.

use super::{Ask, Rejection};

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

/// Which allocations a [`Quota`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The allocations of the group that is being placed.
    Group,
    /// The allocations of all groups of the job.
    Job,
}

/// How many allocations are on nodes with one value of an attribute.
#[derive(Clone, Copy, Debug)]
pub struct Tally<'a> {
    /// The value; `None` for nodes that lack the attribute.
    pub value: Option<&'a str>,
    /// How many are on nodes with this value, or with any that is [pooled](Quota::pooling) with it.
    pub count: u32,
    /// The lowest count of any value that a suitable node has.
    pub fewest: u32,
    /// The highest count of any value that a suitable node has.
    pub most: u32,
}

type Judge = dyn Fn(&Tally<'_>) -> Result<f32, Rejection>;
type IsPooled = dyn Fn(&str) -> bool;

/// An attribute to count allocations by, and what to make of the counts.
pub struct Quota {
    pub(crate) attribute: String,
    pub(crate) scope: Scope,
    pub(crate) judge: Box<Judge>,
    pub(crate) is_pooled: Option<Box<IsPooled>>,
}

impl Quota {
    /// Counts by `attribute`, such as `${meta.rack}`. Given one value's tally, `judge` returns a
    /// score to add to the nodes with that value, or rejects them.
    pub fn new(
        attribute: impl Into<String>,
        scope: Scope,
        judge: impl Fn(&Tally<'_>) -> Result<f32, Rejection> + 'static,
    ) -> Self {
        Self { attribute: attribute.into(), scope, judge: Box::new(judge), is_pooled: None }
    }

    /// Counts all values for which `is_pooled` returns true together, as one sum.
    #[must_use]
    pub fn pooling(self, is_pooled: impl Fn(&str) -> bool + 'static) -> Self {
        Self { is_pooled: Some(Box::new(is_pooled)), ..self }
    }
}
