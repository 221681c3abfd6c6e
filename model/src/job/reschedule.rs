//! When a failed allocation is replaced by another.

use super::JobType;
use super::check::Check;
use crate::block::{job_block, words};
use crate::{History, Period, Timestamp};

words! {
    /// How the wait grows from one replacement to the next.
    pub enum DelayFunction {
        /// It doubles.
        Exponential = "exponential",
        /// It stays the same.
        Constant = "constant",
        /// It is the sum of the two before.
        Fibonacci = "fibonacci",
    }
}

job_block! {
    /// When a failed allocation is replaced by another. The default is never.
    pub struct ReschedulePolicy {
        /// How many replacements one interval allows.
        attempts "Attempts": u32,
        /// The time over which attempts are counted.
        interval "Interval": Period,
        /// The delay before the first reschedule attempt.
        delay "Delay": Period,
        /// How the wait grows.
        delay_function "DelayFunction": DelayFunction = DelayFunction::Exponential,
        /// The longest wait.
        max_delay "MaxDelay": Period,
        /// Whether there is no limit on attempts.
        unlimited "Unlimited": bool,
    }
}

impl ReschedulePolicy {
    /// The default policy for a job of this type.
    pub fn usual(kind: JobType) -> Option<Self> {
        match kind {
            JobType::Service => Some(Self {
                delay: Period::from_secs(30),
                max_delay: Period::from_secs(3600),
                unlimited: true,
                ..Self::default()
            }),
            JobType::Batch => Some(Self {
                attempts: 1,
                interval: Period::from_secs(24 * 3600),
                delay: Period::from_secs(5),
                delay_function: DelayFunction::Constant,
                ..Self::default()
            }),
            JobType::System | JobType::SysBatch => None,
        }
    }

    /// Whether it ever replaces an allocation.
    pub fn is_enabled(&self) -> bool {
        self.unlimited || self.attempts > 0
    }

    /// Whether an allocation with this `history` has an attempt left if it fails at `time`.
    pub fn allows(&self, history: &History, time: Timestamp) -> bool {
        let recent = history.reschedules.iter().filter(|past| time - past.time < self.interval);
        self.unlimited || recent.count() < self.attempts as usize
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        if !self.is_enabled() {
            return;
        }
        if self.attempts > 0 {
            check.require("Unlimited", !self.unlimited, "`attempts` needs `unlimited = false`");
            check.require("Interval", !self.interval.is_zero(), "`attempts` needs an `interval`");
        }
        let capped = self.delay_function == DelayFunction::Constant || self.max_delay >= self.delay;
        check.require("MaxDelay", capped, "`max_delay` cannot be less than `delay`");
    }
}
