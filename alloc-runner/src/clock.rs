//! The time for timeouts whose start or end is stored.

use std::sync::LazyLock;
use std::time::Instant;

use drover_model::{Period, Timestamp};

/// The wall clock as it was when this process first read it, and since then the monotonic clock.
///
/// It never steps, and is near enough to that of an earlier agent for a time to be handed on.
pub(crate) fn steady() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> =
        LazyLock::new(|| (Timestamp::now(), Instant::now()));
    START.0 + Period::from(START.1.elapsed())
}
