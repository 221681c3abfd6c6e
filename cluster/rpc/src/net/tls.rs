//! Mutual TLS between agents, and the same certificate for HTTPS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use drover_model::NodeId;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::lock;
use super::movable::Movable;
use super::names::{AnyName, Names};
use crate::{Credentials, Role};

/// Where an agent's certificates are, and how strictly others' are checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsSettings {
    /// The authorities that sign every agent's certificate, in PEM.
    pub ca_file: PathBuf,
    /// This agent's certificate, in PEM.
    pub cert_file: PathBuf,
    /// Its key, in PEM.
    pub key_file: PathBuf,
    /// Whether agents must be named `server.REGION.nomad` or `client.REGION.nomad`, as by default.
    pub verify_names: bool,
    /// Whether HTTPS callers must show a certificate of the authority.
    pub verify_https_client: bool,
    /// Whether TLS 1.2 is refused.
    pub only_tls13: bool,
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            ca_file: PathBuf::new(),
            cert_file: PathBuf::new(),
            key_file: PathBuf::new(),
            verify_names: true,
            verify_https_client: false,
            only_tls13: false,
        }
    }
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
pub struct Tls(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    loaded: Mutex<Option<Arc<Loaded>>>,
    /// Set if the cluster issues the certificate, and holds that once it has.
    issued: Option<watch::Sender<Option<Credentials>>>,
    only_tls13: bool,
    /// Changes when the connections that have been accepted must end.
    distrust: watch::Sender<()>,
}

#[derive(Debug)]
struct Loaded {
    dialling: Arc<ClientConfig>,
    rpc: Arc<ServerConfig>,
    https: Arc<ServerConfig>,
    verify_names: bool,
    own_names: Names,
}

/// Who has finished a handshake with a server.
pub(super) enum Caller {
    Agent(Role, Option<NodeId>),
    /// It has no certificate, and may only ask for one.
    Applicant,
}

impl Tls {
    /// Reads the files that `settings` name.
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let tls = Self::empty(None, settings.only_tls13);
        tls.reload(settings).map(|()| tls)
    }

    /// An empty `Tls`, which fails every handshake until [`Self::install`] adds a certificate.
    pub fn issued_by_cluster(only_tls13: bool) -> Self {
        Self::empty(Some(watch::Sender::new(None)), only_tls13)
    }

    fn empty(issued: Option<watch::Sender<Option<Credentials>>>, only_tls13: bool) -> Self {
        let distrust = watch::Sender::new(());
        Self(Arc::new(Shared { loaded: Mutex::default(), issued, only_tls13, distrust }))
    }

    /// Rereads the certificates for new connections. On an error the old ones stay in use.
    pub fn reload(&self, settings: &TlsSettings) -> Result<(), TlsError> {
        let TlsSettings { ca_file, cert_file, key_file, .. } = settings;
        let read = |path| std::fs::read(path).map_err(in_file(path));
        let loaded =
            Loaded::new(settings, [&read(ca_file)?, &read(cert_file)?, &read(key_file)?], false)?;
        *lock(&self.0.loaded) = Some(Arc::new(loaded));
        Ok(())
    }

    /// Uses the `credentials` that the cluster has issued for new connections.
    pub fn install(&self, credentials: &Credentials) -> Result<(), TlsError> {
        let Credentials { authorities, chain, key, .. } = credentials;
        let pems = [authorities, chain, key.expose()].map(str::as_bytes);
        let settings = TlsSettings { only_tls13: self.0.only_tls13, ..TlsSettings::default() };
        let loaded = Loaded::new(&settings, pems, true);
        let loaded = loaded
            .map_err(|error| TlsError { path: "the cluster's certificate".into(), ..error })?;
        let mut current = lock(&self.0.loaded);
        *current = Some(Arc::new(loaded));
        if let Some(issued) = &self.0.issued {
            issued.send_replace(Some(credentials.clone()));
        }
        Ok(())
    }

    /// Closes the connections that a server has accepted so far, after a short grace period. Their
    /// peers must then pass a new handshake against the current certificates.
    pub fn end_connections(&self) {
        self.0.distrust.send_replace(());
    }

    /// Watches the certificate in use; `None` unless the cluster issues it.
    pub fn issued(&self) -> Option<watch::Receiver<Option<Credentials>>> {
        self.0.issued.as_ref().map(watch::Sender::subscribe)
    }

    /// The regions in which the certificate has `role`, which is `server` or `client`.
    pub fn regions_as(&self, role: &str) -> Vec<String> {
        let regions =
            |loaded: Arc<Loaded>| loaded.own_names.regions(role).map(str::to_owned).collect();
        self.loaded().map(regions).unwrap_or_default()
    }

    /// Takes an HTTPS caller's handshake.
    pub async fn accept_https(
        &self,
        socket: TcpStream,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        TlsAcceptor::from(Arc::clone(&self.loaded()?.https)).accept(socket).await
    }

    pub(super) fn has_certificate(&self) -> bool {
        self.loaded().is_ok()
    }

    pub(super) fn distrust(&self) -> watch::Receiver<()> {
        self.0.distrust.subscribe()
    }

    pub(super) async fn connect(
        &self,
        socket: TcpStream,
        region: &str,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        connect(Arc::clone(&self.loaded()?.dialling), socket, region).await
    }

    /// Takes the handshake of an agent that calls a server of `region`.
    pub(super) async fn accept(
        &self,
        socket: Movable,
        region: &str,
    ) -> io::Result<(server::TlsStream<Movable>, Caller)> {
        let loaded = self.loaded()?;
        let stream = TlsAcceptor::from(Arc::clone(&loaded.rpc)).accept(socket).await?;
        let caller = match stream.get_ref().1.peer_certificates() {
            Some([certificate, ..]) if loaded.verify_names => {
                let names = Names::of(certificate)?;
                Caller::Agent(names.role(region)?, names.node())
            }
            Some([_, ..]) => Caller::Agent(Role::Unverified, None),
            Some([]) | None => Caller::Applicant,
        };
        Ok((stream, caller))
    }

    fn loaded(&self) -> io::Result<Arc<Loaded>> {
        let loaded = lock(&self.0.loaded).clone();
        loaded.ok_or_else(|| {
            io::Error::other("the servers have yet to issue this agent's certificate")
        })
    }
}

/// Opens a session that proves nothing about either end.
pub(crate) async fn connect_unverified(
    socket: TcpStream,
    region: &str,
) -> io::Result<client::TlsStream<TcpStream>> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyName { roots: None, provider: provider() }))
        .with_no_client_auth();
    connect(Arc::new(config), socket, region).await
}

async fn connect(
    config: Arc<ClientConfig>,
    socket: TcpStream,
    region: &str,
) -> io::Result<client::TlsStream<TcpStream>> {
    let name = ServerName::try_from(format!("server.{region}.nomad")).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, socket).await
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn in_file<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    move |cause| TlsError { path: path.to_owned(), cause: cause.to_string() }
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    Some(read.map_err(in_file(path))?)
        .filter(|found| !found.is_empty())
        .ok_or_else(|| in_file(path)("it holds no certificate in PEM"))
}

impl Loaded {
    fn new(
        settings: &TlsSettings,
        [authorities, chain, key]: [&[u8]; 3],
        admits_applicants: bool,
    ) -> Result<Self, TlsError> {
        let TlsSettings {
            ca_file,
            cert_file,
            key_file,
            verify_names,
            verify_https_client,
            only_tls13,
        } = settings;
        let mut roots = RootCertStore::empty();
        for authority in certificates(authorities, ca_file)? {
            roots.add(authority).map_err(in_file(ca_file))?;
        }
        let roots = Arc::new(roots);
        let chain = certificates(chain, cert_file)?;
        let own_names = Names::of(&chain[0]).map_err(in_file(cert_file))?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(in_file(key_file))?;
        let provider = provider();
        let versions = if *only_tls13 { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };

        let serving = |callers| {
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
        let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let agents = match admits_applicants {
            true => callers.clone().allow_unauthenticated(),
            false => callers.clone(),
        };
        let rpc = serving(agents.build().map_err(in_file(ca_file))?)?;
        let https = serving(match verify_https_client {
            true => callers.build().map_err(in_file(ca_file))?,
            false => WebPkiClientVerifier::no_client_auth(),
        })?;

        let servers: Arc<dyn ServerCertVerifier> = match verify_names {
            true => WebPkiServerVerifier::builder_with_provider(roots, provider.clone())
                .build()
                .map_err(in_file(ca_file))?,
            false => Arc::new(AnyName { roots: Some(roots), provider: provider.clone() }),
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
        let dialling = Arc::new(dialling);
        Ok(Self { dialling, rpc, https, verify_names: *verify_names, own_names })
    }
}
