//! `agent` and `config validate`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_agent::{Agent, AgentBuilder, AgentConfig, ConfigLoader};
use drover_rpc::LogTap;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::prelude::*;

use super::done;
use crate::job_file::pair;
use crate::show::{self, say};

#[derive(Args)]
pub(super) struct Run {
    /// A configuration file, or a folder of them; may be repeated, and later ones win
    #[arg(long, value_name = "PATH")]
    config: Vec<PathBuf>,
    /// Be a server and a client on loopback, and keep nothing
    #[arg(long)]
    dev: bool,
    /// Be a server
    #[arg(long)]
    server: bool,
    /// Be a client
    #[arg(long)]
    client: bool,
    /// The agent's folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address to listen on
    #[arg(long)]
    bind: Option<String>,
    /// The datacenter
    #[arg(long)]
    dc: Option<String>,
    /// The agent's name
    #[arg(long)]
    node: Option<String>,
    /// The least that is logged: trace, debug, info, warn, error or off
    #[arg(long)]
    log_level: Option<String>,
    /// Log in JSON
    #[arg(long)]
    log_json: bool,
    /// How many servers found the cluster together
    #[arg(long)]
    bootstrap_expect: Option<u16>,
    /// Another server's gossip address to join; may be repeated
    #[arg(long)]
    join: Vec<String>,
    /// The same as -join: both keep trying
    #[arg(long)]
    retry_join: Vec<String>,
    /// The key that gossip is encrypted with
    #[arg(long)]
    encrypt: Option<String>,
    /// The servers' RPC addresses, separated by commas, for a client
    #[arg(long, value_delimiter = ',')]
    servers: Vec<String>,
    /// The node's class
    #[arg(long)]
    node_class: Option<String>,
    /// The node's pool
    #[arg(long)]
    node_pool: Option<String>,
    /// Metadata of the node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
    /// The interface that tasks' ports are opened on
    #[arg(long)]
    network_interface: Option<String>,
    /// The address of the Consul agent
    #[arg(long)]
    consul_address: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Config {
    /// Read configuration files as an agent would
    Validate {
        /// Files, or folders of them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

impl Config {
    pub(super) fn run(self) -> Result<u8> {
        let Self::Validate { paths } = self;
        let mut config = paths.into_iter().fold(ConfigLoader::new(), ConfigLoader::path).load()?;
        let mut notes = config.secure()?;
        // The files may be on the agent's machine alone, or closed to this user.
        let mut files =
            config.tls.iter().flat_map(|tls| [&tls.ca_file, &tls.cert_file, &tls.key_file]);
        match files.find(|file| std::fs::File::open(file).is_err()) {
            Some(file) => notes.push(format!(
                "the certificates are not checked, since {} cannot be read",
                file.display()
            )),
            None => config.check_certificates()?,
        }
        (config.warnings.iter().chain(&notes))
            .for_each(|warning| show::complain(format_args!("Warning: {warning}")));
        done(format_args!("Configuration is valid!"))
    }
}

impl Run {
    fn loader(self, region: Option<&str>) -> ConfigLoader {
        let on = |is_set: bool| is_set.then_some(true);
        let flags = json!({
            "data_dir": self.data_dir, "bind_addr": self.bind, "region": region,
            "datacenter": self.dc, "name": self.node,
            "log_level": self.log_level, "log_json": on(self.log_json),
            // An empty block would make the agent advertise itself.
            "consul": self.consul_address.map(|address| json!({ "address": address })),
            "server": {
                "enabled": on(self.server), "bootstrap_expect": self.bootstrap_expect,
                "encrypt": self.encrypt, "retry_join": self.retry_join, "start_join": self.join,
            },
            "client": {
                "enabled": on(self.client), "servers": self.servers, "node_class": self.node_class,
                "node_pool": self.node_pool,
                "network_interface": self.network_interface,
                "meta": self.meta.into_iter().collect::<Value>(),
            },
        });
        let loader = if self.dev { ConfigLoader::dev() } else { ConfigLoader::new() };
        self.config
            .into_iter()
            .fold(loader, ConfigLoader::path)
            .text("the flags", flags.to_string())
    }

    pub(super) async fn run(self, parts: AgentBuilder, region: Option<&str>) -> Result<u8> {
        let loader = self.loader(region);
        let config = loader.load()?;
        start_logging(&config);
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let agent = parts.start(config.clone()).await?;
        describe(&agent, &config);
        let outcome = loop {
            tokio::select! {
                _ = interrupt.recv() => break Ok(config.leave_on_interrupt),
                _ = terminate.recv() => break Ok(config.leave_on_terminate),
                error = agent.failed() => break Err(error),
                _ = hangup.recv() => match loader.load().map_err(anyhow::Error::from).and_then(|config| Ok(agent.reload(&config)?)) {
                    Ok(()) => tracing::info!("the certificates have been read again; other settings take a restart"),
                    Err(error) => tracing::error!("nothing has been reloaded: {error}"),
                },
            }
        };
        tracing::info!("stopping");
        tokio::select! {
            () = async { if matches!(outcome, Ok(true)) { agent.leave().await } else { agent.shutdown().await } } => {}
            _ = interrupt.recv() => anyhow::bail!("interrupted while stopping"),
        }
        Ok(outcome.map(|_| 0)?)
    }
}

pub(super) fn start_logging(config: &AgentConfig) {
    let layer = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let layer =
        if config.log_json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    // An embedder that has set up its own keeps it.
    let _may_exist = tracing_subscriber::registry()
        .with(layer.with_filter(config.log_level))
        .with(LogTap::layer())
        .try_init();
}

fn describe(agent: &Agent, config: &AgentConfig) {
    say!("==> Drover v{} has started", env!("CARGO_PKG_VERSION"));
    show::fields(&[
        ("Name", &config.name),
        ("Region", &config.region),
        ("Datacenter", &config.datacenter),
        ("HTTP", &agent.url()),
        ("RPC", &agent.server().map_or("", |server| server.rpc_address())),
        ("Gossip", &agent.gossip_address().unwrap_or_default()),
        ("Node ID", &agent.client().map(|client| client.id().to_string()).unwrap_or_default()),
    ]);
}
