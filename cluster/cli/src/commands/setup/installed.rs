//! The agent that `init` or `join` has set up: starting it, and asking how it is.

use std::fs::{self, DirBuilder};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drover_agent::{AUTHORITY_FILE, AgentConfig, ConfigLoader, JOIN_SECRET_FILE};
use drover_rpc::JoinSecret;
use serde_json::{Value, json};

use super::machine::Role;
use super::service::Service;
use crate::profile::{Profile, write_private};
use crate::{api, show};

pub(super) const CONFIG_FILE: &str = "agent.hcl";
/// Only there while `init` runs: a first server that loses its data must not found another cluster.
const FOUNDING_FILE: &str = "founding.hcl";
const SERVERS_FILE: &str = "servers.hcl";
/// A node that has been refused asks again within this time, and a restore may just have come.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(5);
const START_PATIENCE: Duration = Duration::from_secs(60);

/// An agent whose configuration is in place.
pub(super) struct Installed {
    pub(super) config: AgentConfig,
    config_dir: PathBuf,
    pub(super) data_dir: PathBuf,
    /// Whether this run has written its configuration.
    is_new: bool,
    service: Service,
}

impl Installed {
    pub(super) fn load(config_dir: PathBuf, wants_systemd: bool, is_new: bool) -> Result<Self> {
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
        let service = Service::choose(&config_dir, &data_dir, wants_systemd)?;
        Ok(Self { config, config_dir, data_dir, is_new, service })
    }

    /// How the command line on this machine reaches the agent.
    pub(super) fn profile(&self) -> Profile {
        let mut address = self.config.http.bind;
        address.set_ip(match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            bound => bound,
        });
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
            Role::Server(others) => format!("server {{\n  retry_join = {}\n}}\n", json!(others)),
            Role::Client(server) if !self.config.servers.contains(server) => {
                format!("client {{\n  servers = {}\n}}\n", json!([server]))
            }
            Role::Client(_) | Role::Founder => return Ok(()),
        };
        write_private(&self.config_dir.join(SERVERS_FILE), text.as_bytes())
    }

    /// Starts the agent as the one server of a new cluster.
    pub(super) async fn found(&mut self) -> Result<()> {
        write_private(
            &self.config_dir.join(FOUNDING_FILE),
            b"server {\n  bootstrap_expect = 1\n}\n",
        )?;
        let secret = self.config.join_secret.clone();
        let started = self.launch(secret.as_ref(), true).await;
        self.end_founding();
        started
    }

    /// Starts the agent unless it runs, and waits until it is well. With a `secret` it starts anew.
    pub(super) async fn start(&mut self, secret: Option<&JoinSecret>) -> Result<()> {
        self.end_founding();
        self.launch(secret, secret.is_some()).await
    }

    fn end_founding(&self) {
        let _mostly_absent = fs::remove_file(self.config_dir.join(FOUNDING_FILE));
    }

    async fn launch(&mut self, secret: Option<&JoinSecret>, restart: bool) -> Result<()> {
        let started = self.start_and_wait(secret, restart).await;
        if started.is_err() && self.is_new && self.service.has_ended() && !self.is_running() {
            // So that the command can be run again with other flags.
            self.service.uninstall();
            let _may_be_absent = fs::remove_file(self.data_dir.join(JOIN_SECRET_FILE));
            let _left_if_it_must_be = fs::remove_file(self.config_dir.join(CONFIG_FILE));
        }
        started
    }

    async fn start_and_wait(&mut self, secret: Option<&JoinSecret>, restart: bool) -> Result<()> {
        fs::create_dir_all(self.data_dir.parent().unwrap_or(&self.data_dir))
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o711).create(&self.data_dir))
            .with_context(|| format!("cannot make {}", self.data_dir.display()))?;
        if let Some(secret) = secret {
            write_private(&self.data_dir.join(JOIN_SECRET_FILE), secret.expose().as_bytes())?;
        }
        self.service.start(restart).await?;
        let began = Instant::now();
        loop {
            let Err(problem) = self.health().await else { return Ok(()) };
            if let Some(refusal) = refusal_in(&problem)
                && began.elapsed() > REFUSAL_PATIENCE
            {
                // A server is needed for the restore that its own node waits for.
                ensure!(self.config.server.is_some(), "the agent runs, but {refusal}");
                show::complain(format_args!("Warning: {refusal}"));
                return Ok(());
            } else if self.service.has_ended() {
                bail!("the agent has ended. {}", self.service.last_words());
            } else if began.elapsed() > START_PATIENCE {
                bail!(
                    "the agent is not well yet, and keeps trying: {problem:#}. {}",
                    self.service.last_words()
                );
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// The agent's words, if its `problem` is that its node has work from another cluster.
fn refusal_in(problem: &anyhow::Error) -> Option<String> {
    let api::Error::Refused { message, .. } = problem.downcast_ref()? else { return None };
    let health: Value = serde_json::from_str(message).ok()?;
    let client = &health["client"];
    client["message"].as_str().filter(|_| client["other_cluster"] == true).map(str::to_owned)
}
