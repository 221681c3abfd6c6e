//! When a task is started again on the same node.

use super::JobType;
use super::check::Check;
use crate::Period;
use crate::block::{job_block, words};

words! {
    /// What follows once a task has used up its attempts.
    pub enum RestartMode {
        /// The task fails, and its allocation with it.
        Fail = "fail",
        /// The task waits for the interval to end.
        Delay = "delay",
    }
}

job_block! {
    /// When a task is started again on the same node. The default is that of a service.
    pub struct RestartPolicy {
        /// How many restarts one interval allows.
        attempts "Attempts": u32 = 2,
        /// The time over which attempts are counted.
        interval "Interval": Period = Period::from_secs(30 * 60),
        /// The wait before each restart, to which up to a quarter is added at random.
        delay "Delay": Period = Period::from_secs(15),
        /// What follows the last attempt.
        mode "Mode": RestartMode = RestartMode::Fail,
        /// Whether templates are rendered again before each restart.
        render_templates "RenderTemplates": bool,
    }
}

impl RestartPolicy {
    /// The default policy for a job of this type.
    pub fn usual(kind: JobType) -> Self {
        match kind {
            JobType::Service | JobType::System => Self::default(),
            _ => Self { attempts: 3, interval: Period::from_secs(24 * 3600), ..Self::default() },
        }
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        let Self { attempts, interval, delay, mode, .. } = *self;
        let ambiguous = attempts == 0 && mode == RestartMode::Delay;
        check.require("Attempts", !ambiguous, "`attempts = 0` needs `mode = \"fail\"`");
        check.require(
            "Interval",
            interval >= Period::from_secs(5),
            "`interval` must be at least 5s",
        );
        if delay.saturating_mul(attempts.into()) > interval {
            check.error(format!(
                "{attempts} restarts with a delay of {delay} do not fit in {interval}"
            ));
        }
    }
}
