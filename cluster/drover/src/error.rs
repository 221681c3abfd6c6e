//! Why a cluster cannot start or go on.

use std::io;
use std::path::PathBuf;

use drover_agent::AgentError;

/// Why a cluster cannot start or go on. A call about a job fails with an [`Error`](crate::Error).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// `raw_exec` is asked for in a program that cannot supervise its tasks.
    #[error("raw_exec needs `drover::supervisor::run_if_requested()` as the first call in `main`")]
    NoSupervisor,
    /// Another cluster, in this process or in another, has the folder.
    #[error("the folder {} is in use by another cluster; stop that first", path.display())]
    FolderInUse {
        /// The folder.
        path: PathBuf,
    },
    /// The node has not registered with the server in time.
    #[error("the node has not become ready: {reason}")]
    NotReady {
        /// What is known of the cause.
        reason: String,
    },
    /// The system has refused it a thread.
    #[error("cannot start the cluster's threads: {0}")]
    Threads(io::Error),
    /// Its thread has panicked, as when the function that makes a driver does.
    #[error("the cluster's thread has panicked")]
    Panicked,
    /// Its server or its node cannot start or go on, as after a panic in a controller.
    #[error(transparent)]
    Agent(AgentError),
}

impl From<AgentError> for ClusterError {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::DataDir { path, cause } if cause.kind() == io::ErrorKind::ResourceBusy => {
                Self::FolderInUse { path }
            }
            other => Self::Agent(other),
        }
    }
}
