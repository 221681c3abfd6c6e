//! One number for each shape of the mix, worked on side by side.

use std::array::from_fn;
use std::ops::{Add, Mul};

/// How many shapes stand for the mix.
pub(super) const SHAPES: usize = 16;

/// Its operations have no branches, so that they compile to vector instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Lanes([f32; SHAPES]);

impl Lanes {
    pub(super) fn new(each: impl FnMut(usize) -> f32) -> Self {
        Self(from_fn(each))
    }

    #[inline]
    pub(super) fn all(value: f32) -> Self {
        Self([value; SHAPES])
    }

    #[inline]
    fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|at| combine(self.0[at], other.0[at])))
    }

    #[inline]
    pub(super) fn min(self, other: Self) -> Self {
        self.zip(other, |this, that| if this < that { this } else { that })
    }

    /// Each, or 0 where `gate` is below 1.
    #[inline]
    pub(super) fn where_any(self, gate: Self) -> Self {
        self.zip(gate, |this, gate| if gate >= 0.9999 { this } else { 0.0 })
    }

    /// Rounds down numbers from 0 to about four million, forgiving an error of rounding.
    #[inline]
    pub(super) fn floor(self) -> Self {
        // A sum of this size has no fraction. `f32::floor` is a call on the oldest processors.
        const WHOLE_ONLY: f32 = 1.5 * (1 << 23) as f32;
        Self(from_fn(|at| (self.0[at] - 0.4999 + WHOLE_ONLY) - WHOLE_ONLY))
    }

    #[inline]
    pub(super) fn mean(self) -> f32 {
        let quarters: [f32; 4] = from_fn(|at| self.0.iter().skip(at).step_by(4).sum());
        quarters.iter().sum::<f32>() / SHAPES as f32
    }
}

impl Add for Lanes {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, f32::add)
    }
}

impl Mul for Lanes {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        self.zip(other, f32::mul)
    }
}

impl Mul<f32> for Lanes {
    type Output = Self;

    #[inline]
    fn mul(self, factor: f32) -> Self {
        self * Self::all(factor)
    }
}
