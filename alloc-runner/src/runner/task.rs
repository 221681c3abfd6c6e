//! The life of a task: wait for its turn, start, watch, stop, and again if the policy says so.

use std::sync::Arc;
use std::time::Duration;

use drover_model::{TaskEventKind, TaskPhase, Timestamp};

use super::alloc_loop::{AllocLoop, hook_failure};
use super::lifecycle::Role;
use super::outcome::{Circumstances, Outcome};
use super::{Stage, TaskProgress, fence};
use crate::{
    Driver, DriverError, Exit, HookError, RunId, Signal, TaskContext, TaskHandle, TaskHook,
    TaskSpec, clock, devices,
};

pub(super) struct TaskRunner<'a> {
    alloc_loop: &'a AllocLoop,
    context: TaskContext,
    driver: Option<Arc<dyn Driver>>,
    hooks: Vec<Box<dyn TaskHook>>,
}

/// Why a running task is stopped.
enum Interruption {
    Stop,
    Restart,
    Hook(HookError),
}

impl<'a> TaskRunner<'a> {
    pub(super) fn new(alloc_loop: &'a AllocLoop, context: TaskContext) -> Self {
        let parts = &alloc_loop.context.0.runtime.0;
        let driver = parts.drivers.get(&context.task().driver).cloned();
        let hooks = parts.task_hooks.iter().map(|make| make()).collect();
        Self { alloc_loop, context, driver, hooks }
    }

    pub(super) async fn run(mut self) {
        // A restart of all tasks revives one that has ended, as long as the allocation is active.
        while let Some(task) = self.alive().await {
            let alloc = self.alloc_loop.context.alloc().id;
            let run = RunId { alloc, task: self.context.name().to_owned(), number: task.run };
            let alloc_loop = self.alloc_loop;
            let outcome =
                match alloc_loop.context.contain(self.attempt(&run, task.restart_at)).await {
                    Some(outcome) => outcome,
                    None => self.end_after_panic().await,
                };
            self.conclude(&run, outcome).await;
        }
    }

    /// What its driver cannot end now is swept when the allocation ends.
    async fn end_after_panic(&mut self) -> Outcome {
        let alloc = &self.alloc_loop.context;
        let handle = alloc.live().handles.remove(self.context.name());
        if let Some(handle) = handle {
            alloc.contain(handle.stop(Signal::KILL, Duration::ZERO)).await;
            for hook in self.hooks.iter_mut().rev() {
                note(&self.context, hook.exited(&self.context)).await;
            }
        }
        DriverError::Fatal("its driver has panicked".into()).into()
    }

    fn alive(&self) -> impl Future<Output = Option<TaskProgress>> + use<'a> {
        let alloc_loop = self.alloc_loop;
        let task = self.context.clone();
        alloc_loop.context.until(move |progress| match progress.task(task.name()) {
            Some(task) if !task.is_dead() => Some(Some(task.clone())),
            _ => (progress.stage != Stage::Active).then_some(None),
        })
    }

    async fn attempt(&mut self, run: &RunId, not_before: Option<Timestamp>) -> Outcome {
        let Some(driver) = self.driver.clone() else {
            let name = self.context.task().driver;
            return DriverError::Fatal(format!("this node has no driver {name:?}")).into();
        };
        self.context.learn_base_variables(&*driver).await;
        // The record may lag behind what an earlier agent did, and the driver knows better.
        let (handle, adopted) = match driver.adopt(run).await {
            Ok(Some(handle)) => (handle, true),
            Ok(None) => match self.start(&*driver, run, not_before).await {
                Ok(handle) => (handle, false),
                Err(outcome) => return outcome,
            },
            Err(error) => return DriverError::Fatal(error.to_string()).into(),
        };
        self.context.set_handle(Some(handle.clone()));
        self.context.change(|task| {
            if !adopted || !task.is_running() {
                task.state.phase = TaskPhase::Running;
                task.launched = true;
                task.state.started_at = Some(Timestamp::now());
                task.restart_at = None;
                task.note(TaskEventKind::Started);
            }
        });
        let outcome = self.watch(&*driver, &*handle, adopted).await;
        self.context.set_handle(None);
        for hook in self.hooks.iter_mut().rev() {
            note(&self.context, hook.exited(&self.context)).await;
        }
        outcome
    }

    async fn start(
        &mut self,
        driver: &dyn Driver,
        run: &RunId,
        not_before: Option<Timestamp>,
    ) -> Result<Arc<dyn TaskHandle>, Outcome> {
        let Self { alloc_loop, context, hooks, .. } = self;
        let turn = |wanted: bool| {
            alloc_loop.until(move |start_order| {
                (start_order.may_start(Role::of(start_order.group, &run.task)) == Some(wanted))
                    .then_some(())
            })
        };
        let is_new = |task: &TaskProgress| task.state.started_at.is_none();
        let prepare = async {
            // The wall clock may have been set back since an earlier agent stored the time.
            let policy = context.task().restart;
            let longest = policy.interval.max(policy.delay.saturating_mul(2));
            let wait = (not_before.unwrap_or_default() - clock::steady()).min(longest);
            if !wait.is_zero() {
                tokio::time::sleep(wait.as_duration()).await;
            }
            turn(true).await;
            alloc_loop.pre_task_start(context).await?;
            // Boxed, so that a task without devices does not carry its size for life.
            if Box::pin(devices::task::reserve(context)).await? {
                alloc_loop.progress_writer.stored().await;
            }
            prestart(hooks, context).await?;
            if context.alloc_context().0.progress.borrow().task(&run.task).is_some_and(is_new) {
                devices::task::note_overridden(context);
            }
            // A template may have named the user.
            if context.task().user.contains('$') {
                context.learn_base_variables(driver).await;
            }
            let spec = TaskSpec::new(context, run.clone());
            kill_signal(&spec.task.kill_signal, driver)?;
            if !spec.task.user.is_empty() && !driver.isolates_files() {
                context.alloc_context().admit_task_users().await.map_err(|error| {
                    DriverError::Fatal(format!(
                        "cannot open the task's folders to its user: {error}"
                    ))
                })?;
            }
            driver.prepare(&spec).await?;
            Ok::<_, Outcome>(spec)
        };
        let spec = tokio::select! {
            biased;
            () = turn(false) => return Err(Outcome::Skipped),
            prepared = prepare => prepared?,
        };
        Ok(driver.start(&spec).await?)
    }

    async fn watch(
        &mut self,
        driver: &dyn Driver,
        handle: &dyn TaskHandle,
        adopted: bool,
    ) -> Outcome {
        let Self { alloc_loop, context, hooks, .. } = self;
        alloc_loop.task_started(context).await;
        let order = alloc_loop.until(|start_order| {
            if start_order.must_stop(Role::of(start_order.group, context.name())) {
                return Some(Interruption::Stop);
            }
            let task = start_order
                .progress
                .task(context.name())
                .filter(|_| start_order.progress.stage == Stage::Active)?;
            task.fault
                .clone()
                .map(Interruption::Hook)
                .or(task.restart_asked.then_some(Interruption::Restart))
        });
        let interruption = tokio::select! {
            biased;
            exit = handle.wait() => return Outcome::Exited(exit),
            order = order => order,
            Err(error) = accompany(hooks, context, adopted) => Interruption::Hook(error),
            never = devices::task::note_losses(context) => match never {},
        };

        for hook in hooks.iter_mut().rev() {
            note(context, hook.pre_stop(context)).await;
        }
        let mut delay = context.task().shutdown_delay;
        if matches!(interruption, Interruption::Restart) {
            alloc_loop.pre_task_restart(context, true).await;
            delay =
                delay.max(alloc_loop.context.alloc().group().shutdown_delay.unwrap_or_default());
        }
        let exit = tokio::select! {
            biased;
            () = alloc_loop.wait_out(delay, |event| context.emit(event)) => {
                kill(context, driver, handle).await
            }
            exit = handle.wait() => exit,
        };
        match interruption {
            Interruption::Stop => Outcome::Stopped(exit),
            Interruption::Restart => Outcome::Recycled(exit),
            Interruption::Hook(error) => error.into(),
        }
    }

    async fn conclude(&mut self, run: &RunId, outcome: Outcome) {
        let Self { alloc_loop, context, hooks, driver } = self;
        let alloc = alloc_loop.context.alloc();
        let policy = context.task().restart;
        let role = Role::of(alloc.group(), context.name());
        let hooks_know = matches!(outcome, Outcome::Recycled(_));
        let was_tried = !matches!(outcome, Outcome::Skipped);

        // Its supervisor may have killed it for that, and sooner than this process has noticed.
        fence::expire_if_due(&alloc_loop.context);
        // One change holds the exit and its consequence, so no crash can come between the two.
        let again = alloc_loop.context.change(|progress| {
            let stops = progress.told_to_stop || progress.stage != Stage::Active;
            let given = Circumstances {
                policy: &policy,
                runs_once: role.runs_once(alloc.job().kind.is_batch()),
                ending: progress.abandoned || (stops && !role.is_poststop()),
                now: clock::steady(),
                jitter: fastrand::u64(..),
            };
            let task = progress.tasks.iter_mut().find(|task| task.state.name == run.task)?;
            let delay = outcome.settle(task, &given);
            task.run += 1;
            task.fault = None;
            task.restart_at = delay.map(|delay| given.now + delay);
            match delay {
                Some(_) => task.count_restart(),
                None => {
                    task.state.phase = TaskPhase::Dead;
                    task.state.finished_at = Some(Timestamp::now());
                }
            }
            delay
        });
        if again.is_none() {
            for hook in hooks.iter_mut().rev() {
                note(context, hook.postrun(context)).await;
            }
        } else if !hooks_know {
            alloc_loop.pre_task_restart(context, false).await;
        }
        // Until the store has the exit, the driver's memory of it keeps the task from running again.
        if was_tried
            && alloc_loop.progress_writer.stored().await
            && let Some(driver) = driver
            && let Some(Err(error)) = alloc_loop.context.contain(driver.destroy(run)).await
        {
            tracing::warn!(alloc = %run.alloc, task = run.task, %error, "cannot clean up a run");
        }
    }
}

async fn prestart(hooks: &mut [Box<dyn TaskHook>], task: &TaskContext) -> Result<(), HookError> {
    for hook in hooks {
        task.alloc_context().call(hook.prestart(task)).await?;
    }
    Ok(())
}

/// Calls the hooks of a running task, until one fails or this is dropped.
async fn accompany(
    hooks: &mut [Box<dyn TaskHook>],
    task: &TaskContext,
    adopted: bool,
) -> Result<(), HookError> {
    let mut updates = task.alloc_context().0.alloc.subscribe();
    if adopted {
        prestart(hooks, task).await?;
    }
    for hook in hooks.iter_mut() {
        task.alloc_context().call(hook.poststart(task)).await?;
    }
    while updates.changed().await.is_ok() {
        for hook in hooks.iter_mut() {
            note(task, hook.update(task)).await;
        }
    }
    Ok(())
}

async fn kill(context: &TaskContext, driver: &dyn Driver, handle: &dyn TaskHandle) -> Exit {
    let task = context.task();
    let timeout = task.kill_timeout.min(context.alloc_context().0.runtime.0.max_kill_timeout);
    context.emit(TaskEventKind::killing(timeout, ""));
    // An update in place can bring a name that was not checked at the start.
    let signal = kill_signal(&task.kill_signal, driver).unwrap_or(driver.stop_signal());
    handle.stop(signal, timeout.as_duration()).await
}

fn kill_signal(name: &str, driver: &dyn Driver) -> Result<Signal, DriverError> {
    if name.is_empty() {
        return Ok(driver.stop_signal());
    }
    name.parse().map_err(|error| DriverError::Config(format!("`kill_signal`: {error}")))
}

async fn note(task: &TaskContext, step: impl Future<Output = Result<(), HookError>>) {
    if let Err(error) = task.alloc_context().call(step).await {
        task.emit(hook_failure(error));
    }
}
