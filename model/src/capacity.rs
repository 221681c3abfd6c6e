//! Amounts of processor time, memory and disk.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::block::words;

words! {
    /// One of the amounts in a [`Capacity`].
    pub enum Dimension {
        /// Processor time.
        Cpu = "cpu",
        /// Memory.
        Memory = "memory",
        /// Disk.
        Disk = "disk",
    }
}

/// What a node has or an allocation takes. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capacity {
    /// Processor time, in MHz.
    pub cpu_mhz: u64,
    /// Memory, in MiB.
    pub memory_mb: u64,
    /// Disk, in MiB.
    pub disk_mb: u64,
}

impl Capacity {
    /// Nothing.
    pub const ZERO: Self = Self::new(0, 0, 0);

    /// These amounts.
    pub const fn new(cpu_mhz: u64, memory_mb: u64, disk_mb: u64) -> Self {
        Self { cpu_mhz, memory_mb, disk_mb }
    }

    /// The first dimension in which this has less than `wanted`; `None` if `wanted` fits.
    #[inline]
    pub fn short_of(self, wanted: Self) -> Option<Dimension> {
        if self.cpu_mhz < wanted.cpu_mhz {
            Some(Dimension::Cpu)
        } else if self.memory_mb < wanted.memory_mb {
            Some(Dimension::Memory)
        } else if self.disk_mb < wanted.disk_mb {
            Some(Dimension::Disk)
        } else {
            None
        }
    }

    /// The maximum of `self` and `other` in each dimension.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    #[inline]
    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_mhz: combine(self.cpu_mhz, other.cpu_mhz),
            memory_mb: combine(self.memory_mb, other.memory_mb),
            disk_mb: combine(self.disk_mb, other.disk_mb),
        }
    }
}

impl Add for Capacity {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Capacity {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Capacity {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Capacity {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Capacity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
