//! What hooks and drivers can see of one task and do to it.

use std::net::IpAddr;
use std::sync::Arc;

use drover_model::job::{ChangeMode, Labels, Task};
use drover_model::{TaskEventKind, TaskPhase};

use crate::runner::{Stage, TaskProgress};
use crate::{
    AllocContext, ControlError, Driver, DriverError, Environment, ExecSession, HookError, RunId,
    Signal, TaskDirs, TaskHandle, TaskSpec,
};

/// One task of an allocation. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct TaskContext {
    alloc: AllocContext,
    name: Arc<str>,
}

impl TaskContext {
    pub(crate) fn new(alloc: AllocContext, name: &str) -> Self {
        Self { alloc, name: name.into() }
    }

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

    /// Its variables as they are now: the host's, its driver's, `NOMAD_*`, those of hooks and templates, then its `env` block.
    /// None of these replaces a variable that tells it its devices.
    pub fn environment(&self) -> Environment {
        let rendered = self.alloc.live().rendered.get(&*self.name).cloned();
        self.environment_with(&rendered.unwrap_or_default())
    }

    /// Its variables without those that templates have set.
    pub fn environment_before_templates(&self) -> Environment {
        self.environment_with(&Labels::new())
    }

    /// Replaces the variables that templates set, which take precedence over the `env` block.
    pub fn set_template_variables(&self, variables: Labels) {
        self.alloc.live().rendered.insert(self.name.to_string(), variables);
    }

    fn environment_with(&self, rendered: &Labels) -> Environment {
        let alloc = self.alloc.alloc();
        let task = alloc.group().task(&self.name);
        let isolated = self.is_isolated();
        let mut inherited = if self.runs_on_node() {
            self.alloc.0.runtime.0.host_env.clone()
        } else {
            Labels::new()
        };
        inherited
            .extend(self.alloc.live().base_variables.get(&*self.name).cloned().unwrap_or_default());
        let mut env = Environment::new(&alloc, task, self.alloc.node(), inherited);
        if isolated {
            env.set_dirs("/alloc".as_ref(), "/local".as_ref(), "/secrets".as_ref());
        } else {
            let dirs = self.dirs();
            env.set_dirs(&self.alloc.dirs().shared, &dirs.local, &dirs.secrets);
        }
        self.alloc
            .0
            .progress
            .borrow()
            .network
            .iter()
            .for_each(|network| env.set_network(&alloc, network));
        for (name, value) in
            self.alloc.live().variables.get(&*self.name).into_iter().flatten().chain(rendered)
        {
            env.set(name, value);
        }
        let of_devices = self.device_variables();
        of_devices.iter().for_each(|(name, value)| env.set(name, value));
        task.inspect(|task| env.declare(&task.env));
        // The `env` block may refer to what a template sets, which has the last word.
        rendered.iter().for_each(|(name, value)| env.set(name, value));
        // Set again, since a job must not name more devices than it was given.
        of_devices.into_iter().for_each(|(name, value)| env.set(name, value));
        env
    }

    /// Asks `driver` for the variables that go with the task's user.
    pub(crate) async fn learn_base_variables(&self, driver: &dyn Driver) {
        let mut user = self.task().user;
        if user.contains('$') {
            user = self.environment().interpolate(&user);
        }
        let variables = driver.base_variables(&user).await;
        if !variables.is_empty() {
            self.alloc.live().base_variables.insert(self.name.to_string(), variables);
        }
    }

    fn driver(&self) -> Option<Arc<dyn Driver>> {
        self.alloc
            .0
            .runtime
            .0
            .drivers
            .get(&self.alloc.alloc().group().task(&self.name)?.driver)
            .cloned()
    }

    /// Whether its driver gives it a root folder of its own.
    pub fn is_isolated(&self) -> bool {
        self.driver().is_some_and(|driver| driver.isolates_files())
    }

    /// The task's driver, if that looks up `user` in the task's own root and not on the node.
    pub fn driver_with_own_users(&self) -> Option<Arc<dyn Driver>> {
        self.driver().filter(|driver| driver.has_own_users())
    }

    /// Whether the task has a driver, and that driver does not isolate its file system.
    pub fn runs_on_node(&self) -> bool {
        self.driver().is_some_and(|driver| !driver.isolates_files())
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

    /// Waits until it runs.
    pub async fn running_now(&self) {
        self.alloc.until(|progress| progress.task(&self.name)?.is_running().then_some(())).await;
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
        let (handle, _) = self.running().await?;
        self.emit(TaskEventKind::signaling(&signal.to_string(), reason));
        Ok(handle.signal(signal).await?)
    }

    /// Its handle and the number of its run. Just after a restore, a running task has yet to be adopted.
    async fn running(&self) -> Result<(Arc<dyn TaskHandle>, u32), ControlError> {
        self.ensure_running()?;
        let adopted = self.alloc.until(|progress| {
            let task = progress.task(&self.name)?;
            self.handle()
                .map(|handle| Some((handle, task.run)))
                .or((!task.is_running()).then_some(None))
        });
        adopted.await.ok_or_else(|| ControlError::NotRunning(self.name.to_string()))
    }

    /// Runs the command `words` inside it, on a pseudo-terminal if one is asked for.
    pub async fn exec(
        &self,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, ControlError> {
        let (_, number) = self.running().await?;
        let driver = self.driver().ok_or(ControlError::Inactive)?;
        let run = RunId { alloc: self.alloc.alloc().id, task: self.name.to_string(), number };
        Ok(driver.exec(&TaskSpec::new(self, run), words, terminal).await?)
    }

    /// Stops the task if it runs. If `error` is `passing`, the restart policy decides what follows;
    /// otherwise the task fails.
    pub fn interrupt(&self, error: HookError) {
        self.change(|task| task.fault = Some(error).filter(|_| task.is_running()));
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

    /// Adds a task event with a custom title and message.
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
