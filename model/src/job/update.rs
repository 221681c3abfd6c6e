//! The pace at which allocations are replaced: for a new version, and off a draining node.

use super::JobType;
use super::check::Check;
use crate::Period;
use crate::block::{job_block, words};

words! {
    /// What makes a new allocation count as healthy.
    pub enum HealthCheck {
        /// Its tasks run and its checks pass.
        Checks = "checks",
        /// Its tasks run.
        TaskStates = "task_states",
        /// An operator sets its health.
        Manual = "manual",
    }
}

job_block! {
    /// How a new version is rolled out.
    pub struct Update {
        /// How many allocations are replaced at a time; 0 for all at once, with no deployment.
        max_parallel "MaxParallel": u32 = 1,
        /// What makes a new allocation healthy.
        health_check "HealthCheck": HealthCheck = HealthCheck::Checks,
        /// How long an allocation must stay healthy to count as healthy.
        min_healthy_time "MinHealthyTime": Period = Period::from_secs(10),
        /// How long an allocation has to become healthy.
        healthy_deadline "HealthyDeadline": Period = Period::from_secs(5 * 60),
        /// How long the deployment may go without a new healthy allocation. With 0 it fails at the
        /// first unhealthy allocation.
        progress_deadline "ProgressDeadline": Period = Period::from_secs(10 * 60),
        /// Whether a failure brings back the last stable version.
        auto_revert "AutoRevert": bool,
        /// Whether healthy canaries are promoted without an operator.
        auto_promote "AutoPromote": bool,
        /// How many canaries run beside the old version before any allocation is replaced.
        canary "Canary": u32,
        /// The time between steps where there is no deployment.
        stagger "Stagger": Period = Period::from_secs(30),
    }
}

job_block! {
    /// How allocations leave a draining node.
    pub struct Migrate {
        /// How many move at a time.
        max_parallel "MaxParallel": u32 = 1,
        /// What makes a replacement healthy.
        health_check "HealthCheck": HealthCheck = HealthCheck::Checks,
        /// How long a replacement must stay healthy to count as healthy.
        min_healthy_time "MinHealthyTime": Period = Period::from_secs(10),
        /// How long a replacement has to become healthy.
        healthy_deadline "HealthyDeadline": Period = Period::from_secs(5 * 60),
    }
}

impl Update {
    /// The default block for a job of this type.
    pub fn usual(kind: JobType) -> Option<Self> {
        (!kind.is_batch()).then(Self::default)
    }

    pub(super) fn check(&self, kind: JobType, check: &mut Check<'_>) {
        if kind.is_batch() {
            check.error(format!("a {kind} job cannot have an `update` block"));
        }
        check.require(
            "AutoPromote",
            !self.auto_promote || self.canary > 0,
            "`auto_promote` needs a `canary`",
        );
        let Self { min_healthy_time, healthy_deadline, progress_deadline, .. } = *self;
        if min_healthy_time >= healthy_deadline {
            check.field("MinHealthyTime").error(format!(
                "`min_healthy_time` ({min_healthy_time}) must be less than `healthy_deadline` ({healthy_deadline})"
            ));
        }
        if !progress_deadline.is_zero() && healthy_deadline >= progress_deadline {
            check.field("HealthyDeadline").error(format!(
                "`healthy_deadline` ({healthy_deadline}) must be less than `progress_deadline` ({progress_deadline})"
            ));
        }
    }
}

impl Migrate {
    /// The default block for a job of this type.
    pub fn usual(kind: JobType) -> Option<Self> {
        (kind == JobType::Service).then(Self::default)
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        // Nothing would ever give the verdict, and each drain would wait for its deadline.
        let is_judged = self.health_check != HealthCheck::Manual;
        check.require("HealthCheck", is_judged, "a migration's `health_check` cannot be manual");
    }
}
