//! The join secret: showing it, and rotating it.

use serde::{Deserialize, Serialize};

use crate::Permission::{Federated, Management};
use crate::Route::{AnyServer, Global};
use crate::call::{calls, records};
use crate::{JoinSecret, Member};

calls! {
    /// Reads the join secrets. They are valid in all regions, so the authoritative one answers.
    GetJoinSecrets "join.get" {} -> JoinSecrets, |_| (Global, Management);

    /// Has all servers, in all regions, take a new join secret and drop every other.
    ///
    /// It is safe to send again with the same secret, also after a failure half-way.
    RotateJoinSecret "join.rotate" {
        /// The new secret for servers.
        secret: JoinSecret,
    } -> (), |_| (Global, Management);

    /// Has one server take one step of a rotation.
    StepJoinSecret "server.step-join-secret" {
        /// The new secret for servers.
        secret: JoinSecret,
        /// What to do with it.
        step: RotationStep,
    } -> (), |_| (AnyServer, Federated);

    /// Asks a server for the members and certificates that a newly joined server needs.
    Introduce "server.introduce" {} -> Introduction, |_| (AnyServer, Federated);
}

/// A step in rotating the join secret. All servers finish one step before any starts the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RotationStep {
    /// Trust those who use the secret.
    Accept,
    /// Use it.
    Use,
    /// Stop trusting the secrets before it.
    Retire,
}

records! {
    /// What a new agent needs to join.
    JoinSecrets {
        /// The secret that admits servers and clients.
        server_secret: drover_model::Secret,
        /// The secret that admits only clients.
        client_secret: drover_model::Secret,
        /// The certificate of the cluster's authority, in PEM.
        authority: String,
    }

    /// What a server tells another that has just joined.
    Introduction {
        /// The servers that it knows.
        members: Vec<Member>,
        /// The [`JoinSecret::digest`] of the secret that it uses.
        secret_digest: String,
        /// The certificates that lead from its authority to those before it, newest first, in PEM.
        cross_certificates: Vec<String>,
    }
}
