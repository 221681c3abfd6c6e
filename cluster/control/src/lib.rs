//! What Drover's leader and nodes decide, as state machines that do no I/O and read no clock.

mod clock;
#[cfg(feature = "leader")]
mod leader;
pub mod node;

pub use clock::Now;
#[cfg(feature = "leader")]
pub use leader::*;
