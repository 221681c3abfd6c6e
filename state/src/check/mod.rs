//! What must hold of the tables after every command.

mod claims;
mod dependencies;
mod indexes;
mod references;
mod summaries;
#[cfg(test)]
mod tests;

use drover_model::{AllocId, Instance, JobKey, JobStatus, NodeId, Share};

use crate::State;

/// A way in which a state contradicts itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it all")]
pub enum Inconsistency {
    #[error("the index of {index} differs from the records, at {at}")]
    Index { index: &'static str, at: String },
    #[error("job {job} counts {stored} {what}, and a recount finds {found}")]
    Summary { job: JobKey, what: String, stored: u32, found: u32 },
    #[error("job {job} is {stored}, and by its allocations and evaluations it is {found}")]
    Status { job: JobKey, stored: JobStatus, found: JobStatus },
    #[error("job {job} {problem}")]
    Dependency { job: JobKey, problem: String },
    #[error("{record} needs {missing}, which is not there")]
    Reference { record: String, missing: String },
    #[error("{instance} of node {node} is held by allocations {} and {}", .holders[0], .holders[1])]
    HeldTwice { node: NodeId, instance: Box<Instance>, holders: [AllocId; 2] },
    #[error("the shares of {device} of node {node} sum to {sum}")]
    Overbooked { node: NodeId, device: Instance, sum: Share },
    #[error("{record} is from a write that the state has not reached")]
    Ahead { record: String },
}

type Checked = Result<(), Inconsistency>;

impl State {
    /// Tests that each index and summary equals a recount, that no claim is held twice, and that no
    /// reference dangles.
    ///
    /// It looks at every record, and returns the first fault that it finds.
    pub fn check(&self) -> Result<(), Inconsistency> {
        // The later ones find their records by the indexes.
        indexes::check(self)?;
        claims::check(self)?;
        references::check(self)?;
        dependencies::check(self)?;
        summaries::check(self)
    }
}
