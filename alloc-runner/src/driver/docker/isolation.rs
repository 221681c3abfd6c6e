//! Refusing a container that gives up more isolation than the operator allows.

use drover_model::AllocId;
use serde_json::{Value, json};

use super::config::Policy;
use crate::DriverError;
use crate::driver::modes::Mode;

const PID: Mode = Mode { key: "pid_mode", list: "pid", safe: &[], loose: &["host", "container"] };
const IPC: Mode = Mode {
    key: "ipc_mode",
    list: "ipc",
    // The last is how Nomad's manual spells it.
    safe: &["none", "private", "shareable", "sharable"],
    loose: &["host", "container"],
};
const UTS: Mode = Mode { key: "uts_mode", list: "uts", safe: &[], loose: &["host"] };
const USERS: Mode = Mode { key: "userns_mode", list: "userns", safe: &[], loose: &["host"] };
const CGROUPS: Mode =
    Mode { key: "cgroupns", list: "cgroupns", safe: &["private"], loose: &["host"] };
const NETWORK: Mode =
    Mode { key: "network_mode", list: "network", safe: &["host"], loose: &["container"] };
const SECURITY: Mode = Mode {
    key: "security_opt",
    list: "security_opt",
    safe: &[
        "no-new-privileges",
        "no-new-privileges:true",
        "no-new-privileges=true",
        "apparmor:docker-default",
        "apparmor=docker-default",
        "seccomp=builtin",
    ],
    loose: &[],
};

/// The lists of `allowed_modes`.
pub(super) const MODES: [Mode; 7] = [PID, IPC, UTS, USERS, CGROUPS, NETWORK, SECURITY];

pub(super) fn forbidden(what: &str, setting: &str) -> DriverError {
    DriverError::Fatal(format!(
        "{what} is not allowed on this node; its operator can set `{setting}` for the docker plugin"
    ))
}

/// `host` is the `HostConfig` as the job wrote it.
pub(super) fn check(host: &Value, alloc: AllocId, policy: &Policy) -> Result<(), DriverError> {
    if let Some(runtime) = host["Runtime"].as_str()
        && !policy.allowed_runtimes.iter().any(|allowed| allowed == runtime)
    {
        return Err(forbidden(&format!("the `runtime` {runtime:?}"), "allow_runtimes"));
    }
    // It would also serve the volumes that the image declares.
    if host["VolumeDriver"].is_string() && !policy.allows_volumes {
        return Err(forbidden("a named volume or a `volume_driver`", "volumes.enabled"));
    }
    // A privileged container could take all the rest for itself.
    if policy.allows_privileged {
        return Ok(());
    }
    if host["Privileged"] == true {
        return Err(forbidden("`privileged`", "allow_privileged"));
    }
    if host["Devices"] != json!([]) && !policy.allows_volumes {
        return Err(forbidden("a device of the host in `devices`", "volumes.enabled"));
    }
    // The kernel would kill other tasks, or the agent, for this one's memory.
    if host["OomScoreAdj"].as_i64().is_some_and(i64::is_negative) {
        return Err(forbidden("a negative `oom_score_adj`", "allow_privileged"));
    }

    let namespaces = [
        (PID, "PidMode"),
        (IPC, "IpcMode"),
        (UTS, "UTSMode"),
        (USERS, "UsernsMode"),
        (CGROUPS, "CgroupnsMode"),
    ];
    let namespaces =
        namespaces.into_iter().filter_map(|(mode, field)| Some((mode, host[field].as_str()?)));
    let network = host["NetworkMode"].as_str().filter(|mode| joins_foreign_network(mode, alloc));
    let options = host["SecurityOpt"].as_array().into_iter().flatten().filter_map(Value::as_str);
    namespaces
        .chain(network.map(|value| (NETWORK, value)))
        .chain(options.map(|value| (SECURITY, value)))
        .try_for_each(|(mode, value)| policy.allowed_modes.check("docker", mode, value))
}

/// The names of an allocation's own containers end with its id.
fn joins_foreign_network(mode: &str, alloc: AllocId) -> bool {
    mode.strip_prefix("container:").is_some_and(|name| !name.ends_with(&alloc.to_string()))
}
