//! Why a call has failed.

use std::io;

use drover_jobspec::Diagnostics;
use drover_model::{Index, JobId};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call has failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address, a token, a certificate or the route cannot be used. Nothing was sent.
    #[error("{0}")]
    Settings(String),
    /// The agent could not be connected to. Nothing was sent.
    #[error("cannot reach an agent at {address}")]
    Unreachable {
        /// Where the agent should have been.
        address: String,
        /// What went wrong.
        source: io::Error,
    },
    /// The connection ended too soon, or TLS failed. A write may or may not have been made.
    #[error("no answer from {address}")]
    NoAnswer {
        /// Where the agent is.
        address: String,
        /// What went wrong.
        source: Cause,
    },
    /// The agent refused: 400 for a bad request, 403 for a missing right, 404 for a missing record.
    #[error("{} (status {status})", .message.trim())]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The agent's reason.
        message: String,
    },
    /// A variable is locked, or does not have the expected index.
    #[error("the variable is locked, or has changed: its modify index is {modify_index}")]
    Conflict {
        /// The variable's current modify index; 0 if it does not exist.
        modify_index: Index,
    },
    /// A job file has mistakes. Nothing was sent.
    #[error(transparent)]
    InvalidJob(Diagnostics),
    /// The servers have refused a submitted job, such as for a driver that they do not have.
    #[error("job \"{job}\" is refused: {reason}")]
    JobRefused {
        /// The job.
        job: JobId,
        /// The servers' reason.
        reason: String,
    },
    /// The job that was to be watched, waited for or stopped does not exist.
    #[error("there is no job \"{job}\"")]
    NoSuchJob {
        /// The job.
        job: JobId,
    },
    /// The job that was waited for has failed.
    #[error("job \"{job}\" has failed: {reason}")]
    JobFailed {
        /// The job.
        job: JobId,
        /// Which task or deployment has failed, and why.
        reason: String,
    },
    /// No node can take the job that was waited for. It stays registered.
    #[error("job \"{job}\" cannot be placed: {reason}")]
    JobUnplaced {
        /// The job.
        job: JobId,
        /// The scheduler's explanation.
        reason: String,
    },
    /// The job that was waited for has been stopped.
    #[error("job \"{job}\" has been stopped")]
    JobStopped {
        /// The job.
        job: JobId,
    },
    /// What came back is not an agent's answer to that call.
    #[error("the answer is not as expected")]
    Unexpected(#[source] Cause),
}

impl Error {
    /// The HTTP status, if the agent has refused the call.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            Self::Conflict { .. } => Some(409),
            Self::JobRefused { .. } => Some(400),
            Self::NoSuchJob { .. } => Some(404),
            _ => None,
        }
    }

    /// Whether the call timed out because the agent stopped answering.
    pub fn is_timeout(&self) -> bool {
        let cause = match self {
            Self::Unreachable { source, .. } => Some(source),
            Self::NoAnswer { source, .. } => source.downcast_ref::<io::Error>(),
            _ => None,
        };
        cause.is_some_and(|cause| cause.kind() == io::ErrorKind::TimedOut)
    }

    /// For a call about `job`, in which only the job can be missing.
    pub(super) fn of_job(self, job: &JobId) -> Self {
        if self.status() == Some(404) { Self::NoSuchJob { job: job.clone() } } else { self }
    }

    pub(super) fn unexpected(cause: serde_json::Error) -> Self {
        Self::Unexpected(cause.into())
    }
}
