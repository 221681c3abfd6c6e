//! An agent's settings, and reading them from Nomad's configuration files.

mod client;
mod consul;
mod devices;
mod exposure;
mod general;
mod loader;
mod outside;
mod security;
mod server;
mod telemetry;
mod tls;
mod ui;
#[cfg(feature = "vault")]
mod vault;
mod workloads;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use drover_client::ClientConfig;
use drover_model::job::Labels;
use drover_rpc::{JoinSecret, TlsSettings};
use drover_server::ServerConfig;

pub use loader::{ConfigError, ConfigLoader};
pub use telemetry::Telemetry;
pub use tls::JOIN_SECRET_VARIABLE;
pub use ui::UiSettings;

/// An agent's settings. The default is neither a server nor a client, on loopback.
#[derive(Clone)]
#[non_exhaustive]
pub struct AgentConfig {
    /// Its name, which is also its node's.
    pub name: String,
    /// Its region.
    pub region: String,
    /// Its datacenter.
    pub datacenter: String,
    /// Its folder. With `None` its state and its tasks end with it.
    pub data_dir: Option<PathBuf>,
    /// The HTTP API's port.
    pub http: Listen,
    /// A server's RPC port.
    pub rpc: Listen,
    /// A server's gossip port.
    pub gossip: Listen,
    /// The operator's certificates. Without them the cluster issues its own where any are needed.
    pub tls: Option<TlsSettings>,
    /// Whether the HTTP API uses TLS.
    pub https: bool,
    /// Whether RPC uses TLS. Under access control, or with a `join_secret`, it always does.
    pub secure_rpc: bool,
    /// Whether TLS 1.2 is refused with the certificates that the cluster issues.
    pub only_tls13: bool,
    /// What admits it to a cluster that issues the certificates. A server with none makes its own.
    pub join_secret: Option<JoinSecret>,
    /// Whether it also accepts agents without TLS, during a migration to TLS.
    pub rpc_upgrade_mode: bool,
    /// Whether it may listen beyond loopback although anybody could then change the cluster.
    pub insecure: bool,
    /// Whether ACLs are enabled. They always are on a server with `acl` settings.
    pub acl: bool,
    /// What its metrics hold.
    pub telemetry: Telemetry,
    /// Its web page, which needs the feature `ui`.
    pub ui: Option<UiSettings>,
    /// Makes it a server. The agent fills in the names, the addresses and the folder.
    pub server: Option<ServerConfig>,
    /// Makes it a client. Relative folders are within `data_dir`.
    pub client: Option<ClientConfig>,
    /// The RPC addresses of servers, for an agent that is none itself.
    pub servers: Vec<String>,
    /// How it registers itself in Consul and discovers its servers there.
    pub presence: Option<crate::Presence>,
    /// How many HTTP connections one address may have.
    pub max_http_connections: Option<usize>,
    /// The size of the largest request body, other than a snapshot.
    pub max_body_bytes: usize,
    /// Headers for every HTTP answer.
    pub response_headers: Labels,
    /// The lowest level that is logged.
    pub log_level: tracing::level_filters::LevelFilter,
    /// Whether the log is in JSON.
    pub log_json: bool,
    /// Whether a server leaves its cluster for good on SIGINT.
    pub leave_on_interrupt: bool,
    /// Whether a server leaves its cluster for good on SIGTERM.
    pub leave_on_terminate: bool,
    /// Warnings about the configuration files.
    pub warnings: Vec<String>,
}

impl fmt::Debug for AgentConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentConfig")
            .field("name", &self.name)
            .field("region", &self.region)
            .field("datacenter", &self.datacenter)
            .field("data_dir", &self.data_dir)
            .finish_non_exhaustive()
    }
}

/// One of an agent's ports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listen {
    /// Where it is opened.
    pub bind: SocketAddr,
    /// Whether `bind` was left at its default, so that loopback may replace it.
    pub is_default_address: bool,
    /// The host, with or without a port, that others are told.
    pub advertise: Option<String>,
    /// Whether any free port will do if that one is taken.
    pub any_port_if_taken: bool,
}

impl Default for AgentConfig {
    fn default() -> Self {
        let listen = |port: u16| Listen {
            bind: (Ipv4Addr::LOCALHOST, port).into(),
            is_default_address: false,
            advertise: None,
            any_port_if_taken: false,
        };
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into(),
            region: "global".into(),
            datacenter: "dc1".into(),
            data_dir: None,
            http: listen(4646),
            rpc: listen(4647),
            gossip: listen(4648),
            tls: None,
            https: false,
            secure_rpc: false,
            only_tls13: false,
            join_secret: None,
            rpc_upgrade_mode: false,
            insecure: false,
            acl: false,
            telemetry: Telemetry::default(),
            ui: cfg!(feature = "ui").then(UiSettings::default),
            server: None,
            client: None,
            servers: Vec::new(),
            presence: None,
            max_http_connections: Some(100),
            max_body_bytes: 8 << 20,
            response_headers: Labels::new(),
            log_level: tracing::level_filters::LevelFilter::INFO,
            log_json: false,
            leave_on_interrupt: false,
            leave_on_terminate: false,
            warnings: Vec::new(),
        }
    }
}
