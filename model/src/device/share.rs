//! A part of one device.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// A part of one device, in millionths, so that sums are exact. Arithmetic saturates.
///
/// ```
/// # use drover_model::Share;
/// let third = Share::of(1.0 / 3.0);
/// assert!(third + third + third <= Share::WHOLE);
/// assert_eq!(Share::of(0.25).to_string(), "0.25");
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Share(u32);

impl Share {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// The least that a task may ask for.
    pub const LEAST: Self = Self(1000);
    /// A whole device.
    pub const WHOLE: Self = Self(1_000_000);

    /// This fraction of a device. It is rounded down, so that six sixths fit.
    pub fn of(fraction: f64) -> Self {
        // 0.29 is a little less as a binary fraction.
        Self((fraction * f64::from(Self::WHOLE.0) + 1e-3) as u32)
    }

    /// As a fraction of a device.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::WHOLE.0)
    }

    /// In millionths of a device.
    pub fn millionths(self) -> u32 {
        self.0
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Share {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fraction().fmt(f)
    }
}
