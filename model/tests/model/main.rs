//! The model, through its public interface.

#[cfg(feature = "testing")]
mod claims;
mod fuzz;
mod jobs;
