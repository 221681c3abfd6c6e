//! What `init` and `join` share: the flags, the configuration file, and starting the agent.

use std::fs::{self, DirBuilder};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use drover_agent::{AUTHORITY_FILE, AgentConfig, ConfigLoader, JOIN_SECRET_FILE};
use drover_rpc::JoinSecret;
use serde_json::json;

use super::service::Service;
use crate::profile::{Profile, home, write_private};
use crate::show::say;

const CONFIG_FILE: &str = "agent.hcl";
const SERVERS_FILE: &str = "servers.hcl";
const START_PATIENCE: Duration = Duration::from_secs(60);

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
    #[arg(long, value_name = "HOST")]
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

/// An agent whose configuration is in place.
pub(super) struct Installed {
    pub(super) config: AgentConfig,
    config_dir: PathBuf,
    data_dir: PathBuf,
    /// Whether this run has written its configuration.
    is_new: bool,
    service: Service,
}

impl Machine {
    fn config_dir(&self) -> Result<PathBuf> {
        folder(&self.config_dir, "/etc/drover", ("XDG_CONFIG_HOME", ".config", "drover/agent"))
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
        let installed = self.load(false)?;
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
        write_private(&file, self.configuration(role, region, &data_dir)?.as_bytes())?;
        let installed = self.load(true).inspect_err(|_| drop(fs::remove_file(&file)))?;
        say!("==> Wrote {}", file.display());
        Ok(installed)
    }

    fn load(&self, is_new: bool) -> Result<Installed> {
        let config_dir = self.config_dir()?;
        let config = ConfigLoader::new().path(&config_dir).load()?;
        ensure!(
            config.acl && config.https && config.tls.is_none() && config.uses_join_secret(),
            "{} holds a configuration of your own, which lacks `acl` or `tls.http`, or names certificates; give another folder with -config-dir",
            config_dir.display()
        );
        let data_dir = config.data_dir.clone().filter(|folder| folder.is_absolute());
        let data_dir = data_dir.with_context(|| {
            format!("`data_dir` in {} must be an absolute path", config_dir.display())
        })?;
        let service = Service::choose(&config_dir, &data_dir, self.systemd)?;
        Ok(Installed { config, config_dir, data_dir, is_new, service })
    }

    fn configuration(&self, role: &Role, region: Option<&str>, data_dir: &Path) -> Result<String> {
        let data_dir = data_dir.to_str().context("the path of the data folder is not UTF-8")?;
        let mut text =
            String::from("# Put further settings here, or in another .hcl file of this folder.\n");
        let bind = self.bind.map(|ip| ip.to_string());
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
            let (rpc, serf) = (http + 1, http + 2);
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
            Role::Founder => "bootstrap_expect = 1".to_owned(),
            Role::Server(others) => format!("retry_join = {}", json!(others)),
        };
        text += &format!("\nserver {{\n  enabled = true\n  {finding}\n}}\n");
        text += "\n# A server that fails keeps its vote, unless more than three have one.\n";
        text += "autopilot {\n  min_quorum = 3\n}\n";
        Ok(text + &format!("\nclient {{\n  enabled = {}\n}}\n", !self.server_only))
    }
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

impl Installed {
    /// How the command line on this machine reaches the agent.
    pub(super) fn profile(&self) -> Profile {
        let mut address: SocketAddr = self.config.http.bind;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let role = if self.config.server.is_some() { "server" } else { "client" };
        Profile {
            address: format!("https://{address}"),
            ca_cert: self.data_dir.join(AUTHORITY_FILE).display().to_string(),
            tls_server_name: format!("{role}.{}.nomad", self.config.region),
            token: None,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.service.agent().is_some()
    }

    /// Whether the agent is part of a cluster that has a leader, or else why not.
    pub(super) async fn health(&self) -> Result<()> {
        let api = self.profile().client();
        let asking = async {
            api.get("agent/health").bytes().await?;
            api.get("status/leader").bytes().await
        };
        tokio::time::timeout(Duration::from_secs(8), asking).await??;
        Ok(())
    }

    /// Whether `secret` is that of the cluster that the agent was last part of.
    pub(super) fn has_secret(&self, secret: &JoinSecret) -> bool {
        fs::read_to_string(self.data_dir.join(AUTHORITY_FILE))
            .is_ok_and(|trusted| secret.is_of(&trusted))
    }

    pub(super) fn in_another_cluster(&self) -> anyhow::Error {
        anyhow!(
            "this machine is part of another cluster; to move it, stop its agent and delete {} and {}",
            self.config_dir.join(CONFIG_FILE).display(),
            self.data_dir.display()
        )
    }

    /// Tells the agent of further servers, in a file of its own, since the operator may have edited the first.
    pub(super) fn add_servers(&self, role: &Role) -> Result<()> {
        let text = match role {
            // The founder too, which with an empty folder would otherwise found another cluster.
            Role::Server(others) => {
                format!("server {{\n  bootstrap_expect = 0\n  retry_join = {}\n}}\n", json!(others))
            }
            Role::Client(server) if !self.config.servers.contains(server) => {
                format!("client {{\n  servers = {}\n}}\n", json!([server]))
            }
            Role::Client(_) | Role::Founder => return Ok(()),
        };
        write_private(&self.config_dir.join(SERVERS_FILE), text.as_bytes())
    }

    /// Starts the agent unless it runs, and waits until it is well. With a `secret` it starts anew.
    pub(super) async fn start(&mut self, secret: Option<&JoinSecret>) -> Result<()> {
        let is_taken = self.is_new && self.is_running();
        let started = match is_taken {
            true => Err(anyhow!(
                "another agent is running on {}; stop it, or give another folder with -data-dir",
                self.data_dir.display()
            )),
            false => self.start_and_wait(secret).await,
        };
        if started.is_err() && self.is_new && (is_taken || self.service.has_ended()) {
            // So that the command can be run again with other flags.
            self.service.uninstall();
            let _may_be_absent = fs::remove_file(self.data_dir.join(JOIN_SECRET_FILE));
            let _left_if_it_must_be = fs::remove_file(self.config_dir.join(CONFIG_FILE));
        }
        started
    }

    async fn start_and_wait(&mut self, secret: Option<&JoinSecret>) -> Result<()> {
        fs::create_dir_all(self.data_dir.parent().unwrap_or(&self.data_dir))
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o711).create(&self.data_dir))
            .with_context(|| format!("cannot make {}", self.data_dir.display()))?;
        if let Some(secret) = secret {
            write_private(&self.data_dir.join(JOIN_SECRET_FILE), secret.expose().as_bytes())?;
        }
        self.service.start(secret.is_some()).await?;
        let deadline = Instant::now() + START_PATIENCE;
        loop {
            let Err(problem) = self.health().await else { return Ok(()) };
            if self.service.has_ended() {
                bail!("the agent has ended. {}", self.service.last_words());
            } else if Instant::now() > deadline {
                bail!(
                    "the agent is not well yet, and keeps trying: {problem:#}. {}",
                    self.service.last_words()
                );
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
