//! Whether and when a task that has ended is started again.

use drover_model::job::{RestartMode, RestartPolicy};
use drover_model::{Period, Timestamp};
use serde::{Deserialize, Serialize};

/// The restarts that a task has used in its current interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempts {
    since: Timestamp,
    used: u32,
}

/// What a policy says about one more restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RestartDecision {
    /// An attempt is left. Start the task after this delay.
    Restart(Period),
    /// None is left. Start the task after this delay, in the next interval.
    WaitOutInterval(Period),
    /// None is left, and the task fails.
    GiveUp,
}

impl Attempts {
    /// An interval that begins at `now`.
    pub(crate) fn new(now: Timestamp) -> Self {
        Self { since: now, used: 0 }
    }

    /// Asks for a restart at `now`. `jitter` is any random number, and adds up to a quarter to the
    /// policy's delay.
    pub(crate) fn next(
        &mut self,
        policy: &RestartPolicy,
        now: Timestamp,
        jitter: u64,
    ) -> RestartDecision {
        // An earlier agent's clock may have been ahead.
        self.since = self.since.min(now);
        if now >= self.since + policy.interval {
            *self = Self::new(now);
        }
        if self.used < policy.attempts {
            self.used += 1;
            let extra = Period::from_nanos(jitter % (policy.delay.as_nanos() / 4 + 1));
            return RestartDecision::Restart(policy.delay + extra);
        }
        match policy.mode {
            RestartMode::Delay => {
                RestartDecision::WaitOutInterval(self.since + policy.interval - now)
            }
            _ => RestartDecision::GiveUp,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_interval_allows_exactly_its_attempts(
            (attempts, interval, delay, waits) in (0..5_u32, 5..100_u64, 0..20_u64, any::<bool>()),
            exits in prop::collection::vec((0..40_u64, any::<u64>()), 0..50),
        ) {
            let interval = Period::from_secs(interval); let delay = Period::from_secs(delay);
            let mut policy = RestartPolicy::default();
            policy.attempts = attempts; policy.interval = interval; policy.delay = delay;
            policy.mode = if waits { RestartMode::Delay } else { RestartMode::Fail };
            let mut now = Timestamp::default();
            let mut tracker = Attempts::new(now); let mut end = now + interval; let mut granted = 0;
            for (lifetime, jitter) in exits {
                now = now + Period::from_secs(lifetime);
                if now >= end {
                    end = now + interval; granted = 0;
                }
                match tracker.next(&policy, now, jitter) {
                    RestartDecision::Restart(wait) => {
                        granted += 1;
                        prop_assert!(granted <= attempts);
                        prop_assert!(delay <= wait);
                        prop_assert!(wait.saturating_mul(4) <= delay.saturating_mul(5));
                        now = now + wait;
                    }
                    RestartDecision::WaitOutInterval(wait) => {
                        now = now + wait;
                        prop_assert_eq!((waits, granted, now), (true, attempts, end));
                    }
                    RestartDecision::GiveUp => prop_assert_eq!((waits, granted), (false, attempts)),
                }
            }
        }
    }
}
