//! How a client gets a certificate.
//!
//! It opens TLS 1.3 to a server with no certificate of its own, and checks none. One message goes
//! each way, as a length and CBOR. A proof is an HMAC, under a secret, of a value exported from that
//! TLS session: the secret is never sent, and whoever stands in between has two sessions and
//! cannot pass a proof from one to the other.

use std::io;
use std::net::IpAddr;

use drover_model::{NodeId, Period, Secret, Timestamp};
use rcgen::{KeyPair, PublicKeyData};
use ring::hmac;
use rustls::ConnectionCommon;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::authority::fingerprint;
use super::secret::ClientKey;
use super::{Authority, Credentials};
use crate::codec;
use crate::net::frame::breach;
use crate::net::movable::Movable;
use crate::net::tls::connect_unverified;

const MAX_MESSAGE_BYTES: u16 = 16 << 10;

/// Decides, on a server, which clients get a certificate.
pub trait Registrar: Send + Sync + 'static {
    /// The certificate for `application`, or why it gets none. Anybody may be told that reason.
    fn register(&self, application: &CertificateRequest) -> Result<Grant, Refusal>;
}

#[derive(Serialize, Deserialize)]
struct Request {
    region: String,
    node: NodeId,
    public_key: ByteBuf,
    join_proof: Option<ByteBuf>,
    node_proof: ByteBuf,
}

/// A client's request for a certificate.
pub struct CertificateRequest {
    request: Request,
    session: Session,
    address: IpAddr,
}

impl std::fmt::Debug for CertificateRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CertificateRequest")
            .field("node", &self.request.node)
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

/// A certificate for a client.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    authority: String,
    chain: String,
    ttl: Period,
    /// Shows that the server knows the node's secret.
    node_proof: Option<ByteBuf>,
}

impl std::fmt::Debug for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Grant").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

/// Why a client gets no certificate.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    reason: String,
    /// Shows that the server knows the secret of the node, which has been purged.
    purge_proof: Option<ByteBuf>,
}

impl std::fmt::Debug for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refusal").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl Refusal {
    /// A refusal for this `reason`.
    pub fn new(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), purge_proof: None }
    }
}

/// The node's own cluster has said that it is purged.
#[derive(Debug, thiserror::Error)]
#[error("node {0} has been purged, and gets no more certificates")]
pub(crate) struct Purged(NodeId);

/// What only the two ends of one TLS session know.
struct Session([u8; 32]);

#[derive(Clone, Copy)]
enum Claim {
    Request = 1,
    Grant = 2,
    Purge = 3,
}

impl Session {
    fn of<T>(connection: &ConnectionCommon<T>) -> io::Result<Self> {
        // Under TLS 1.2 two sessions can be made to export the same value.
        if connection.protocol_version() != Some(rustls::ProtocolVersion::TLSv1_3) {
            return Err(breach("joining takes TLS 1.3".to_owned()));
        }
        let exported = connection.export_keying_material([0; 32], b"EXPORTER-drover-join", None);
        exported.map(Self).map_err(io::Error::other)
    }

    fn prove(&self, claim: Claim, secret: &[u8]) -> ByteBuf {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        ByteBuf::from(hmac::sign(&key, &self.statement(claim)).as_ref())
    }

    fn is_proof(&self, claim: Claim, secret: &[u8], proof: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        hmac::verify(&key, &self.statement(claim), proof).is_ok()
    }

    /// It names the claim, so that a proof of one cannot be sent back as that of another.
    fn statement(&self, claim: Claim) -> Vec<u8> {
        [&[claim as u8][..], &self.0].concat()
    }
}

impl CertificateRequest {
    /// The node that it claims to be.
    pub fn node(&self) -> NodeId {
        self.request.node
    }

    /// The region that it wants to join.
    pub fn region(&self) -> &str {
        &self.request.region
    }

    /// A refusal that proves, with the node's `registered` secret, that it has been purged.
    pub fn refuse_as_purged(&self, registered: &Secret) -> Refusal {
        let proof = self.session.prove(Claim::Purge, registered.expose().as_bytes());
        Refusal { reason: "the node has been purged".into(), purge_proof: Some(proof) }
    }

    /// Issues the certificate if the client has proved the secret that its node has `registered`,
    /// or, for a node that has not, the clients' join secret. `intermediates` follow it in its chain.
    pub fn grant(
        &self,
        registered: Option<&Secret>,
        authority: &Authority,
        intermediates: &str,
        ttl: Period,
    ) -> Result<Grant, Refusal> {
        let Request { region, node, public_key, join_proof, node_proof } = &self.request;
        let registered = registered.map(|secret| secret.expose().as_bytes());
        let is_proof = |secret: &[u8], proof| self.session.is_proof(Claim::Request, secret, proof);
        match (registered, join_proof) {
            (Some(secret), _) if is_proof(secret, node_proof) => {}
            (None, Some(proof)) if is_proof(&authority.client_key().key, proof) => {}
            (Some(_), _) => {
                return Err(Refusal::new("another node has registered with the same id"));
            }
            (None, Some(_)) => {
                return Err(Refusal::new(
                    "the join secret is not this cluster's, or has been rotated",
                ));
            }
            (None, None) => {
                return Err(Refusal::new(
                    "the node is not known and has no join secret; run `cluster join`, or set `join_secret` or DROVER_JOIN_SECRET",
                ));
            }
        }
        let certificate = authority.issue_for_client(region, *node, self.address, public_key, ttl);
        Ok(Grant {
            authority: authority.certificate().to_owned(),
            chain: certificate.map_err(Refusal::new)? + intermediates,
            ttl,
            node_proof: registered.map(|secret| self.session.prove(Claim::Grant, secret)),
        })
    }
}

/// The server's half.
pub(crate) async fn answer(
    mut stream: TlsStream<Movable>,
    address: IpAddr,
    registrar: &dyn Registrar,
) -> io::Result<()> {
    let session = Session::of(stream.get_ref().1)?;
    let application = CertificateRequest { request: receive(&mut stream).await?, session, address };
    let answer = registrar.register(&application);
    send(&mut stream, &answer).await?;
    answer.map(drop).map_err(|Refusal { reason, .. }| {
        breach(format!("node {} gets no certificate: {reason}", application.node()))
    })
}

/// The client's half.
pub(super) async fn apply(
    socket: TcpStream,
    region: &str,
    (node, node_secret): &(NodeId, Secret),
    join_key: Option<&ClientKey>,
) -> io::Result<Credentials> {
    let mut stream = connect_unverified(socket, region).await?;
    let session = Session::of(stream.get_ref().1)?;
    let key = KeyPair::generate().map_err(io::Error::other)?;
    let node_secret = node_secret.expose().as_bytes();
    let request = Request {
        region: region.to_owned(),
        node: *node,
        public_key: key.subject_public_key_info().into(),
        join_proof: join_key.map(|join| session.prove(Claim::Request, &join.key)),
        node_proof: session.prove(Claim::Request, node_secret),
    };
    send(&mut stream, &request).await?;
    let answer: Result<Grant, Refusal> = receive(&mut stream).await?;
    let Grant { authority, chain, ttl, node_proof } =
        answer.map_err(|Refusal { reason, purge_proof }| {
            if purge_proof.is_some_and(|proof| session.is_proof(Claim::Purge, node_secret, &proof))
            {
                return io::Error::other(Purged(*node));
            }
            breach(format!("it gives no certificate: {}", reason.replace(char::is_control, " ")))
        })?;

    let knows_node =
        node_proof.is_some_and(|proof| session.is_proof(Claim::Grant, node_secret, &proof));
    let found = fingerprint(&authority).map_err(io::Error::other)?;
    if !knows_node && join_key.is_none_or(|join| join.authority != found) {
        return Err(breach("it is not a server of this node's cluster".to_owned()));
    }
    let key = Secret::new(key.serialize_pem());
    Ok(Credentials { authorities: authority, chain, key, issued: Timestamp::now(), ttl })
}

async fn send<T: Serialize + 'static>(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &T,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    codec::encode(message, &mut bytes).map_err(io::Error::other)?;
    let length = u16::try_from(bytes.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], &bytes].concat()).await?;
    stream.flush().await
}

async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = stream.read_u16().await?;
    if length > MAX_MESSAGE_BYTES {
        return Err(breach(
            "it does not speak Drover's protocol for joining; is the port that of RPC?".to_owned(),
        ));
    }
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes).await?;
    codec::decode(&bytes).map_err(breach)
}
