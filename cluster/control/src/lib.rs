//! What Drover's leader and nodes decide, as state machines that do no I/O and read no clock.

mod clock;
pub mod node;

pub use clock::Now;
