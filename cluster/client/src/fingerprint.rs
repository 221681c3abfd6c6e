//! Describing the node to its servers.

use drover_alloc_runner::Runtime;
use drover_consul_sync::ConsulSync;
use drover_model::{DriverStatus, HostNetwork, Node, NodeId, check_counts};

use crate::machine::{self, Disk};
use crate::{ClientConfig, ClientError, NetworkChoice};

/// The release of Nomad whose jobs and API this one matches, for constraints on `nomad.version`.
const NOMAD_VERSION: &str = "1.11.0";
/// For machines that do not tell, as many ARM ones do not.
const ASSUMED_CORE_MHZ: u64 = 1000;

/// Keeps the `wanted` processors, and their share of the node's time, from allocations.
fn reserve_cores(node: &mut Node, wanted: &[u16], processors: &[u16]) -> Result<(), ClientError> {
    if let Some(unknown) = wanted.iter().find(|number| !processors.contains(number)) {
        return Err(ClientError::Machine(format!(
            "reserved core {unknown} is not among the agent's cores, {processors:?}"
        )));
    }
    let cores = (0..).zip(processors).filter(|(_, number)| wanted.contains(number));
    node.reserved_cores.extend(cores.map(|(core, _)| core));
    let share = node.capacity.cpu_mhz / u64::from(node.cores.max(1));
    node.reserved.cpu_mhz +=
        share * (usize::from(node.cores) - node.reservable_cores().count()) as u64;
    Ok(())
}

/// What does not change while the client runs.
pub(crate) fn machine(config: &ClientConfig, id: NodeId) -> Result<Node, ClientError> {
    let mut node = config.node.clone();
    let system = rustix::system::uname();
    let hostname = system.nodename().to_string_lossy();
    let disk = Disk::of(&config.alloc_dir);
    let or = |given: u64, found: u64| if given == 0 { found } else { given };
    let mhz = machine::core_mhz().unwrap_or(ASSUMED_CORE_MHZ);
    let memory = machine::memory("MemTotal");
    let processors = machine::processors();
    check_counts(&node.custom_resources)
        .map_err(|error| ClientError::Machine(error.to_string()))?;
    node.id = id;
    node.cores = processors.len() as u16;
    node.networks = networks(&config.networks)?;
    node.capacity.cpu_mhz = or(node.capacity.cpu_mhz, mhz * u64::from(node.cores));
    reserve_cores(&mut node, &config.reserved_processors, &processors)?;
    node.capacity.memory_mb = or(node.capacity.memory_mb, memory >> 20);
    node.capacity.disk_mb = or(node.capacity.disk_mb, disk.size >> 20);
    if node.name.is_empty() {
        node.name = hostname.to_string();
    }
    if let Some((name, volume)) =
        node.host_volumes.iter().find(|(_, volume)| !std::path::Path::new(&volume.path).exists())
    {
        return Err(ClientError::Machine(format!(
            "host volume {name:?}: {} does not exist",
            volume.path
        )));
    }
    let first =
        |path: &str, key: &str| machine::values(path, key).into_iter().next().unwrap_or_default();
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    let found = [
        ("cpu.arch", architecture.to_owned()),
        ("cpu.frequency", mhz.to_string()),
        ("cpu.modelname", first("/proc/cpuinfo", "model name")),
        ("cpu.numcores", node.cores.to_string()),
        ("cpu.reservablecores", node.reservable_cores().count().to_string()),
        ("cpu.totalcompute", node.capacity.cpu_mhz.to_string()),
        ("cpu.usablecompute", node.allocatable().cpu_mhz.to_string()),
        ("drover.executable", std::env::current_exe().unwrap_or_default().display().to_string()),
        ("drover.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("kernel.arch", system.machine().to_string_lossy().into()),
        ("kernel.name", "linux".to_owned()),
        ("kernel.version", system.release().to_string_lossy().into()),
        ("memory.totalbytes", (node.capacity.memory_mb << 20).to_string()),
        ("nomad.service_discovery", "true".to_owned()),
        ("nomad.version", NOMAD_VERSION.to_owned()),
        ("os.name", first("/etc/os-release", "ID")),
        ("os.version", first("/etc/os-release", "VERSION_ID")),
        ("unique.advertise.address", node.http_address.clone()),
        ("unique.hostname", hostname.into()),
        (
            "unique.network.ip-address",
            node.networks.first().map(|network| network.address.to_string()).unwrap_or_default(),
        ),
        ("unique.storage.bytestotal", disk.size.to_string()),
    ];
    for (name, value) in found.into_iter().filter(|(_, value)| !value.is_empty()) {
        node.attributes.entry(name.to_owned()).or_insert(value);
    }
    Ok(node)
}

/// The default network comes first, and in each one IPv4 does.
fn networks(choices: &[NetworkChoice]) -> Result<Vec<HostNetwork>, ClientError> {
    let mut interfaces = if_addrs::get_if_addrs().map_err(|error| {
        ClientError::Machine(format!("cannot list the network interfaces: {error}"))
    })?;
    interfaces.retain(|interface| !interface.is_link_local());
    interfaces.sort_by_key(|interface| (interface.is_loopback(), interface.ip().is_ipv6()));
    let usual = NetworkChoice { name: "default".into(), ..NetworkChoice::default() };
    let default = choices.iter().find(|choice| choice.name == usual.name).unwrap_or(&usual);
    let mut networks = Vec::new();
    for choice in
        std::iter::once(default).chain(choices.iter().filter(|choice| choice.name != usual.name))
    {
        let routed = || {
            machine::default_interface()
                .or_else(|| Some(interfaces.first()?.name.clone()))
                .filter(|_| choice.cidr.is_none())
        };
        let name = choice.interface.clone().or_else(routed);
        let before = networks.len();
        for found in interfaces.iter().filter(|found| {
            name.as_ref().is_none_or(|name| *name == found.name)
                && choice.cidr.is_none_or(|cidr| cidr.0.contains(&found.ip()))
        }) {
            let network = HostNetwork {
                name: choice.name.clone(),
                device: found.name.clone(),
                address: found.ip(),
                reserved_ports: choice.reserved_ports.clone(),
            };
            networks.push(network);
        }
        if networks.len() == before {
            let known: Vec<String> = interfaces
                .iter()
                .map(|found| format!("{} on {}", found.ip(), found.name))
                .collect();
            let problem = format!(
                "no address of this machine is in the host network {:?}; it has {}",
                choice.name,
                known.join(", ")
            );
            // One configuration often serves machines with different networks.
            if before == 0 {
                return Err(ClientError::Machine(problem));
            }
            tracing::warn!("{problem}");
        }
    }
    Ok(networks)
}

/// `node` with its drivers, networks, Vault and Consul agent as they are now.
pub(crate) async fn refresh(
    mut node: Node,
    config: &ClientConfig,
    runtime: &Runtime,
    consul: Option<&ConsulSync>,
) -> Node {
    let vault = crate::vault::attributes(config);
    // Side by side, since a node that starts waits for all that do not answer.
    let (drivers, vault, agent) =
        tokio::join!(runtime.fingerprint(), vault, async { consul?.describe().await.ok() });
    let before = std::mem::replace(&mut node.drivers, drivers);
    node.attributes.retain(|name, _| !name.starts_with("driver.") && !name.starts_with("network."));
    node.attributes.extend(config.own_networks.attributes());
    let is_everywhere = config.own_networks.maps_on_all_addresses;
    node.attributes.insert(Node::MAPS_ON_ALL_ADDRESSES.to_owned(), is_everywhere.to_string());
    for (name, status) in &mut node.drivers {
        let is_alike = |known: &&DriverStatus| {
            (known.detected, known.healthy, &known.description)
                == (status.detected, status.healthy, &status.description)
        };
        status.update_time =
            before.get(name).filter(is_alike).map_or(status.update_time, |known| known.update_time);
        node.attributes.extend(status.attributes.clone());
    }
    node.attributes.extend(vault.into_iter().flatten());
    // An agent that is away keeps its attributes, or a restart of it would move system jobs.
    if let Some(agent) = agent {
        let found = [
            ("consul.version", agent.version),
            ("consul.revision", agent.revision),
            ("consul.datacenter", agent.datacenter),
            ("consul.server", agent.server.to_string()),
            ("consul.connect", agent.connect.to_string()),
            ("consul.grpc", agent.grpc_port.map_or(-1, i32::from).to_string()),
            ("consul.ft.namespaces", agent.namespaces.to_string()),
            ("unique.consul.name", agent.node_name),
        ];
        node.attributes.extend(found.map(|(name, value)| (name.to_owned(), value)));
    }
    node
}
