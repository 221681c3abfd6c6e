//! Why an agent cannot start or go on.

use std::net::SocketAddr;
use std::path::PathBuf;

use drover_client::ClientError;
use drover_rpc::TlsError;
use drover_server::ServerError;

/// Why an agent cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// Its settings do not go together.
    #[error("the agent's settings cannot be used: {0}")]
    Settings(String),
    /// Its folder cannot be used.
    #[error("cannot use the data folder {}: {cause}", path.display())]
    #[non_exhaustive]
    DataDir {
        /// The folder.
        path: PathBuf,
        /// Why not.
        cause: std::io::Error,
    },
    /// One of its ports cannot be opened.
    #[error("cannot use {address} for {what}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// What the port is for.
        what: &'static str,
        /// Where it was to be.
        address: SocketAddr,
        /// Why not.
        cause: std::io::Error,
    },
    /// Its certificates cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// Its server has failed.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// Its client cannot start.
    #[error(transparent)]
    Client(#[from] ClientError),
}
