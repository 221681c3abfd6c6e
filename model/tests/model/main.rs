//! The model, through its public interface.

mod claims;
mod fuzz;
mod jobs;
