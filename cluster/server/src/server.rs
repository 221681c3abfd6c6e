//! Starting and stopping a server.

use std::fmt;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_control::{Agenda, Controller};
use drover_model::Lint;
use drover_rpc::{CallError, Listener, Member, Metric, Peer, Registrar};
use drover_scheduler::SchedulerBuilder;
use drover_state::raft::{self, LogStore};
use drover_state::{Store, Writer};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use crate::admission::{Admissions, Warn};
use crate::cluster::{
    Certificates, Directory, Feature, Forming, Founder, Identity, Issuer, Storage,
};
use crate::endpoints::ReportGate;
use crate::events::History;
use crate::keyring::{Keyring, Keystore};
use crate::leader::{self, AgendaFactory, Leader, Leadership};
use crate::log::Log;
use crate::metrics::{self, Gauges};
use crate::parts::{Core, Failure, Part};
use crate::pipeline::{OwnPeer, audit};
use crate::upkeep::Replicas;
use crate::{Admission, ServerConfig, ServerError};

/// A running server. Dropping it stops it as a crash would.
pub struct Server {
    core: Arc<Core>,
    tasks: Mutex<JoinSet<()>>,
}

/// Chooses a server's replaceable parts.
#[derive(Clone, Default)]
#[must_use]
pub struct ServerBuilder {
    scheduler: SchedulerBuilder,
    admissions: Admissions,
    controllers: Vec<AgendaFactory>,
    log_store: Option<Arc<dyn LogStore>>,
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("config", &self.core.config).finish_non_exhaustive()
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").finish_non_exhaustive()
    }
}

/// Nothing is left half done under these locks, so one that a panic has poisoned is still sound.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ServerBuilder {
    /// The rules that the leader schedules by. Every server should have the same.
    pub fn scheduler(self, scheduler: SchedulerBuilder) -> Self {
        Self { scheduler, ..self }
    }

    /// Adds a step that may change or refuse each job on its way in.
    pub fn admission(mut self, admission: impl Admission + 'static) -> Self {
        self.admissions.push(Arc::new(admission));
        self
    }

    /// Adds a controller, which runs on a thread of its own while this server leads. `make` is
    /// called at each election that it wins. Every server should have the same.
    pub fn controller<C: Controller>(
        mut self,
        make: impl Fn() -> C + Send + Sync + 'static,
    ) -> Self {
        self.controllers.push(Arc::new(move || Arc::new(Mutex::new(Agenda::new(make())))));
        self
    }

    /// Adds a check whose findings come back as warnings, and refuse nothing.
    pub fn lint(self, lint: impl Lint + 'static) -> Self {
        self.admission(Warn(lint))
    }

    /// Keeps the Raft log and its snapshots in `store`, in place of the server's folder.
    ///
    /// A store belongs to one server, so do not start a clone of this builder beside it. A server
    /// that is to start again also needs its [`ServerConfig::data_dir`], which holds its id and
    /// keys. It refuses to start if that folder and the store do not belong together.
    pub fn log_store(self, store: impl LogStore) -> Self {
        Self { log_store: Some(Arc::new(store)), ..self }
    }

    /// Starts a server on these sockets. Calls wait briefly until its region has a leader.
    pub async fn start(
        self,
        mut config: ServerConfig,
        rpc: TcpListener,
        gossip: UdpSocket,
    ) -> Result<Server, ServerError> {
        let own_store = self.log_store;
        // An embedder's store may block, or drive a runtime of its own.
        let opening = tokio::task::spawn_blocking(move || {
            let identity = Identity::open(config.data_dir.as_deref(), &config.region)?;
            let storage = Storage::choose(&identity, config.log_backend, own_store)?;
            let certificates = Certificates::open(&mut config, &storage)?;
            Ok::<_, ServerError>((config, identity, storage, certificates))
        });
        let (config, identity, storage, certificates) =
            opening.await.map_err(|error| ServerError::Internal(error.to_string()))??;
        if let Some(folder) = &config.data_dir {
            let closed = fs::set_permissions(folder, Permissions::from_mode(0o700));
            closed.map_err(|error| ServerError::data(folder, error))?;
        }
        let address = config
            .advertise_rpc
            .clone()
            .map_or_else(|| rpc.local_addr().map(|bound| bound.to_string()), Ok);
        let directory = Directory::start(
            &config,
            identity.id,
            address.map_err(ServerError::socket)?,
            gossip,
            certificates.as_ref(),
        )?;
        if let Some(file) = &config.audit_log {
            let opened = file
                .parent()
                .map_or(Ok(()), |folder| {
                    DirBuilder::new().recursive(true).mode(0o700).create(folder)
                })
                .and_then(|()| audit::open(file));
            opened.map_err(|error| ServerError::data(file, error))?;
        }
        let directory = Arc::new(directory);
        let writer = Writer::new();
        let core = Arc::new(Core {
            store: writer.store().clone(),
            events: config
                .keeps_events
                .then(|| Arc::new(History::of(writer.store(), config.event_buffer_size))),
            log: Arc::new(Log::new(Arc::clone(&directory), writer.store().clone())),
            directory,
            forming: Arc::new(Forming::new(identity, writer, storage)),
            certificates: certificates.map(Arc::new),
            node_links: Arc::default(),
            keystore: Arc::new(Keystore::new(config.data_dir.as_deref())),
            meters: Arc::default(),
            throttle: Arc::default(),
            reports: Arc::new(ReportGate::new()),
            upkeep: Arc::default(),
            scheduler: Arc::new(self.scheduler),
            admissions: Arc::new(self.admissions),
            controllers: self.controllers.into(),
            leading: Leadership::default(),
            failure: Failure::default(),
            config: Arc::new(config),
        });
        metrics::register();
        let founder = || Founder::of(&core);
        founder().reopen().await?;

        let issuer = || Issuer::of(&core);
        let registrar = || Arc::new(issuer()) as Arc<dyn Registrar>;
        let listener = Listener::new(rpc)
            .max_per_address(core.config.max_connections_per_address)
            .tls(core.config.tls.clone(), &core.config.region)
            .registrar(core.certificates.is_some().then(registrar))
            .allow_plain(core.config.rpc_upgrade_mode)
            .watched_by(core.directory.tasks());
        // A server without one of its tasks would look well and do nothing.
        let owner = core.directory.tasks();
        let failing = Arc::clone(&core);
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            let message = failing.directory.tasks().panicked().await;
            failing.failure.report(ServerError::Internal(message));
        });
        tasks.spawn(owner.watch("the RPC listener", listener.serve(OwnPeer::of(&core).peer())));
        tasks.spawn(owner.watch("the renewal of certificates", issuer().keep_certified()));
        tasks.spawn(
            owner.watch("the exchange of certificates", issuer().fetch_cross_certificates()),
        );
        tasks.spawn(owner.watch("joining", founder().join()));
        tasks.spawn(owner.watch("remembering the members", founder().remember_members()));
        tasks.spawn(owner.watch("founding", founder().found()));
        tasks.spawn(owner.watch("the keystore", Keyring::of(&core).keep_wrapping_keys()));
        tasks.spawn(owner.watch("the upkeep of replicas", Replicas::of(&core).run()));
        #[cfg(feature = "vault")]
        tasks.spawn(owner.watch(
            "the renewal of the Vault token",
            crate::vault::VaultTokens::of(&core).keep_own_token(),
        ));
        let leading = leader::lead_when_elected(Arc::new(Leader::of(&core)));
        tasks.spawn(owner.watch("the leader", leading));
        Ok(Server { core, tasks: Mutex::new(tasks) })
    }
}

impl Server {
    /// A builder with the built-in parts, which can be added to or replaced.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Makes any of [`drover_rpc::calls`]. Those that another agent must answer are passed on.
    pub fn peer(&self) -> Peer {
        OwnPeer::of(&self.core).peer()
    }

    /// This server's own copy of the state, which may lag behind the leader's.
    pub fn store(&self) -> &Store {
        &self.core.store
    }

    /// The address at which others reach its RPC port.
    pub fn rpc_address(&self) -> &str {
        &self.core.directory.address
    }

    /// This server's gossip member, as other servers see it.
    pub fn member(&self) -> Option<Member> {
        self.core.directory.member(self.core.directory.id)
    }

    /// Call counts and, on a leader, queue and job metrics. Latencies go to the `metrics` facade.
    pub fn metrics(&self) -> Vec<Metric> {
        Gauges::of(&self.core).all()
    }

    /// Whether it knows of a leader.
    pub fn has_leader(&self) -> bool {
        self.core.log.leader().is_some()
    }

    /// The latest Raft term that it has seen, which rises with each election.
    pub fn term(&self) -> u64 {
        self.core.log.replica().map_or(0, |replica| replica.status().borrow().term)
    }

    /// Its Raft status and log progress; `None` until it is in a cluster.
    pub fn raft(&self) -> Option<(raft::Status, raft::LogProgress)> {
        let replica = self.core.log.replica().ok()?;
        let status = replica.status().borrow().clone();
        Some((status, replica.progress()))
    }

    /// Joins the server with this gossip address.
    pub async fn join(&self, address: &str) -> Result<(), ServerError> {
        self.core
            .directory
            .gossip
            .join(address)
            .await
            .map_err(|error| ServerError::Network(error.to_string()))
    }

    /// Whether it leads its region just now.
    pub fn is_leader(&self) -> bool {
        self.core.leading.borrow().is_some()
    }

    /// Fails, naming the older servers, unless all in the region are new enough for `feature`.
    pub fn supports(&self, feature: &Feature) -> Result<(), CallError> {
        self.core.log.supports(feature)
    }

    /// Returns once the server can no longer do its work, with the cause.
    pub async fn failed(&self) -> ServerError {
        let mut failure = self.core.failure.0.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            let _never_closed = failure.changed().await;
        }
    }

    /// Hands leadership over and closes the log. It stays a member, to be started again.
    pub async fn shutdown(&self) {
        self.stop(false).await;
    }

    /// Like [`Self::shutdown`], but also tells the other servers that it is leaving for good.
    pub async fn leave(&self) {
        self.stop(true).await;
    }

    async fn stop(&self, for_good: bool) {
        self.core.log.shutdown().await;
        self.core.events.iter().for_each(|events| events.close());
        self.core.directory.gossip.stop(for_good).await;
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
        self.core.leading.send_replace(None);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Callers may still hold a peer, and with it the core.
        self.core.log.abandon();
        self.core.events.iter().for_each(|events| events.close());
        self.core.leading.send_replace(None);
    }
}
