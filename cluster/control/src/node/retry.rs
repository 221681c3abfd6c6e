//! Pauses that grow while calls fail.

use std::time::Duration;

use rand::{Rng, RngExt};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Retry(Duration);

impl Retry {
    pub(super) fn has_failed(&self) -> bool {
        !self.0.is_zero()
    }

    pub(super) fn next_pause(&mut self, rng: &mut impl Rng) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.0.mul_f64(rng.random_range(0.5..1.0))
    }
}
