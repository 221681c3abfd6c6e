//! Things that can be counted, and amounts of them.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::EngineError;
use crate::core::packing::WHOLE;
use crate::core::{Rejection, RejectionKind};

/// How many devices of one kind a node may have, or a copy take.
pub(super) const MOST_DEVICES: u64 = 4096;

/// Something that nodes have an amount of, and that work takes a part of. The unit is yours.
///
/// ```
/// # use drover_scheduler::Resource;
/// const MEMORY_MIB: Resource = Resource::new("memory");
/// const GPU: Resource = Resource::device("gpu");
/// let small = [MEMORY_MIB.of(512), GPU.share(0.25)];
/// ```
#[derive(Clone, Debug, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    name: SmolStr,
    is_device: bool,
}

impl Resource {
    /// The resource of this name. One whose name is not a constant is made with `from`.
    pub const fn new(name: &'static str) -> Self {
        Self { name: SmolStr::new_static(name), is_device: false }
    }

    /// A kind of device. A node's devices are numbered from 0, each placement is
    /// [told its own](super::Placement::devices), and work may take a [share](Self::share) of one.
    pub const fn device(name: &'static str) -> Self {
        Self { name: SmolStr::new_static(name), is_device: true }
    }

    /// Like [`Self::device`], for a name that is not a constant.
    pub fn device_from(name: &str) -> Self {
        Self { name: name.into(), is_device: true }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a kind of [device](Self::device).
    pub fn is_device(&self) -> bool {
        self.is_device
    }

    pub(super) fn exhausted(&self) -> Rejection {
        Rejection { verdict: RejectionKind::Exhausted, reason: self.name.clone(), found: None }
    }

    /// So much of it; of a device, so many whole ones.
    pub fn of(&self, quantity: u64) -> Amount {
        Amount { resource: self.clone(), quantity, share: WHOLE }
    }

    /// This part of one device, from 0.001 to 1. It is only booked: nothing holds the work to it.
    pub fn share(&self, fraction: f64) -> Amount {
        // Rounded down, so that six sixths fit; but 0.29 is a little less as a binary fraction.
        let share = (fraction * f64::from(WHOLE) + 1e-3) as u32;
        Amount { resource: self.clone(), quantity: 1, share }
    }
}

/// Scoring a node compares many, and most are the same constant or differ in length.
impl PartialEq for Resource {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let [this, that] = [self.name(), other.name()];
        self.is_device == other.is_device && (std::ptr::eq(this, that) || this == that)
    }
}

impl Hash for Resource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, self.is_device).hash(state);
    }
}

impl From<&str> for Resource {
    fn from(name: &str) -> Self {
        Self { name: name.into(), is_device: false }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// So much of a resource. In a list, amounts of the same resource add up, and shares that
/// come to more than one device take whole ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Amount {
    /// Of what.
    pub resource: Resource,
    /// How much.
    pub quantity: u64,
    /// How much of each device, in millionths.
    pub(super) share: u32,
}

impl Amount {
    /// The part of each device that it stands for; 1 unless it is a [share](Resource::share).
    pub fn share(&self) -> f64 {
        f64::from(self.share) / f64::from(WHOLE)
    }

    /// All that it takes of a device, in millionths of one.
    pub(super) fn millionths(&self) -> u64 {
        self.quantity.saturating_mul(self.share.into())
    }

    pub(super) fn is_sound(&self) -> bool {
        self.share == WHOLE
            || (self.resource.is_device
                && self.quantity == 1
                && (WHOLE / 1000..WHOLE).contains(&self.share))
    }

    fn add(&mut self, more: &Self) {
        if self.share == WHOLE && more.share == WHOLE {
            self.quantity = self.quantity.saturating_add(more.quantity);
        } else if self.is_sound() && more.is_sound() {
            let sum = self.millionths().saturating_add(more.millionths());
            self.quantity = sum.div_ceil(WHOLE.into());
            self.share = sum.min(WHOLE.into()) as u32;
        } else if self.is_sound() {
            self.clone_from(more);
        }
    }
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

    /// Checks the amounts of the node or the work `name`. Only work `may_share`.
    pub(super) fn check(&self, name: &str, may_share: bool) -> Result<(), EngineError> {
        self.iter().try_for_each(|amount| {
            let error = if !amount.is_sound() || (amount.share < WHOLE && !may_share) {
                EngineError::BadShare
            } else if amount.resource.is_device && amount.quantity > MOST_DEVICES {
                EngineError::TooManyDevices
            } else {
                return Ok(());
            };
            Err(error(name.to_owned(), amount.resource.clone()))
        })
    }

    pub(super) fn find(&self, resource: &Resource) -> Option<&Amount> {
        self.iter().find(|held| held.resource == *resource)
    }

    pub(super) fn get(&self, resource: &Resource) -> u64 {
        self.find(resource).map_or(0, |held| held.quantity)
    }

    pub(super) fn add(&mut self, more: &Amount) {
        match self.0.binary_search_by(|held| held.resource.cmp(&more.resource)) {
            Ok(at) => self.0[at].add(more),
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
