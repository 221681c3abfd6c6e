//! Mutual TLS between agents, and the same certificate for HTTPS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::connection::Socket;
use super::frame::breach;
use super::lock;
use crate::Role;

/// Where an agent's certificates are, and how strictly others' are checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsSettings {
    /// The authorities that sign every agent's certificate, in PEM.
    pub ca_file: PathBuf,
    /// This agent's certificate, in PEM.
    pub cert_file: PathBuf,
    /// Its key, in PEM.
    pub key_file: PathBuf,
    /// Whether agents must be named `server.REGION.nomad` or `client.REGION.nomad`.
    pub verify_names: bool,
    /// Whether HTTPS callers must show a certificate of the authority.
    pub verify_https_client: bool,
    /// Whether TLS 1.2 is refused.
    pub only_tls13: bool,
}

/// Why certificates cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", path.display())]
pub struct TlsError {
    path: PathBuf,
    cause: String,
}

/// An agent's certificates. Clones share them, so that a reload reaches all.
#[derive(Clone, Debug)]
pub struct Tls(Arc<Mutex<Loaded>>);

#[derive(Clone, Debug)]
struct Loaded {
    dialling: Arc<ClientConfig>,
    rpc: Arc<ServerConfig>,
    https: Arc<ServerConfig>,
    verify_names: bool,
}

impl Tls {
    /// Reads the files that `settings` name.
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        Ok(Self(Arc::new(Mutex::new(Loaded::read(settings)?))))
    }

    /// Reads them for the connections to come. After an error the old ones stay in use.
    pub fn reload(&self, settings: &TlsSettings) -> Result<(), TlsError> {
        *lock(&self.0) = Loaded::read(settings)?;
        Ok(())
    }

    /// Takes an HTTPS caller's handshake.
    #[doc(hidden)] // For the agent.
    pub async fn accept_https(
        &self,
        socket: TcpStream,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let config = Arc::clone(&lock(&self.0).https);
        TlsAcceptor::from(config).accept(socket).await
    }

    pub(super) async fn connect(
        &self,
        socket: TcpStream,
        region: &str,
    ) -> io::Result<Box<dyn Socket>> {
        let config = Arc::clone(&lock(&self.0).dialling);
        let name =
            ServerName::try_from(format!("server.{region}.nomad")).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config).connect(name, socket).await?))
    }

    /// Takes the handshake of an agent that calls a server of `region`.
    pub(super) async fn accept(
        &self,
        socket: TcpStream,
        region: &str,
    ) -> io::Result<(Box<dyn Socket>, Role)> {
        let loaded = lock(&self.0).clone();
        let stream = TlsAcceptor::from(loaded.rpc).accept(socket).await?;
        let role = match stream.get_ref().1.peer_certificates() {
            Some([certificate, ..]) if loaded.verify_names => role_of(certificate, region)?,
            _ => Role::Unverified,
        };
        Ok((Box::new(stream), role))
    }
}

fn role_of(certificate: &CertificateDer<'_>, region: &str) -> io::Result<Role> {
    let parsed =
        webpki::EndEntityCert::try_from(certificate).map_err(|error| breach(error.to_string()))?;
    let names: Vec<&str> = parsed.valid_dns_names().collect();
    let regions = |role: &'static str| {
        names.iter().filter_map(move |name| name.strip_prefix(role)?.strip_suffix(".nomad"))
    };
    let own = regions("server.").find(|named| *named == region);
    match own.or_else(|| regions("server.").next()) {
        Some(region) => Ok(Role::Server { region: region.to_owned() }),
        None if regions("client.").any(|named| named == region) => Ok(Role::Client),
        None => Err(breach(format!(
            "its certificate names {names:?}, and neither a server nor client.{region}.nomad"
        ))),
    }
}

fn in_file<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    move |cause| TlsError { path: path.to_owned(), cause: cause.to_string() }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(read.map_err(in_file(path))?)
        .filter(|found| !found.is_empty())
        .ok_or_else(|| in_file(path)("it holds no certificate in PEM"))
}

impl Loaded {
    fn read(settings: &TlsSettings) -> Result<Self, TlsError> {
        let TlsSettings { ca_file, cert_file, key_file, .. } = settings;
        let mut roots = RootCertStore::empty();
        for authority in certificates(ca_file)? {
            roots.add(authority).map_err(in_file(ca_file))?;
        }
        let (roots, chain) = (Arc::new(roots), certificates(cert_file)?);
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(in_file(key_file))?;
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let versions =
            if settings.only_tls13 { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };

        let serving = |needs_certificate: bool| {
            let callers = match needs_certificate {
                true => {
                    WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
                        .build()
                        .map_err(in_file(ca_file))?
                }
                false => WebPkiClientVerifier::no_client_auth(),
            };
            ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(versions)
                .and_then(|config| {
                    config
                        .with_client_cert_verifier(callers)
                        .with_single_cert(chain.clone(), key.clone_key())
                })
                .map(Arc::new)
                .map_err(in_file(key_file))
        };
        let (rpc, https) = (serving(true)?, serving(settings.verify_https_client)?);

        let servers: Arc<dyn ServerCertVerifier> = match settings.verify_names {
            true => WebPkiServerVerifier::builder_with_provider(roots, provider.clone())
                .build()
                .map_err(in_file(ca_file))?,
            false => Arc::new(AnyName { roots, provider: provider.clone() }),
        };
        let dialling = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .and_then(|config| {
                config
                    .dangerous()
                    .with_custom_certificate_verifier(servers)
                    .with_client_auth_cert(chain, key)
            })
            .map_err(in_file(key_file))?;
        Ok(Self { dialling: Arc::new(dialling), rpc, https, verify_names: settings.verify_names })
    }
}

/// Takes any certificate that the authority has signed.
#[derive(Debug)]
struct AnyName {
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            algorithms,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
