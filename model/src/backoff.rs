//! Exponential backoff between retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rand::{Rng, RngExt};

/// Gives pauses that double from the first to the longest. It does not sleep itself.
///
/// ```
/// use std::time::Duration;
///
/// let mut backoff = drover_model::Backoff::new(Duration::from_secs(1), Duration::from_secs(3));
/// assert_eq!([(); 4].map(|()| backoff.next_pause().as_secs()), [1, 2, 3, 3]);
/// backoff.reset();
/// assert_eq!(backoff.next_pause().as_secs(), 1);
/// ```
#[derive(Debug)]
pub struct Backoff {
    policy: ExponentialBuilder,
    longest: Duration,
    /// `None` until there has been a failure.
    pauses: Option<ExponentialBackoff>,
}

/// From 50 ms to 3 s, which suits a call to another agent.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(3))
    }
}

impl Backoff {
    /// A backoff whose pauses double from `first` up to `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self { policy: policy.without_max_times(), longest, pauses: None }
    }

    /// The pause after one more failure.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.pauses.get_or_insert_with(|| self.policy.build()).next();
        pause.map_or(self.longest, |pause| pause.min(self.longest))
    }

    /// Between half of [`Self::next_pause`] and all of it, so that many callers do not retry together.
    pub fn next_jittered(&mut self, rng: &mut impl Rng) -> Duration {
        self.next_pause().mul_f64(rng.random_range(0.5..1.0))
    }

    /// Whether there has been a failure since it was made or reset.
    pub fn has_failed(&self) -> bool {
        self.pauses.is_some()
    }

    /// Starts from the first pause again, as after a success.
    pub fn reset(&mut self) {
        self.pauses = None;
    }
}
