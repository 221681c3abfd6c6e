//! The model, through its public interface.

mod fuzz;
mod jobs;
