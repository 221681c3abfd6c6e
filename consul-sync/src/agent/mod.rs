//! The Consul agent of this machine.

mod http;
mod memory;
mod namespaces;
mod routes;
mod transport;

use async_trait::async_trait;

pub use self::http::{HttpConsul, InvalidAddress};
pub use self::memory::MemoryConsul;
use crate::{Checks, Op, Services};

/// The part of a Consul agent's API that the loop uses. Every call ends within a bounded time.
#[async_trait]
pub trait ConsulAgent: Send + Sync {
    /// What it says about itself.
    async fn describe(&self) -> Result<AgentInfo, ConsulError>;

    /// Its services, whoever registered them.
    async fn services(&self) -> Result<Services, ConsulError>;

    /// Its checks, whoever registered them.
    async fn checks(&self) -> Result<Checks, ConsulError>;

    /// Gives it the result of a check that it cannot run by itself.
    async fn report(&self, result: &drover_model::CheckResult) -> Result<(), ConsulError>;

    /// Makes one write. Removing what is not there is no error.
    async fn apply(&self, op: &Op) -> Result<(), ConsulError>;
}

/// What an agent says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentInfo {
    /// Its version, such as `1.8.7`.
    pub version: String,
    /// The commit that it was built from.
    pub revision: String,
    /// Its datacenter.
    pub datacenter: String,
    /// Its node's name.
    pub node_name: String,
    /// Whether it is a server.
    pub server: bool,
    /// Whether the service mesh is switched on.
    pub connect: bool,
    /// Its gRPC port, if that is open.
    pub grpc_port: Option<u16>,
    /// The versions of Envoy that it supports, if it says, with the newest first.
    pub envoy_versions: Vec<String>,
    /// Whether it is an Enterprise build that is licensed for namespaces.
    pub namespaces: bool,
}

/// Why a call to Consul failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // Each message says it.
pub enum ConsulError {
    #[error("cannot reach Consul at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("Consul refused to {request} (status {status}): {answer}")]
    Refused { request: String, status: u16, answer: String },
    #[error("service {id} belongs to {owner}; give it another id")]
    Taken { id: String, owner: String },
    #[error(
        "cannot use the namespace {0:?}: this Consul has none, which takes an Enterprise licence"
    )]
    NoNamespaces(String),
    #[error("the sync loop has ended")]
    Closed,
}

impl ConsulError {
    /// Whether other calls would fail too.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { status: 429 | 502..=504, .. })
    }
}
