//! How well the simulated network and disks work.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

/// How often messages go astray, and how long a message, a sync or applying a batch takes.
///
/// Chances run from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conditions {
    /// The chance that a message is lost.
    pub loss: f64,
    /// The chance that a message arrives twice.
    pub repeats: f64,
    /// The usual upper bound on the time that a message, a sync or a batch takes.
    pub delay: Duration,
    /// The chance that a message, a sync or a batch is late.
    pub late: f64,
    /// The upper bound on the time taken when late.
    pub late_delay: Duration,
}

impl Conditions {
    /// Nothing is lost, and all is quick.
    pub const CALM: Self = Self {
        loss: 0.0,
        repeats: 0.0,
        delay: Duration::from_millis(2),
        late: 0.0,
        late_delay: Duration::ZERO,
    };

    /// Some messages are lost or repeated, and a few things outlast an election.
    pub const ROUGH: Self = Self {
        loss: 0.05,
        repeats: 0.05,
        delay: Duration::from_millis(15),
        late: 0.02,
        late_delay: Duration::from_secs(1),
    };

    /// How many times a message arrives.
    pub(super) fn draw_copies(&self, rng: &mut SmallRng) -> usize {
        match rng.random::<f64>() {
            draw if draw < self.loss => 0,
            draw if draw < self.loss + self.repeats => 2,
            _ => 1,
        }
    }

    pub(super) fn draw_delay(&self, rng: &mut SmallRng) -> Duration {
        let longest = if rng.random::<f64>() < self.late { self.late_delay } else { self.delay };
        longest / 1024 * rng.random_range(0..1024)
    }
}
