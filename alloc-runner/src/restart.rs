//! Whether and when a task that has ended is started again.

use drover_model::job::{RestartMode, RestartPolicy};
use drover_model::{Period, Timestamp};
use serde::{Deserialize, Serialize};

/// The restarts that a task has used in its current interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    since: Timestamp,
    used: u32,
}

/// What a policy says about one more restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// An attempt is left. Start the task after this delay.
    Restart(Period),
    /// None is left. Start the task after this delay, in the next interval.
    WaitOutInterval(Period),
    /// None is left, and the task fails.
    GiveUp,
}

impl Attempts {
    /// An interval that begins at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self { since: now, used: 0 }
    }

    /// Asks for a restart at `now`. `jitter` is any random number, and adds up to a quarter to the
    /// policy's delay.
    pub fn next(&mut self, policy: &RestartPolicy, now: Timestamp, jitter: u64) -> Verdict {
        if now >= self.since + policy.interval {
            *self = Self::new(now);
        }
        if self.used < policy.attempts {
            self.used += 1;
            let extra = Period::from_nanos(jitter % (policy.delay.as_nanos() / 4 + 1));
            return Verdict::Restart(policy.delay + extra);
        }
        match policy.mode {
            RestartMode::Delay => Verdict::WaitOutInterval(self.since + policy.interval - now),
            _ => Verdict::GiveUp,
        }
    }
}
