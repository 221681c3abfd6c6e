//! The order in which the tasks of a group start and stop.

use drover_model::TaskEventKind;
use drover_model::job::{Group, LifecycleHook};

use super::{Progress, Stage, TaskProgress};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Role {
    hook: Option<LifecycleHook>,
    sidecar: bool,
    leader: bool,
}

impl Role {
    pub(super) fn of(group: &Group, task: &str) -> Self {
        let task = group.task(task);
        let lifecycle = task.and_then(|task| task.lifecycle.as_ref());
        Self {
            hook: lifecycle.map(|cycle| cycle.hook),
            sidecar: lifecycle.is_some_and(|c| c.sidecar && c.hook != LifecycleHook::Poststop),
            leader: task.is_some_and(|task| task.leader),
        }
    }

    pub(super) fn is_poststop(self) -> bool {
        self.hook == Some(LifecycleHook::Poststop)
    }

    /// Whether an exit with success is the end of the task.
    pub(super) fn runs_once(self, in_batch_job: bool) -> bool {
        !self.sidecar && (in_batch_job || self.hook.is_some())
    }

    /// The leader stops first, and sidecars serve the others to the last.
    fn stop_order(self) -> (bool, bool) {
        (!self.leader, self.sidecar)
    }
}

/// The tasks of a group other than its poststop tasks, and how far they have come.
pub(super) struct StartOrder<'a> {
    pub group: &'a Group,
    pub progress: &'a Progress,
}

impl StartOrder<'_> {
    fn tasks(&self) -> impl Iterator<Item = (Role, &TaskProgress)> {
        let tasks = self.progress.tasks.iter();
        let roles = tasks.map(|task| (Role::of(self.group, &task.state.name), task));
        roles.filter(|(role, _)| !role.is_poststop())
    }

    /// Why the allocation ends of its own accord, if it does.
    pub(super) fn cause_to_end(&self) -> Option<TaskEventKind> {
        if let Some((_, task)) = self.tasks().find(|(_, task)| task.state.failed) {
            Some(TaskEventKind::SiblingFailed(task.state.name.as_str().into()))
        } else if self.tasks().any(|(role, task)| role.leader && task.is_dead()) {
            Some(TaskEventKind::LeaderDead)
        } else {
            let done = self.tasks().all(|(role, task)| role.sidecar || task.is_dead());
            done.then_some(TaskEventKind::MainTasksDead)
        }
    }

    /// Whether a task that is not running may start now; `None` if it has to wait.
    pub(super) fn may_start(&self, role: Role) -> Option<bool> {
        let progress = self.progress;
        if role.is_poststop() && !progress.abandoned {
            let ended = self.tasks().all(|(_, task)| task.is_dead());
            let anything_ran = self.tasks().any(|(_, task)| task.state.started_at.is_some());
            return (ended && progress.stage >= Stage::Stopping)
                .then_some(progress.is_prepared || anything_ran);
        }
        if progress.stage != Stage::Active {
            return Some(false);
        }
        let ready = self.tasks().all(|(other, task)| match (role.hook, other.hook) {
            (None, Some(LifecycleHook::Prestart)) if !other.sidecar => task.is_dead(),
            (None, Some(LifecycleHook::Prestart)) | (Some(LifecycleHook::Poststart), None) => {
                task.launched
            }
            _ => true,
        });
        (ready && !progress.told_to_stop && self.cause_to_end().is_none()).then_some(true)
    }

    /// Whether it is a running task's turn to be stopped.
    pub(super) fn must_stop(&self, role: Role) -> bool {
        if role.is_poststop() {
            return self.progress.abandoned;
        }
        self.progress.stage >= Stage::Stopping
            && self
                .tasks()
                .all(|(other, task)| other.stop_order() >= role.stop_order() || task.is_dead())
    }
}
