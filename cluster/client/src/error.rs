//! Why a client cannot start or go on.

use std::path::{Path, PathBuf};

/// Why a client cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// One of the client's files or folders cannot be used.
    #[error("{}: {cause}", path.display())]
    Data {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The machine does not match the client's settings.
    #[error("{0}")]
    Machine(String),
    /// A part of the client has failed, which is a bug. The tasks keep running.
    #[error("the client has stopped, and its tasks go on: {0}")]
    Stopped(String),
}

impl ClientError {
    pub(crate) fn data(path: &Path, cause: impl ToString) -> Self {
        Self::Data { path: path.to_owned(), cause: cause.to_string() }
    }
}
