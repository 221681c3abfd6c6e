//! `up`: a cluster in this process, for trying things out.

mod follow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use drover_agent::{Agent, AgentBuilder, AgentConfig, ConfigLoader};
use drover_model::job::Provider;
use drover_model::{Index, Job};
use drover_rpc::calls::{ListAllocs, ListJobs, ListNodes, Listing, RegisterJob, StopJob};
use drover_rpc::{Call, Options, Peer};
use tokio::signal::unix::{SignalKind, signal};

use crate::job_file::{self, Variables};
use crate::show;

/// How long stopped tasks may take to end, which is more than any `kill_timeout`.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// Unlike `say`, this goes on if nobody reads: the tasks must still be stopped in the end.
macro_rules! tell {
    ($($format:tt)*) => {{
        use std::io::Write;
        let _nobody_to_tell = writeln!(std::io::stdout(), $($format)*);
    }};
}
use tell;

#[derive(Args)]
pub(super) struct Up {
    /// Keep the cluster's state in this folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many servers to start
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=7))]
    servers: u16,
    /// How many clients to start
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(0..=100))]
    clients: u16,
    /// The port of the HTTP API; the next two are for RPC and gossip
    #[arg(long, default_value_t = 4646, value_parser = clap::value_parser!(u16).range(0..=65533))]
    port: u16,
    #[command(flatten)]
    variables: Variables,
    /// Run no job, not even the example
    #[arg(long, conflicts_with = "files")]
    empty: bool,
    /// The job files to run [default: a small web service]
    files: Vec<PathBuf>,
}

impl Up {
    pub(super) async fn run(self, parts: AgentBuilder) -> Result<u8> {
        let read = self.files.iter().map(|file| Ok((file.as_path(), job_file::read(file)?)));
        let mut files: Vec<(&Path, Vec<u8>)> = read.collect::<Result<_>>()?;
        if files.is_empty() && !self.empty {
            files.push((Path::new("hello.nomad.hcl"), include_bytes!("hello.nomad.hcl").into()));
        }
        let mut calls = Vec::new();
        for (file, content) in files {
            let (spec, valid) = self
                .variables
                .parser(parts.parser(), file)?
                .check(&file.display().to_string(), content)?;
            show::diagnostics(&valid.warnings);
            let call = RegisterJob {
                submission: Some(spec.submission().into()),
                ..RegisterJob::new(valid.job.into())
            };
            calls.push(call);
        }
        let mut config = ConfigLoader::dev().text("up", "log_level = \"warn\"").load()?;
        super::agent::start_logging(&config);
        let uses_consul = |job: &Job| {
            job.groups
                .iter()
                .flat_map(|group| group.all_services())
                .any(|service| service.provider == Provider::Consul)
        };
        config.client.iter_mut().for_each(|client| {
            client.consul =
                client.consul.take().filter(|_| calls.iter().any(|call| uses_consul(&call.job)))
        });

        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut agents = Vec::new();
        let outcome = tokio::select! {
            outcome = self.serve(parts, &config, calls, &mut agents) => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        tell!("==> Stopping the tasks");
        // In a temporary folder they go with their agent.
        if let Some(first) = agents.first().filter(|_| self.data_dir.is_some())
            && !matches!(
                tokio::time::timeout(STOP_PATIENCE, stop_jobs(&first.peer())).await,
                Ok(Ok(()))
            )
        {
            show::complain(format_args!(
                "Warning: some tasks may still run; `up` with the same folder takes them up again"
            ));
        }
        let (servers, clients): (Vec<Agent>, Vec<Agent>) =
            agents.into_iter().partition(|agent| agent.server().is_some());
        for agents in [clients, servers] {
            futures_util::future::join_all(agents.into_iter().map(Agent::shutdown)).await;
        }
        outcome.map(|()| 0)
    }

    async fn serve(
        &self,
        parts: AgentBuilder,
        base: &AgentConfig,
        calls: Vec<RegisterJob>,
        agents: &mut Vec<Agent>,
    ) -> Result<()> {
        let is_one = (self.servers, self.clients) == (1, 1);
        let roles = (1..=self.servers)
            .map(|number| ("server", number))
            .chain((1..=self.clients).filter(|_| !is_one).map(|number| ("client", number)));
        for (role, number) in roles {
            let mut config = base.clone();
            config.name = if is_one { "local".into() } else { format!("{role}-{number}") };
            config.data_dir = self
                .data_dir
                .as_ref()
                .map(|folder| folder.join(if is_one { "" } else { &config.name }));
            for (listen, offset) in
                [&mut config.http, &mut config.rpc, &mut config.gossip].into_iter().zip(0..)
            {
                listen.bind.set_port(if agents.is_empty() && self.port > 0 {
                    self.port + offset
                } else {
                    0
                });
                listen.any_port_if_taken = true;
            }
            config.client.take_if(|_| role == "server" && !is_one);
            config.server.take_if(|_| role == "client");
            for server in config.server.iter_mut() {
                server.bootstrap_expect = self.servers;
                server.join =
                    agents.iter().filter_map(Agent::gossip_address).map(str::to_owned).collect();
            }
            for client in config.client.iter_mut().filter(|_| !is_one) {
                // They share one machine, so no two may give out the same port.
                let first = *client.node.dynamic_ports.start();
                let span = client.node.dynamic_ports.len() as u16 / self.clients;
                client.node.dynamic_ports = first + (number - 1) * span..=first + number * span - 1;
            }
            config.servers = agents
                .iter()
                .filter_map(Agent::server)
                .map(|server| server.rpc_address().to_owned())
                .collect();
            agents.push(parts.clone().start(config).await?);
        }
        let url = agents[0].url();
        let peer = agents[0].peer();
        let own: Vec<_> =
            agents.iter().filter_map(Agent::client).map(|client| client.id()).collect();
        until(&peer, ListNodes::new(Listing::default()), |nodes| {
            own.iter().all(|id| nodes.iter().any(|node| node.id == *id))
        })
        .await?;
        if self.port > 0 && !url.ends_with(&format!(":{}", self.port)) {
            tell!("==> Port {} is taken, so another is used", self.port);
        }
        tell!("==> The cluster is up: export NOMAD_ADDR={url}");
        tell!(
            "    Ctrl-C stops it{}",
            if self.data_dir.is_some() {
                ", and keeps its state"
            } else {
                ", and leaves nothing behind"
            }
        );
        let since =
            peer.ask(ListAllocs::new(Listing::default()), Options::default()).await?.meta.index;
        for call in calls {
            let name = call.job.id.clone();
            ensure!(
                call.job.multiregion.is_none(),
                "job {name} is for several regions, and this cluster has one"
            );
            peer.call(call)
                .await
                .map_err(|error| anyhow::anyhow!("job {name} is refused: {error}"))?;
            tell!("==> Running job {:?}", name.as_str());
        }
        let failed =
            futures_util::future::select_all(agents.iter().map(|agent| Box::pin(agent.failed())));
        tokio::select! {
            (error, ..) = failed => Err(error.into()),
            outcome = follow::everything(&peer, since) => outcome,
        }
    }
}

/// Repeats a read, each time that its answer changes, until `is_enough`.
async fn until<C: Call>(
    peer: &Peer,
    call: C,
    mut is_enough: impl FnMut(C::Reply) -> bool,
) -> Result<()> {
    let mut index = Index(0);
    loop {
        match peer.ask(call.clone(), Options::after(index)).await {
            Ok(answer) => {
                index = answer.meta.index;
                if is_enough(answer.reply) {
                    return Ok(());
                }
            }
            Err(error) if error.kind() == drover_rpc::ErrorKind::NoLeader => {}
            Err(error) => return Err(error.into()),
        }
    }
}

async fn stop_jobs(peer: &Peer) -> Result<()> {
    for record in peer
        .call(ListJobs::new(Listing::default()))
        .await?
        .iter()
        .filter(|record| record.status != drover_model::JobStatus::Dead)
    {
        peer.call(StopJob::new(record.job().key())).await?;
    }
    until(peer, ListAllocs::new(Listing::default()), |allocs| {
        allocs.set.0.iter().all(|alloc| alloc.status.is_terminal())
    })
    .await
}
