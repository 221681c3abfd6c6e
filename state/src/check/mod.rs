//! What must hold of the tables after every command.

mod indexes;
mod references;
mod summaries;
#[cfg(test)]
mod tests;

use drover_model::{JobKey, JobStatus};

use crate::State;

/// A way in which a state contradicts itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it all")]
pub enum Inconsistency {
    #[error("the index of {index} differs from the records, at {at}")]
    #[non_exhaustive]
    Index { index: &'static str, at: String },
    #[error("job {job} counts {stored} {what}, and a recount finds {found}")]
    #[non_exhaustive]
    Summary { job: JobKey, what: String, stored: u32, found: u32 },
    #[error("job {job} is {stored}, and by its allocations and evaluations it is {found}")]
    #[non_exhaustive]
    Status { job: JobKey, stored: JobStatus, found: JobStatus },
    #[error("{record} needs {missing}, which is not there")]
    #[non_exhaustive]
    Reference { record: String, missing: String },
    #[error("{record} is from a write that the state has not reached")]
    #[non_exhaustive]
    Ahead { record: String },
}

type Checked = Result<(), Inconsistency>;

impl State {
    /// Tests that each index and summary equals a recount, and that no reference dangles.
    ///
    /// It looks at every record, and returns the first fault that it finds.
    pub fn check(&self) -> Result<(), Inconsistency> {
        // The later ones find their records by the indexes.
        indexes::check(self)?;
        references::check(self)?;
        summaries::check(self)
    }
}
