//! The flags that `init` and `join` share, and the configuration file that follows from them.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv6Addr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use super::installed::{CONFIG_FILE, Installed};
use crate::profile::{home, write_private};
use crate::show::say;

#[derive(Args)]
pub(super) struct Machine {
    /// The folder of the agent's configuration [default: /etc/drover, or ~/.config/drover/agent without root]
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// The agent's folder [default: /var/lib/drover, or ~/.local/share/drover without root]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The agent's name [default: the host's]
    #[arg(long)]
    pub(super) node: Option<String>,
    /// The datacenter [default: dc1]
    #[arg(long)]
    dc: Option<String>,
    /// The address to listen on [default: all]
    #[arg(long)]
    pub(super) bind: Option<IpAddr>,
    /// The address or name at which other machines reach this one
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub(super) advertise: Option<String>,
    /// The port of the HTTP API; the next two are for RPC and gossip [default: 4646]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=65533))]
    port: Option<u16>,
    /// Be a server that runs no tasks itself
    #[arg(long)]
    pub(super) server_only: bool,
    /// Run the agent as a service of systemd, which also starts it at boot
    #[arg(long)]
    systemd: bool,
}

pub(super) enum Role {
    Founder,
    /// With the gossip addresses of the other servers.
    Server(Vec<String>),
    /// With the RPC address of a server.
    Client(String),
}

impl Machine {
    fn config_dir(&self) -> Result<PathBuf> {
        folder(&self.config_dir, "/etc/drover", ("XDG_CONFIG_HOME", ".config", "drover/agent"))
    }

    /// Waits until no other command holds the configuration, and holds it until this is dropped.
    pub(super) fn lock(&self) -> Result<File> {
        let folder = self.config_dir()?;
        let locking = || {
            fs::create_dir_all(&folder)?;
            let file =
                File::options().append(true).create(true).mode(0o600).open(folder.join(".lock"))?;
            file.lock().map(|()| file)
        };
        locking().with_context(|| format!("cannot write to {}", folder.display()))
    }

    /// The agent that an earlier run has set up. The flags must agree with it.
    pub(super) fn installed(
        &self,
        is_server: bool,
        region: Option<&str>,
    ) -> Result<Option<Installed>> {
        let file = self.config_dir()?.join(CONFIG_FILE);
        if !fs::exists(&file).with_context(|| format!("cannot read {}", file.display()))? {
            return Ok(None);
        }
        let installed = Installed::load(self.config_dir()?, self.systemd, false)?;
        let config = &installed.config;
        let data_dir = self.data_dir.as_ref().map(std::path::absolute).transpose()?;
        let differences = [
            ("-data-dir", data_dir.is_some_and(|given| given != installed.data_dir)),
            ("-node", self.node.as_ref().is_some_and(|given| *given != config.name)),
            ("-dc", self.dc.as_ref().is_some_and(|given| *given != config.datacenter)),
            ("-region", region.is_some_and(|given| given != config.region)),
            ("-bind", self.bind.is_some_and(|given| given != config.http.bind.ip())),
            ("-advertise", self.advertise.is_some() && self.advertise != config.rpc.advertise),
            ("-port", self.port.is_some_and(|given| given != config.http.bind.port())),
            ("-server-only", self.server_only && config.client.is_some()),
            ("the role, server or client,", is_server != config.server.is_some()),
        ];
        if let Some((flag, _)) = differences.iter().find(|(_, differs)| *differs) {
            bail!(
                "this machine has been set up already, and {flag} does not agree with {}; edit that file and restart the agent",
                file.display()
            );
        }
        Ok(Some(installed))
    }

    /// Writes the configuration.
    pub(super) fn install(&self, role: &Role, region: Option<&str>) -> Result<Installed> {
        let config_dir = self.config_dir()?;
        let file = config_dir.join(CONFIG_FILE);
        let data_dir =
            folder(&self.data_dir, "/var/lib/drover", ("XDG_DATA_HOME", ".local/share", "drover"))?;
        ensure!(
            region.is_none_or(is_dns_name),
            "the region is part of the certificates' names, so it takes only letters, digits, `-`, `_` and `.`"
        );
        ensure!(
            super::service::agent_in(&data_dir).is_none(),
            "another agent is running on {}; stop it, or give another folder with -data-dir",
            data_dir.display()
        );
        write_private(&file, self.configuration(role, region, &data_dir)?.as_bytes())?;
        let installed = Installed::load(config_dir, self.systemd, true)
            .inspect_err(|_| drop(fs::remove_file(&file)))?;
        say!("==> Wrote {}", file.display());
        Ok(installed)
    }

    fn configuration(&self, role: &Role, region: Option<&str>, data_dir: &Path) -> Result<String> {
        let data_dir = data_dir.to_str().context("the path of the data folder is not UTF-8")?;
        let mut text =
            String::from("# Put further settings here, or in another .hcl file of this folder.\n");
        let is_ipv6 = self.advertise.as_ref().is_some_and(|host| host.parse::<Ipv6Addr>().is_ok());
        let bind =
            self.bind.or(is_ipv6.then_some(Ipv6Addr::UNSPECIFIED.into())).map(|ip| ip.to_string());
        let settings = [
            ("data_dir", Some(data_dir)),
            ("name", self.node.as_deref()),
            ("region", region),
            ("datacenter", self.dc.as_deref()),
            ("bind_addr", bind.as_deref()),
        ];
        for (key, value) in settings {
            text.extend(value.map(|value| format!("{key} = {}\n", json!(value))));
        }
        if let Some(host) = self.advertise.as_ref().map(|host| json!(host)) {
            text +=
                &format!("\nadvertise {{\n  http = {host}\n  rpc  = {host}\n  serf = {host}\n}}\n");
        }
        if let Some(http) = self.port {
            let rpc = http + 1;
            let serf = http + 2;
            text += &format!("\nports {{\n  http = {http}\n  rpc  = {rpc}\n  serf = {serf}\n}}\n");
        }
        text += "\nacl {\n  enabled = true\n}\n";
        text +=
            "\n# The cluster issues the certificates, and encrypts gossip, by its join secret.\n";
        text += "tls {\n  http = true\n  rpc  = true\n}\n";
        let finding = match role {
            Role::Client(server) => {
                return Ok(text
                    + &format!(
                        "\nclient {{\n  enabled = true\n  servers = {}\n}}\n",
                        json!([server])
                    ));
            }
            Role::Founder => String::new(),
            Role::Server(others) => format!("  retry_join = {}\n", json!(others)),
        };
        text += &format!("\nserver {{\n  enabled = true\n{finding}}}\n");
        text += "\n# A server that fails keeps its vote, unless more than three have one.\n";
        text += "autopilot {\n  min_quorum = 3\n}\n";
        Ok(text + &format!("\nclient {{\n  enabled = {}\n}}\n", !self.server_only))
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.trim_matches(['[', ']']);
    let is_host = bare.parse::<IpAddr>().is_ok() || is_dns_name(text);
    is_host.then(|| bare.to_owned()).ok_or("give an address or a name, and the port with -port")
}

fn is_dns_name(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    text.split('.').all(|label| !label.is_empty() && label.chars().all(is_allowed))
}

/// The folder that was `given`, or else root's, or else the user's as the XDG convention places it.
fn folder(
    given: &Option<PathBuf>,
    of_root: &str,
    (variable, base, name): (&str, &str, &str),
) -> Result<PathBuf> {
    match given {
        Some(given) => Ok(std::path::absolute(given)?),
        None if rustix::process::geteuid().is_root() => Ok(of_root.into()),
        None => Ok(home(variable, base)
            .context("HOME is not set; give -config-dir and -data-dir")?
            .join(name)),
    }
}
