//! Starting and stopping a client, and what its parts share.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_alloc_runner::{
    AllocRunner, Artifacts, DeviceProvider, Driver, DriverError, DriverSetup, FileStore, Networks,
    Runtime, RuntimeBuilder,
};
use drover_consul_sync::{ConsulSync, Owner};
use drover_control::Now;
use drover_control::node::NodeMachine;
use drover_model::job::Provider;
use drover_model::{Node, NodeId};
use drover_rpc::{Credential, Metric, Peer};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::watch;

use crate::discovery::NativeRegistry;
use crate::guard::Guard;
use crate::identity::Identity;
use crate::loops::Loops;
use crate::membership::{self, MembershipFile};
use crate::meta::AppliedMeta;
use crate::migration::Migration;
use crate::outbox::Outbox;
use crate::runners::Runners;
use crate::secret_file::ForgetCredentials;
use crate::starts::{self, StartGate};
use crate::workload_identity::{Identities, IdentityHook};
use crate::{
    ClientConfig, ClientError, collector, devices, endpoints, fingerprint, session, sources,
    state_dir, vault,
};

type Step = Arc<
    dyn Fn(RuntimeBuilder, &ClientConfig, NodeId) -> Result<RuntimeBuilder, DriverError>
        + Send
        + Sync,
>;

/// A running client. Dropping it leaves its tasks running.
pub struct Client {
    core: Arc<Core>,
    credential: Credential,
    loops: Loops,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("id", &self.id()).finish_non_exhaustive()
    }
}

/// Chooses a client's drivers and hooks.
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder(Vec<Step>);

impl std::fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}

pub(crate) struct Core {
    pub(crate) config: ClientConfig,
    pub(crate) id: NodeId,
    pub(crate) node: watch::Sender<Node>,
    pub(crate) meta: tokio::sync::Mutex<AppliedMeta>,
    pub(crate) runtime: Runtime,
    pub(crate) runners: Runners,
    pub(crate) starts: Arc<StartGate>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) native: Arc<NativeRegistry>,
    pub(crate) consul: Option<ConsulSync>,
    pub(crate) membership: MembershipFile,
    /// Whether the node has registered with the servers since it started.
    pub(crate) is_registered: watch::Sender<bool>,
    /// Why the servers refuse the node, if they belong to another cluster.
    pub(crate) refusal: Mutex<Option<String>>,
    pub(crate) guard: Guard,
    pub(crate) servers: Peer,
}

impl Core {
    /// Changes the node, and tells the runners and the servers if that made a difference.
    pub(crate) fn describe(&self, change: impl FnOnce(&mut Node)) {
        self.node.send_if_modified(|node| {
            let before = node.clone();
            change(node);
            let has_changed = *node != before;
            if has_changed {
                self.runtime.set_node(node.clone());
            }
            has_changed
        });
    }
}

/// Nothing is left half done under these locks, so one that a panic has poisoned is still sound.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ClientBuilder {
    /// Adds a driver, unless the settings rule it out.
    pub fn driver<D: Driver + 'static>(
        mut self,
        name: &str,
        make: impl Fn(DriverSetup) -> Result<D, DriverError> + Send + Sync + 'static,
    ) -> Self {
        let name = name.to_owned();
        self.0.push(Arc::new(move |runtime, config, node| {
            let mut setup = DriverSetup::new(config.state_dir.join(state_dir::DRIVERS).join(&name));
            setup.agent_dirs = vec![config.state_dir.clone()];
            setup.node = node;
            setup.config = config.driver_settings.get(&name).cloned().unwrap_or_default();
            Ok(if config.allows_driver(&name) {
                runtime.driver(&name, make(setup)?)
            } else {
                runtime
            })
        }));
        self
    }

    /// Gives the node the devices of `provider`. `name` appears in errors, and must be its own.
    pub fn device_provider(self, name: &str, provider: impl DeviceProvider + 'static) -> Self {
        let name = name.to_owned();
        let provider = Arc::new(provider);
        self.runtime(move |runtime| runtime.device_provider(&name, Arc::clone(&provider)))
    }

    /// Changes the runtime in any other way, such as by adding hooks.
    pub fn runtime(
        mut self,
        change: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        self.0.push(Arc::new(move |runtime, _, _| Ok(change(runtime))));
        self
    }

    /// Adopts what an earlier client left running, and begins to take work from `servers`.
    pub async fn start(
        self,
        mut config: ClientConfig,
        servers: Peer,
    ) -> Result<Client, ClientError> {
        crate::consul::add_default_meta(&mut config.node.meta);
        let in_folder =
            |folder: &Path, error: &dyn ToString| ClientError::data(folder, error.to_string());
        state_dir::prepare(&config)?;
        let Identity { id, secret } = Identity::open(&config.state_dir)?;
        let membership = MembershipFile::open(&config.state_dir)?;
        let mut node = fingerprint::machine(&config, id)?;
        let meta = AppliedMeta::open(&config)?;
        node.meta = meta.over(&config.node.meta);
        let records = config.state_dir.join(state_dir::RECORDS);
        let store = FileStore::open(&records).map_err(|error| in_folder(&records, &error))?;

        let outbox = Arc::new(Outbox::default());
        let native = Arc::new(NativeRegistry::new(Arc::clone(&outbox)));
        let reports = Arc::clone(&outbox);
        let starts = Arc::new(StartGate::default());
        // The gate holds runners, which hold the runtime.
        let gate = Arc::downgrade(&starts);
        let owner = Owner::new(id.to_string(), "_nomad-").source("nomad");
        let consul = config.consul.clone().map(|agent| ConsulSync::builder(agent, owner).start());
        let credential = Credential::Node(id, secret);
        let servers = servers.with_credential(credential.clone());
        let identities = Identities { node: id, servers: servers.clone() };
        let (vault_hook, secrets) = vault::for_tasks(&config, &identities);
        let templates = sources::templates(&config, &identities, secrets);
        let networks = Networks::new(config.own_networks.clone());
        let artifacts =
            Artifacts::new(config.artifact_limits).sandbox(config.artifact_sandbox.clone());
        let migration = Migration(servers.clone());
        let for_consul = identities.clone();
        let mut runtime = Runtime::builder(node.clone(), &config.alloc_dir)
            .task_hook(move || IdentityHook::new(identities.clone()))
            .task_hook(vault_hook)
            .task_hook(move || artifacts.clone())
            .task_hook(move || templates.hook())
            .alloc_hook(|| ForgetCredentials)
            .alloc_hook(move || migration.clone())
            .alloc_hook(move || networks.clone())
            .store(store)
            .max_kill_timeout(config.max_kill_timeout)
            .on_report(move |report| {
                gate.upgrade().inspect(|gate| gate.observe(&report));
                reports.report(report);
            })
            .registry(Provider::Native, native.clone());
        if let Some((agent, sync)) = config.consul.clone().zip(consul.clone()) {
            runtime = crate::consul::add(runtime, &config, agent, sync, for_consul);
        }
        let runtime = devices::add_declared(runtime, &config)?;
        let runtime = self
            .0
            .into_iter()
            .try_fold(runtime, |runtime, step| step(runtime, &config, id))
            .map_err(|error| ClientError::Machine(format!("the settings of the driver {error}")))?;
        let runtime = runtime.build().map_err(|error| in_folder(&config.alloc_dir, &error))?;
        let (mut node, ()) = tokio::join!(
            fingerprint::refresh(node, &config, &runtime, consul.as_ref()),
            devices::wait_for_first_reports(&runtime)
        );
        devices::describe(&mut node, &runtime);
        for name in config
            .driver_settings
            .keys()
            .filter(|name| config.allows_driver(name) && !node.drivers.contains_key(*name))
        {
            tracing::warn!(
                "the settings of the plugin {name:?} have no effect: there is no such driver"
            );
        }
        runtime.set_node(node.clone());
        let restored =
            starts.restore(&runtime).await.map_err(|error| in_folder(&records, &error))?;
        let runners = Runners::new(restored.runners);
        let machine = NodeMachine::new(membership.get(), restored.unclaimed, Now::read());

        let core = Arc::new(Core {
            guard: Guard::open(&config.state_dir, !runners.all().is_empty()),
            servers: servers.clone(),
            config,
            id,
            node: watch::Sender::new(node),
            meta: meta.into(),
            runtime,
            runners,
            starts,
            outbox,
            native,
            consul,
            membership,
            is_registered: watch::Sender::new(false),
            refusal: Mutex::default(),
        });
        let servers = servers.with_callback(&endpoints::peer(&core));
        let loops = Loops::start(vec![
            ("the session", session::run(Arc::clone(&core), servers.clone(), machine).boxed()),
            ("fingerprints", session::keep_described(Arc::clone(&core)).boxed()),
            ("devices", devices::keep_described(Arc::clone(&core)).boxed()),
            ("starts", starts::keep_admitting(Arc::clone(&core)).boxed()),
            ("reports", Outbox::deliver(Arc::clone(&core), servers).boxed()),
            ("its membership", membership::keep_stored(Arc::clone(&core)).boxed()),
            ("Consul", crate::consul::failed(core.consul.clone()).boxed()),
            ("collection", collector::keep_tidy(Arc::clone(&core)).boxed()),
        ]);
        Ok(Client { core, credential, loops })
    }
}

impl Client {
    /// A client with no drivers yet.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// The node's id.
    pub fn id(&self) -> NodeId {
        self.core.id
    }

    /// The node's id and the secret that proves it to the servers.
    pub fn credential(&self) -> Credential {
        self.credential.clone()
    }

    /// The node as it describes itself.
    pub fn node(&self) -> Node {
        self.core.node.borrow().clone()
    }

    /// Whether the node has registered with the servers since this client started.
    pub fn is_registered(&self) -> bool {
        *self.core.is_registered.borrow()
    }

    /// Why the servers refuse this node, if they belong to another cluster than the node does.
    pub fn refusal(&self) -> Option<String> {
        lock(&self.core.refusal).clone()
    }

    /// Waits until the client has failed, and returns the cause. Its heartbeats have then stopped.
    pub async fn failed(&self) -> ClientError {
        self.loops.failed().await
    }

    /// Whether the servers have ACLs or an audit log enabled, as the client last heard.
    pub fn is_guarded(&self) -> bool {
        self.core.guard.is_on()
    }

    /// Metrics of the node's total, allocated and used resources. Measuring takes 100 ms.
    pub async fn node_metrics(&self) -> Vec<Metric> {
        crate::metrics::of_node(&self.core).await
    }

    /// Metrics of each running task's resource usage. Measuring takes 100 ms.
    pub async fn task_metrics(&self) -> Vec<Metric> {
        crate::metrics::of_tasks(&self.core).await
    }

    /// A peer that answers calls about this node's allocations, with no server and no ACL check.
    pub fn peer(&self) -> Peer {
        endpoints::peer(&self.core)
    }

    /// Whether it has a runner for this allocation.
    pub fn has(&self, alloc: drover_model::AllocId) -> bool {
        self.core.runners.get(alloc).is_some()
    }

    /// Stops, and leaves the tasks running for the next client in this folder to adopt.
    pub async fn shutdown(&self) {
        self.end_loops().await;
        join_all(self.core.runners.all().iter().map(|runner| runner.detach())).await;
    }

    /// Stops every task, withdraws their services and removes their folders.
    pub async fn destroy(&self) {
        self.end_loops().await;
        join_all(
            self.core.runners.all().iter().map(|runner| collector::remove(&self.core, runner)),
        )
        .await;
        self.flush_consul().await;
    }

    /// For a node that has been purged: stops every task, withdraws their services, and forgets the
    /// node's identity, so that the next client in this folder is a new node.
    ///
    /// The allocations' folders stay, with their `secrets` emptied, until that node has registered.
    pub async fn retire(&self) -> Result<(), ClientError> {
        self.end_loops().await;
        let runners = self.core.runners.all();
        runners.iter().for_each(AllocRunner::stop);
        join_all(runners.iter().map(AllocRunner::wait)).await;
        self.flush_consul().await;
        membership::request_move(&self.core.config.state_dir)?;
        Identity::delete(&self.core.config.state_dir)
    }

    async fn flush_consul(&self) {
        if let Some(consul) = self
            .core
            .consul
            .as_ref()
            .filter(|_| self.core.node.borrow().attributes.contains_key("consul.version"))
            && let Err(error) = consul.flush().await
        {
            tracing::warn!("services may be left in Consul: {error}");
        }
    }

    async fn end_loops(&self) {
        self.loops.end().await;
        self.core.membership.flush().await;
    }
}
