//! `join`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use drover_agent::{AgentConfig, JOIN_SECRET_VARIABLE, with_port};
use drover_rpc::calls::Introduce;
use drover_rpc::{Dialer, JoinError, JoinSecret, Member};

use super::installed::Installed;
use super::machine::{Machine, Role};
use crate::commands::done;
use crate::profile::{Profile, Slot};
use crate::show;
use crate::target::Target;

#[derive(Args)]
pub(in crate::commands) struct Join {
    /// Join as a server, and not only as a client
    #[arg(long)]
    server: bool,
    /// The join secret that `init` or `operator join-secret show` has printed [DROVER_JOIN_SECRET]
    #[arg(long)]
    secret: Option<String>,
    #[command(flatten)]
    machine: Machine,
    /// A server of the cluster, with its RPC port if that is not 4647
    #[arg(value_name = "ADDRESS")]
    server_address: String,
}

/// What a server that has taken the secret has told.
struct Invitation {
    secret: JoinSecret,
    role: Role,
    /// For a server, the live servers of its region.
    others: Vec<Member>,
}

impl Join {
    pub(in crate::commands) async fn run(mut self, target: &Target) -> Result<u8> {
        if let Some(secret) = self.secret.as_deref().filter(|secret| !secret.is_empty()) {
            return Err(run_again_without(secret)).context("cannot run this program again");
        }
        super::set_usual_umask();
        let is_server = self.server || self.machine.server_only;
        let installed = self.machine.installed(is_server, target.region.as_deref())?;
        let region =
            installed.as_ref().map(|agent| agent.config.region.clone()).or(target.region.clone());
        let invitation = self.ask_in(is_server, region.as_deref().unwrap_or("global")).await;
        let agent = match (installed, invitation) {
            (Some(agent), Ok(invitation)) => rejoin(agent, &invitation).await?,
            // The server in the line may be down, and its secret rotated.
            (Some(mut agent), Err(error)) if agent.config.has_joined() => {
                show::complain(format_args!("Warning: {error:#}\nThis machine has joined before, so it goes by what it knows."));
                agent.start(None).await.map(|()| agent)?
            }
            (_, Err(error)) => return Err(error.context(
                "cannot join, and nothing has been changed. `cluster operator join-secret show` prints the line that works",
            )),
            (None, Ok(Invitation { secret, role, others })) => {
                self.fit_in_with(&others)?;
                let mut agent = self.machine.install(&role, region.as_deref())?;
                agent.start(Some(&secret)).await.map(|()| agent)?
            }
        };
        if Slot::Current.path().is_ok() && matches!(Profile::read(Slot::Current), Ok(None)) {
            agent.profile().make_current()?;
        }
        done(format_args!(
            "==> {} is part of the cluster, as a {}. Commands on this machine need a token in NOMAD_TOKEN.",
            agent.config.name,
            if is_server { "server" } else { "client" }
        ))
    }

    /// Tries the secret on the server, which changes nothing on either side.
    async fn ask_in(&self, is_server: bool, region: &str) -> Result<Invitation> {
        let secret = std::env::var(JOIN_SECRET_VARIABLE).ok().filter(|text| !text.is_empty());
        let secret: JoinSecret =
            secret.context("give the join secret with -secret or DROVER_JOIN_SECRET")?.parse()?;
        ensure!(secret.admits_servers() || !is_server, JoinError::OnlyForClients);
        // A client is left with no more than it needs, whichever secret it was given.
        let secret = if is_server { secret } else { secret.for_clients()? };
        let address = with_port(&self.server_address, 4647);
        let server = Dialer::with_join_secret(&secret, region)?.dial(&address, region).await?;
        if !is_server {
            return Ok(Invitation { secret, role: Role::Client(address), others: Vec::new() });
        }
        let mut others = server.call(Introduce::new()).await?.members;
        others.retain(|member| member.is_alive() && member.card.region == region);
        let role = Role::Server(others.iter().map(|member| member.address.to_string()).collect());
        Ok(Invitation { secret, role, others })
    }

    /// Picks a name and an address that the `others` can tell apart and reach.
    fn fit_in_with(&mut self, others: &[Member]) -> Result<()> {
        let is_taken = |name: &String| others.iter().any(|member| member.card.name == *name);
        let host = AgentConfig::default().name;
        match &self.machine.node {
            Some(name) => {
                ensure!(!is_taken(name), "another server is named {name:?}; give another -node")
            }
            None if is_taken(&host) => {
                self.machine.node =
                    (2..).map(|number| format!("{host}-{number}")).find(|name| !is_taken(name));
            }
            None => {}
        }
        if self.machine.advertise.is_none()
            && self.machine.bind.is_none_or(|ip| ip.is_unspecified())
        {
            self.machine.advertise =
                others.first().and_then(address_towards).map(|ip| ip.to_string());
        }
        Ok(())
    }
}

/// For an agent that an earlier run has set up.
async fn rejoin(mut agent: Installed, invitation: &Invitation) -> Result<Installed> {
    let Invitation { secret, role, others: _ } = invitation;
    if agent.is_running() && agent.health().await.is_ok() {
        ensure!(agent.has_secret(secret), agent.in_another_cluster());
        return agent.start(None).await.map(|()| agent);
    }
    agent.add_servers(role)?;
    let had_joined = agent.config.has_joined();
    match agent.start(Some(secret)).await {
        // It has only now learnt that its node was purged, and starts again as a new one.
        Err(_) if had_joined && !agent.config.has_joined() => agent.start(Some(secret)).await?,
        started => started?,
    }
    Ok(agent)
}

/// The address from which this machine would call `member`. Nothing is sent.
fn address_towards(member: &Member) -> Option<IpAddr> {
    let any: IpAddr = match member.address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(member.address).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Moves `secret` from the arguments, which every user of the machine can read, to the environment.
fn run_again_without(secret: &str) -> std::io::Error {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let is_flag = |text: &str| ["-secret", "--secret"].contains(&text);
    while let Some(at) = arguments.iter().position(|argument| {
        argument
            .to_str()
            .is_some_and(|text| is_flag(text.split_once('=').map_or(text, |(name, _)| name)))
    }) {
        let words = if arguments[at].to_str().is_some_and(is_flag) { 2 } else { 1 };
        arguments.drain(at..arguments.len().min(at + words));
    }
    match std::env::current_exe() {
        Ok(program) => {
            Command::new(program).args(arguments).env(JOIN_SECRET_VARIABLE, secret).exec()
        }
        Err(error) => error,
    }
}
