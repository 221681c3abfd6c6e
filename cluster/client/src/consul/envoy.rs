//! Envoy's bootstrap file. Consul's own program writes it, since only that knows what its version expects.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use drover_alloc_runner::{HookError, Ownership, TaskContext};
use drover_consul_sync::AgentInfo;
use drover_model::{Secret, ServiceInstance};
use serde_json::Value;
use tokio::process::Command;

use super::proxies::{is_apart, joined};
use super::{Link, sockets};
use crate::retry::Retry;

/// The Envoy version for a Consul agent that is too old to list the versions it supports.
const OLDEST_ENVOY: &str = "1.11.2";
/// In a network of its own, each proxy adds its position among the group's tasks to these.
const ADMIN_PORTS: u64 = 19_000;
const READY_PORTS: u64 = 19_100;
/// How long Consul may take to know the proxy's service.
const PATIENCE: Duration = Duration::from_secs(60);

/// The addresses of Envoy's own listeners.
struct OwnAddresses {
    admin: String,
    /// Only an ingress gateway opens it.
    ready: String,
}

impl OwnAddresses {
    fn choose(task: &TaskContext, earlier: Option<&[u8]>) -> std::io::Result<Self> {
        if !is_apart(task) {
            // Several gateways may share the node's loopback.
            let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
            let admin = free[0].local_addr()?;
            let ready = free[1].local_addr()?;
            return Ok(Self { admin: admin.to_string(), ready: ready.to_string() });
        }
        let alloc = task.alloc_context().alloc();
        let position = alloc.group().tasks.iter().position(|known| known.name == task.name());
        let position = position.unwrap_or(0) as u64;
        // It keeps its port, since the proxies that go on running keep theirs.
        let earlier = earlier.and_then(|text| serde_json::from_slice::<Value>(text).ok());
        let kept = earlier
            .and_then(|file| file["admin"]["address"]["socket_address"]["port_value"].as_u64());
        Ok(Self {
            admin: format!("127.0.0.2:{}", kept.unwrap_or(ADMIN_PORTS + position)),
            ready: format!("127.0.0.1:{}", READY_PORTS + position),
        })
    }
}

/// One file with all of `files`.
async fn bundle(task: &TaskContext, name: &str, files: &[PathBuf]) -> Result<PathBuf, HookError> {
    if let [only] = files {
        return Ok(only.clone());
    }
    let place = task.private_place(&name.to_lowercase());
    place.write(joined(files).await?, Ownership::mode(0o600)).await.map_err(HookError::fatal)?;
    Ok(place.path())
}

/// Tells `command` how it reaches Consul, and how Envoy does.
async fn add_routes(
    command: &mut Command,
    link: &Link,
    task: &TaskContext,
    agent: &AgentInfo,
) -> Result<(), HookError> {
    let grpc = link.grpc(agent);
    let authorities = link.grpc_authorities();
    let address = if is_apart(task) {
        format!("unix://{}alloc/{}", if task.is_isolated() { "/" } else { "../" }, sockets::GRPC)
    } else if grpc.has_tls && !grpc.address.starts_with("unix://") {
        format!("https://{}", grpc.address)
    } else {
        grpc.address
    };
    // On a socket, Consul has Envoy use TLS exactly if it is given an authority for gRPC.
    let mut certificates = link.certificates();
    if grpc.has_tls && !authorities.is_empty() {
        certificates.push(("CONSUL_GRPC_CACERT", authorities));
    } else if grpc.has_tls && address.starts_with("unix://") {
        return Err(HookError::fatal(
            "Consul's gRPC port has TLS, and Envoy has no authority to trust for it; \
             set `grpc_ca_file` in this node's `consul` block",
        ));
    }
    for (name, files) in certificates {
        command.env(name, bundle(task, name, files).await?);
    }
    command.envs(link.switches());
    command.args(["-http-addr", link.agent.address(), "-grpc-addr", &address]);
    Ok(())
}

/// The file for the proxy of `instance`. It also sets the task's variables about Envoy.
pub(super) async fn bootstrap(
    link: &Link,
    task: &TaskContext,
    role: &str,
    instance: &ServiceInstance,
    token: Option<&Secret>,
) -> Result<Vec<u8>, HookError> {
    let agent = link.sync.describe().await.map_err(HookError::passing)?;
    let version = agent.envoy_versions.first().map_or(OLDEST_ENVOY, String::as_str);
    task.set_variable("NOMAD_envoy_version", version);
    let record = task.private_place("envoy-bootstrap");
    let earlier = record.read(1 << 20).await.ok().flatten();
    let own = OwnAddresses::choose(task, earlier.as_deref()).map_err(HookError::passing)?;

    // The token goes into the task's file, so it must never be the agent's own.
    let mut command = Command::new("consul");
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs(token.map(|token| ("CONSUL_HTTP_TOKEN", token.expose())));
    command.env("CONSUL_NAMESPACE", &instance.service.namespace);
    command.args(["connect", "envoy", "-bootstrap", "-admin-bind", &own.admin]);
    match role {
        "proxy" => command.args(["-proxy-id", &format!("{}-sidecar-proxy", instance.id)]),
        // Without an address, an ingress gateway takes 8443, or 443 with an older Consul.
        _ => command.args(["-proxy-id", &instance.id, "-gateway", role, "-address", &own.ready]),
    };
    add_routes(&mut command, link, task, &agent).await?;

    let mut retry = Retry::default();
    let mut problem = "it has not answered".to_owned();
    let trying = async {
        loop {
            let _shows_in_the_next_step = link.sync.flush().await;
            let output = command.output().await.map_err(|error| {
                HookError::fatal(format!(
                    "cannot run `consul`, which writes Envoy's bootstrap file: {error}"
                ))
            })?;
            if output.status.success() {
                let name = &instance.service.name;
                task.set_variable(&format!("NOMAD_ENVOY_ADMIN_ADDR_{name}"), &own.admin);
                task.set_variable(&format!("NOMAD_ENVOY_READY_ADDR_{name}"), &own.ready);
                let kept = record.write(output.stdout.clone(), Ownership::mode(0o600)).await;
                return kept.map(|()| output.stdout).map_err(HookError::fatal);
            }
            // During a restart its service is withdrawn until the task runs again, so Consul cannot say.
            if let Some(earlier) = earlier {
                return Ok(earlier);
            }
            problem = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            let say = |message| task.say("Consul", message);
            retry.waiting_for("Envoy's bootstrap file", &problem, say).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, trying).await;
    outcome.map_err(|_| {
        HookError::passing(format!("Consul gives no bootstrap file for Envoy: {problem}"))
    })?
}
