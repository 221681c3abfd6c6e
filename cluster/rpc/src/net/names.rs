//! What the names in a certificate say of an agent, and doing without them.

use std::io;
use std::sync::Arc;

use drover_model::NodeId;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::frame::breach;
use crate::Role;
use crate::join::NODE_DOMAIN;

/// The DNS names in a certificate.
#[derive(Debug)]
pub(super) struct Names(pub(super) Vec<String>);

impl Names {
    pub(super) fn of(certificate: &CertificateDer<'_>) -> io::Result<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate);
        let parsed = parsed.map_err(|error| breach(error.to_string()))?;
        Ok(Self(parsed.valid_dns_names().map(str::to_owned).collect()))
    }

    /// The regions in which it has `role`, which is `server` or `client`.
    pub(super) fn regions(&self, role: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(move |name| {
            name.strip_prefix(role)?.strip_prefix('.')?.strip_suffix(".nomad")
        })
    }

    /// What its bearer is to a server of `region`.
    pub(super) fn role(&self, region: &str) -> io::Result<Role> {
        let own = self.regions("server").find(|named| *named == region);
        match own.or_else(|| self.regions("server").next()) {
            Some(region) => Ok(Role::Server { region: region.to_owned() }),
            None if self.regions("client").any(|named| named == region) => Ok(Role::Client),
            None => Err(breach(format!(
                "its certificate names {:?}, and neither a server nor client.{region}.nomad",
                self.0
            ))),
        }
    }

    /// The node that the cluster has issued it for.
    pub(super) fn node(&self) -> Option<NodeId> {
        self.0.iter().find_map(|name| name.strip_suffix(NODE_DOMAIN)?.parse().ok())
    }
}

/// Takes a server's certificate whatever it is named, if the server holds its key.
#[derive(Debug)]
pub(super) struct AnyName {
    /// Who must have signed it. With `None` anybody may have, and the caller checks the server by other means.
    pub(super) roots: Option<Arc<RootCertStore>>,
    pub(super) provider: Arc<CryptoProvider>,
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
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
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
