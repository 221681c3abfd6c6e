//! Choosing an agent's parts, and starting them.

use std::fmt;
use std::sync::{Arc, Weak};

use drover_alloc_runner::templates::TemplateLint;
use drover_alloc_runner::{Abilities, DeviceProvider, Driver, DriverError, DriverSetup, Feature};
use drover_client::{Client, ClientBuilder, ClientConfig};
use drover_jobspec::Parser;
use drover_jobspec::lints::{PortLabels, PortVariables};
use drover_model::job::Opaque;
use drover_rpc::{Dialer, Enrolment, Peer, ServerList, threads};
use drover_scheduler::ConstraintLint;
use drover_server::{ScheduleLint, Server, ServerBuilder, ServerConfig};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::agent::Parts;
use crate::certificates::{self, Certificates};
use crate::checks::{DriverConfigs, Runnable};
use crate::data_dir::DataDir;
use crate::private_socket::{self, PrivateSocket};
use crate::task_api::TaskApi;
use crate::{Agent, AgentConfig, AgentError, http, joining, sockets};

/// Chooses an agent's parts.
#[derive(Clone, Default)]
#[must_use]
pub struct AgentBuilder {
    server: ServerBuilder,
    client: ClientBuilder,
    abilities: Abilities,
    mode: Mode,
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder")
            .field("server", &self.server)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    /// The process is the agent's own.
    #[default]
    Standalone,
    Embedded,
    EmbeddedWithPort,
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

    /// Gives the node the devices of `provider`. `name` appears in errors, and must be its own.
    pub fn device_provider(self, name: &str, provider: impl DeviceProvider + 'static) -> Self {
        self.client(|client| client.device_provider(name, provider))
    }

    /// Accepts the jobs that use `feature`, for which a hook or a driver has been added.
    pub fn feature(self, feature: Feature) -> Self {
        Self { abilities: self.abilities.feature(feature), ..self }
    }

    /// Makes the agent a guest in another program. It installs no metrics recorder, leaves the limit
    /// on open files alone, and opens no HTTP port. Its API is at [`Agent::socket_url`], which only
    /// the program's own user can reach.
    pub fn embedded(self) -> Self {
        Self { mode: Mode::Embedded, ..self }
    }

    /// Like [`Self::embedded`], but it also opens the HTTP port of its configuration.
    pub fn embedded_with_http_port(self) -> Self {
        Self { mode: Mode::EmbeddedWithPort, ..self }
    }

    /// A job file parser with all of this builder's checks that need no cluster.
    pub fn parser(&self) -> Parser {
        Parser::new()
            .lint(DriverConfigs(self.abilities.clone()))
            .lint(ScheduleLint)
            .lint(ConstraintLint)
            .lint(TemplateLint)
    }

    /// Starts an agent, and returns once its API listens.
    pub async fn start(self, mut config: AgentConfig) -> Result<Agent, AgentError> {
        if self.mode == Mode::Standalone {
            drover_rpc::metric::install_recorder();
            if let Err(error) = drover_alloc_runner::supervisor::raise_open_files_limit() {
                tracing::warn!("cannot raise the limit on open files: {error}");
            }
        }
        config.secure()?.iter().for_each(|note| tracing::warn!("{note}"));
        if let Some(server) = &mut config.server {
            server.acl = server.acl.take().or(config.acl.then(Default::default));
            config.acl = server.acl.is_some();
        }
        let held = DataDir::hold(config.data_dir.as_deref());
        let data_dir = held.map_err(|cause| AgentError::DataDir {
            path: config.data_dir.clone().unwrap_or_else(std::env::temp_dir),
            cause,
        })?;
        let handed = match config.uses_join_secret() {
            true => joining::handed_secret(&data_dir.path)?,
            false => None,
        };
        config.join_secret = handed.clone().or(config.join_secret);
        let certificates = Certificates::open(&config)?;
        let requests = threads::requests();
        let (listener, http_address) = if self.mode == Mode::Embedded {
            (None, String::new())
        } else {
            let (listener, address) = sockets::tcp("HTTP", &config.http).await?;
            let listener = sockets::move_to(&requests, listener).map_err(|cause| {
                AgentError::Listen { what: "HTTP", address: config.http.bind, cause }
            })?;
            (Some(listener), address)
        };
        let private = (self.mode != Mode::Standalone).then(|| PrivateSocket::open(&data_dir.path));
        let (socket, private_listener) = private
            .transpose()
            .map_err(|cause| AgentError::DataDir { path: data_dir.path.clone(), cause })?
            .unzip();

        let abilities = crate::checks::abilities(self.abilities);
        let mut server = None;
        let mut gossip_address = None;
        if let Some(mut settings) = config.server.clone() {
            settings.tls = certificates.for_rpc(&config);
            let builder = self
                .server
                .admission(Runnable(abilities.clone()))
                .lint(PortLabels)
                .lint(PortVariables);
            let (started, address) = start_server(builder, settings, &config, &data_dir).await?;
            server = Some(started);
            gossip_address = Some(address);
            if handed.is_some() {
                joining::forget_handed_secret(&data_dir.path);
            }
        }
        let enrolled = certificates.issued.clone().filter(|_| server.is_none());
        let enrolment = enrolled.map(|tls| Enrolment::new(config.join_secret.as_ref(), tls));
        let enrolment =
            enrolment.transpose().map_err(|error| AgentError::Settings(error.to_string()))?;
        let dialer = match &enrolment {
            Some(enrolment) => Dialer::new().enrolment(enrolment.clone()),
            None => Dialer::new().tls(certificates.for_rpc(&config)),
        };
        let dialer = dialer.allow_plain(config.rpc_upgrade_mode);
        let watched = dialer.tasks().clone();
        let list = ServerList::new(dialer, &config.region, config.servers.clone());
        let (servers, server_list) = match &server {
            Some(server) => (server.peer(), None),
            None => (Peer::new(list.clone()), Some(list)),
        };

        let mut client = None;
        let (announce, started) = watch::channel(Weak::new());
        if let Some(mut settings) = config.client.clone() {
            settings.node.http_address.clone_from(&http_address);
            let features: Vec<_> = abilities.features().map(Feature::name).collect();
            settings
                .node
                .attributes
                .insert(drover_model::Node::FEATURES.into(), features.join(","));
            let builder = self.client.runtime(move |runtime| {
                let started = started.clone();
                runtime.task_hook(move || TaskApi::new(started.clone()))
            });
            client = Some(start_client(builder, settings, &config, &data_dir, &servers).await?);
        }
        if let (Some(client), Some(list), Some(enrolment)) = (&client, &server_list, &enrolment) {
            joining::resume(&data_dir.path, client, &config.servers, list, enrolment)?;
        }
        let https = certificates.for_https(&config);
        let parts = Arc::new(Parts {
            config,
            certificates,
            http_address,
            gossip_address,
            server,
            client,
            server_list,
            servers,
            watched,
        });
        announce.send_replace(Arc::downgrade(&parts));
        let mut tasks = JoinSet::new();
        if let Some(listener) = listener {
            let serving = http::serve(Arc::clone(&parts), listener, https);
            tasks.spawn_on(parts.watched.watch("the HTTP API", serving), &requests);
        }
        if let Some(listener) = private_listener {
            let serving = private_socket::serve(Arc::clone(&parts), listener);
            tasks.spawn_on(parts.watched.watch("the API's socket", serving), &requests);
        }
        let removal = joining::spawn(&mut tasks, &parts, &data_dir.path, handed.is_some());
        let mut advertised = None;
        if let Some(presence) = parts.config.presence.clone() {
            advertised = presence.advertise(&parts).await;
            tasks.spawn(parts.watched.watch("discovery", presence.keep_joined(Arc::clone(&parts))));
        }
        Ok(Agent { parts, tasks, removal, advertised, socket, data_dir })
    }
}

/// Also gives the address at which it gossips.
async fn start_server(
    builder: ServerBuilder,
    mut settings: ServerConfig,
    config: &AgentConfig,
    data_dir: &DataDir,
) -> Result<(Server, String), AgentError> {
    let (rpc, rpc_address) = sockets::tcp("RPC", &config.rpc).await?;
    let (gossip, gossip_address) = sockets::udp("gossip", &config.gossip).await?;
    let unresolved =
        |cause| AgentError::Listen { what: "gossip", address: config.gossip.bind, cause };
    settings.advertise_gossip =
        tokio::net::lookup_host(&gossip_address).await.map_err(unresolved)?.next();
    settings.advertise_rpc = Some(rpc_address);
    settings.name = config.name.clone();
    settings.region = config.region.clone();
    settings.datacenter = config.datacenter.clone();
    settings.data_dir = config.server_folder(&data_dir.path).filter(|_| !data_dir.is_temporary());
    settings.join_secret = config.join_secret.clone().or(settings.join_secret);
    settings.certificate_hosts.extend(certificates::server_hosts(config));
    settings.rpc_upgrade_mode |= config.rpc_upgrade_mode;
    settings.audit_log = settings.audit_log.map(|file| data_dir.path.join(file));
    Ok((builder.start(settings, rpc, gossip).await?, gossip_address))
}

async fn start_client(
    builder: ClientBuilder,
    mut settings: ClientConfig,
    config: &AgentConfig,
    data_dir: &DataDir,
    servers: &Peer,
) -> Result<Client, AgentError> {
    settings.state_dir = data_dir.path.join(settings.state_dir);
    settings.alloc_dir = data_dir.path.join(settings.alloc_dir);
    settings.node.name = config.name.clone();
    settings.node.datacenter = config.datacenter.clone();
    Ok(builder.start(settings, servers.clone()).await?)
}
