//! The Consul agent of this machine.

mod http;
mod memory;
mod namespaces;
mod routes;

use async_trait::async_trait;

pub use self::http::{HttpConsul, InvalidAddress};
pub use self::memory::MemoryConsul;
use crate::{Checks, Op, Services};

/// The part of a Consul agent's API that the loop uses. Every call ends within a bounded time.
#[async_trait]
pub trait ConsulAgent: Send + Sync {
    /// Returns the agent's version and configuration.
    async fn describe(&self) -> Result<AgentInfo, ConsulError>;

    /// Lists the agent's services, whoever registered them.
    async fn services(&self) -> Result<Services, ConsulError>;

    /// Lists the agent's checks, whoever registered them.
    async fn checks(&self) -> Result<Checks, ConsulError>;

    /// Reports the result of a check that the agent cannot run itself, such as a script check.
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
    /// The gRPC port to use: the TLS port if the agent is reached over HTTPS or has no other.
    pub grpc_port: Option<u16>,
    /// The plain gRPC port. Before Consul 1.14 it is the only gRPC port, and uses TLS if HTTP does.
    pub grpc_plain_port: Option<u16>,
    /// The port for gRPC with TLS.
    pub grpc_tls_port: Option<u16>,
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

/// How an agent says, with the status 500, that it has no servers to ask for now.
const WITHOUT_SERVERS: [&str; 6] = [
    "No known Consul servers",
    "No cluster leader",
    "Not ready to serve consistent reads",
    "leadership lost",
    "error getting client",
    "RPC rate limit exceeded",
];

impl ConsulError {
    /// The agent at `address` has not answered.
    pub fn unreachable(address: impl Into<String>, cause: impl ToString) -> Self {
        Self::Unreachable { address: address.into(), cause: cause.to_string() }
    }

    /// The agent has answered `request`, such as "register web", with an HTTP status of failure.
    pub fn refused(request: impl ToString, status: u16, answer: impl Into<String>) -> Self {
        Self::Refused { request: request.to_string(), status, answer: answer.into() }
    }

    /// Whether Consul is unavailable, so that other calls would fail too and a retry may succeed.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Refused { status: 500, answer, .. } => {
                WITHOUT_SERVERS.iter().any(|words| answer.contains(words))
            }
            Self::Unreachable { .. } | Self::Refused { status: 429 | 502..=504, .. } => true,
            _ => false,
        }
    }
}
