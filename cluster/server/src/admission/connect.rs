//! Adds proxies, ports and constraints for service mesh services. It is idempotent.

use drover_consul_sync::gateway_kind;
use drover_model::job::{
    BindAddress, CheckType, ExposePath, Gateway, Group, Lifecycle, Network, Port, Service,
    SidecarTask, Task,
};
use drover_model::{Diagnostic, FieldPath, Job, Period};
use serde_json::json;

use super::require;
use crate::service_name::Variables;

pub(super) fn admit(job: &mut Job) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let names: Vec<Vec<String>> = job.groups.iter().map(|group| known_names(job, group)).collect();
    for (position, (group, names)) in job.groups.iter_mut().zip(names).enumerate() {
        let at = FieldPath::root().field("TaskGroups").item(position);
        if let Some(task) = group.tasks.iter().position(|task| {
            task.services.iter().any(|service| {
                service.connect.is_some() || service.checks.iter().any(|check| check.expose)
            })
        }) {
            found.push(
                Diagnostic::error(
                    "`connect` and `expose` are for the services of a group, not of a task",
                )
                .at(at.field("Tasks").item(task).field("Services")),
            );
        }
        let mut services = std::mem::take(&mut group.services);
        for (position, (service, name)) in services.iter_mut().zip(names).enumerate() {
            let joined = join(group, service, &name);
            let problem = joined.and_then(|()| expose_checks(group, service)).err();
            found.extend(problem.map(|problem| {
                Diagnostic::error(format!("service {:?}: {problem}", service.name))
                    .at(at.field("Services").item(position).field("Connect"))
            }));
        }
        group.services = services;
    }
    found
}

/// The names of the group's services, as far as they can be resolved before there is an allocation.
fn known_names(job: &Job, group: &Group) -> Vec<String> {
    let variables = Variables::of_group(job, group);
    group.services.iter().map(|service| variables.resolve(&service.name)).collect()
}

/// A service's name as a part of a task's name or a port's label, where no reference is resolved.
pub(crate) fn plain(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
}

fn add_port(network: &mut Network, label: &str) {
    if network.ports().all(|port| port.label != label) {
        let mut port = Port::default();
        port.label = label.to_owned();
        port.to = if network.is_host() { 0 } else { -1 };
        network.dynamic_ports.push(port);
    }
}

fn join(group: &mut Group, service: &mut Service, known_name: &str) -> Result<(), String> {
    let Service { connect: Some(connect), name, port, task, .. } = service else { return Ok(()) };
    match (
        connect.native,
        &mut connect.sidecar_service,
        &mut connect.gateway,
        &mut group.networks[..],
    ) {
        (true, None, None, _) => {
            let is_alone = group.tasks.len() == 1;
            let own = group
                .tasks
                .iter_mut()
                .find(|known| known.name == *task || (task.is_empty() && is_alone))
                .ok_or("a native service must name its `task`")?;
            own.kind = format!("connect-native:{name}");
            task.clone_from(&own.name);
            require(&mut own.constraints, "${attr.consul.version}", "semver", ">= 1.8.0");
            Ok(())
        }
        (false, Some(sidecar), None, [network])
            if network.mode == "bridge" || network.mode.starts_with("cni/") =>
        {
            if sidecar.port.is_empty() {
                sidecar.port = format!("connect-proxy-{}", plain(known_name));
                add_port(network, &sidecar.port);
            }
            network
                .ports()
                .find(|port| port.label == sidecar.port)
                .ok_or(format!("the group has no port {:?} for the sidecar", sidecar.port))?;
            add_proxy(group, "proxy", name, known_name, connect.sidecar_task.as_ref());
            Ok(())
        }
        (false, Some(_), None, _) => {
            Err("a sidecar needs its group to have one network, with `mode = \"bridge\"`".into())
        }
        (false, None, Some(gateway), [network]) => {
            if gateway.mesh.is_none() && known_name.contains("${") {
                return Err("a gateway has one entry in Consul, so its name cannot depend on \
                            its allocation or its node"
                    .into());
            }
            open_gateway(gateway, network, known_name, port)?;
            add_proxy(
                group,
                gateway_kind(gateway),
                name,
                known_name,
                connect.sidecar_task.as_ref(),
            );
            Ok(())
        }
        (false, None, Some(_), _) => {
            Err("a gateway needs its group to have one network, in bridge or host mode".into())
        }
        _ => Err("`connect` takes exactly one of `native`, `sidecar_service` and `gateway`".into()),
    }
}

fn open_gateway(
    gateway: &mut Gateway,
    network: &mut Network,
    name: &str,
    port: &mut String,
) -> Result<(), String> {
    // Each is a key, and either a number or the label of a port.
    let binds: Vec<(String, u16, String)> =
        match (&gateway.ingress, &gateway.terminating, &gateway.mesh) {
            (Some(ingress), None, None) => ingress
                .listeners
                .iter()
                .map(|listener| {
                    (format!("listener-{}", listener.port), listener.port, String::new())
                })
                .collect(),
            (None, Some(_), None) => {
                if port.is_empty() {
                    *port = format!("connect-terminating-{}", plain(name));
                    add_port(network, port);
                }
                vec![("default".into(), 0, port.clone())]
            }
            (None, None, Some(_)) if port.is_empty() => {
                return Err("a mesh gateway needs a `port`".into());
            }
            (None, None, Some(_)) => {
                let inner = format!("connect-mesh-{}-lan", plain(name));
                add_port(network, &inner);
                vec![("wan".into(), 0, port.clone()), ("lan".into(), 0, inner)]
            }
            _ => {
                return Err(
                    "`gateway` takes exactly one of `ingress`, `terminating` and `mesh`".into()
                );
            }
        };
    let proxy = gateway.proxy.get_or_insert_default();
    // The address that is announced is the host's, which the allocation's own network does not have.
    if !network.is_host() && proxy.bind_addresses.is_empty() {
        proxy.no_default_bind = true;
        for (key, number, label) in binds {
            let bind: &mut BindAddress = proxy.bind_addresses.entry(key).or_default();
            bind.name = label;
            bind.address = "0.0.0.0".into();
            bind.port = number;
        }
    }
    Ok(())
}

fn envoy(group: &Group, role: &str, name: &str) -> Task {
    let mut task = Task::default();
    let is_sidecar = role == "proxy";
    task.name = format!("connect-{role}-{}", plain(name));
    task.driver = "docker".into();
    task.restart = group.restart.clone();
    task.config.insert(
        "image".into(),
        if is_sidecar { "${meta.connect.sidecar_image}" } else { "${meta.connect.gateway_image}" }
            .into(),
    );
    task.config.insert(
        "args".into(),
        json!([
            "-c",
            "${NOMAD_SECRETS_DIR}/envoy_bootstrap.json",
            "-l",
            "${meta.connect.log_level}",
            "--concurrency",
            "${meta.connect.proxy_concurrency}",
            "--disable-hot-restart"
        ]),
    );
    task.config.extend(
        group.networks.iter().all(Network::is_host).then(|| ("network_mode".into(), "host".into())),
    );
    task.resources.cpu_mhz = 250;
    task.resources.memory_mb = 128;
    task.logs.max_files = 2;
    task.logs.max_file_size_mb = 2;
    task.shutdown_delay = Period::from_secs(5);
    task.lifecycle = is_sidecar.then(Lifecycle::default);
    task.lifecycle.iter_mut().for_each(|lifecycle| lifecycle.sidecar = true);
    task
}

fn add_proxy(
    group: &mut Group,
    role: &str,
    name: &str,
    known_name: &str,
    changes: Option<&SidecarTask>,
) {
    let kind = format!("connect-{role}:{name}");
    let fresh = envoy(group, role, known_name);
    let task = match group.tasks.iter().position(|task| task.kind == kind) {
        Some(position) => &mut group.tasks[position],
        None => group.tasks.push_mut(fresh),
    };
    task.kind = kind;
    require(&mut task.constraints, "${attr.consul.version}", "semver", ">= 1.8.0");
    require(&mut task.constraints, "${attr.consul.grpc}", ">", "0");
    let Some(changes) = changes.cloned() else { return };
    // Docker's settings mean nothing to another driver.
    if !changes.driver.is_empty() && changes.driver != task.driver && changes.driver != "podman" {
        task.config.clear();
    }
    for (own, given) in [
        (&mut task.name, changes.name),
        (&mut task.driver, changes.driver),
        (&mut task.user, changes.user),
        (&mut task.kill_signal, changes.kill_signal),
    ] {
        *own = if given.is_empty() { std::mem::take(own) } else { given };
    }
    task.config.extend(changes.config);
    task.env.extend(changes.env);
    task.meta.extend(changes.meta);
    task.resources = changes.resources.unwrap_or(task.resources.clone());
    task.logs = changes.logs.unwrap_or(task.logs.clone());
    task.kill_timeout = changes.kill_timeout.unwrap_or(task.kill_timeout);
    task.shutdown_delay = changes.shutdown_delay.unwrap_or(task.shutdown_delay);
    task.volume_mounts = changes.volume_mounts;
    task.identities = changes.identities;
}

/// Consul is outside the mesh, so its check goes to a path that the sidecar leaves open.
fn expose_checks(group: &mut Group, service: &mut Service) -> Result<(), String> {
    for (position, check) in service.checks.iter_mut().enumerate().filter(|(_, check)| check.expose)
    {
        let sidecar = service
            .connect
            .as_mut()
            .and_then(|connect| connect.sidecar_service.as_mut())
            .filter(|_| matches!(check.kind, Some(CheckType::Http | CheckType::Grpc)));
        let (sidecar, network) = sidecar
            .zip(group.networks.first_mut())
            .ok_or("`expose` is for an http or a grpc check of a service with a sidecar")?;
        let inner = network
            .ports()
            .find(|port| port.label == service.port)
            .map_or(service.port.parse().ok(), |port| {
                u16::try_from(port.to).ok().filter(|to| *to > 0).or(Some(port.value))
            });
        if check.port.is_empty() {
            check.port = format!("connect-check-{}-{position}", plain(&service.name));
            add_port(network, &check.port);
        }
        let mut path = ExposePath::default();
        path.local_path_port = inner
            .filter(|port| *port > 0)
            .ok_or("`expose` needs the service's port to be a number, or to have a `to`")?;
        (path.path, path.protocol) = if check.kind == Some(CheckType::Grpc) {
            ("/grpc.health.v1.Health/Check".into(), "http2".into())
        } else {
            (check.path.split('?').next().unwrap_or_default().into(), "http".into())
        };
        path.listener_port.clone_from(&check.port);
        let paths = &mut sidecar.proxy.get_or_insert_default().expose.get_or_insert_default().paths;
        paths.extend((!paths.contains(&path)).then_some(path));
    }
    Ok(())
}
