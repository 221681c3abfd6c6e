//! How a client of an HTTP API secures its connections.

use std::path::PathBuf;

/// The certificates for reaching a Consul, a Vault or an agent. The default trusts the system's authorities.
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

impl ClientTls {
    /// The PEM text of the authorities, and that of the certificate with its key. Either may be empty.
    #[doc(hidden)] // For the clients of Consul and Vault.
    pub fn read(&self) -> std::io::Result<[Vec<u8>; 2]> {
        let join = |files: Vec<&PathBuf>| {
            let read = |file: &PathBuf| {
                std::fs::read(file).map_err(|error| {
                    std::io::Error::other(format!("cannot read {}: {error}", file.display()))
                })
            };
            files
                .into_iter()
                .map(read)
                .collect::<std::io::Result<Vec<_>>>()
                .map(|texts| texts.join(&b'\n'))
        };
        Ok([
            join(self.ca_files.iter().collect())?,
            join(self.identity.iter().flat_map(|(chain, key)| [chain, key]).collect())?,
        ])
    }
}

/// The innermost cause. Those around an HTTP client's say little, and quote a URL that may hold a secret.
#[doc(hidden)] // For the HTTP clients of the other crates.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
