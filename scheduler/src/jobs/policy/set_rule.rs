//! Rules about a set of placements, which no single node can answer.

use std::fmt;
use std::hash::Hash;

use crate::{Ask, Key, Quota, Rejection, Resident, Scope, Tally};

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

    /// Like `quotas`, but these count the allocations of all jobs.
    fn censuses(&self, _ask: &Ask<'_>) -> Vec<Census> {
        Vec::new()
    }
}

pub(crate) type Weigh = Box<dyn Fn(&Resident) -> u32>;

/// A [`Quota`] that counts the allocations of all jobs, as a pool's licences are counted.
pub struct Census {
    pub(crate) quota: Quota,
    pub(crate) weigh: Weigh,
    pub(crate) key: Option<Key>,
}

impl Census {
    /// Sums up what `weigh` gives for each allocation, by its node's `attribute`. Given one value's
    /// tally, `judge` returns a score to add to the nodes with that value, or rejects them.
    pub fn new(
        attribute: impl Into<String>,
        weigh: impl Fn(&Resident) -> u32 + 'static,
        judge: impl Fn(&Tally<'_>) -> Result<f32, Rejection> + 'static,
    ) -> Self {
        Self {
            quota: Quota::new(attribute, Scope::Group, judge),
            weigh: Box::new(weigh),
            key: None,
        }
    }

    /// Says that `weigh` follows from `value` alone, so that jobs share the counts. Without this,
    /// each new job costs a pass over all allocations.
    #[must_use]
    pub fn keyed(self, value: impl Hash) -> Self {
        let mut key = Key::default();
        key.add(value);
        Self { key: Some(key), ..self }
    }
}

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Census").field(&self.quota.attribute).finish()
    }
}
