//! What hooks and drivers can see of an allocation and do to it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_model::job::{Labels, Provider};
use drover_model::{
    AllocReport, Allocation, DeploymentId, Health, NetworkStatus, Node, ServiceRegistry,
    TaskEventKind, Timestamp,
};
use tokio::sync::watch;

use crate::runner::Progress;
use crate::{
    AllocDirs, Driver, DriverError, Environment, OwnNetwork, Runtime, TaskContext, TaskHandle,
};

/// Whether an allocation is new to its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The allocation is starting on this node for the first time.
    Fresh,
    /// The allocation was restored after an agent restart, so what its hooks create may be in use.
    Restored,
}

/// Why a task could not be signalled or restarted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// There is no such task.
    #[error("the allocation has no task {0:?}")]
    UnknownTask(String),
    /// The task is not running.
    #[error("task {0:?} is not running")]
    NotRunning(String),
    /// No task is running, or the allocation is stopping.
    #[error("the allocation is not running")]
    Inactive,
    /// The driver could not do it.
    #[error(transparent)]
    Driver(#[from] DriverError),
}

/// One allocation on its node. It is cheap to clone.
#[derive(Clone)]
pub struct AllocContext(pub(crate) Arc<Shared>);

impl fmt::Debug for AllocContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllocContext").field("id", &self.alloc().id).finish_non_exhaustive()
    }
}

pub(crate) struct Shared {
    pub runtime: Runtime,
    pub dirs: AllocDirs,
    pub origin: Origin,
    pub alloc: watch::Sender<Arc<Allocation>>,
    /// Everything that the runner's parts tell each other goes through here.
    pub progress: watch::Sender<Progress>,
    /// Whether its folders have had their last change. It is held during each.
    pub folders_closed: Mutex<bool>,
    live: Mutex<Live>,
}

/// What is not stored, since hooks and drivers supply it again after a restore.
#[derive(Default)]
pub(crate) struct Live {
    network: Option<OwnNetwork>,
    pub(crate) handles: BTreeMap<String, Arc<dyn TaskHandle>>,
    /// What each task's driver lets it begin with.
    pub(crate) base_variables: BTreeMap<String, Labels>,
    pub(crate) variables: BTreeMap<String, Labels>,
    /// What templates have set, which templates themselves do not see.
    pub(crate) rendered: BTreeMap<String, Labels>,
}

impl AllocContext {
    pub(crate) fn new(runtime: Runtime, alloc: Allocation, stored: Option<Progress>) -> Self {
        let dirs = runtime.dirs(alloc.id);
        let known = stored.is_some() || dirs.root.exists();
        Self(Arc::new(Shared {
            origin: if known { Origin::Restored } else { Origin::Fresh },
            progress: watch::Sender::new(stored.unwrap_or_else(|| Progress::new(&alloc))),
            alloc: watch::Sender::new(Arc::new(alloc)),
            folders_closed: Mutex::new(false),
            live: Mutex::default(),
            runtime,
            dirs,
        }))
    }

    /// The allocation as it was last updated.
    pub fn alloc(&self) -> Arc<Allocation> {
        self.0.alloc.borrow().clone()
    }

    /// Its node.
    pub fn node(&self) -> Arc<Node> {
        self.0.runtime.0.node.borrow().clone()
    }

    /// Its folders.
    pub fn dirs(&self) -> &AllocDirs {
        &self.0.dirs
    }

    /// Whether it is new to its node.
    pub fn origin(&self) -> Origin {
        self.0.origin
    }

    /// Its task `name`.
    pub fn task(&self, name: &str) -> TaskContext {
        TaskContext::new(self.clone(), name)
    }

    /// The variables that do not depend on a task.
    pub fn environment(&self) -> Environment {
        Environment::new(&self.alloc(), None, self.node(), Labels::new())
    }

    /// The node's registry for `provider`.
    pub fn registry(&self, provider: Provider) -> Option<Arc<dyn ServiceRegistry>> {
        self.0.runtime.0.registries.get(&provider).cloned()
    }

    /// The node's drivers.
    pub fn drivers(&self) -> impl Iterator<Item = &Arc<dyn Driver>> {
        self.0.runtime.0.drivers.values()
    }

    /// Asks each task that runs for a restart, which does not count against its restart policy.
    pub fn restart_running_tasks(&self, reason: &str) {
        self.change(|progress| {
            let running = progress.tasks.iter_mut().filter(|task| task.is_running());
            running.for_each(|task| task.ask_to_restart(reason));
        });
    }

    /// The allocation's current status, as it is reported to the servers.
    pub fn report(&self) -> AllocReport {
        let alloc = self.alloc();
        self.0.progress.borrow().report(&alloc)
    }

    /// Completes once the allocation or its report may have changed since this call.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut progress = self.0.progress.subscribe();
        async move { progress.changed().await.unwrap_or_default() }
    }

    /// Whether it has been asked to stop, as opposed to ending by itself.
    pub fn is_told_to_stop(&self) -> bool {
        self.0.progress.borrow().told_to_stop
    }

    /// Adds an event to each task.
    pub fn emit(&self, event: &TaskEventKind) {
        self.change(|progress| progress.tasks.iter_mut().for_each(|task| task.note(event.clone())));
    }

    /// Sets the allocation's health in `deployment`, unless it has moved on to another deployment.
    pub fn set_health(&self, deployment: Option<DeploymentId>, healthy: bool) {
        self.change(|progress| {
            if progress.deployment == deployment {
                progress.health = Some(Health::new(healthy, Timestamp::now()));
            }
        });
    }

    /// Its address inside a network of its own, once it has one.
    pub fn address(&self) -> Option<IpAddr> {
        self.0.progress.borrow().network.as_ref()?.address
    }

    /// The namespace that its tasks are to join, once a hook has set one.
    pub fn network(&self) -> Option<OwnNetwork> {
        self.live().network.clone()
    }

    /// Sets the network namespace that the tasks join, and the network status to report.
    pub fn set_network(&self, network: OwnNetwork, status: Option<NetworkStatus>) {
        self.live().network = Some(network);
        self.change(|progress| progress.network = status.map(Box::new));
    }

    /// The network namespace made by a task's driver, if any driver must create its own.
    pub async fn driver_network(&self) -> Result<Option<OwnNetwork>, DriverError> {
        let alloc = self.alloc();
        for driver in
            alloc.group().tasks.iter().filter_map(|task| self.0.runtime.0.drivers.get(&task.driver))
        {
            if let Some(network) = driver.own_network(self).await? {
                return Ok(Some(network));
            }
        }
        Ok(None)
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut result = None;
        self.0.progress.send_modify(|progress| {
            progress.revision += 1;
            result = Some(change(progress));
        });
        result.expect("`send_modify` calls its closure")
    }

    /// Waits until `test` gives a value.
    pub(crate) async fn until<T>(&self, mut test: impl FnMut(&Progress) -> Option<T>) -> T {
        loop {
            let changed = self.changed();
            if let Some(value) = test(&self.0.progress.borrow()) {
                return value;
            }
            changed.await;
        }
    }

    pub(crate) fn live(&self) -> MutexGuard<'_, Live> {
        self.0.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
