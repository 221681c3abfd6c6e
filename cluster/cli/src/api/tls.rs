//! HTTPS, with the certificates that the client was given.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_model::ClientTls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Client, Error};

fn unreadable(path: &Path, why: impl Display) -> Error {
    Error::Settings(format!("cannot read {}: {why}", path.display()))
}

fn unusable(why: impl Display) -> Error {
    Error::Settings(format!("cannot set up TLS: {why}"))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|why| unreadable(path, why))
}

impl Client {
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
        let name = ServerName::try_from(name).map_err(unusable)?;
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
        return Err(unusable("a client's certificate and its key go together"));
    }
    let key = PrivateKeyDer::from_pem_file(key).map_err(|why| unreadable(key, why))?;
    builder.with_client_auth_cert(certificates(chain)?, key).map_err(unusable)
}

/// The system's only if none are named: a folder that turns out empty must not widen the trust.
fn authorities(named: &[PathBuf]) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    for path in named {
        let files: Vec<PathBuf> = match path.is_dir() {
            true => {
                let entries = path.read_dir().map_err(|why| unreadable(path, why))?;
                entries.flatten().map(|entry| entry.path()).collect()
            }
            false => vec![path.clone()],
        };
        for file in files.iter().filter(|file| !file.is_dir()) {
            roots.add_parsable_certificates(certificates(file)?);
        }
    }
    if named.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    } else if roots.is_empty() {
        return Err(unusable(format!("{} holds no certificate", named[0].display())));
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
