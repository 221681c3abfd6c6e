//! The parts that all allocations of a node share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use drover_model::job::{Labels, Provider};
use drover_model::{AllocId, AllocReport, Allocation, DriverStatus, Node, Period, ServiceRegistry};
use futures_util::future::{FutureExt, OptionFuture};
use tokio::sync::watch;

use crate::blocking::unblock;
use crate::devices::{self, Providers};
use crate::panics::caught;
use crate::store::format::{self, Unreadable};
use crate::{
    AllocDirs, AllocHook, AllocRunner, DeviceProvider, Driver, MemoryStore, RunnerStore,
    StoreError, TaskHook,
};

/// The agent's own credentials, which its tasks do not inherit.
const WITHHELD: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "CONSUL_HTTP_AUTH",
    "CONSUL_HTTP_TOKEN",
    "CONSUL_HTTP_TOKEN_FILE",
    "CONSUL_TOKEN",
    "DROVER_JOIN_SECRET",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "NOMAD_LICENSE",
    "NOMAD_TOKEN",
    "VAULT_TOKEN",
];

type Factory<T> = Box<dyn Fn() -> Box<T> + Send + Sync>;

pub(crate) struct Parts {
    pub node: watch::Sender<Arc<Node>>,
    pub dir: PathBuf,
    pub drivers: BTreeMap<String, Arc<dyn Driver>>,
    pub registries: BTreeMap<Provider, Arc<dyn ServiceRegistry>>,
    pub alloc_hooks: Vec<Factory<dyn AllocHook>>,
    pub task_hooks: Vec<Factory<dyn TaskHook>>,
    pub store: Box<dyn RunnerStore>,
    pub on_report: Box<dyn Fn(AllocReport) + Send + Sync>,
    pub host_env: Labels,
    pub max_kill_timeout: Period,
    pub devices: Providers,
    pub device_timeout: Period,
}

/// A node's drivers, hooks, registries and store. It is cheap to clone.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Parts>);

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("drivers", &self.0.drivers.keys()).finish_non_exhaustive()
    }
}

/// Picks the parts of a [`Runtime`].
#[must_use]
pub struct RuntimeBuilder(Parts, Vec<(String, Arc<dyn DeviceProvider>)>);

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder")
            .field("drivers", &self.0.drivers.keys())
            .finish_non_exhaustive()
    }
}

/// The allocations that were restored after a restart of the agent.
#[derive(Debug)]
pub struct Restored {
    /// A runner for each sound record, those that have ended included.
    pub runners: Vec<AllocRunner>,
    /// Allocations with a folder and no usable record. [`Runtime::run`] resumes one and adopts its
    /// running tasks; [`Runtime::discard`] removes it.
    pub unclaimed: Vec<AllocId>,
}

impl Runtime {
    /// Returns a builder for the runtime of `node`, with a folder for each allocation in `dir`.
    pub fn builder(node: Node, dir: impl Into<PathBuf>) -> RuntimeBuilder {
        let host_env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| !WITHHELD.contains(&name.as_str()))
            .filter(|(name, _)| !devices::variables::is_built_in(name));
        let parts = Parts {
            node: watch::Sender::new(Arc::new(node)),
            dir: dir.into(),
            drivers: BTreeMap::new(),
            registries: BTreeMap::new(),
            alloc_hooks: Vec::new(),
            task_hooks: Vec::new(),
            store: Box::new(MemoryStore::default()),
            on_report: Box::new(drop),
            host_env: host_env.collect(),
            max_kill_timeout: Period::from_secs(30),
            devices: Providers::default(),
            device_timeout: Period::from_secs(30),
        };
        RuntimeBuilder(parts, Vec::new())
    }

    /// Asks each driver whether it can run tasks.
    pub async fn fingerprint(&self) -> BTreeMap<String, DriverStatus> {
        let asking = self.0.drivers.values().map(|driver| async move {
            caught(driver.fingerprint()).await.unwrap_or_else(|cause| DriverStatus {
                detected: true,
                description: cause,
                ..DriverStatus::default()
            })
        });
        self.0.drivers.keys().cloned().zip(futures_util::future::join_all(asking).await).collect()
    }

    /// Changes the node that `${attr.*}`, `${meta.*}` and `${node.*}` resolve against from now on.
    pub fn set_node(&self, node: Node) {
        self.0.node.send_replace(Arc::new(node));
    }

    /// Starts an allocation that has no runner yet, on the current tokio runtime.
    pub fn run(&self, alloc: Allocation) -> AllocRunner {
        self.run_after(alloc, async {})
    }

    /// Like [`Self::run`], but the allocation stays pending until `turn` completes. For example,
    /// pass the [`wait`](AllocRunner::wait) of the allocation whose ports it takes over.
    pub fn run_after(
        &self,
        alloc: Allocation,
        turn: impl Future<Output = ()> + Send + 'static,
    ) -> AllocRunner {
        AllocRunner::start(self.clone(), alloc, None, turn)
    }

    /// Takes up the allocations in the store and adopts their tasks. Call it once, before
    /// [`run`](Self::run). The tasks of a damaged record are killed, since nobody can tell what
    /// they are.
    pub async fn restore(&self) -> Result<Restored, StoreError> {
        self.restore_after(|_| async {}).await
    }

    /// Like [`Self::restore`], but each allocation that was still pending, as after
    /// [`run_after`](Self::run_after), waits for the future that `turn` returns for it.
    pub async fn restore_after<F: Future<Output = ()> + Send + 'static>(
        &self,
        mut turn: impl FnMut(AllocId) -> F,
    ) -> Result<Restored, StoreError> {
        let mut sound = Vec::new();
        let mut damaged = Vec::new();
        for (alloc, bytes) in self.0.store.load().await? {
            match format::decode(&bytes) {
                Ok(record) => sound.push(record),
                Err(Unreadable::Damaged(cause)) => damaged.push((alloc, cause)),
                Err(Unreadable::Newer(found)) => {
                    return Err(StoreError::NewerFormat { alloc, found });
                }
            }
        }
        let folders = self.0.dir.read_dir().into_iter().flatten().flatten();
        let mut unclaimed: BTreeSet<AllocId> =
            folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
        for (alloc, cause) in damaged {
            tracing::error!(%alloc, cause, "an allocation's record is damaged; ending its tasks");
            if let Err(error) = self.sweep(alloc).await {
                tracing::error!(%alloc, %error, "cannot end an allocation's tasks");
            }
            unclaimed.insert(alloc);
        }
        let runners = sound.into_iter().map(|(alloc, progress)| {
            unclaimed.remove(&alloc.id);
            // The record may lag, but the folder is made before any task starts.
            let has_begun = self.dirs(alloc.id).root.exists()
                || progress.tasks.iter().any(|task| task.state.started_at.is_some());
            let turn = OptionFuture::from((!has_begun).then(|| turn(alloc.id)));
            AllocRunner::start(self.clone(), alloc, Some(progress), turn.map(drop))
        });
        let runners = runners.collect();
        for &alloc in &unclaimed {
            if let Err(error) = self.dirs(alloc).close_if_open() {
                tracing::warn!(%alloc, %error, "cannot close an allocation's folder to other users");
            }
        }
        Ok(Restored { runners, unclaimed: unclaimed.into_iter().collect() })
    }

    /// Removes all that is left of an allocation without a live runner: tasks, folders and record.
    pub async fn discard(&self, alloc: AllocId) -> io::Result<()> {
        self.sweep(alloc).await.map_err(io::Error::other)?;
        let dirs = self.dirs(alloc);
        for make in self.0.alloc_hooks.iter().rev() {
            let swept = caught(async { make().sweep(alloc, &dirs).await }).await;
            if let Err(error) = swept.map_err(crate::HookError::fatal).flatten() {
                tracing::warn!(%alloc, %error, "cannot clean up after an allocation");
            }
        }
        unblock(move || dirs.remove().map_err(|error| in_folder(&dirs.root, &error))).await?;
        self.0.store.remove(alloc).await.map_err(io::Error::other)
    }

    pub(crate) async fn sweep(&self, alloc: AllocId) -> Result<(), crate::DriverError> {
        let sweeps = self.0.drivers.values().map(|driver| async move {
            caught(driver.sweep(alloc)).await.map_err(crate::DriverError::Fatal).flatten()
        });
        futures_util::future::join_all(sweeps).await.into_iter().collect()
    }

    pub(crate) fn dirs(&self, alloc: AllocId) -> AllocDirs {
        AllocDirs::new(self.0.dir.join(alloc.to_string()))
    }
}

impl RuntimeBuilder {
    /// Runs the tasks that name `name` with `driver`.
    pub fn driver(mut self, name: &str, driver: impl Driver + 'static) -> Self {
        self.0.drivers.insert(name.to_owned(), Arc::new(driver));
        self
    }

    /// Gives the node the devices of `provider`. `name` appears in errors, and must be its own.
    pub fn device_provider(mut self, name: &str, provider: impl DeviceProvider + 'static) -> Self {
        self.1.push((name.to_owned(), Arc::new(provider)));
        self
    }

    /// Sets how long a task that starts waits for a device provider's inventory, and for each of
    /// its reservations. The default is 30 seconds.
    pub fn device_timeout(mut self, timeout: Period) -> Self {
        self.0.device_timeout = timeout;
        self
    }

    /// Announces the services that name `provider` in `registry`.
    pub fn registry(mut self, provider: Provider, registry: Arc<dyn ServiceRegistry>) -> Self {
        self.0.registries.insert(provider, registry);
        self
    }

    /// Gives each allocation a hook from `make`. It starts before services are announced.
    pub fn alloc_hook<H: AllocHook + 'static>(
        mut self,
        make: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        self.0.alloc_hooks.push(Box::new(move || Box::new(make())));
        self
    }

    /// Gives each task a hook from `make`. It starts before services are announced.
    pub fn task_hook<H: TaskHook + 'static>(
        mut self,
        make: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        self.0.task_hooks.push(Box::new(move || Box::new(make())));
        self
    }

    /// Keeps records in `store`, and not in memory.
    pub fn store(mut self, store: impl RunnerStore + 'static) -> Self {
        self.0.store = Box::new(store);
        self
    }

    /// Calls `report`, which must not block, whenever an allocation has news, and once for each
    /// that is restored. A newer report replaces an older one.
    pub fn on_report(mut self, report: impl Fn(AllocReport) + Send + Sync + 'static) -> Self {
        self.0.on_report = Box::new(report);
        self
    }

    /// Sets what tasks without isolation inherit. By default it is this process's environment
    /// without well-known credentials.
    pub fn host_env(mut self, variables: Labels) -> Self {
        self.0.host_env = variables;
        self
    }

    /// Caps each task's `kill_timeout`. The default is 30 seconds.
    pub fn max_kill_timeout(mut self, timeout: Period) -> Self {
        self.0.max_kill_timeout = timeout;
        self
    }

    /// Makes the runtime and the allocations' folder, which other users can no longer list.
    pub fn build(self) -> io::Result<Runtime> {
        use crate::hooks::{
            CheckRestarts, GroupServices, HealthHook, PayloadFile, ScriptChecks, StickyDisk,
            TaskServices,
        };
        let Self(mut parts, providers) = self
            .alloc_hook(GroupServices::default)
            .alloc_hook(CheckRestarts::default)
            .task_hook(TaskServices::default)
            .task_hook(ScriptChecks::default);
        // It comes first, so that its deadline covers a hook that hangs.
        parts.alloc_hooks.insert(0, Box::new(|| Box::new(HealthHook::default())));
        parts.alloc_hooks.insert(1, Box::new(|| Box::new(StickyDisk)));
        parts.task_hooks.insert(0, Box::new(|| Box::new(PayloadFile)));
        let dir = crate::dirs::prepare_parent(&parts.dir);
        parts.dir = dir.map_err(|error| in_folder(&parts.dir, &error))?;
        parts.devices = Providers::start(providers)?;
        Ok(Runtime(Arc::new(parts)))
    }
}

fn in_folder(dir: &std::path::Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot change the folder {}: {error}", dir.display()))
}
