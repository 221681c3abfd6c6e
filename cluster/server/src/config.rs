//! A server's settings.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use drover_control::{HeartbeatConfig, Retention};
use drover_model::{Period, SchedulerConfig, Secret, Variable};
use drover_rpc::{JoinSecret, Tls};

/// A server's settings. The default is a cluster of one that keeps its state in memory.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerConfig {
    /// Its name among the region's servers.
    pub name: String,
    /// Its region.
    pub region: String,
    /// Its datacenter.
    pub datacenter: String,
    /// The version that it advertises.
    pub version: String,
    /// Its own folder; with `None` nothing outlasts the process.
    pub data_dir: Option<PathBuf>,
    /// How many servers found the cluster together; with 0 it only joins one.
    pub bootstrap_expect: u16,
    /// Where others reach its RPC port, if not where that is bound.
    pub advertise_rpc: Option<String>,
    /// The same for its gossip port.
    pub advertise_gossip: Option<SocketAddr>,
    /// The gossip ports of other servers, each a host and a port.
    pub join: Vec<String>,
    /// How long to wait between attempts to reach them.
    pub join_interval: Period,
    /// After how many failed attempts the server gives up and stops; 0 for never.
    pub join_attempts: u32,
    /// What gossip is encrypted with, if not with a key that follows from the join secret.
    pub gossip_key: Option<Secret>,
    /// Its certificates. With none, and `acl` or a `join_secret`, the cluster issues its own.
    pub tls: Option<Tls>,
    /// What admits agents where the cluster issues the certificates. By default it makes its own.
    pub join_secret: Option<JoinSecret>,
    /// How long the certificates that it issues are valid. They are renewed after a third of that.
    pub certificate_ttl: Period,
    /// The further DNS names and IP addresses in the certificate that it issues to itself.
    pub certificate_hosts: Vec<String>,
    /// Whether it also talks to agents that use no TLS, and so to anybody, while a cluster takes TLS up.
    pub rpc_upgrade_mode: bool,
    /// How many RPC connections one address may have.
    pub max_connections_per_address: Option<usize>,
    /// The shortest time between a node's heartbeats.
    pub min_heartbeat_ttl: Period,
    /// That time grows with the nodes, so that no more than this many come in a second.
    pub max_heartbeats_per_second: u32,
    /// How late a heartbeat may be.
    pub heartbeat_grace: Period,
    /// How long a new leader waits for each node's first heartbeat.
    pub failover_heartbeat_ttl: Period,
    /// How long a new server must have been alive before it gets a vote.
    pub stabilization_time: Period,
    /// Whether failed servers are removed while enough others remain.
    pub cleanup_dead_servers: bool,
    /// That never leaves fewer voters than this, or than the cluster was founded with.
    pub min_voters: u16,
    /// A server that its leader has not heard for longer counts as unhealthy.
    pub last_contact_threshold: Period,
    /// So does one that lacks more entries of the log than this.
    pub max_trailing_logs: u64,
    /// How often a leader compares the other servers' states with its own.
    pub digest_interval: Period,
    /// The scheduler's settings for a cluster that has none yet.
    pub first_scheduler_config: Option<SchedulerConfig>,
    /// How long what has ended is kept.
    pub retention: Retention,
    /// Whether it has an event stream.
    pub keeps_events: bool,
    /// For how many writes, at least, it holds the events.
    pub event_buffer_size: usize,
    /// Switches access control on.
    pub acl: Option<AclConfig>,
    /// The region that policies, roles, global tokens, namespaces and node pools are copied from,
    /// under access control.
    pub authoritative_region: Option<String>,
    /// The `iss` of identities: the URL at which others reach the API.
    pub oidc_issuer: Option<String>,
    /// How long a root key stays active.
    pub key_rotation: Period,
    /// The file that gets a line for each write and each refusal.
    pub audit_log: Option<PathBuf>,
    /// How many calls each user may make through this server.
    pub rate_limit: Option<RateLimit>,
    /// The most that a variable's keys and values may hold together.
    pub max_variable_bytes: usize,
    /// The most that the payload of a dispatched job may hold.
    pub max_payload_bytes: usize,
    /// The most allocations that a job's counts may ask for, if fewer than any job may.
    pub max_job_count: Option<u64>,
    /// Whether calls are counted for each caller.
    pub labels_callers: bool,
    /// Its settings for Consul.
    pub consul: crate::ConsulConfig,
    /// The Vault that tasks get their tokens from.
    #[cfg(feature = "vault")]
    pub vault: Option<crate::VaultConfig>,
}

/// The settings of access control.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AclConfig {
    /// A management token of the authoritative region, for copying from it.
    pub replication_token: Option<Secret>,
    /// The shortest life that a token may be given.
    pub min_token_ttl: Period,
    /// The longest.
    pub max_token_ttl: Period,
}

/// How many calls one token, task or address may make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimit {
    /// In each second, in the long run.
    pub per_second: NonZeroU32,
    /// At once, after a rest.
    pub burst: NonZeroU32,
}

impl RateLimit {
    /// This many calls in each second, and `burst` at once.
    pub fn new(per_second: NonZeroU32, burst: NonZeroU32) -> Self {
        Self { per_second, burst }
    }
}

impl Default for AclConfig {
    fn default() -> Self {
        Self {
            replication_token: None,
            min_token_ttl: Period::from_secs(60),
            max_token_ttl: Period::from_secs(24 * 3600),
        }
    }
}

impl ServerConfig {
    pub(crate) fn heartbeats(&self) -> HeartbeatConfig {
        HeartbeatConfig {
            min_ttl: self.min_heartbeat_ttl,
            max_per_second: self.max_heartbeats_per_second,
            grace: self.heartbeat_grace,
            failover_ttl: self.failover_heartbeat_ttl,
        }
    }

    /// The region that this one copies from, if any.
    pub(crate) fn authority(&self) -> Option<&str> {
        self.authoritative_region
            .as_deref()
            .filter(|region| self.acl.is_some() && *region != self.region)
    }
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            name: "server".into(),
            region: "global".into(),
            datacenter: "dc1".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            data_dir: None,
            bootstrap_expect: 1,
            advertise_rpc: None,
            advertise_gossip: None,
            join: Vec::new(),
            join_interval: Period::from_secs(1),
            join_attempts: 0,
            gossip_key: None,
            tls: None,
            join_secret: None,
            certificate_ttl: Period::from_secs(90 * 24 * 3600),
            certificate_hosts: Vec::new(),
            rpc_upgrade_mode: false,
            max_connections_per_address: Some(100),
            min_heartbeat_ttl: Period::from_secs(10),
            max_heartbeats_per_second: 50,
            heartbeat_grace: Period::from_secs(10),
            failover_heartbeat_ttl: Period::from_secs(300),
            stabilization_time: Period::from_secs(10),
            cleanup_dead_servers: true,
            min_voters: 0,
            last_contact_threshold: Period::from_secs(1),
            max_trailing_logs: 1024,
            digest_interval: Period::from_secs(300),
            first_scheduler_config: None,
            retention: Retention::default(),
            keeps_events: true,
            event_buffer_size: 100,
            acl: None,
            authoritative_region: None,
            oidc_issuer: None,
            key_rotation: Period::from_secs(720 * 3600),
            audit_log: None,
            rate_limit: None,
            max_variable_bytes: Variable::MAX_BYTES,
            max_payload_bytes: 16 << 10,
            max_job_count: None,
            labels_callers: true,
            consul: crate::ConsulConfig::default(),
            #[cfg(feature = "vault")]
            vault: None,
        }
    }
}
