//! How a client of an HTTP API secures its connections.

use std::fmt::Display;
use std::path::PathBuf;

/// The certificates for reaching a Consul, a Vault or an agent. The default trusts the system's authorities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientTls {
    /// PEM files with the only authorities to trust.
    pub ca_files: Vec<PathBuf>,
    /// The PEM files of the client certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether to skip verifying the server's certificate.
    pub skip_verify: bool,
}

impl ClientTls {
    /// The PEM text of the authorities, and that of the certificate with its key. Either may be empty.
    ///
    /// `read` gives a file's content. An error names the file.
    pub fn pem<E: Display>(
        &self,
        read: impl Fn(PathBuf) -> Result<Vec<u8>, E>,
    ) -> Result<[Vec<u8>; 2], String> {
        let read = |file: &PathBuf| {
            read(file.clone()).map_err(|error| format!("cannot read {}: {error}", file.display()))
        };
        let roots: Vec<_> = self.ca_files.iter().map(read).collect::<Result<_, _>>()?;
        let own = self.identity.iter().flat_map(|(chain, key)| [chain, key]);
        let own: Vec<_> = own.map(read).collect::<Result<_, _>>()?;
        Ok([roots.join(&b'\n'), own.join(&b'\n')])
    }
}

/// The message of an error's innermost cause.
///
/// An HTTP client's outer errors say little, and quote a URL that may hold a secret.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
