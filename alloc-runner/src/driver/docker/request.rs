//! From a task to the request that creates its container, within what the operator allows.

use std::io;
use std::path::{Path, PathBuf};

use drover_model::job::Dns;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::config::{Config, Policy};
use super::engine::Engine;
use super::isolation::{self, forbidden};
use super::pins::Pins;
use crate::driver::capabilities;
use crate::network::resolver;
use crate::{DeviceReservation, DriverError, Ownership, TaskSpec};

const USUAL_HOSTS: &str = "127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
fe00::0 ip6-localnet
ff00::0 ip6-mcastprefix
ff02::1 ip6-allnodes
ff02::2 ip6-allrouters
ff02::3 ip6-allhosts
";

fn set_unless_given(object: &mut Value, field: &str, value: Value) {
    if object[field].is_null() {
        object[field] = value;
    }
}

pub(super) async fn build(
    spec: &TaskSpec,
    mut config: Config,
    policy: &Policy,
    engine: &Engine,
    pins: &mut Pins,
) -> Result<Value, DriverError> {
    let mut body = config.container.take();
    let mut host = config.host.take();
    let mut env = spec.env.clone();
    isolation::check(&host, spec.run.alloc, policy)?;
    config.capabilities.check("docker", policy.allowed_caps)?;
    // The engine's own choice has raw sockets too, so an operator who allows them gives them to all.
    let base = capabilities::usual() | CapabilitySet::NET_RAW;
    let kept = config.capabilities.over(base, policy.allowed_caps);
    host["CapDrop"] = json!(["ALL"]);
    host["CapAdd"] = json!(capabilities::names(kept));
    set_unless_given(&mut host, "LogConfig", policy.logging.clone());
    limit(spec, &config, policy, &mut host);
    let mut binds = storage(spec, &mut config, policy, &host, pins)?;
    add_devices(spec, &mut config, &mut host);
    binds.extend(network(spec, engine, &mut host).await.map_err(|error| {
        DriverError::Passing(format!("cannot write the task's network files: {error}"))
    })?);

    let ports = config
        .ports
        .iter()
        .map(|label| (label, None))
        .chain(config.port_map.iter().map(|(label, inner)| (label, Some(inner))));
    // Ports of a task's own network, the older form, are all published.
    let own: Vec<String> = spec
        .task
        .resources
        .networks
        .iter()
        .flat_map(|network| network.ports())
        .map(|port| port.label.clone())
        .filter(|label| !config.port_map.contains_key(label))
        .collect();
    let is_published =
        !host["NetworkMode"].as_str().is_some_and(|mode| mode.starts_with("container:"));
    for (label, inner) in ports.chain(own.iter().map(|label| (label, None))) {
        let port = spec.alloc.ports.iter().find(|port| {
            port.label == label.as_str()
                && port.task.as_deref().is_none_or(|task| *task == spec.task.name)
        });
        let port = port.ok_or_else(|| {
            DriverError::Config(format!("docker: the group has no port {label:?}"))
        })?;
        let inner = inner.cloned().unwrap_or_else(|| port.inner().to_string());
        for protocol in ["tcp", "udp"].into_iter().filter(|_| is_published) {
            let key = format!("{inner}/{protocol}");
            let outer = json!({ "HostIp": port.address, "HostPort": port.value.to_string() });
            body["ExposedPorts"][&key] = json!({});
            host["PortBindings"][&key] = host["PortBindings"][&key]
                .as_array()
                .into_iter()
                .flatten()
                .cloned()
                .chain([outer])
                .collect();
        }
        env.extend(
            config
                .port_map
                .contains_key(label)
                .then(|| (format!("NOMAD_PORT_{}", label.replace('-', "_")), inner)),
        );
    }
    drover_model::drop_nulls(&mut config.endpoint);
    if config.endpoint != json!({ "IPAMConfig": {} }) {
        body["NetworkingConfig"]["EndpointsConfig"]
            [host["NetworkMode"].as_str().unwrap_or("bridge")] = config.endpoint.take();
    }

    let job = spec.alloc.job();
    let node = spec.context.alloc_context().node();
    let known = [
        ("job_name", job.name.clone()),
        ("job_id", job.id.to_string()),
        ("parent_job_id", job.parent_id.to_string()),
        ("task_group_name", spec.alloc.group().name.clone()),
        ("task_name", spec.task.name.clone()),
        ("namespace", job.namespace.to_string()),
        ("node_name", node.name.clone()),
        ("node_id", node.id.to_string()),
    ];
    let is_wanted = |name: &str| {
        policy.extra_labels.iter().any(|wanted| {
            wanted.strip_suffix('*').map_or(wanted == name, |start| name.starts_with(start))
        })
    };
    config.labels.extend(
        known
            .into_iter()
            .filter(|(name, value)| is_wanted(name) && !value.is_empty())
            .map(|(name, value)| (format!("com.hashicorp.nomad.{name}"), value)),
    );
    host["Binds"] = binds.into();
    host["Mounts"] = config.mounts.into();
    body["Image"] = config.image.name.into();
    body["User"] = json!(spec.task.user);
    body["Labels"] = json!(config.labels);
    body["HostConfig"] = host;
    body["Env"] = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    Ok(body)
}

fn limit(spec: &TaskSpec, config: &Config, policy: &Policy, host: &mut Value) {
    let (reserved, most) = spec.memory_bytes();
    let most = config
        .memory_limit_mb
        .and_then(|mb| u64::try_from(mb).ok()?.checked_mul(1 << 20))
        .max(most);
    host["Memory"] = json!(most);
    host["MemorySwap"] = json!(most);
    host["CpuShares"] = spec.cpu_shares().into();
    host["MemoryReservation"] = json!((most != Some(reserved)).then_some(reserved));
    let processors: Vec<String> = spec.processors().iter().map(usize::to_string).collect();
    set_unless_given(host, "CpusetCpus", processors.join(",").into());
    host["PidsLimit"] = json!(
        host["PidsLimit"]
            .as_i64()
            .filter(|&limit| limit > 0)
            .into_iter()
            .chain(policy.pids_limit)
            .min()
    );
    if let Some(period) = config.cpu_period {
        let node = spec.context.alloc_context().node();
        let cores = spec.cpu_shares() as f64 * f64::from(node.cores.max(1))
            / node.capacity.cpu_mhz.max(1) as f64;
        host["CpuPeriod"] = period.into();
        host["CpuQuota"] = ((cores * period as f64) as i64).max(1000).into();
    }
}

/// The node has chosen these and not the job, so they need no permission of the operator's.
fn add_devices(spec: &TaskSpec, config: &mut Config, host: &mut Value) {
    let DeviceReservation { mounts, files, env: _ } = spec.context.devices();
    config.mounts.extend(mounts.iter().map(|mount| {
        json!({
            "Type": "bind", "Source": mount.host_path, "Target": mount.task_path,
            "ReadOnly": mount.read_only,
        })
    }));
    let given = files.iter().map(|file| {
        let real = file.host_path.canonicalize().unwrap_or_else(|_| file.host_path.clone());
        json!({
            "PathOnHost": real.to_string_lossy(), "PathInContainer": file.task_path,
            "CgroupPermissions": file.access.to_string(),
        })
    });
    host["Devices"] =
        host["Devices"].as_array().into_iter().flatten().cloned().chain(given).collect();
}

/// A path of the node. Unless volumes are allowed, it must really be in the allocation's folder.
fn source(
    spec: &TaskSpec,
    policy: &Policy,
    pins: &mut Pins,
    written: &str,
) -> Result<PathBuf, DriverError> {
    let path = spec.dirs.root.join(written);
    if policy.allows_volumes {
        return Ok(path.canonicalize().unwrap_or(path));
    }
    // The engine would follow any link that a task has left on the way, so there must be none.
    let place = spec
        .context
        .place(&path.to_string_lossy())
        .ok()
        .filter(|_| path.starts_with(&spec.alloc_dirs.root));
    let safe = place.filter(|place| place.parent().is_ok() && !place.path().is_symlink());
    let place = safe.ok_or_else(|| {
        forbidden(
            &format!("the host path {written:?} in `volumes` or a `mount`"),
            "volumes.enabled",
        )
    })?;
    pins.hold(spec, &place)
        .map_err(|error| DriverError::Passing(format!("cannot mount {written:?}: {error}")))
}

fn storage(
    spec: &TaskSpec,
    config: &mut Config,
    policy: &Policy,
    host: &Value,
    pins: &mut Pins,
) -> Result<Vec<String>, DriverError> {
    let mut binds = Vec::new();
    for (own, inside) in [("../alloc", "/alloc"), ("local", "/local"), ("secrets", "/secrets")] {
        binds.push(format!("{}:{inside}", source(spec, policy, pins, own)?.display()));
    }
    for volume in &config.volumes {
        let (outside, rest) = volume.split_once(':').ok_or_else(|| {
            DriverError::Config(format!("docker: write the volume {volume:?} as SOURCE:TARGET"))
        })?;
        let is_named = host["VolumeDriver"].is_string() && !Path::new(outside).is_absolute();
        binds.push(if is_named {
            volume.clone()
        } else {
            format!("{}:{rest}", source(spec, policy, pins, outside)?.display())
        });
    }
    for mount in &mut config.mounts {
        if mount["Type"] == "bind" {
            mount["Source"] =
                json!(source(spec, policy, pins, mount["Source"].as_str().unwrap_or_default())?);
        } else if mount["Type"] == "volume" && !policy.allows_volumes {
            return Err(forbidden("a named volume in a `mount`", "volumes.enabled"));
        }
    }
    for (volume, wanted) in spec.volumes()?.iter().zip(&spec.task.volume_mounts) {
        // Left to itself the engine makes a mount private, unless that would pin its own mounts.
        let mut options = vec![if volume.read_only { "ro" } else { "rw" }];
        options.extend(volume.follows_node.then_some("rslave"));
        options.extend(Some(wanted.selinux_label.as_str()).filter(|label| !label.is_empty()));
        let source = volume.source.display();
        let target = volume.target.display();
        binds.push(format!("{source}:{target}:{}", options.join(",")));
    }
    Ok(binds)
}

/// A container that joins another's network takes no names from the engine, so it gets them as files.
async fn network(spec: &TaskSpec, engine: &Engine, host: &mut Value) -> io::Result<Vec<String>> {
    let alloc = spec.context.alloc_context();
    let Dns { servers, searches, options, .. } = alloc.dns().unwrap_or_default();
    for (field, list) in [("Dns", servers), ("DnsSearch", searches), ("DnsOptions", options)] {
        set_unless_given(host, field, list.into());
    }
    let Some(holder) = alloc
        .network()
        .and_then(|network| network.holder)
        .filter(|_| host["NetworkMode"].is_null())
    else {
        return Ok(Vec::new());
    };
    host["NetworkMode"] = format!("container:{holder}").into();
    let mut take =
        |field: &str| serde_json::from_value::<Vec<String>>(host[field].take()).unwrap_or_default();
    let mut dns = Dns::default();
    dns.servers = take("Dns");
    dns.searches = take("DnsSearch");
    dns.options = take("DnsOptions");
    let name = Some(alloc.hostname())
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| holder.chars().take(12).collect());
    let extra = take("ExtraHosts").into_iter().filter_map(|entry| {
        entry.split_once(':').map(|(name, address)| format!("{address} {name}\n"))
    });
    let hosts: String = [USUAL_HOSTS.to_owned()]
        .into_iter()
        .chain(alloc.address().map(|address| format!("{address} {name}\n")))
        .chain(extra)
        .collect();
    let mut files = vec![("hosts", hosts)];
    if dns != Dns::default() {
        // What the container would have without `dns`. The engine has put its own settings into that.
        let held = engine.inspect(&holder).await.map_err(io::Error::other)?.unwrap_or_default();
        let usual = std::fs::read_to_string(held.resolv_conf_path);
        let usual = usual.unwrap_or_else(|_| resolver::of_own_network());
        files.push(("resolv.conf", resolver::amended(&usual, &dns)));
    }
    let mut binds = Vec::new();
    for (file, text) in files {
        let place = spec.context.private_place(file);
        place.write(text, Ownership::mode(0o644)).await?;
        binds.push(format!("{}:/etc/{file}", place.path().display()));
    }
    Ok(binds)
}
