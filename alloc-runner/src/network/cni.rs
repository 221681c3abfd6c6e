//! Calling CNI plugins, as the specification asks of a runtime.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use drover_model::NetworkStatus;
use drover_model::job::Dns;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

const INTERFACE: &str = "eth0";
const TIMEOUT: Duration = Duration::from_secs(60);

/// An allocation's place in a network. It is stored before it is made, so that it can always be undone.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Attachment {
    pub(super) container: String,
    pub(super) namespace: PathBuf,
    /// The network's configuration list.
    pub(super) list: Value,
    pub(super) args: String,
    pub(super) ports: Value,
    /// What the last plugin has answered, once all have.
    pub(super) result: Option<Value>,
}

impl Attachment {
    fn plugins(&self) -> &[Value] {
        self.list["plugins"].as_array().map_or(&[], Vec::as_slice)
    }

    pub(super) async fn add(&self, path: &[PathBuf]) -> Result<Value, String> {
        let mut result = None;
        for plugin in self.plugins() {
            result = Some(self.call("ADD", plugin, result.as_ref(), path).await?);
        }
        Ok(result.unwrap_or_default())
    }

    /// Every plugin gets its turn, whatever the others say.
    pub(super) async fn delete(&self, path: &[PathBuf]) -> Result<(), String> {
        let mut outcome = Ok(());
        for plugin in self.plugins().iter().rev() {
            outcome =
                outcome.and(self.call("DEL", plugin, self.result.as_ref(), path).await.map(drop));
        }
        outcome
    }

    async fn call(
        &self,
        command: &str,
        plugin: &Value,
        previous: Option<&Value>,
        path: &[PathBuf],
    ) -> Result<Value, String> {
        let (kind, mut config) = (
            plugin["type"].as_str().ok_or("a plugin of the network has no `type`")?,
            plugin.clone(),
        );
        let program = path
            .iter()
            .map(|dir| dir.join(kind))
            .find(|file| file.is_file())
            .ok_or_else(|| format!("the CNI plugin {kind:?} is not in `cni_path`"))?;
        (config["name"], config["cniVersion"]) =
            (self.list["name"].clone(), self.list["cniVersion"].clone());
        previous.into_iter().for_each(|result| config["prevResult"] = result.clone());
        if plugin["capabilities"]["portMappings"] == true {
            config["runtimeConfig"] = json!({ "portMappings": self.ports });
        }
        let namespace = if super::namespace::is_alive(&self.namespace) {
            self.namespace.clone()
        } else {
            PathBuf::new()
        };
        let running = async {
            let mut child = tokio::process::Command::new(program);
            child.envs([
                ("CNI_COMMAND", command),
                ("CNI_CONTAINERID", &self.container),
                ("CNI_IFNAME", INTERFACE),
                ("CNI_ARGS", &self.args),
            ]);
            child
                .env("CNI_NETNS", namespace)
                .env("CNI_PATH", std::env::join_paths(path).unwrap_or_default());
            let mut child = child
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?;
            if let Some(mut input) = child.stdin.take() {
                let _need_not_read_it = input.write_all(config.to_string().as_bytes()).await;
            }
            tokio::time::timeout(TIMEOUT, child.wait_with_output()).await?
        };
        let output = running
            .await
            .map_err(|error| format!("the CNI plugin {kind:?} has failed: {error}"))?;
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if output.status.success() {
            return Ok(answer);
        }
        let said = [
            answer["msg"].as_str(),
            answer["details"].as_str(),
            str::from_utf8(&output.stderr).ok(),
        ];
        Err(format!(
            "the CNI plugin {kind:?} has failed: {}",
            said.map(Option::unwrap_or_default).join(" ").trim()
        ))
    }
}

/// Prefers an interface that is said to be in the sandbox, and takes any other that has an address.
pub(super) fn status(result: &Value) -> NetworkStatus {
    let entries = result["ips"].as_array().into_iter().flatten().filter_map(|entry| {
        let address: IpAddr = entry["address"].as_str()?.split('/').next()?.parse().ok()?;
        Some((
            address,
            &result["interfaces"]
                [entry["interface"].as_u64().map_or(usize::MAX, |position| position as usize)],
        ))
    });
    let mut entries: Vec<(IpAddr, &Value)> =
        entries.filter(|(address, _)| !address.is_loopback()).collect();
    entries.sort_by_key(|(address, interface)| {
        (interface["sandbox"].as_str().is_none_or(str::is_empty), address.is_ipv6())
    });
    let mut status = NetworkStatus::default();
    status.address = entries.first().map(|(address, _)| *address);
    status.address_v6 = entries.iter().map(|(address, _)| *address).find(IpAddr::is_ipv6);
    status.interface = entries
        .first()
        .and_then(|(_, interface)| interface["name"].as_str())
        .unwrap_or(INTERFACE)
        .to_owned();
    let mut dns = Dns::default();
    [dns.servers, dns.searches, dns.options] = ["nameservers", "search", "options"]
        .map(|key| serde_json::from_value(result["dns"][key].clone()).unwrap_or_default());
    status.dns = Some(dns).filter(|dns| *dns != Dns::default());
    status
}
