//! The bounds within which a group or a task is scaled.

use super::check::Check;
use super::{Labels, Opaque};
use crate::block::job_block;

job_block! {
    /// The bounds of a group's count or a task's resources, and a policy for an autoscaler.
    pub struct Scaling {
        /// The minimum; by default the group's count.
        min "Min": u32,
        /// The maximum.
        max "Max": Option<u32>,
        /// Whether an autoscaler is to act on it.
        enabled "Enabled": bool = true,
        /// What it scales.
        kind "Type": String = "horizontal".into(),
        /// The autoscaler's settings.
        policy "Policy": Opaque,
        /// The job, group and task that it scales, which the server fills in.
        target "Target": Labels,
    }
}

impl Scaling {
    pub(super) fn check(&self, count: u32, check: &mut Check<'_>) {
        match self.max {
            None => check.error("the `scaling` block needs a `max`"),
            Some(max) if !(self.min..=max).contains(&count) => {
                check.error(format!(
                    "`count` ({count}) must be from `min` ({}) to `max` ({max})",
                    self.min
                ));
            }
            Some(_) => {}
        }
    }
}
