//! Counting the copies of a piece of work by an attribute of their nodes.

use std::fmt;

use super::Rejection;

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

impl Tally<'_> {
    /// The cost of one copy too many on a value. It outweighs packing and keeping copies apart, or
    /// a value with few nodes would never get its share.
    pub(crate) const ONE_TOO_MANY: f32 = 1.5;

    /// The score that evens the counts out.
    pub(crate) fn evenly(&self) -> f32 {
        // A node without the attribute comes after all that have it.
        let count = if self.value.is_some() { self.count } else { self.most + 2 };
        1.0 - Self::ONE_TOO_MANY * count.saturating_sub(self.fewest) as f32
    }
}

type Judge = dyn Fn(&Tally<'_>) -> Result<f32, Rejection>;
type IsPooled = dyn Fn(&str) -> bool;

/// An attribute to count allocations by, and what to make of the counts.
pub struct Quota {
    pub(crate) attribute: String,
    pub(crate) scope: Scope,
    pub(crate) judge: Box<Judge>,
    pub(crate) weight: f32,
    pub(crate) is_pooled: Option<Box<IsPooled>>,
    /// If set, it counts not the work's own copies, but by this one of the [rules' censuses](super::Rules::census).
    pub(crate) census: Option<usize>,
}

impl Quota {
    /// Counts by `attribute`, such as `${meta.rack}`. Given one value's tally, `judge` returns a
    /// score to add to the nodes with that value, or rejects them.
    pub fn new(
        attribute: impl Into<String>,
        scope: Scope,
        judge: impl Fn(&Tally<'_>) -> Result<f32, Rejection> + 'static,
    ) -> Self {
        Self {
            attribute: attribute.into(),
            scope,
            judge: Box::new(judge),
            weight: 1.0,
            is_pooled: None,
            census: None,
        }
    }

    /// Counts all values for which `is_pooled` returns true together, as one sum.
    #[must_use]
    pub fn pooling(self, is_pooled: impl Fn(&str) -> bool + 'static) -> Self {
        Self { is_pooled: Some(Box::new(is_pooled)), ..self }
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { attribute, scope, .. } = self;
        f.debug_struct("Quota")
            .field("attribute", attribute)
            .field("scope", scope)
            .finish_non_exhaustive()
    }
}
