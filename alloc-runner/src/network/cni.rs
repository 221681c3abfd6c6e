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
/// Their order as text is their order in time. Version 1.1 adds calls that are not made here.
const VERSIONS: [&str; 6] = ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0"];
const UNKNOWN_CONTAINER: u64 = 3;
const TRY_AGAIN_LATER: u64 = 11;
const MOST_TRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Failure {
    message: String,
    /// The number that the plugin has given it.
    code: Option<u64>,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, code: None }
    }
}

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

    /// The newest version that the network offers and that asks for no more than is done here.
    fn version(&self) -> Option<&str> {
        let offered = self.list["cniVersions"].as_array().into_iter().flatten();
        let offered = offered.chain([&self.list["cniVersion"]]).filter_map(Value::as_str);
        let best = offered.clone().filter(|version| VERSIONS.contains(version)).max();
        best.or(offered.min())
    }

    pub(super) async fn add(&self, path: &[PathBuf]) -> Result<Value, String> {
        let mut tries = 1;
        loop {
            match self.add_once(path).await {
                Err(Failure { code: Some(TRY_AGAIN_LATER), .. }) if tries < MOST_TRIES => {
                    tries += 1
                }
                outcome => return outcome.map_err(|failure| failure.message),
            }
            // No plugin may get two ADDs without a DEL between them.
            self.delete(path).await?;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn add_once(&self, path: &[PathBuf]) -> Result<Value, Failure> {
        let mut result = None;
        for plugin in self.plugins() {
            let answer = self.call("ADD", plugin, result.as_ref(), path).await?;
            if !answer.is_object() {
                return Err(format!("the CNI plugin {} has given no result", plugin["type"]).into());
            }
            result = Some(answer);
        }
        result.ok_or_else(|| format!("the CNI network {} has no plugins", self.list["name"]).into())
    }

    /// Every plugin gets its turn, whatever the others say.
    pub(super) async fn delete(&self, path: &[PathBuf]) -> Result<(), String> {
        let mut outcome = Ok(());
        for plugin in self.plugins().iter().rev() {
            outcome = outcome.and(self.delete_from(plugin, path).await);
        }
        outcome
    }

    async fn delete_from(&self, plugin: &Value, path: &[PathBuf]) -> Result<(), String> {
        let result = self.result.as_ref().filter(|_| self.version() >= Some("0.4.0"));
        let mut tries = 1;
        loop {
            match self.call("DEL", plugin, result, path).await {
                Ok(_) | Err(Failure { code: Some(UNKNOWN_CONTAINER), .. }) => return Ok(()),
                Err(Failure { code: Some(TRY_AGAIN_LATER), .. }) if tries < MOST_TRIES => {
                    tries += 1
                }
                Err(failure) => return Err(failure.message),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn call(
        &self,
        command: &str,
        plugin: &Value,
        previous: Option<&Value>,
        path: &[PathBuf],
    ) -> Result<Value, Failure> {
        let kind = plugin["type"].as_str().filter(|kind| !kind.contains('/'));
        let kind =
            kind.ok_or("a plugin's `type` must be the name of a file in `cni_path`".to_owned())?;
        let mut config = plugin.clone();
        let program = path
            .iter()
            .map(|dir| dir.join(kind))
            .find(|file| file.is_file())
            .ok_or_else(|| format!("the CNI plugin {kind:?} is not in `cni_path`"))?;
        config["name"] = self.list["name"].clone();
        config["cniVersion"] = self.version().into();
        previous.into_iter().for_each(|result| config["prevResult"] = result.clone());
        if plugin["capabilities"]["portMappings"] == true {
            config["runtimeConfig"] = json!({ "portMappings": self.ports });
        }
        // Since 1.0 they are for the runtime alone.
        if let Some(fields) = config.as_object_mut().filter(|_| self.version() >= Some("1.0.0")) {
            fields.remove("capabilities");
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
        let said = said.map(Option::unwrap_or_default).join(" ");
        let said = if said.trim().is_empty() { output.status.to_string() } else { said };
        Err(Failure {
            message: format!("the CNI plugin {kind:?} has failed: {}", said.trim()),
            code: answer["code"].as_u64(),
        })
    }
}

/// Prefers an interface that is said to be in the sandbox, and takes any other that has an address.
pub(super) fn status(result: &Value) -> NetworkStatus {
    let interface = |entry: &Value| {
        &result["interfaces"][entry["interface"].as_u64().map_or(usize::MAX, |at| at as usize)]
    };
    let listed = result["ips"].as_array().into_iter().flatten();
    let listed = listed.map(|entry| (&entry["address"], interface(entry)));
    // Before version 0.3 there was a field for each family, and no interface.
    let single = ["ip4", "ip6"].map(|family| (&result[family]["ip"], &Value::Null));
    let entries = listed.chain(single).filter_map(|(address, interface)| {
        Some((address.as_str()?.split('/').next()?.parse::<IpAddr>().ok()?, interface))
    });
    let mut entries: Vec<(IpAddr, &Value)> =
        entries.filter(|(address, _)| !address.is_loopback()).collect();
    entries.sort_by_key(|(address, interface)| {
        (interface["sandbox"].as_str().is_none_or(str::is_empty), address.is_ipv6())
    });
    let mut status = NetworkStatus {
        address: entries.first().map(|(address, _)| *address),
        address_v6: entries.iter().map(|(address, _)| *address).find(IpAddr::is_ipv6),
        interface: entries
            .first()
            .and_then(|(_, interface)| interface["name"].as_str())
            .unwrap_or(INTERFACE)
            .to_owned(),
        ..NetworkStatus::default()
    };
    let mut dns = Dns::default();
    [dns.servers, dns.searches, dns.options] = ["nameservers", "search", "options"]
        .map(|key| serde_json::from_value(result["dns"][key].clone()).unwrap_or_default());
    status.dns = Some(dns).filter(|dns| *dns != Dns::default());
    status
}

/// The plugin is a script, as no real one gives these answers at will.
#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// Writes the plugin `odd`, which notes its calls and its last input, and then runs `script`.
    fn network(dir: &Path, mut list: Value, script: &str) -> Attachment {
        let plugin =
            format!("#!/bin/sh\ncd {dir:?}\ncat > input\necho $CNI_COMMAND >> calls\n{script}");
        // A file that this process had written could still be open in another test's fork.
        let mut writing = std::process::Command::new("sh");
        writing.args(["-c", "printf %s \"$0\" > odd; chmod +x odd", &plugin]).current_dir(dir);
        assert!(writing.status().unwrap().success());
        list["name"] = "odd".into();
        list["plugins"] = json!([{ "type": "odd" }]);
        let container = "c".into();
        let namespace = PathBuf::new();
        let args = String::new();
        Attachment { container, namespace, list, args, ports: json!([]), result: None }
    }

    fn input(dir: &Path) -> Value {
        serde_json::from_slice(&std::fs::read(dir.join("input")).unwrap()).unwrap()
    }

    #[tokio::test]
    async fn a_version_is_chosen_and_decides_the_result_and_what_del_gets() {
        let old = r#"echo '{"ip4": {"ip": "10.0.0.2/8"}}'"#;
        let new = r#"echo '{"ips": [{"address": "10.0.0.2/8"}]}'"#;
        for (list, script, version) in [
            (json!({ "cniVersion": "0.2.0" }), old, "0.2.0"),
            (json!({ "cniVersions": ["0.4.0", "1.0.0", "1.1.0"] }), new, "1.0.0"),
            (json!({ "cniVersion": "1.1.0" }), new, "1.1.0"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let mut network = network(dir.path(), list, script);
            let path = [dir.path().into()];
            let result = network.add(&path).await.unwrap();
            assert_eq!(status(&result).address, Some([10, 0, 0, 2].into()));
            network.result = Some(result);
            network.delete(&path).await.unwrap();
            assert_eq!(input(dir.path())["cniVersion"], version);
            assert_eq!(input(dir.path())["prevResult"].is_object(), version != "0.2.0");
        }
    }

    #[tokio::test]
    async fn a_capability_becomes_runtime_config_and_a_network_needs_a_plugin() {
        let dir = tempfile::tempdir().unwrap();
        let mut network = network(dir.path(), json!({ "cniVersion": "1.0.0" }), "echo {}");
        network.list["plugins"][0]["capabilities"] = json!({ "portMappings": true });
        network.add(&[dir.path().into()]).await.unwrap();
        let wanted = json!({
            "cniVersion": "1.0.0", "name": "odd", "type": "odd",
            "runtimeConfig": { "portMappings": [] },
        });
        assert_eq!(input(dir.path()), wanted);
        network.list["plugins"] = json!([]);
        assert!(network.add(&[]).await.unwrap_err().contains("has no plugins"));
    }

    #[tokio::test]
    async fn del_is_done_for_an_unknown_container_and_repeated_on_request() {
        for (code, is_done, calls) in [(3, true, 1), (11, true, 2), (7, false, 1)] {
            let dir = tempfile::tempdir().unwrap();
            let once =
                format!(r#"[ -e seen ] && exit; : > seen; echo '{{"code": {code}}}'; false"#);
            let network = network(dir.path(), json!({ "cniVersion": "1.0.0" }), &once);
            assert_eq!(network.delete(&[dir.path().into()]).await.is_ok(), is_done, "{code}");
            let heard = std::fs::read_to_string(dir.path().join("calls")).unwrap();
            assert_eq!(heard, "DEL\n".repeat(calls));
        }
    }

    #[tokio::test]
    async fn only_a_plugin_that_asks_for_it_is_tried_again() {
        let failing = |code| {
            format!(
                r#"[ $CNI_COMMAND = DEL ] && exit; echo '{{"code": {code}, "msg": "busy"}}'; false"#
            )
        };
        for (script, cause, calls) in [
            (failing(11), "has failed: busy", "ADD\nDEL\nADD\nDEL\nADD\n"),
            (failing(7), "has failed: busy", "ADD\n"),
            ("exit 3".into(), "exit status: 3", "ADD\n"),
            ("echo done".into(), "has given no result", "ADD\n"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let network = network(dir.path(), json!({ "cniVersion": "1.0.0" }), &script);
            let error = network.add(&[dir.path().into()]).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
            assert_eq!(std::fs::read_to_string(dir.path().join("calls")).unwrap(), calls);
        }
    }
}
