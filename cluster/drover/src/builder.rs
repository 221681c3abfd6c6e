//! Choosing a cluster's parts.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use drover_agent::{AgentBuilder, AgentConfig};
use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{
    DeviceProvider, Driver, DriverError, DriverSetup, FnDriver, FnTask, RawExec, TaskError,
};
use drover_client::{ClientConfig, NetworkChoice};
use drover_control::Controller;
use drover_model::job::Opaque;
use drover_scheduler::{Filter, Scheduler, SchedulerBuilder, Scorer};
use drover_server::{Admission, ServerBuilder, ServerConfig};
use serde::de::DeserializeOwned;

use crate::host::Host;
use crate::known_drivers::KnownDrivers;
use crate::{Cluster, ClusterError};

/// Chooses a cluster's drivers, rules, controllers and folder.
#[must_use]
pub struct ClusterBuilder {
    agent: AgentBuilder,
    server: ServerBuilder,
    scheduler: SchedulerBuilder,
    server_config: ServerConfig,
    node_config: ClientConfig,
    data_dir: Option<PathBuf>,
    http: Option<SocketAddr>,
    drivers: BTreeSet<String>,
    needs_supervisor: bool,
}

impl Default for ClusterBuilder {
    fn default() -> Self {
        let mut loopback = NetworkChoice::default();
        loopback.name = "default".into();
        loopback.interface = Some("lo".into());
        let mut node_config = ClientConfig::new("");
        node_config.networks.push(loopback);
        // The disk is the application's. At the usual limits, one that is fairly full for other
        // reasons would lose each task's logs as soon as the task ends.
        node_config.max_disk_usage = 99.0;
        node_config.max_inode_usage = 99.0;
        Self {
            agent: AgentBuilder::default(),
            server: ServerBuilder::default(),
            scheduler: Scheduler::builder(),
            server_config: ServerConfig::default(),
            node_config,
            data_dir: None,
            http: None,
            drivers: BTreeSet::new(),
            needs_supervisor: false,
        }
    }
}

impl ClusterBuilder {
    /// Keeps jobs and their files in this folder, which is made if need be, so that the next
    /// cluster there carries on with them.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(folder.into()), ..self }
    }

    /// Adds the driver `name`, which runs each task as a call of `function` on the cluster's
    /// threads. The task's `config` block is read as a `C`. [`FnDriver`] tells what becomes of an
    /// error, a panic and a stop.
    pub fn function<C, F>(
        self,
        name: &str,
        function: impl Fn(FnTask<C>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        C: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        let function = Arc::new(function);
        let make = move |setup: DriverSetup| {
            if !setup.config.is_empty() {
                return Err(DriverError::Config("of a function: it takes none".into()));
            }
            let function = Arc::clone(&function);
            Ok(FnDriver::<C>::new(move |task| function(task)))
        };
        self.driver(name, make, FnDriver::<C>::validate)
    }

    /// Adds the driver `raw_exec`, which runs programs as this user. `main` must begin with
    /// [`supervisor::run_if_requested`](crate::supervisor::run_if_requested).
    pub fn raw_exec(self) -> Self {
        let builder = Self { needs_supervisor: true, ..self };
        builder.driver("raw_exec", RawExec::configured, RawExec::validate)
    }

    /// Adds any driver, such as `.driver("exec", Exec::configured, Exec::validate)`. `validate`
    /// checks a task's `config` when its job is submitted.
    pub fn driver<D: Driver + 'static>(
        mut self,
        name: &str,
        make: impl Fn(DriverSetup) -> Result<D, DriverError> + Send + Sync + 'static,
        validate: fn(&Opaque) -> Result<(), DriverError>,
    ) -> Self {
        self.drivers.insert(name.to_owned());
        Self { agent: self.agent.driver(name, make, validate), ..self }
    }

    /// Gives the node the devices of `provider`. `name` appears in errors, and must be its own.
    pub fn device_provider(self, name: &str, provider: impl DeviceProvider + 'static) -> Self {
        Self { agent: self.agent.device_provider(name, provider), ..self }
    }

    /// Adds a rule that keeps work off the node. `name` appears in explanations.
    pub fn filter(self, name: &str, filter: impl Filter + 'static) -> Self {
        self.scheduler(|scheduler| scheduler.filter(name, filter))
    }

    /// Adds a rule that scores the node for some work.
    pub fn scorer(self, name: &str, scorer: impl Scorer + 'static) -> Self {
        self.scheduler(|scheduler| scheduler.scorer(name, scorer))
    }

    /// Changes the scheduler's rules in any other way.
    pub fn scheduler(self, change: impl FnOnce(SchedulerBuilder) -> SchedulerBuilder) -> Self {
        Self { scheduler: change(self.scheduler), ..self }
    }

    /// Adds a step that may change or refuse each job on its way in.
    pub fn admission(self, admission: impl Admission + 'static) -> Self {
        Self { server: self.server.admission(admission), ..self }
    }

    /// Adds a controller, which sees every change of the state and may write to it.
    pub fn controller<C: Controller>(self, make: impl Fn() -> C + Send + Sync + 'static) -> Self {
        Self { server: self.server.controller(make), ..self }
    }

    /// Changes the server's settings, such as how long ended jobs are kept. The cluster itself
    /// chooses the server's name, region, datacenter, addresses and certificates.
    pub fn configure_server(mut self, change: impl FnOnce(&mut ServerConfig)) -> Self {
        change(&mut self.server_config);
        self
    }

    /// Changes the node's settings, such as its capacity, its metadata, its networks or its Consul.
    /// The cluster itself chooses the node's name and datacenter.
    pub fn configure_node(mut self, change: impl FnOnce(&mut ClientConfig)) -> Self {
        change(&mut self.node_config);
        self
    }

    /// Also serves the API, and with the feature `ui` the web page, at this loopback address.
    /// **Every user of the machine can then run jobs as this one.** Any other address is refused.
    pub fn unauthenticated_http(self, address: SocketAddr) -> Self {
        Self { http: Some(address), ..self }
    }

    /// Starts the cluster, and returns once its node takes work.
    pub async fn start(self) -> Result<Cluster, ClusterError> {
        if self.needs_supervisor && Supervisor::default().program().is_err() {
            return Err(ClusterError::NoSupervisor);
        }
        let mut config = AgentConfig::default();
        config.data_dir = self.data_dir;
        config.server = Some(self.server_config);
        config.client = Some(self.node_config);
        // A server always listens for other agents. This shuts out whoever lacks its join secret,
        // which it makes itself and tells nobody.
        config.secure_rpc = true;
        config.rpc.bind.set_port(0);
        config.gossip.bind.set_port(0);

        let server = self.server.scheduler(self.scheduler).admission(KnownDrivers(self.drivers));
        let agent = self.agent.server(server);
        let agent = match self.http {
            Some(address) => {
                config.http.bind = address;
                agent.embedded_with_http_port()
            }
            None => agent.embedded(),
        };
        let (host, addresses) = Host::start(agent, config).await?;
        Ok(Cluster::new(host, addresses))
    }
}

impl fmt::Debug for ClusterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterBuilder")
            .field("data_dir", &self.data_dir)
            .field("http", &self.http)
            .field("drivers", &self.drivers)
            .finish_non_exhaustive()
    }
}
