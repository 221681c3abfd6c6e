//! The certificate authority, which is derived from the servers' join secret.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use drover_model::{NodeId, Period, Secret, Timestamp};
use p256::pkcs8::EncodePrivateKey;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use super::secret::ClientKey;
use super::{JoinError, JoinSecret};

/// The longest that a certificate of the cluster is valid.
pub const MAX_CERTIFICATE_TTL: Period = Period::from_secs(365 * 24 * 3600);

/// So that a machine whose clock is behind accepts a new certificate.
const BACKDATED: Duration = Duration::from_secs(3600);
/// What follows the node's id in a client's certificate.
pub(crate) const NODE_DOMAIN: &str = ".node.drover";

/// The start of the SHA-256 of an authority's public key.
pub(super) type Fingerprint = [u8; 16];

/// Signs agents' certificates. Servers with the same join secret derive the same authority.
pub struct Authority {
    params: CertificateParams,
    key: KeyPair,
    pem: String,
    fingerprint: Fingerprint,
    client_key: [u8; 16],
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authority").field("fingerprint", &self.fingerprint).finish_non_exhaustive()
    }
}

/// An agent's certificate and key, and whom it trusts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    /// The authorities that it trusts, in PEM.
    pub authorities: String,
    /// Its certificate and any that lead from there to an authority, in PEM.
    pub chain: String,
    /// Its key, in PEM.
    pub key: Secret,
    /// When it got the certificate.
    pub issued: Timestamp,
    /// For how long the certificate is valid from then.
    pub ttl: Period,
}

impl Credentials {
    /// When the certificate stops working.
    pub fn expires(&self) -> Timestamp {
        self.issued + self.ttl
    }

    /// Waits until renewal is due: a third of the way through the certificate's life.
    pub async fn until_due(&self) {
        // The wall clock decides, and may jump or run on while the machine sleeps.
        const LONGEST_NAP: Duration = Duration::from_secs(600);
        let due = self.issued + Period::from(self.ttl.as_duration() / 3);
        while (self.issued..due).contains(&Timestamp::now()) {
            tokio::time::sleep((due - Timestamp::now()).as_duration().min(LONGEST_NAP)).await;
        }
    }
}

impl Authority {
    /// The authority of the servers that share `secret`.
    pub fn of(secret: &JoinSecret) -> Result<Self, JoinError> {
        if !secret.admits_servers() {
            return Err(JoinError::OnlyForClients);
        }
        // One number in four billion is no key of the curve. ring cannot make a key from a number.
        let key = (0..u8::MAX)
            .map(|attempt| secret.derive(&format!("authority {attempt}")))
            .find_map(|number| p256::SecretKey::from_slice(&number).ok())
            .ok_or_else(|| JoinError::certificate("the secret yields no key"))?;
        let key = key.to_pkcs8_der().map_err(JoinError::certificate)?;
        let key = KeyPair::try_from(key.as_bytes()).map_err(JoinError::certificate)?;

        // The name tells the authorities of one cluster apart. The default dates never end.
        let mut params = CertificateParams::default();
        let name = format!("Drover cluster {}", &secret.digest()[..16]);
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.use_authority_key_identifier_extension = true;
        let pem = params.self_signed(&key).map_err(JoinError::certificate)?.pem();
        let fingerprint = fingerprint(&pem)?;
        let client_key = first_half(&secret.derive("clients"));
        Ok(Self { params, key, pem, fingerprint, client_key })
    }

    /// Its own certificate, in PEM.
    pub fn certificate(&self) -> &str {
        &self.pem
    }

    /// Signs `successor`, so that whoever trusts this authority trusts it too. Returns PEM.
    pub fn cross_sign(&self, successor: &Self) -> Result<String, JoinError> {
        self.sign(successor.params.clone(), &successor.key)
    }

    /// A new key and certificate for a server of `region` that is also reached as `hosts`.
    pub fn issue_for_server(
        &self,
        region: &str,
        hosts: &[String],
        ttl: Period,
    ) -> Result<Credentials, JoinError> {
        let key = KeyPair::generate().map_err(JoinError::certificate)?;
        let params = for_agent(format!("server.{region}.nomad"), hosts, ttl)?;
        Ok(Credentials {
            authorities: self.pem.clone(),
            chain: self.sign(params, &key)?,
            key: Secret::new(key.serialize_pem()),
            issued: Timestamp::now(),
            ttl,
        })
    }

    /// It names only the address that the client calls from: with names of its own choice it could
    /// pose as another agent's API.
    pub(super) fn issue_for_client(
        &self,
        region: &str,
        node: NodeId,
        address: IpAddr,
        public_key: &[u8],
        ttl: Period,
    ) -> Result<String, JoinError> {
        let key = SubjectPublicKeyInfo::from_der(public_key).map_err(JoinError::certificate)?;
        let hosts = [format!("{node}{NODE_DOMAIN}"), address.to_canonical().to_string()];
        self.sign(for_agent(format!("client.{region}.nomad"), &hosts, ttl)?, &key)
    }

    pub(super) fn client_key(&self) -> ClientKey {
        ClientKey { authority: self.fingerprint, key: self.client_key }
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
    ) -> Result<String, JoinError> {
        params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
        let signed = params.signed_by(key, &Issuer::from_params(&self.params, &self.key));
        Ok(signed.map_err(JoinError::certificate)?.pem())
    }
}

fn for_agent(role: String, hosts: &[String], ttl: Period) -> Result<CertificateParams, JoinError> {
    let mut names = Vec::from([role.as_str(), "localhost", "127.0.0.1", "::1"].map(str::to_owned));
    for host in hosts {
        if !names.contains(host) {
            names.push(host.clone());
        }
    }
    let mut params = CertificateParams::new(names).map_err(JoinError::certificate)?;
    let now = SystemTime::now();
    params.distinguished_name.push(DnType::CommonName, role);
    params.not_before = (now - BACKDATED).into();
    params.not_after = (now + ttl.min(MAX_CERTIFICATE_TTL).as_duration()).into();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// That of the one authority in `pem`. With more than one, all but the first would go unchecked.
pub(super) fn fingerprint(pem: &str) -> Result<Fingerprint, JoinError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let [certificate] = &found.map_err(JoinError::certificate)?[..] else {
        return Err(JoinError::certificate("there is not exactly one authority"));
    };
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(JoinError::certificate)?;
    let digest = ring::digest::digest(&ring::digest::SHA256, &anchor.subject_public_key_info);
    Ok(first_half(digest.as_ref()))
}

fn first_half(digest: &[u8]) -> [u8; 16] {
    std::array::from_fn(|at| digest[at])
}
