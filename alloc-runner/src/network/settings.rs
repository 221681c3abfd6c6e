//! The networks that a node offers, each as a list of CNI plugins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use drover_model::Allocation;
use drover_model::job::Labels;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::ADMIN_CHAIN;
use crate::driver::capabilities::require_of_agent;

const BRIDGE_PLUGINS: [&str; 5] = ["bridge", "firewall", "host-local", "loopback", "portmap"];

/// A node's settings for `bridge` and CNI networks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NetworkSettings {
    /// The folders with CNI plugins.
    pub cni_path: Vec<PathBuf>,
    /// The folder with the operator's own networks.
    pub cni_config_dir: PathBuf,
    /// The bridge's interface.
    pub bridge_name: String,
    /// The bridge's IPv4 subnet.
    pub bridge_subnet: String,
    /// The bridge's IPv6 subnet.
    pub bridge_subnet_v6: Option<String>,
    /// Whether an allocation can reach its own mapped ports.
    pub hairpin: bool,
    /// Whether ports are mapped on all the node's addresses, not only on their host network's.
    pub maps_on_all_addresses: bool,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            cni_path: vec!["/opt/cni/bin".into()],
            cni_config_dir: "/opt/cni/config".into(),
            bridge_name: "nomad".into(),
            bridge_subnet: "172.26.64.0/20".into(),
            bridge_subnet_v6: None,
            hairpin: false,
            maps_on_all_addresses: true,
        }
    }
}

impl NetworkSettings {
    /// `network.MODE` is `true` for each mode that the node has, and else says why not.
    pub fn attributes(&self) -> Labels {
        let lacks_root = match rustix::process::geteuid().is_root() {
            true => require_of_agent(CapabilitySet::NET_ADMIN | CapabilitySet::SYS_ADMIN).err(),
            false => Some("the agent does not run as root".to_owned()),
        };
        let bridge = ("bridge".to_owned(), self.bridge_problem());
        let modes = [bridge, ("none".into(), None)]
            .into_iter()
            .chain(self.lists().into_keys().map(|name| (format!("cni/{name}"), None)));
        modes
            .map(|(mode, problem)| {
                (
                    format!("network.{mode}"),
                    lacks_root
                        .clone()
                        .or(problem)
                        .map_or("true".into(), |why| format!("unavailable: {why}")),
                )
            })
            .collect()
    }

    fn bridge_problem(&self) -> Option<String> {
        let is_in = |dirs: &[PathBuf], name: &str| dirs.iter().any(|dir| dir.join(name).is_file());
        if let Some(plugin) = BRIDGE_PLUGINS.iter().find(|plugin| !is_in(&self.cni_path, plugin)) {
            return Some(format!("`cni_path` lacks the plugin {plugin}"));
        }
        let path =
            Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        let (missing, _) = self.firewalls().find(|(program, _)| !is_in(&path, program))?;
        Some(format!("the agent's PATH lacks {missing}"))
    }

    /// The bridge's subnets, each with the program that the plugins and the agent change its rules with.
    fn firewalls(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let of_v6 = self.bridge_subnet_v6.iter().map(|subnet| ("ip6tables", subnet));
        [("iptables", &self.bridge_subnet)].into_iter().chain(of_v6)
    }

    pub(super) fn lists(&self) -> BTreeMap<String, Value> {
        let mut files: Vec<PathBuf> = self
            .cni_config_dir
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        files.retain(|file| {
            file.extension().is_some_and(|ending| {
                ["conflist", "conf", "json"].map(Into::into).contains(&ending.to_owned())
            })
        });
        files.sort();
        let read = |file: &PathBuf| {
            let config: Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
            let name = config["name"].as_str()?.to_owned();
            Some((
                name,
                if config["plugins"].is_array() {
                    config
                } else {
                    json!({
                        "name": config["name"], "cniVersion": config["cniVersion"],
                        "plugins": [config],
                    })
                },
            ))
        };
        // Of two with one name, the first file counts.
        files.iter().rev().filter_map(read).collect()
    }

    pub(super) fn bridge(&self) -> Value {
        let subnets =
            [(Some(&self.bridge_subnet), "0.0.0.0/0"), (self.bridge_subnet_v6.as_ref(), "::/0")];
        let (ranges, routes): (Vec<Value>, Vec<Value>) = subnets
            .into_iter()
            .filter_map(|(subnet, all)| {
                Some((json!([{ "subnet": subnet? }]), json!({ "dst": all })))
            })
            .unzip();
        let ipam = json!({
            "type": "host-local", "ranges": ranges, "routes": routes, "dataDir": "/var/run/cni",
        });
        json!({ "cniVersion": "0.4.0", "name": self.bridge_name, "plugins": [
            { "type": "loopback" },
            {
                "type": "bridge", "bridge": self.bridge_name, "ipMasq": true, "isGateway": true,
                "forceAddress": true, "hairpinMode": self.hairpin, "ipam": ipam,
            },
            { "type": "firewall", "backend": "iptables", "iptablesAdminChainName": ADMIN_CHAIN },
            { "type": "portmap", "capabilities": { "portMappings": true }, "snat": true },
        ] })
    }

    /// Lets mapped ports through where forwarding is denied by default, as it is beside Docker.
    pub(super) async fn open_bridge(&self) -> Result<(), String> {
        for (program, subnet) in Vec::from_iter(self.firewalls()) {
            let run = async |action: &str| {
                tokio::process::Command::new(program)
                    .args([
                        "-w",
                        action,
                        ADMIN_CHAIN,
                        "-o",
                        &self.bridge_name,
                        "-d",
                        subnet,
                        "-j",
                        "ACCEPT",
                    ])
                    .output()
                    .await
                    .is_ok_and(|done| done.status.success())
            };
            if !run("-C").await && !run("-A").await {
                return Err(format!("{program} cannot add a rule to {ADMIN_CHAIN}"));
            }
        }
        Ok(())
    }

    pub(super) fn ports(&self, alloc: &Allocation) -> Value {
        let both =
            alloc.ports.iter().flat_map(|port| ["tcp", "udp"].map(|protocol| (port, protocol)));
        both.map(|(port, protocol)| json!({
            "hostPort": port.value, "containerPort": port.inner(), "protocol": protocol,
            "hostIP": if self.maps_on_all_addresses { String::new() } else { port.address.to_string() },
        })).collect()
    }
}
