//! What Drover's leader and nodes decide, as state machines that do no I/O and read no clock.

mod clock;

pub use clock::Now;
