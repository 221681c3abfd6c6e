//! The current time, which callers pass to the state machines.

use std::time::Instant;

use drover_model::Timestamp;

/// One moment, read from both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// The monotonic clock. Every lease and timeout runs on it.
    pub instant: Instant,
    /// The wall clock, which may step either way. It is for calendars, and for times that are shown.
    pub wall: Timestamp,
}

impl Now {
    /// Reads this machine's clocks. Only the code that drives a state machine calls this.
    pub fn read() -> Self {
        Self { instant: Instant::now(), wall: Timestamp::now() }
    }
}
