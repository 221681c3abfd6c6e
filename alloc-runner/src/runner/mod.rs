//! One allocation at work, and the handle to it.

mod alloc_loop;
mod fence;
mod lifecycle;
mod outcome;
mod progress;
mod progress_writer;
mod task;

use std::io;
use std::sync::Arc;

use drover_model::{AllocId, AllocReport, Allocation, ClientStatus, TaskPhase};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use self::alloc_loop::AllocLoop;
use self::lifecycle::Role;
pub(crate) use self::progress::{Progress, Stage, TaskProgress};
use crate::{
    AllocContext, AllocFiles, ControlError, Deadline, FileError, LogReader, LogStart, Runtime,
    Signal, Stream,
};

const RESTART_REASON: &str = "User requested task to restart";

/// Controls one allocation. It is cheap to clone, and dropping it changes nothing.
#[derive(Debug, Clone)]
pub struct AllocRunner {
    context: AllocContext,
    alloc_loop: Arc<AbortHandle>,
    /// Its sender is dropped when the allocation's loop ends.
    alive: watch::Receiver<()>,
}

impl AllocRunner {
    pub(crate) fn start(
        runtime: Runtime,
        alloc: Allocation,
        stored: Option<Progress>,
        turn: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let context = AllocContext::new(runtime, alloc, stored);
        let (life, alive) = watch::channel(());
        let alloc_loop = AllocLoop::run(context.clone(), turn);
        let alloc_loop = tokio::spawn(async move {
            let _life = life;
            alloc_loop.await;
        });
        Self { context, alloc_loop: Arc::new(alloc_loop.abort_handle()), alive }
    }

    /// The allocation's id.
    pub fn id(&self) -> AllocId {
        self.alloc().id
    }

    /// The allocation as it was last updated.
    pub fn alloc(&self) -> Arc<Allocation> {
        self.context.alloc()
    }

    /// The context that the allocation's hooks receive.
    pub fn context(&self) -> &AllocContext {
        &self.context
    }

    /// The allocation's current status, as it is reported to the servers.
    pub fn report(&self) -> AllocReport {
        self.context.report()
    }

    /// The status in its [`report`](Self::report).
    pub fn status(&self) -> ClientStatus {
        self.context.0.progress.borrow().status()
    }

    /// Waits for a report that passes `test`.
    pub async fn wait_for(&self, mut test: impl FnMut(&AllocReport) -> bool) -> AllocReport {
        self.context.until(|progress| Some(progress.report(&self.alloc())).filter(&mut test)).await
    }

    /// Waits until the allocation has ended and that is stored, or until it is detached.
    pub async fn wait(&self) -> AllocReport {
        let _ = self.alive.clone().changed().await;
        self.report()
    }

    /// Updates the allocation in place. If `alloc` is terminal, the allocation is stopped.
    pub fn update(&self, alloc: Allocation) {
        let stop = alloc.is_terminal();
        let deployment = alloc.deployment_id;
        self.context.change(|progress| {
            if stop {
                progress.tell_to_stop();
            }
            if progress.deployment != deployment {
                progress.deployment = deployment;
                progress.health = None;
            }
            self.context.0.alloc.send_replace(Arc::new(alloc));
        });
    }

    /// Begins a graceful stop: deregisters services, waits out `shutdown_delay`, stops the tasks in
    /// order, and runs the poststop tasks.
    pub fn stop(&self) {
        self.context.change(Progress::tell_to_stop);
    }

    /// Stops the allocation if need be, with a status that makes the servers replace it: complete
    /// for a service, and lost for any other.
    pub fn give_up(&self) {
        let alloc = self.alloc();
        self.context.change(|progress| progress.give_up(&alloc));
    }

    /// Sets or clears the deadline for [giving up](Self::give_up). An expiry cannot be undone.
    pub fn set_deadline(&self, deadline: Option<Deadline>) {
        fence::expire_if_due(&self.context);
        if self.context.0.progress.borrow().deadline != deadline {
            self.context.change(|progress| progress.deadline = deadline);
        }
    }

    /// Whether it has a deadline, from this agent or an earlier one.
    pub fn has_deadline(&self) -> bool {
        self.context.0.progress.borrow().deadline.is_some()
    }

    /// Whether it was told to stop before it had come to its own end.
    pub fn is_interrupted(&self) -> bool {
        self.context.0.progress.borrow().interrupted
    }

    /// Sends `signal` to `task`, or with `None` to each running task.
    pub async fn signal(&self, task: Option<&str>, signal: Signal) -> Result<(), ControlError> {
        for name in self.chosen(task)? {
            self.context.task(&name).signal(signal, "").await?;
        }
        Ok(())
    }

    /// Asks for a restart of `task`, or with `None` of each running task.
    pub fn restart(&self, task: Option<&str>) -> Result<(), ControlError> {
        let names = self.chosen(task)?;
        names.iter().try_for_each(|name| self.context.task(name).restart(RESTART_REASON))
    }

    /// Asks for a restart of all tasks in their order, those that have already ended included.
    pub fn restart_all(&self) -> Result<(), ControlError> {
        let alloc = self.alloc();
        self.context.change(|progress| {
            if progress.stage != Stage::Active || progress.tasks.iter().any(|t| t.state.failed) {
                return Err(ControlError::Inactive);
            }
            for task in &mut progress.tasks {
                if Role::of(alloc.group(), &task.state.name).is_poststop() {
                    continue;
                }
                task.launched = false;
                task.ask_to_restart(RESTART_REASON);
                task.restart_asked = task.is_running();
                if task.is_dead() {
                    task.count_restart();
                }
            }
            Ok(())
        })
    }

    fn chosen(&self, task: Option<&str>) -> Result<Vec<String>, ControlError> {
        let running = self.report().tasks.into_iter().filter(|t| t.phase == TaskPhase::Running);
        let names: Vec<_> = match task {
            Some(name) => vec![name.to_owned()],
            None => running.map(|task| task.name.into()).collect(),
        };
        if names.is_empty() { Err(ControlError::Inactive) } else { Ok(names) }
    }

    /// Its files.
    pub fn files(&self) -> AllocFiles {
        self.context.files()
    }

    /// Reads a task's output across its rotated files. With `follow`, the reader waits for more
    /// until the task has ended for good.
    pub async fn logs(
        &self,
        task: &str,
        stream: Stream,
        start: LogStart,
        follow: bool,
    ) -> Result<LogReader, FileError> {
        LogReader::open(self.context.task(task), stream, start, follow).await
    }

    /// Lets go of the allocation and leaves its tasks running, for [`Runtime::restore`] to adopt.
    pub async fn detach(&self) {
        if !self.alloc_loop.is_finished() {
            self.alloc_loop.abort();
            self.wait().await;
            progress_writer::store(&self.context).await;
        }
    }

    /// Stops it without `shutdown_delay` or poststop tasks, and removes its folders and record.
    pub async fn destroy(&self) -> io::Result<()> {
        self.context.change(|progress| {
            progress.told_to_stop = true;
            progress.abandoned = true;
        });
        self.wait().await;
        self.context.0.runtime.discard(self.id()).await
    }
}
