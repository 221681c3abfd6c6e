//! Networks of an allocation's own: `bridge`, `cni/NAME` and `none`. They take root.

mod cni;
mod namespace;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::job::{Dns, Labels, Network};
use drover_model::{AllocId, Allocation};
use serde_json::{Value, json};

use self::cni::Attachment;
use crate::dirs::PRIVATE;
use crate::{AllocContext, AllocDirs, AllocHook, HookError, Ownership};

const NAMESPACE_FILE: &str = "netns";
const RECORD_FILE: &str = "network.json";
const ADMIN_CHAIN: &str = "NOMAD-ADMIN";
const BRIDGE_PLUGINS: [&str; 5] = ["bridge", "firewall", "host-local", "loopback", "portmap"];

/// The plugins' changes to the firewall are not safe side by side.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The network namespace that an allocation's tasks share.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnNetwork {
    /// Its file.
    pub namespace: PathBuf,
    /// What the driver that has made it knows it by.
    pub holder: Option<String>,
}

impl OwnNetwork {
    /// The namespace at this file.
    pub fn new(namespace: impl Into<PathBuf>, holder: Option<String>) -> Self {
        Self { namespace: namespace.into(), holder }
    }
}

/// A node's settings for such networks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NetworkSettings {
    /// The folders with CNI plugins.
    pub cni_path: Vec<PathBuf>,
    /// The folder with the operator's own networks.
    pub cni_config_dir: PathBuf,
    /// The bridge's interface.
    pub bridge_name: String,
    /// The range of its addresses.
    pub bridge_subnet: String,
    /// That of its IPv6 addresses.
    pub bridge_subnet_v6: Option<String>,
    /// Whether an allocation can reach its own mapped ports.
    pub hairpin: bool,
    /// Whether ports are mapped on all the node's addresses, and not on their own alone.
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
        let lacks_root = (!rustix::process::geteuid().is_root())
            .then(|| "unavailable: the agent does not run as root".to_owned());
        let missing = BRIDGE_PLUGINS
            .iter()
            .find(|plugin| !self.cni_path.iter().any(|dir| dir.join(plugin).is_file()));
        let bridge = (
            "bridge".to_owned(),
            missing.map(|plugin| format!("unavailable: `cni_path` lacks the plugin {plugin}")),
        );
        let modes = [bridge, ("none".into(), None)]
            .into_iter()
            .chain(self.lists().into_keys().map(|name| (format!("cni/{name}"), None)));
        modes
            .map(|(mode, problem)| {
                (
                    format!("network.{mode}"),
                    lacks_root.clone().or(problem).unwrap_or_else(|| "true".into()),
                )
            })
            .collect()
    }

    fn lists(&self) -> BTreeMap<String, Value> {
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
                    json!({ "name": config["name"], "cniVersion": config["cniVersion"], "plugins": [config] })
                },
            ))
        };
        // Of two with one name, the first file counts.
        files.iter().rev().filter_map(read).collect()
    }

    fn bridge(&self) -> Value {
        let subnets =
            [(Some(&self.bridge_subnet), "0.0.0.0/0"), (self.bridge_subnet_v6.as_ref(), "::/0")];
        let (ranges, routes): (Vec<Value>, Vec<Value>) = subnets
            .into_iter()
            .filter_map(|(subnet, all)| {
                Some((json!([{ "subnet": subnet? }]), json!({ "dst": all })))
            })
            .unzip();
        json!({ "cniVersion": "0.4.0", "name": self.bridge_name, "plugins": [
            { "type": "loopback" },
            { "type": "bridge", "bridge": self.bridge_name, "ipMasq": true, "isGateway": true, "forceAddress": true, "hairpinMode": self.hairpin, "ipam": { "type": "host-local", "ranges": ranges, "routes": routes, "dataDir": "/var/run/cni" } },
            { "type": "firewall", "backend": "iptables", "iptablesAdminChainName": ADMIN_CHAIN },
            { "type": "portmap", "capabilities": { "portMappings": true }, "snat": true },
        ] })
    }

    /// Lets mapped ports through where forwarding is denied by default, as it is beside Docker.
    async fn open_bridge(&self) -> Result<(), String> {
        for (program, subnet) in
            [("iptables", Some(&self.bridge_subnet)), ("ip6tables", self.bridge_subnet_v6.as_ref())]
        {
            let Some(subnet) = subnet else { continue };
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

    fn ports(&self, alloc: &Allocation) -> Value {
        let both =
            alloc.ports.iter().flat_map(|port| ["tcp", "udp"].map(|protocol| (port, protocol)));
        both.map(|(port, protocol)| json!({ "hostPort": port.value, "containerPort": port.inner(), "protocol": protocol, "hostIP": if self.maps_on_all_addresses { String::new() } else { port.address.to_string() } })).collect()
    }
}

/// The hook that gives an allocation its network. One that an earlier agent made is taken as it is.
#[derive(Clone, Debug, Default)]
pub struct Networks(Arc<NetworkSettings>);

impl Networks {
    /// With these settings.
    pub fn new(settings: NetworkSettings) -> Self {
        Self(Arc::new(settings))
    }

    async fn attach(&self, context: &AllocContext, wanted: &Network) -> Result<(), String> {
        let (alloc, settings, record) =
            (context.alloc(), &self.0, context.private_place(RECORD_FILE));
        let earlier = stored(&record.path());
        let (network, is_new) =
            match context.driver_network().await.map_err(|error| error.to_string())? {
                Some(network) => (network, false),
                None => {
                    let place = context.private_place(NAMESPACE_FILE);
                    let is_new = !namespace::is_alive(&place.path());
                    if is_new {
                        place.parent().map_err(|error| error.to_string())?;
                        namespace::create(&place.path())
                            .await
                            .map_err(|error| format!("cannot make a namespace: {error}"))?;
                    }
                    (OwnNetwork::new(place.path(), None), is_new)
                }
            };
        if let Some(result) = earlier
            .as_ref()
            .filter(|earlier| !is_new && earlier.namespace == network.namespace)
            .and_then(|earlier| earlier.result.as_ref())
        {
            context.set_network(network, Some(cni::status(result)));
            return Ok(());
        }
        let list = match (wanted.mode.as_str(), wanted.mode.strip_prefix("cni/")) {
            ("none", _) => {
                context.set_network(network, None);
                return Ok(());
            }
            ("bridge", _) => settings.bridge(),
            (mode, name) => name
                .and_then(|name| settings.lists().remove(name))
                .ok_or_else(|| format!("this node has no network {mode:?}"))?,
        };
        let (job, env) = (alloc.job(), context.environment());
        let own = [
            ("IgnoreUnknown", "true"),
            ("NOMAD_NAMESPACE", job.namespace.as_str()),
            ("NOMAD_JOB_ID", job.id.as_str()),
            ("NOMAD_GROUP_NAME", &alloc.group().name),
            ("NOMAD_ALLOC_ID", &alloc.id.to_string()),
            ("NOMAD_REGION", &job.region),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let args = own
            .into_iter()
            .chain(wanted.cni.iter().flat_map(|cni| env.interpolate_labels(&cni.args)))
            .filter(|(name, value)| !name.contains([';', '=']) && !value.contains([';', '=']));
        let args =
            args.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(";");
        let mut attachment = Attachment {
            container: alloc.id.to_string(),
            namespace: network.namespace.clone(),
            list,
            args,
            ports: settings.ports(&alloc),
            result: None,
        };
        let save = async |attachment: &Attachment| {
            record
                .write(json!(attachment).to_string(), Ownership::mode(0o600))
                .await
                .map_err(|error| error.to_string())
        };

        let _alone = ONE_AT_A_TIME.lock().await;
        if let Some(half_made) = earlier {
            half_made.delete(&settings.cni_path).await?;
        }
        save(&attachment).await?;
        let result = attachment.add(&settings.cni_path).await?;
        if wanted.mode == "bridge" {
            settings.open_bridge().await?;
        }
        let status = cni::status(attachment.result.insert(result));
        save(&attachment).await?;
        context.set_network(network, Some(status));
        Ok(())
    }
}

fn stored(file: &Path) -> Option<Attachment> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

#[async_trait]
impl AllocHook for Networks {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let alloc = context.alloc();
        let Some(wanted) = alloc.group().networks.iter().find(|network| !network.is_host()) else {
            return Ok(());
        };
        self.attach(context, wanted)
            .await
            .map_err(|cause| HookError::fatal(format!("cannot set up the network: {cause}")))
    }

    async fn postrun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.sweep(context.alloc().id, context.dirs()).await
    }

    async fn sweep(&mut self, _: AllocId, dirs: &AllocDirs) -> Result<(), HookError> {
        let (private, mut detached) = (dirs.root.join(PRIVATE), Ok(()));
        if let Some(attachment) = stored(&private.join(RECORD_FILE)) {
            let _alone = ONE_AT_A_TIME.lock().await;
            detached = attachment.delete(&self.0.cni_path).await.and_then(|()| {
                std::fs::remove_file(private.join(RECORD_FILE)).map_err(|error| error.to_string())
            });
        }
        let released =
            namespace::release(&private.join(NAMESPACE_FILE)).map_err(|error| error.to_string());
        detached
            .and(released)
            .map_err(|cause| HookError::fatal(format!("cannot take the network down: {cause}")))
    }
}

/// A `resolv.conf`. Without servers of its own it names the node's.
pub(crate) fn resolver_file(dns: &Dns) -> String {
    let of_node = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers = dns.servers.iter().map(|server| format!("nameserver {server}")).chain(
        of_node
            .lines()
            .filter(|line| dns.servers.is_empty() && line.starts_with("nameserver"))
            .map(str::to_owned),
    );
    let lists = [("search", &dns.searches), ("options", &dns.options)]
        .into_iter()
        .filter(|(_, list)| !list.is_empty());
    servers
        .chain(lists.map(|(key, list)| format!("{key} {}", list.join(" "))))
        .map(|line| line + "\n")
        .collect()
}

impl AllocContext {
    /// The host name that its group asks for; empty if none.
    pub fn hostname(&self) -> String {
        self.alloc()
            .group()
            .networks
            .first()
            .map(|network| self.environment().interpolate(&network.hostname))
            .unwrap_or_default()
    }

    /// The name resolution that its group, or else its network, asks for.
    pub fn dns(&self) -> Option<Dns> {
        let (mut dns, env) = (
            self.alloc()
                .group()
                .networks
                .iter()
                .find_map(|network| network.dns.clone())
                .or_else(|| self.report().network?.dns)?,
            self.environment(),
        );
        dns.servers
            .iter_mut()
            .chain(&mut dns.searches)
            .for_each(|text| *text = env.interpolate(text));
        Some(dns)
    }
}
