//! Why a server cannot start or go on.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_state::raft::Failure;

/// Why a server cannot start or go on.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    /// Its folder cannot be used, or is not what it should be.
    #[error("{}: {cause}", path.display())]
    Data {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Its settings contradict each other, or do not suit its cluster.
    #[error("{0}")]
    Settings(String),
    /// Its log has failed, so it acknowledges no more writes.
    #[error("the log has stopped: {0}")]
    Log(Arc<Failure>),
    /// It cannot use a socket, or has given up on finding other servers.
    #[error("{0}")]
    Network(String),
    /// One of its own parts has broken down.
    #[error("the server has broken down: {0}")]
    Internal(String),
}

impl ServerError {
    pub(crate) fn data(path: &Path, cause: impl ToString) -> Self {
        Self::Data { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn settings(cause: impl ToString) -> Self {
        Self::Settings(cause.to_string())
    }

    pub(crate) fn socket(cause: io::Error) -> Self {
        Self::Network(format!("cannot use a socket: {cause}"))
    }
}
