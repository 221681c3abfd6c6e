//! The model, through its public interface.

#[cfg(feature = "testing")]
mod claims;
#[cfg(feature = "testing")]
mod counts;
#[cfg(feature = "testing")]
mod devices;
mod fuzz;
#[cfg(feature = "testing")]
mod job_affinities;
mod jobs;
