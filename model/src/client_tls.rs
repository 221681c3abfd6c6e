//! How a client of another system's API secures its connections.

use std::path::PathBuf;

/// The certificates for reaching a Consul or a Vault. The default trusts the system's authorities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientTls {
    /// PEM files with the only authorities to trust.
    pub ca_files: Vec<PathBuf>,
    /// The PEM files of a certificate to show, and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether any certificate will do.
    pub skip_verify: bool,
}
