//! HTTPS, with the certificates that the client was given.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use drover_model::{ClientTls, root_cause};
use reqwest::{Certificate, ClientBuilder, Identity};
use rustls::CertificateError::{
    BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer,
};

use super::connection::causes;
use super::{Client, Error};

const ADDRESS: &str = "-address or NOMAD_ADDR";
const CA: &str = "-ca-cert or NOMAD_CACERT";
const CERT: &str = "-client-cert or NOMAD_CLIENT_CERT";
const KEY: &str = "-client-key or NOMAD_CLIENT_KEY";
pub(super) const NAME: &str = "-tls-server-name or NOMAD_TLS_SERVER_NAME";

fn unreadable(path: &Path, setting: &str, why: impl Display) -> Error {
    Error::Settings(format!("cannot read {} ({setting}): {why}", path.display()))
}

pub(super) fn unusable(why: impl Display) -> Error {
    Error::Settings(format!("cannot set up TLS: {why}"))
}

fn read(path: &Path, setting: &str) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|why| unreadable(path, setting, why))
}

impl Client {
    /// Advice on fixing a failed request, if TLS caused the failure.
    pub(super) fn tls_advice(&self, failure: &(dyn std::error::Error + 'static)) -> Option<String> {
        let Some(error) = causes(failure).find_map(|cause| cause.downcast_ref::<rustls::Error>())
        else {
            let is_garbled = causes(failure)
                .any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse));
            return (is_garbled && self.address.starts_with("http://")).then(|| {
                format!("it does not answer in plain HTTP; if it uses TLS, begin the address with https:// ({ADDRESS})")
            });
        };
        Some(match error {
            rustls::Error::InvalidMessage(_) => {
                format!("it does not use TLS; begin the address with http:// ({ADDRESS})")
            }
            rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => format!(
                "its certificate is of an authority that is not trusted; name that authority's file with {CA}. If the cluster issues its certificates, that is ca.pem in an agent's data folder"
            ),
            rustls::Error::InvalidCertificate(
                cause @ (NotValidForName | NotValidForNameContext { .. }),
            ) => {
                format!("{cause}; give one of its names with {NAME}")
            }
            rustls::Error::InvalidCertificate(cause) => {
                format!(
                    "its certificate is not valid: {cause}; check both machines' clocks, and {CA}"
                )
            }
            rustls::Error::AlertReceived(_) if self.tls.identity.is_none() => {
                format!(
                    "it asks for a certificate ({error}); give one with {CERT}, and its key with {KEY}"
                )
            }
            rustls::Error::AlertReceived(_) => {
                format!(
                    "it refuses the certificate in {CERT} ({error}), which must be current and of its authority"
                )
            }
            _ => return None,
        })
    }
}

#[allow(deprecated, reason = "ring builds with a C compiler alone")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For plain HTTP. This spares reading the system's authorities, and leaves the choice of the
/// process's crypto provider to the program.
pub(super) fn unused(builder: ClientBuilder) -> Result<ClientBuilder, Error> {
    let config = rustls::ClientConfig::builder_with_provider(provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(unusable)?;
    let trusting_nobody = config.with_root_certificates(rustls::RootCertStore::empty());
    Ok(builder.tls_backend_preconfigured(trusting_nobody.with_no_client_auth()))
}

pub(super) fn configure(builder: ClientBuilder, tls: &ClientTls) -> Result<ClientBuilder, Error> {
    let _may_have_one = provider().install_default();
    let builder = match &tls.ca_files[..] {
        _ if tls.skip_verify => builder.tls_danger_accept_invalid_certs(true),
        [] => builder,
        named => builder.tls_certs_only(authorities(named)?),
    };
    let Some((chain, key)) = &tls.identity else { return Ok(builder) };
    if chain.as_os_str().is_empty() || key.as_os_str().is_empty() {
        return Err(unusable(format!(
            "a client's certificate ({CERT}) and its key ({KEY}) go together"
        )));
    }
    let pem = [read(key, KEY)?, read(chain, CERT)?].join(&b'\n');
    Ok(builder.identity(Identity::from_pem(&pem).map_err(|error| refused(&error, tls))?))
}

/// Why no client can be made with `tls`.
pub(super) fn refused(error: &reqwest::Error, tls: &ClientTls) -> Error {
    let why = root_cause(error);
    unusable(match tls.identity {
        Some(_) => format!("{why}; {CERT} must name a certificate, and {KEY} its key"),
        None => format!("{why}; check {CA}"),
    })
}

/// A folder that turns out empty must not widen the trust to the system's authorities.
fn authorities(named: &[PathBuf]) -> Result<Vec<Certificate>, Error> {
    let mut roots = Vec::new();
    for path in named {
        let files: Vec<PathBuf> = match path.is_dir() {
            true => {
                let entries = path
                    .read_dir()
                    .map_err(|why| unreadable(path, "-ca-path or NOMAD_CAPATH", why))?;
                entries.flatten().map(|entry| entry.path()).collect()
            }
            false => vec![path.clone()],
        };
        for file in files.iter().filter(|file| !file.is_dir()) {
            let found = Certificate::from_pem_bundle(&read(file, CA)?);
            roots.extend(found.map_err(|why| unreadable(file, CA, root_cause(&why)))?);
        }
    }
    match roots.is_empty() {
        true => Err(unusable(format!("{} ({CA}) holds no certificate", named[0].display()))),
        false => Ok(roots),
    }
}
