//! What hooks and drivers can see of an allocation and do to it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_model::job::{ChangeMode, Labels, Provider, Task};
use drover_model::{
    AllocReport, Allocation, DeploymentId, Health, Node, ServiceRegistry, TaskEventKind, TaskPhase,
    Timestamp,
};
use tokio::sync::watch;

use crate::runner::{Progress, Stage, TaskProgress};
use crate::{AllocDirs, DriverError, Environment, Runtime, Signal, TaskDirs, TaskHandle};

/// Whether an allocation is new to its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is.
    Fresh,
    /// An earlier agent began it, so what hooks make for it may exist and be in use.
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

pub(crate) struct Shared {
    pub runtime: Runtime,
    pub dirs: AllocDirs,
    pub origin: Origin,
    pub alloc: watch::Sender<Arc<Allocation>>,
    /// Everything that the runner's parts tell each other goes through here.
    pub progress: watch::Sender<Progress>,
    live: Mutex<Live>,
}

/// What is not stored, since hooks and drivers supply it again after a restore.
#[derive(Default)]
struct Live {
    address: Option<IpAddr>,
    handles: BTreeMap<String, Arc<dyn TaskHandle>>,
    variables: BTreeMap<String, Labels>,
}

impl AllocContext {
    pub(crate) fn new(runtime: Runtime, alloc: Allocation, stored: Option<Progress>) -> Self {
        let dirs = runtime.dirs(alloc.id);
        let known = stored.is_some() || dirs.root.exists();
        Self(Arc::new(Shared {
            origin: if known { Origin::Restored } else { Origin::Fresh },
            progress: watch::Sender::new(stored.unwrap_or_else(|| Progress::new(&alloc))),
            alloc: watch::Sender::new(Arc::new(alloc)),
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
        TaskContext { alloc: self.clone(), name: name.into() }
    }

    /// The variables that do not depend on a task.
    pub fn environment(&self) -> Environment {
        Environment::new(&self.alloc(), None, self.node(), Labels::new())
    }

    /// The node's registry for `provider`.
    pub fn registry(&self, provider: Provider) -> Option<Arc<dyn ServiceRegistry>> {
        self.0.runtime.0.registries.get(&provider).cloned()
    }

    /// What it does now.
    pub fn report(&self) -> AllocReport {
        let id = self.0.alloc.borrow().id;
        self.0.progress.borrow().report(id)
    }

    /// Completes once it or its report may have changed since this call.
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

    /// Gives the verdict for `deployment`, unless the allocation has moved on to another.
    pub fn set_health(&self, deployment: Option<DeploymentId>, healthy: bool) {
        self.change(|progress| {
            if progress.deployment == deployment {
                progress.health = Some(Health { healthy, time: Timestamp::now() });
            }
        });
    }

    /// Its address inside a network of its own, once a hook has set one.
    pub fn address(&self) -> Option<IpAddr> {
        self.live().address
    }

    /// Sets the address for services with `address_mode = "alloc"`.
    pub fn set_address(&self, address: IpAddr) {
        self.live().address = Some(address);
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

    fn live(&self) -> MutexGuard<'_, Live> {
        self.0.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One task of an allocation. It is cheap to clone.
#[derive(Clone)]
pub struct TaskContext {
    alloc: AllocContext,
    name: Arc<str>,
}

impl TaskContext {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its allocation.
    pub fn alloc_context(&self) -> &AllocContext {
        &self.alloc
    }

    /// Its block as it was last updated; an empty one if the group has no such task.
    pub fn task(&self) -> Task {
        self.alloc.alloc().group().task(&self.name).cloned().unwrap_or_default()
    }

    /// Its folders.
    pub fn dirs(&self) -> TaskDirs {
        self.alloc.dirs().task(&self.name)
    }

    /// Its variables as they are now: the host's, `NOMAD_*`, its `env` block, then the hooks'.
    pub fn environment(&self) -> Environment {
        let (alloc, parts) = (self.alloc.alloc(), &self.alloc.0.runtime.0);
        let task = alloc.group().task(&self.name);
        let driver = task.and_then(|task| parts.drivers.get(&task.driver));
        let isolated = driver.is_some_and(|driver| driver.isolates_files());
        let inherited = if isolated { Labels::new() } else { parts.host_env.clone() };
        let mut env = Environment::new(&alloc, task, self.alloc.node(), inherited);
        if isolated {
            env.set_dirs("/alloc".as_ref(), "/local".as_ref(), "/secrets".as_ref());
        } else {
            let dirs = self.dirs();
            env.set_dirs(&self.alloc.dirs().shared, &dirs.local, &dirs.secrets);
        }
        task.inspect(|task| env.declare(&task.env));
        for (name, value) in self.alloc.live().variables.get(&*self.name).into_iter().flatten() {
            env.set(name, value);
        }
        env
    }

    /// Sets a variable for the task's next starts.
    pub fn set_variable(&self, name: &str, value: &str) {
        let mut live = self.alloc.live();
        live.variables.entry(self.name.to_string()).or_default().insert(name.into(), value.into());
    }

    /// Adds an event.
    pub fn emit(&self, event: TaskEventKind) {
        self.change(|task| task.note(event));
    }

    /// Whether its driver runs it now.
    pub fn is_running(&self) -> bool {
        self.handle().is_some()
    }

    /// The address that its driver gave it.
    pub fn address(&self) -> Option<IpAddr> {
        self.handle()?.address()
    }

    /// What the task's processes use, if it runs and its driver can tell.
    pub async fn usage(&self) -> Option<crate::Usage> {
        self.handle()?.usage().await
    }

    /// Sends it a signal. `reason` goes into the event, and may be empty.
    pub async fn signal(&self, signal: Signal, reason: &str) -> Result<(), ControlError> {
        self.ensure_running()?;
        // Just after a restore, a running task has yet to be adopted.
        let adopted = self.alloc.until(|progress| {
            let running = progress.task(&self.name)?.state.phase == TaskPhase::Running;
            self.handle().map(Some).or((!running).then_some(None))
        });
        let handle =
            adopted.await.ok_or_else(|| ControlError::NotRunning(self.name.to_string()))?;
        let name = signal.to_string().into();
        self.emit(TaskEventKind::Signaling { signal: name, reason: reason.into() });
        Ok(handle.signal(signal).await?)
    }

    /// Asks for a restart, which does not count against the restart policy, and returns at once.
    pub fn restart(&self, reason: &str) -> Result<(), ControlError> {
        self.ensure_running()?;
        if self.alloc.0.progress.borrow().stage != Stage::Active {
            return Err(ControlError::Inactive);
        }
        self.change(|task| task.ask_to_restart(reason));
        Ok(())
    }

    /// Does what a `change_mode` of `restart` or `signal` asks for, if the task runs.
    pub async fn tell_of_change(&self, mode: ChangeMode, signal: &str, reason: &str) {
        let told = match (mode, signal.parse::<Signal>()) {
            (ChangeMode::Restart, _) => self.restart(reason),
            (ChangeMode::Signal, Ok(signal)) => self.signal(signal, reason).await,
            (ChangeMode::Signal, Err(unknown)) => {
                Err(DriverError::Config(format!("`change_signal`: {unknown}")).into())
            }
            _ => Ok(()),
        };
        // One that does not run finds the change when it starts.
        if let Err(ControlError::Driver(error)) = told {
            self.say("Task hook failed", error);
        }
    }

    /// Adds an event of a hook's or a driver's own.
    pub fn say(&self, title: &str, message: impl ToString) {
        self.emit(TaskEventKind::Other {
            title: title.into(),
            message: message.to_string().into(),
        });
    }

    fn ensure_running(&self) -> Result<(), ControlError> {
        match self.alloc.0.progress.borrow().task(&self.name) {
            None => Err(ControlError::UnknownTask(self.name.to_string())),
            Some(task) if task.state.phase == TaskPhase::Running => Ok(()),
            Some(_) => Err(ControlError::NotRunning(self.name.to_string())),
        }
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut TaskProgress)) {
        self.alloc.change(|progress| {
            progress.tasks.iter_mut().find(|task| task.state.name == *self.name).map(change);
        });
    }

    fn handle(&self) -> Option<Arc<dyn TaskHandle>> {
        self.alloc.live().handles.get(&*self.name).cloned()
    }

    pub(crate) fn set_handle(&self, handle: Option<Arc<dyn TaskHandle>>) {
        match handle {
            Some(handle) => self.alloc.live().handles.insert(self.name.to_string(), handle),
            None => self.alloc.live().handles.remove(&*self.name),
        };
    }
}
