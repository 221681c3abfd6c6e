//! Things that can be counted, and amounts of them.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Something that nodes have an amount of, and that work takes a part of. The unit is yours.
///
/// ```
/// # use drover_scheduler::Resource;
/// const MEMORY_MIB: Resource = Resource::new("memory");
/// let half_a_gibibyte = MEMORY_MIB.of(512);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resource(SmolStr);

impl Resource {
    /// The resource of this name. One whose name is not a constant is made with `from`.
    pub const fn new(name: &'static str) -> Self {
        Self(SmolStr::new_static(name))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// So much of it.
    pub fn of(&self, quantity: u64) -> Amount {
        Amount { resource: self.clone(), quantity }
    }
}

impl From<&str> for Resource {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// So much of a resource. In a list, amounts of the same resource add up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Amount {
    /// Of what.
    pub resource: Resource,
    /// How much.
    pub quantity: u64,
}

/// At most one amount of each resource, in the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Amount>")]
pub(super) struct Amounts(Vec<Amount>);

impl Amounts {
    pub(super) const NONE: &Self = &Self(Vec::new());

    pub(super) fn iter(&self) -> impl Iterator<Item = &Amount> {
        self.0.iter()
    }

    pub(super) fn get(&self, resource: &Resource) -> u64 {
        self.iter().find(|held| held.resource == *resource).map_or(0, |held| held.quantity)
    }

    pub(super) fn add(&mut self, more: &Amount) {
        match self.0.binary_search_by(|held| held.resource.cmp(&more.resource)) {
            Ok(at) => self.0[at].quantity = self.0[at].quantity.saturating_add(more.quantity),
            Err(at) => self.0.insert(at, more.clone()),
        }
    }

    pub(super) fn subtract(&mut self, less: &Amount) {
        if let Some(held) = self.0.iter_mut().find(|held| held.resource == less.resource) {
            held.quantity = held.quantity.saturating_sub(less.quantity);
        }
    }
}

impl FromIterator<Amount> for Amounts {
    fn from_iter<I: IntoIterator<Item = Amount>>(amounts: I) -> Self {
        let mut sum = Self::default();
        amounts.into_iter().filter(|it| it.quantity > 0).for_each(|it| sum.add(&it));
        sum
    }
}

impl From<Vec<Amount>> for Amounts {
    fn from(amounts: Vec<Amount>) -> Self {
        Self::from_iter(amounts)
    }
}
