//! HTTPS, with the certificates that the client was given.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_model::ClientTls;
use rustls::CertificateError::{
    BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Client, Error};

const ADDRESS: &str = "-address or NOMAD_ADDR";
const CA: &str = "-ca-cert or NOMAD_CACERT";
const CERT: &str = "-client-cert or NOMAD_CLIENT_CERT";
const KEY: &str = "-client-key or NOMAD_CLIENT_KEY";
const NAME: &str = "-tls-server-name or NOMAD_TLS_SERVER_NAME";

fn unreadable(path: &Path, setting: &str, why: impl Display) -> Error {
    Error::Settings(format!("cannot read {} ({setting}): {why}", path.display()))
}

fn unusable(why: impl Display) -> Error {
    Error::Settings(format!("cannot set up TLS: {why}"))
}

fn certificates(path: &Path, setting: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|why| unreadable(path, setting, why))
}

impl Client {
    /// What mends a failed exchange, if TLS is to blame.
    pub(super) fn tls_advice(&self, failure: &(dyn std::error::Error + 'static)) -> Option<String> {
        let causes = || std::iter::successors(Some(failure), |cause| cause.source());
        let io = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
        let Some(error) = io.and_then(|io| io.get_ref()?.downcast_ref::<rustls::Error>()) else {
            let is_garbled =
                causes().any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse));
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

    pub(super) async fn secure(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<TlsStream<TcpStream>, Error> {
        let config = match self.tls_config.get() {
            Some(config) => config,
            None => {
                let config = Arc::new(configure(&self.tls)?);
                self.tls_config.get_or_init(|| config)
            }
        };
        let name = self.tls_server_name.as_deref().unwrap_or(host).to_owned();
        let name = ServerName::try_from(name).map_err(|why| unusable(format!("{why} ({NAME})")))?;
        let handshake = TlsConnector::from(Arc::clone(config)).connect(name, socket);
        handshake.await.map_err(|cause| self.no_answer(cause))
    }
}

fn configure(tls: &ClientTls) -> Result<ClientConfig, Error> {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    let builder = match tls.skip_verify {
        true => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Trusting(algorithms)))
        }
        false => builder.with_root_certificates(authorities(&tls.ca_files)?),
    };
    let Some((chain, key)) = &tls.identity else { return Ok(builder.with_no_client_auth()) };
    if chain.as_os_str().is_empty() || key.as_os_str().is_empty() {
        return Err(unusable(format!(
            "a client's certificate ({CERT}) and its key ({KEY}) go together"
        )));
    }
    let key = PrivateKeyDer::from_pem_file(key).map_err(|why| unreadable(key, KEY, why))?;
    builder.with_client_auth_cert(certificates(chain, CERT)?, key).map_err(|why| {
        unusable(format!("{why}; {CERT} must name a certificate, and {KEY} its key"))
    })
}

/// The system's only if none are named: a folder that turns out empty must not widen the trust.
fn authorities(named: &[PathBuf]) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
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
            roots.add_parsable_certificates(certificates(file, CA)?);
        }
    }
    if named.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    } else if roots.is_empty() {
        return Err(unusable(format!("{} ({CA}) holds no certificate", named[0].display())));
    }
    Ok(roots)
}

/// For `skip_verify`: any certificate will do, if the agent holds its key.
#[derive(Debug)]
struct Trusting(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
