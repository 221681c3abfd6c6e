//! The `client` and `plugin` blocks.

use drover_client::{ClientConfig, NetworkChoice};
use drover_model::{HostVolume, PortRanges};

use super::general::host_and_port;
use crate::hcl1::Section;

/// The client, if it is enabled, and the servers that it is to use.
pub(super) fn read(root: &mut Section<'_>) -> (Option<ClientConfig>, Vec<String>) {
    let mut config = ClientConfig::new("");
    let mut has_raw_exec = false;
    let (is_enabled, servers) = root.block("client", |section| {
        client(section, &mut config);
        has_raw_exec = options(section, &mut config);
        let mut servers = section.list("servers", host_and_port(4647));
        servers.extend(section.block("server_join", |join| {
            join.without_effect(&["retry_interval", "retry_max"]);
            join.list("retry_join", host_and_port(4647))
        }));
        (section.get("enabled").unwrap_or(false), servers)
    });
    root.named("plugin", |name, plugin| {
        let mut settings = plugin.opaque("config");
        plugin.unsupported(&["args"]);
        match settings.remove("enabled").as_ref().map(|switch| switch.as_str()) {
            Some(Some("true")) => has_raw_exec |= name == "raw_exec",
            Some(Some("false")) => config.denied_drivers.push(name.to_owned()),
            Some(_) => plugin.refuse("config", "must have `enabled` as true or false"),
            None => {}
        }
        config.driver_settings.entry(name.to_owned()).or_default().extend(settings);
    });
    // It gives any job the agent's own rights, so the operator has to ask for it.
    config.denied_drivers.extend((!has_raw_exec).then(|| "raw_exec".to_owned()));
    (is_enabled.then_some(config), servers)
}

fn client(section: &mut Section<'_>, config: &mut ClientConfig) {
    let node = &mut config.node;
    section.set("node_class", &mut node.class);
    section.set("node_pool", &mut node.pool);
    node.meta = section.labels("meta");
    section.set("cpu_total_compute", &mut node.capacity.cpu_mhz);
    section.set("memory_total_mb", &mut node.capacity.memory_mb);
    section.set("disk_total_mb", &mut node.capacity.disk_mb);
    let first = section.get("min_dynamic_port");
    let last = section.get("max_dynamic_port");
    node.dynamic_ports =
        first.unwrap_or(*node.dynamic_ports.start())..=last.unwrap_or(*node.dynamic_ports.end());
    if node.dynamic_ports.is_empty() {
        section.refuse("min_dynamic_port", "cannot be above `max_dynamic_port`");
    }
    section.block("reserved", |reserved| {
        reserved.set("cpu", &mut node.reserved.cpu_mhz);
        reserved.set("memory", &mut node.reserved.memory_mb);
        reserved.set("disk", &mut node.reserved.disk_mb);
        reserved.set("reserved_ports", &mut node.reserved_ports);
        let processors = reserved.with("cores", |text| {
            text.parse::<PortRanges>()
                .map_err(|_| "must be core numbers and ranges, such as \"0,2-3\"")
        });
        config.reserved_processors.extend(processors.iter().flat_map(PortRanges::iter));
    });
    section.named("host_volume", |name, settings| {
        let mut volume = HostVolume::default();
        settings.set("path", &mut volume.path);
        settings.set("read_only", &mut volume.read_only);
        if volume.path.is_empty() {
            settings.refuse("path", "must be set");
        }
        node.host_volumes.insert(name.to_owned(), volume);
    });
    section.named("host_network", |name, settings| {
        let mut network = NetworkChoice::default();
        network.name = name.to_owned();
        network.interface = settings.get("interface");
        network.cidr = settings.get("cidr");
        settings.set("reserved_ports", &mut network.reserved_ports);
        config.networks.push(network);
    });
    let mut default = NetworkChoice::default();
    default.name = "default".into();
    default.interface = section.get("network_interface");
    config.networks.push(default);
    section.set("state_dir", &mut config.state_dir);
    section.set("alloc_dir", &mut config.alloc_dir);
    section.set("max_kill_timeout", &mut config.max_kill_timeout);
    section.set("gc_interval", &mut config.collect_interval);
    section.set("gc_max_allocs", &mut config.max_allocs);
    section.set("gc_disk_usage_threshold", &mut config.max_disk_usage);
    section.set("gc_inode_usage_threshold", &mut config.max_inode_usage);
    // A node's id is always random, which is what `true` asks for.
    if section.get("no_host_uuid") == Some(false) {
        section.refuse("no_host_uuid", "= false is not supported");
    }
    super::devices::read(section, config);
    super::workloads::read(section, config);
    section.without_effect(&[
        "alloc_mounts_dir",
        "client_max_port",
        "client_min_port",
        "cpu_disable_dmidecode",
        "gc_parallel_destroys",
        "host_volume_plugin_dir",
        "host_volumes_dir",
        "network_speed",
        "users",
    ]);
    section.unsupported(&[
        "disk_free_mb",
        "drain_on_shutdown",
        "node_max_allocs",
        "preferred_address_family",
        "reservable_cores",
    ]);
}

/// Returns whether the older way of enabling `raw_exec` is used.
fn options(section: &mut Section<'_>, config: &mut ClientConfig) -> bool {
    let mut has_raw_exec = false;
    for (key, value) in section.labels("options") {
        let names = || {
            value
                .split(',')
                .map(|name| name.trim().to_owned())
                .filter(|name| !name.is_empty())
                .collect::<Vec<_>>()
        };
        match key.as_str() {
            "driver.allowlist" | "driver.whitelist" => {
                config.allowed_drivers = Some(names()).filter(|names| !names.is_empty())
            }
            "driver.denylist" | "driver.blacklist" => config.denied_drivers.extend(names()),
            "driver.raw_exec.enable" => has_raw_exec = matches!(value.as_str(), "1" | "true"),
            "docker.volumes.enabled" => drop(
                config
                    .driver_settings
                    .entry("docker".into())
                    .or_default()
                    .insert("volumes".into(), serde_json::json!({ "enabled": value })),
            ),
            "docker.privileged.enabled" => drop(
                config
                    .driver_settings
                    .entry("docker".into())
                    .or_default()
                    .insert("allow_privileged".into(), value.into()),
            ),
            // Cloud metadata is never read.
            "fingerprint.denylist" | "fingerprint.blacklist"
                if names().iter().all(|name| name.starts_with("env_")) => {}
            _ if key.starts_with("env.") || key.starts_with("user.") => {
                section.refuse("options", format!("cannot hold {key:?}, which is not supported"))
            }
            _ => section.note_without_effect(&format!("options.{key}")),
        }
    }
    has_raw_exec
}
