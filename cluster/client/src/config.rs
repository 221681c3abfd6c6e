//! A client's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use drover_alloc_runner::templates::TemplateSettings;
use drover_alloc_runner::{ArtifactLimits, ArtifactSandbox, DeclaredGroup, NetworkSettings};
use drover_consul_sync::HttpConsul;
use drover_model::job::Opaque;
use drover_model::{Node, Period, PortRanges};
#[cfg(feature = "vault")]
use drover_vault::Vault;
use ipnet::IpNet;

/// A client's settings.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClientConfig {
    /// Holds the node's identity and the records of its allocations. It is closed to other users.
    pub state_dir: PathBuf,
    /// Holds a folder for each allocation.
    pub alloc_dir: PathBuf,
    /// The node as the operator configured it. Empty or zero fields are filled by fingerprinting.
    pub node: Node,
    /// The cores, by the kernel's numbers, that are reserved and not given to allocations.
    pub reserved_processors: Vec<u16>,
    /// The devices that the operator declares. Any in `node` count as declared with no files.
    pub devices: Vec<DeclaredGroup>,
    /// The addresses that ports are opened on. One named `default` is added if there is none.
    pub networks: Vec<NetworkChoice>,
    /// The drivers that may be used; `None` for all that were added.
    pub allowed_drivers: Option<Vec<String>>,
    /// Drivers that may not be used.
    pub denied_drivers: Vec<String>,
    /// The Consul agent that services are registered in.
    pub consul: Option<HttpConsul>,
    /// Consul's gRPC address. By default it is the agent's host with the port that it reports.
    pub consul_grpc_address: Option<String>,
    /// The CA file for Consul's gRPC port, if it differs from that for HTTPS.
    pub consul_grpc_ca_file: Option<PathBuf>,
    /// The CA files for Consul's gRPC port when neither `consul_grpc_ca_file` nor HTTPS has any.
    pub consul_ca_files: Vec<PathBuf>,
    /// The Consul auth method that services log in with.
    pub consul_service_method: String,
    /// The Consul auth method that tasks log in with.
    pub consul_task_method: String,
    /// The Vault that tasks get their tokens and secrets from.
    #[cfg(feature = "vault")]
    pub vault: Option<Vault>,
    /// Where Vault's JWT method is mounted.
    #[cfg(feature = "vault")]
    pub vault_login_path: String,
    /// The settings of each driver.
    pub driver_settings: BTreeMap<String, Opaque>,
    /// How allocations get networks of their own.
    pub own_networks: NetworkSettings,
    /// The size and time limits on each artifact.
    pub artifact_limits: ArtifactLimits,
    /// The variables and paths that the process which downloads an artifact may use.
    pub artifact_sandbox: ArtifactSandbox,
    /// Whether the templates of a task with no Consul token of its own read with the agent's.
    pub use_client_consul_token: bool,
    /// The maximum size of a rendered template, in bytes.
    pub max_template_size: u64,
    /// What templates may do, how long they wait, and how their reads are tried again.
    pub templates: TemplateSettings,
    /// How stale a server's answer to a template's query may be. With 0, only the leader answers.
    pub template_max_stale: Period,
    /// The longest that one read of a template waits for a change.
    pub template_query_wait: Period,
    /// Whether commands may be run in tasks through the API.
    pub allows_exec: bool,
    /// Caps each task's `kill_timeout`.
    pub max_kill_timeout: Period,
    /// Ended allocations are collected, oldest first, while the node has more than this in all.
    pub max_allocs: usize,
    /// Ended allocations are garbage collected while disk usage is above this percentage.
    pub max_disk_usage: f64,
    /// Ended allocations are garbage collected while inode usage is above this percentage.
    pub max_inode_usage: f64,
    /// How often the garbage collector checks disk and inode usage.
    pub collect_interval: Period,
}

impl std::fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClientConfig")
            .field("state_dir", &self.state_dir)
            .field("alloc_dir", &self.alloc_dir)
            .finish_non_exhaustive()
    }
}

/// Picks the machine's addresses that make up a host network.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NetworkChoice {
    /// The name by which jobs refer to the host network.
    pub name: String,
    /// The interface. With neither this nor `cidr`, it is the one with the default route.
    pub interface: Option<String>,
    /// The range that the addresses are in.
    pub cidr: Option<AddressRange>,
    /// Ports that no allocation may have.
    pub reserved_ports: PortRanges,
}

/// A range of addresses. It parses from `10.0.0.0/8` or `fd00::/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressRange(pub(crate) IpNet);

/// Text that is not an [`AddressRange`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a range of addresses such as 10.0.0.0/8")]
pub struct InvalidRange;

impl std::str::FromStr for AddressRange {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        text.parse().map(Self).map_err(|_| InvalidRange)
    }
}

impl ClientConfig {
    /// The defaults, with all files under `data_dir`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        let data_dir = data_dir.into();
        Self {
            state_dir: data_dir.join("client"),
            alloc_dir: data_dir.join("alloc"),
            node: Node::default(),
            reserved_processors: Vec::new(),
            devices: Vec::new(),
            networks: Vec::new(),
            allowed_drivers: None,
            denied_drivers: Vec::new(),
            consul: None,
            consul_grpc_address: None,
            consul_grpc_ca_file: None,
            consul_ca_files: Vec::new(),
            consul_service_method: "nomad-workloads".into(),
            consul_task_method: "nomad-tasks".into(),
            #[cfg(feature = "vault")]
            vault: None,
            #[cfg(feature = "vault")]
            vault_login_path: "jwt-nomad".into(),
            driver_settings: BTreeMap::new(),
            own_networks: NetworkSettings::default(),
            artifact_limits: ArtifactLimits::default(),
            artifact_sandbox: ArtifactSandbox::default(),
            use_client_consul_token: false,
            max_template_size: 64 << 20,
            templates: TemplateSettings::default(),
            template_max_stale: Period::from_secs(87_600 * 3600),
            template_query_wait: Period::from_secs(270),
            allows_exec: true,
            max_kill_timeout: Period::from_secs(30),
            max_allocs: 50,
            max_disk_usage: 80.0,
            max_inode_usage: 70.0,
            collect_interval: Period::from_secs(60),
        }
    }

    pub(crate) fn allows_driver(&self, name: &String) -> bool {
        self.allowed_drivers.as_ref().is_none_or(|allowed| allowed.contains(name))
            && !self.denied_drivers.contains(name)
    }
}
