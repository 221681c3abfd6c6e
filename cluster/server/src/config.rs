//! A server's settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use drover_model::{Period, SchedulerConfig, Secret};
use drover_rpc::Tls;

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
    /// What gossip is encrypted with.
    pub gossip_key: Option<Secret>,
    /// Its certificates.
    pub tls: Option<Tls>,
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
    /// The scheduler's settings for a cluster that has none yet.
    pub first_scheduler_config: Option<SchedulerConfig>,
    /// How long what has ended is kept.
    pub retention: Retention,
    /// Whether it has an event stream.
    pub keeps_events: bool,
    /// For how many writes, at least, it holds the events.
    pub event_buffer_size: usize,
}

/// How long what has ended is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// How often the leader looks.
    pub interval: Period,
    /// Dead jobs.
    pub jobs: Period,
    /// Evaluations and allocations.
    pub evals: Period,
    /// Those of batch jobs.
    pub batch_evals: Period,
    /// Deployments.
    pub deployments: Period,
    /// Nodes that are down.
    pub nodes: Period,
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
            max_connections_per_address: Some(100),
            min_heartbeat_ttl: Period::from_secs(10),
            max_heartbeats_per_second: 50,
            heartbeat_grace: Period::from_secs(10),
            failover_heartbeat_ttl: Period::from_secs(300),
            stabilization_time: Period::from_secs(10),
            cleanup_dead_servers: true,
            min_voters: 0,
            first_scheduler_config: None,
            retention: Retention::default(),
            keeps_events: true,
            event_buffer_size: 100,
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        let hours = |hours: u64| Period::from_secs(hours * 3600);
        Self {
            interval: Period::from_secs(300),
            jobs: hours(4),
            evals: hours(1),
            batch_evals: hours(24),
            deployments: hours(1),
            nodes: hours(24),
        }
    }
}
