//! Starting a server, a client or both, with the HTTP API around them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use drover_alloc_runner::templates::TemplateLint;
use drover_alloc_runner::{Abilities, Driver, DriverError, DriverSetup, Feature};
use drover_client::{Client, ClientBuilder, ClientError};
use drover_jobspec::Parser;
use drover_jobspec::lints::{PortLabels, PortVariables};
use drover_model::job::Opaque;
use drover_model::{Diagnostic, Job, Lint, Severity};
use drover_rpc::{Dialer, Peer, ServerList, Tls, TlsError};
use drover_server::{Admission, ScheduleLint, Server, ServerBuilder, ServerError};
use drover_state::State;
use tokio::task::JoinSet;

use crate::data_dir::DataDir;
use crate::task_api::TaskApi;
use crate::{AgentConfig, http, sockets};

/// Why an agent cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// Its folder cannot be used.
    #[error("cannot use the data folder {}: {cause}", path.display())]
    DataDir {
        /// The folder.
        path: PathBuf,
        /// Why not.
        cause: std::io::Error,
    },
    /// One of its ports cannot be opened.
    #[error("cannot use {address} for {what}: {cause}")]
    Listen {
        /// What the port is for.
        what: &'static str,
        /// Where it was to be.
        address: SocketAddr,
        /// Why not.
        cause: std::io::Error,
    },
    /// Its certificates cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// Its server has failed.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// Its client cannot start.
    #[error(transparent)]
    Client(#[from] ClientError),
}

/// Chooses an agent's parts.
#[derive(Clone, Default)]
#[must_use]
pub struct AgentBuilder {
    server: ServerBuilder,
    client: ClientBuilder,
    abilities: Abilities,
}

/// A running agent. Dropping it stops it as a crash would.
pub struct Agent {
    parts: Arc<Parts>,
    tls: Option<Tls>,
    http: JoinSet<()>,
    advertised: Option<drover_consul_sync::ConsulSync>,
    data_dir: DataDir,
}

/// What the HTTP API needs of the agent.
pub(crate) struct Parts {
    pub(crate) config: AgentConfig,
    pub(crate) http_address: String,
    pub(crate) gossip_address: Option<String>,
    pub(crate) server: Option<Server>,
    pub(crate) client: Option<Client>,
    /// Set on an agent that is only a client.
    pub(crate) server_list: Option<ServerList>,
    pub(crate) servers: Peer,
}

/// What every client can do, given the right machine.
const BUILT_IN: [Feature; 13] = [
    Feature::Actions,
    Feature::Artifacts,
    Feature::CheckRestart,
    Feature::Connect,
    Feature::Identities,
    Feature::MigratingDisks,
    Feature::NativeTlsChecks,
    Feature::NetworkSettings,
    Feature::OwnNetworks,
    Feature::ScriptChecks,
    Feature::Templates,
    Feature::Vault,
    Feature::VolumeMounts,
];

/// Refuses what no node can do. As on Nomad, a wrong driver `config` is accepted, with a warning.
struct Runnable(Abilities);

impl Admission for Runnable {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        let mut found = self.0.driver_problems(job);
        found.iter_mut().for_each(|problem| problem.severity = Severity::Warning);
        [found, self.0.lacking(job)].concat()
    }
}

/// What holds for a job on any cluster, whatever its nodes can do.
struct DriverConfigs(Abilities);

impl Lint for DriverConfigs {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        self.0.driver_problems(job).into_iter().filter(Diagnostic::is_error).collect()
    }
}

impl AgentBuilder {
    /// The server's scheduler, admission steps and lints.
    pub fn server(self, server: ServerBuilder) -> Self {
        Self { server, ..self }
    }

    /// Changes the client's parts, such as by adding hooks.
    pub fn client(self, change: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        Self { client: change(self.client), ..self }
    }

    /// Adds a driver. `validate` checks a task's `config`.
    pub fn driver<D: Driver + 'static>(
        self,
        name: &str,
        make: impl Fn(DriverSetup) -> Result<D, DriverError> + Send + Sync + 'static,
        validate: fn(&Opaque) -> Result<(), DriverError>,
    ) -> Self {
        Self {
            client: self.client.driver(name, make),
            abilities: self.abilities.driver(name, validate),
            ..self
        }
    }

    /// Accepts the jobs that use `feature`, for which a hook or a driver has been added.
    pub fn feature(self, feature: Feature) -> Self {
        Self { abilities: self.abilities.feature(feature), ..self }
    }

    /// A reader of job files that makes all the checks of these parts that need no cluster.
    pub fn parser(&self) -> Parser {
        Parser::new()
            .lint(DriverConfigs(self.abilities.clone()))
            .lint(ScheduleLint)
            .lint(TemplateLint)
    }

    /// Starts an agent, and returns once its API listens.
    pub async fn start(self, mut config: AgentConfig) -> Result<Agent, AgentError> {
        if let Some(server) = &mut config.server {
            server.acl = server.acl.take().or(config.acl.then(Default::default));
            config.acl = server.acl.is_some();
        }
        if let Err(error) = drover_alloc_runner::supervisor::raise_open_files_limit() {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let held = DataDir::hold(config.data_dir.as_deref());
        let data_dir = held.map_err(|cause| AgentError::DataDir {
            path: config.data_dir.clone().unwrap_or_else(std::env::temp_dir),
            cause,
        })?;
        let tls = config.tls.as_ref().map(Tls::load).transpose()?;
        let (http_tls, rpc_tls) =
            (tls.clone().filter(|_| config.https), tls.clone().filter(|_| config.secure_rpc));
        let (listener, http_address) = sockets::tcp("HTTP", &config.http).await?;

        let (mut server, mut gossip_address) = (None, None);
        if let Some(mut settings) = config.server.clone() {
            let ((rpc, rpc_address), (gossip, address)) = (
                sockets::tcp("RPC", &config.rpc).await?,
                sockets::udp("gossip", &config.gossip).await?,
            );
            let resolved = tokio::net::lookup_host(&address).await.map(|mut found| found.next());
            settings.advertise_gossip = resolved.map_err(|cause| AgentError::Listen {
                what: "gossip",
                address: config.gossip.bind,
                cause,
            })?;
            (settings.name, settings.region, settings.datacenter) =
                (config.name.clone(), config.region.clone(), config.datacenter.clone());
            (settings.advertise_rpc, settings.tls) = (Some(rpc_address), rpc_tls.clone());
            settings.data_dir = (!data_dir.is_temporary())
                .then(|| data_dir.path.join(settings.data_dir.unwrap_or_default()).join("server"));
            settings.audit_log = settings.audit_log.map(|file| data_dir.path.join(file));
            let builder = self
                .server
                .admission(Runnable(BUILT_IN.into_iter().fold(self.abilities, Abilities::feature)))
                .lint(PortLabels)
                .lint(PortVariables)
                .lint(TemplateLint);
            (server, gossip_address) =
                (Some(builder.start(settings, rpc, gossip).await?), Some(address));
        }
        let list =
            ServerList::new(Dialer::new().tls(rpc_tls), &config.region, config.servers.clone());
        let (servers, server_list) = server.as_ref().map_or_else(
            || (Peer::new(list.clone()), Some(list.clone())),
            |server| (server.peer(), None),
        );

        let (mut client, (announce, started)) = (None, tokio::sync::watch::channel(Weak::new()));
        if let Some(mut settings) = config.client.clone() {
            (settings.state_dir, settings.alloc_dir) =
                (data_dir.path.join(settings.state_dir), data_dir.path.join(settings.alloc_dir));
            (settings.node.name, settings.node.datacenter) =
                (config.name.clone(), config.datacenter.clone());
            settings.node.http_address.clone_from(&http_address);
            let builder = self.client.runtime(move |runtime| {
                let started = started.clone();
                runtime.task_hook(move || TaskApi::new(started.clone()))
            });
            client = Some(builder.start(settings, servers.clone()).await?);
        }
        if let Some(warning) = config.exposure() {
            tracing::warn!("{warning}");
        }
        let parts = Arc::new(Parts {
            config,
            http_address,
            gossip_address,
            server,
            client,
            server_list,
            servers,
        });
        announce.send_replace(Arc::downgrade(&parts));
        let mut http = JoinSet::new();
        http.spawn(http::serve(Arc::clone(&parts), listener, http_tls));
        let mut advertised = None;
        if let Some(presence) = parts.config.presence.clone() {
            advertised = presence.advertise(&parts).await;
            http.spawn(presence.keep_joined(Arc::clone(&parts)));
        }
        Ok(Agent { parts, tls, http, advertised, data_dir })
    }
}

impl Agent {
    /// An agent with the built-in scheduler and no drivers yet.
    pub fn builder() -> AgentBuilder {
        AgentBuilder::default()
    }

    /// Where its HTTP API is, such as `http://127.0.0.1:4646`.
    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.parts.config.https { "https" } else { "http" },
            self.parts.http_address
        )
    }

    /// Where other servers join it, if it is a server.
    pub fn gossip_address(&self) -> Option<&str> {
        self.parts.gossip_address.as_deref()
    }

    /// Its server, if it is one.
    pub fn server(&self) -> Option<&Server> {
        self.parts.server.as_ref()
    }

    /// Its client, if it is one.
    pub fn client(&self) -> Option<&Client> {
        self.parts.client.as_ref()
    }

    /// Makes any of [`drover_rpc::calls`] without going through HTTP.
    pub fn peer(&self) -> Peer {
        self.parts.servers.clone()
    }

    /// Reads the certificates that `config` names, for the connections that follow.
    pub fn reload(&self, config: &AgentConfig) -> Result<(), AgentError> {
        Ok(self
            .tls
            .as_ref()
            .zip(config.tls.as_ref())
            .map_or(Ok(()), |(tls, settings)| tls.reload(settings))?)
    }

    /// Returns once the agent can no longer do its work, with the cause.
    pub async fn failed(&self) -> AgentError {
        match &self.parts.server {
            Some(server) => server.failed().await.into(),
            None => std::future::pending().await,
        }
    }

    /// Stops. Its tasks go on, unless its folder is a temporary one, which goes with them.
    pub async fn shutdown(self) {
        self.stop(false).await;
    }

    /// The same, but a server also tells the others that it will not be back.
    pub async fn leave(self) {
        self.stop(true).await;
    }

    async fn stop(mut self, for_good: bool) {
        if let Some(sync) = &self.advertised {
            crate::presence::withdraw(sync).await;
        }
        self.http.shutdown().await;
        match &self.parts.client {
            Some(client) if self.data_dir.is_temporary() => client.destroy().await,
            Some(client) => client.shutdown().await,
            None => {}
        }
        match &self.parts.server {
            Some(server) if for_good => server.leave().await,
            Some(server) => server.shutdown().await,
            None => {}
        }
    }
}
