//! Certificates that the cluster issues itself, and the secret that they stem from.
//!
//! The servers' [`JoinSecret`] yields the key of an [`Authority`], so servers that share it trust
//! each other before there is any cluster, and across regions. A client has no such key: it proves
//! the clients' secret, or the secret that its node has registered, and is given a certificate.

mod authority;
mod enrolment;
pub(crate) mod handshake;
mod secret;

pub(crate) use authority::NODE_DOMAIN;
pub use authority::{Authority, Credentials, MAX_CERTIFICATE_TTL};
pub use enrolment::Enrolment;
pub use handshake::{CertificateRequest, Grant, Refusal, Registrar};
pub use secret::JoinSecret;

/// Why a join secret cannot be used, or a certificate cannot be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// It could be guessed, or is too long to be meant as a secret.
    #[error(
        "a join secret is {} to {} random characters, as `openssl rand -hex 32` makes them",
        JoinSecret::LENGTHS.start(),
        JoinSecret::LENGTHS.end()
    )]
    Length,
    /// It has the prefix of a secret that Drover generates, but the rest is malformed.
    #[error("the join secret is damaged or cut short; copy all of it")]
    Damaged,
    /// It admits only clients, and a server is to use it.
    #[error("this join secret admits only clients; a server needs the servers' secret")]
    OnlyForClients,
    /// A name or a key does not fit into a certificate.
    #[error("cannot make a certificate: {0}")]
    Certificate(String),
}

impl JoinError {
    fn certificate(cause: impl ToString) -> Self {
        Self::Certificate(cause.to_string())
    }
}
