//! HTTPS, with the certificates that flags and variables name.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::connection::{Target, setting};

fn certificates(path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))
}

impl Target {
    pub(super) async fn secure(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<TlsStream<TcpStream>> {
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let provider = rustls::crypto::ring::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?;
        let builder = match self.tls_skip_verify
            || setting(&None, "NOMAD_SKIP_VERIFY")
                .is_some_and(|value| matches!(value.as_str(), "1" | "true"))
        {
            true => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Trusting(algorithms)))
            }
            false => builder.with_root_certificates(self.authorities()?),
        };
        let config = match (
            setting(&self.client_cert, "NOMAD_CLIENT_CERT"),
            setting(&self.client_key, "NOMAD_CLIENT_KEY"),
        ) {
            (Some(chain), Some(key)) => builder.with_client_auth_cert(
                certificates(&chain.into())?,
                PrivateKeyDer::from_pem_file(&key).with_context(|| format!("cannot read {key}"))?,
            )?,
            (None, None) => builder.with_no_client_auth(),
            _ => bail!("-client-cert and -client-key go together"),
        };
        let name = ServerName::try_from(
            setting(&self.tls_server_name, "NOMAD_TLS_SERVER_NAME")
                .unwrap_or_else(|| host.to_owned()),
        )?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, socket).await?)
    }

    fn authorities(&self) -> Result<RootCertStore> {
        let files: Vec<PathBuf> = match (
            setting(&self.ca_cert, "NOMAD_CACERT"),
            setting(&self.ca_path, "NOMAD_CAPATH"),
        ) {
            (Some(file), _) => vec![file.into()],
            (None, Some(folder)) => std::fs::read_dir(&folder)
                .with_context(|| format!("cannot read {folder}"))?
                .flatten()
                .map(|entry| entry.path())
                .collect(),
            (None, None) => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        for file in files.iter().filter(|file| !file.is_dir()) {
            roots.add_parsable_certificates(certificates(file)?);
        }
        if files.is_empty() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        Ok(roots)
    }
}

/// For `-tls-skip-verify`: any certificate will do, if the agent holds its key.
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
