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
    /// Its settings contradict each other.
    #[error("the agent's settings cannot be used: {0}")]
    Settings(String),
    /// It would let anybody on the network change the cluster.
    #[error(
        "this agent does not start, because {exposure}. {}, or set `insecure = true` to accept that. With `bind_addr = \"127.0.0.1\"` it serves only this machine",
        if *is_upgrading { "Take `tls.rpc_upgrade_mode` out" } else { "Switch access control on with `acl { enabled = true }`, which also has agents authenticate each other (`cluster init` does it all)" }
    )]
    Exposed {
        /// Who could do what.
        exposure: String,
        /// Whether `rpc_upgrade_mode` is set.
        is_upgrading: bool,
    },
    /// An operator has purged its node, so it has stopped its tasks.
    #[error("{0}. Its tasks have been stopped; with a join secret it can join as a new node")]
    Removed(String),
    /// Its folder cannot be used.
    #[error("cannot use the data folder {}: {cause}", path.display())]
    DataDir {
        /// The folder.
        path: PathBuf,
        /// The I/O error.
        cause: std::io::Error,
    },
    /// One of its ports cannot be opened.
    #[error("cannot use {address} for {what}: {cause}")]
    Listen {
        /// What the port is for.
        what: &'static str,
        /// Where it was to be.
        address: SocketAddr,
        /// The I/O error.
        cause: std::io::Error,
    },
    /// One of its own tasks has panicked.
    #[error("the agent has broken down, please report this: {0}")]
    Internal(String),
    /// Its certificates cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// Its server has failed.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// Its client cannot start or go on.
    #[error(transparent)]
    Client(#[from] ClientError),
}
