//! The life of an allocation: prepare, run the tasks, stop them, clean up.

use drover_model::{Period, TaskEventKind, TaskPhase, Timestamp};
use futures_util::future::{FutureExt, join_all};
use tokio::sync::Mutex;

use super::lifecycle::{Role, StartOrder};
use super::progress_writer::{self, ProgressWriter};
use super::task::TaskRunner;
use super::{Stage, fence};
use crate::hooks::StickyDisk;
use crate::{AllocContext, AllocHook, HookError, Origin, TaskContext, TaskRestart};

pub(super) struct AllocLoop {
    pub context: AllocContext,
    pub progress_writer: ProgressWriter,
    hooks: Mutex<Vec<Box<dyn AllocHook>>>,
}

impl AllocLoop {
    /// Runs the allocation to its end, as one future that can be dropped at any point.
    pub(super) async fn run(context: AllocContext, turn: impl Future<Output = ()>) {
        if context.contain(Box::pin(Self::conduct(context.clone(), turn))).await.is_none() {
            end_at_once(&context).await;
        }
    }

    async fn conduct(context: AllocContext, turn: impl Future<Output = ()>) {
        let parts = context.0.runtime.0.clone();
        if context.0.progress.borrow().stage == Stage::Ended {
            log_failure(&context, context.close_folders().await);
            return (parts.on_report)(context.report());
        } else if context.origin() == Origin::Restored {
            log_failure(&context, context.restore_folders().await);
        }
        let hooks = Mutex::new(parts.alloc_hooks.iter().map(|make| make()).collect());
        let alloc_loop =
            Self { progress_writer: ProgressWriter::new(context.clone()), context, hooks };
        tokio::select! {
            biased;
            never = alloc_loop.progress_writer.report_changes() => match never {},
            never = alloc_loop.progress_writer.store_changes() => match never {},
            never = fence::enforce(&alloc_loop.context) => match never {},
            () = alloc_loop.live(turn) => {}
        }
    }

    async fn live(&self, turn: impl Future<Output = ()>) {
        let context = &self.context;
        let updates = context.0.alloc.subscribe();
        let ending = context.until(|p| (p.told_to_stop || p.stage != Stage::Active).then_some(()));
        let turn = turn.shared();
        let prepared = tokio::select! {
            biased;
            () = ending => None,
            prepared = async { turn.clone().await; self.prepare().await } => Some(prepared),
        };
        if let Some(Err(error)) = &prepared {
            context.change(|progress| {
                for task in progress.tasks.iter_mut().filter(|task| !task.is_dead()) {
                    task.note_failure(TaskEventKind::SetupFailure(error.message.as_str().into()));
                }
            });
        }

        let names: Vec<_> = context.report().tasks.into_iter().map(|task| task.name).collect();
        let tasks = names.iter().map(|name| TaskRunner::new(self, context.task(name)).run());
        tokio::join!(join_all(tasks), self.direct(updates));

        if prepared.is_none() {
            self.pass_disk_on(turn).await;
        }
        for hook in self.hooks.lock().await.iter_mut().rev() {
            self.note(self.context.call(hook.postrun(context)).await);
        }
        // A driver may hold something for the allocation as a whole, such as its network.
        let has_panicked = context.0.progress.borrow().has_panicked;
        let is_apart = context.alloc().group().networks.iter().any(|network| !network.is_host());
        if (is_apart || has_panicked) && self.progress_writer.stored().await {
            self.note(context.0.runtime.sweep(context.alloc().id).await.map_err(HookError::fatal));
        }
        let closed = context.close_folders().await;
        self.note(
            closed.map_err(|error| HookError::fatal(format!("cannot empty `secrets`: {error}"))),
        );
        context.change(|progress| progress.stage = Stage::Ended);
        self.progress_writer.stored().await;
    }

    async fn prepare(&self) -> Result<(), HookError> {
        self.context.change(|progress| {
            for task in &mut progress.tasks {
                let last = task.state.events.last().map(|last| &last.kind);
                if last.is_some_and(|last| *last == TaskEventKind::Received || last.is_waiting()) {
                    task.note(TaskEventKind::Setup);
                }
            }
        });
        let created = self.context.create_folders().await;
        // Tasks that are to be adopted have folders already, and must not end over them.
        if self.context.0.progress.borrow().any(TaskPhase::Running) {
            log_failure(&self.context, created);
        } else if let Err(error) = created {
            let root = self.context.dirs().root.display();
            return Err(HookError::fatal(format!("cannot make the folders in {root}: {error}")));
        }
        for hook in self.hooks.lock().await.iter_mut() {
            self.context.call(hook.prerun(&self.context)).await?;
        }
        self.context.change(|progress| progress.is_prepared = true);
        Ok(())
    }

    /// One that is stopped before it starts still takes its predecessor's data, since its own
    /// replacement looks nowhere else.
    async fn pass_disk_on(&self, turn: impl Future<Output = ()>) {
        let context = &self.context;
        let alloc = self.context.alloc();
        let is_owed =
            alloc.history().previous.is_some() && alloc.group().ephemeral_disk.is_carried_over();
        if !is_owed || context.origin() == Origin::Restored {
            return;
        }
        tokio::select! {
            biased;
            () = context.until(|progress| progress.abandoned.then_some(())) => return,
            () = turn => {}
        }
        log_failure(context, context.create_folders().await);
        self.note(StickyDisk.prerun(context).await);
    }

    /// Passes updates on until the allocation is to end, and then lets its tasks stop.
    async fn direct<T>(&self, mut updates: tokio::sync::watch::Receiver<T>) {
        let context = &self.context;
        let cause = loop {
            let ending = self.until(|start_order| match start_order.progress.told_to_stop {
                true => Some(None),
                false => start_order.cause_to_end().map(Some),
            });
            tokio::select! {
                biased;
                cause = ending => break cause,
                _ = updates.changed() => {}
            }
            for hook in self.hooks.lock().await.iter_mut() {
                self.note(self.context.call(hook.update(context)).await);
            }
        };
        let alloc = context.alloc();
        let delay = context.change(|progress| {
            if progress.stage == Stage::Active {
                progress.stage = Stage::Draining;
                for task in progress.tasks.iter_mut().filter(|t| !t.is_dead() && !t.state.failed) {
                    if !Role::of(alloc.group(), &task.state.name).is_poststop() {
                        cause.iter().for_each(|cause| task.note(cause.clone()));
                    }
                }
            }
            let serves = progress.stage == Stage::Draining && progress.any(TaskPhase::Running);
            alloc.group().shutdown_delay.filter(|_| serves).unwrap_or_default()
        });
        for hook in self.hooks.lock().await.iter_mut().rev() {
            self.note(self.context.call(hook.pre_stop(context)).await);
        }
        self.wait_out(delay, |event| context.emit(&event)).await;
        context.change(|progress| progress.stage = Stage::Stopping);
    }

    /// Waits for a `shutdown_delay`, unless or until the allocation is to skip it.
    pub(super) async fn wait_out(&self, delay: Period, announce: impl FnOnce(TaskEventKind)) {
        let waived = || self.context.alloc().history().skip_shutdown_delay;
        let is_cut =
            |progress: &super::Progress| progress.abandoned || progress.expired || waived();
        if !delay.is_zero() && !waived() && !self.context.0.progress.borrow().expired {
            announce(TaskEventKind::ShutdownDelay(delay));
            let cut = self.context.until(|progress| is_cut(progress).then_some(()));
            let _ = tokio::time::timeout(delay.as_duration(), cut).await;
        }
    }

    /// Waits until `test` gives a value.
    pub(super) async fn until<T>(&self, mut test: impl FnMut(StartOrder<'_>) -> Option<T>) -> T {
        let context = &self.context;
        context
            .until(|progress| test(StartOrder { group: context.alloc().group(), progress }))
            .await
    }

    pub(super) async fn pre_task_restart(&self, task: &TaskContext, requested: bool) {
        let restart = TaskRestart { task: task.clone(), requested };
        for hook in self.hooks.lock().await.iter_mut() {
            self.note(self.context.call(hook.pre_task_restart(&restart)).await);
        }
    }

    pub(super) async fn pre_task_start(&self, task: &TaskContext) -> Result<(), HookError> {
        for hook in self.hooks.lock().await.iter_mut() {
            self.context.call(hook.pre_task_start(task)).await?;
        }
        Ok(())
    }

    pub(super) async fn task_started(&self, task: &TaskContext) {
        for hook in self.hooks.lock().await.iter_mut() {
            self.note(self.context.call(hook.task_started(task)).await);
        }
    }

    fn note(&self, outcome: Result<(), HookError>) {
        if let Err(error) = outcome {
            self.context.emit(&hook_failure(error));
        }
    }
}

/// Ends an allocation after a panic that no single hook or task has taken.
async fn end_at_once(context: &AllocContext) {
    let runtime = &context.0.runtime;
    let id = context.alloc().id;
    if let Err(error) = runtime.sweep(id).await {
        tracing::error!(alloc = %id, %error, "cannot end an allocation's tasks");
    }
    context.live().handles.clear();
    log_failure(context, context.close_folders().await);
    context.change(|progress| {
        for task in progress.tasks.iter_mut().filter(|task| !task.is_dead()) {
            task.state.phase = TaskPhase::Dead;
            task.state.finished_at = Some(Timestamp::now());
        }
        progress.stage = Stage::Ended;
    });
    context.contain(progress_writer::store(context)).await;
    context.contain(async { (runtime.0.on_report)(context.report()) }).await;
}

fn log_failure(context: &AllocContext, outcome: std::io::Result<()>) {
    if let Err(error) = outcome {
        tracing::error!(alloc = %context.alloc().id, %error, "cannot secure an allocation's folders");
    }
}

pub(super) fn hook_failure(error: HookError) -> TaskEventKind {
    TaskEventKind::Other { title: "Task hook failed".into(), message: error.message.into() }
}
